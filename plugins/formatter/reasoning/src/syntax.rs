//! How a model marks its thinking, and where its prompt leaves off.

use sconce_sdk::{Fields, Marker, Result, Token};
use sconce_syntax::Tag;

use crate::splitter::Place;

/// Enough of a prompt's end for a tag and the white space after it, even at one byte a token.
const TAIL_TOKENS: usize = 96;

/// The tags around a thinking block.
#[derive(Clone, Debug, PartialEq)]
pub struct Syntax {
    pub open: Tag,
    pub close: Tag,
}

impl Syntax {
    /// The syntaxes in the plugin's settings.
    pub fn read_all(config: &Fields, markers: &[Marker]) -> Result<Vec<Self>> {
        let tag = |pair: &Fields, key| match pair.require(key, Fields::string)?.trim() {
            "" => Err(pair.error(key, "must not be empty")),
            text => Ok(Tag::new(text, markers)),
        };
        let syntax = |pair| {
            Ok(Self {
                open: tag(pair, "open")?,
                close: tag(pair, "close")?,
            })
        };
        config
            .objects("tags")?
            .unwrap_or_default()
            .iter()
            .map(syntax)
            .collect()
    }

    /// The first syntax that the model's template uses, or else the first that its vocabulary has.
    pub fn choose(known: &[Self], template: &str) -> Option<Self> {
        let used = |syntax: &&Self| {
            template.contains(&syntax.open.text) || template.contains(&syntax.close.text)
        };
        let marked = |syntax: &&Self| syntax.open.token.and(syntax.close.token).is_some();
        known
            .iter()
            .find(used)
            .or_else(|| known.iter().find(marked))
            .cloned()
    }

    /// Where the reply starts. Many templates open the block themselves, or close an empty one.
    pub fn place_after(
        &self,
        prompt: &[Token],
        markers: &[Marker],
        detokenize: impl Fn(&[Token]) -> Result<String>,
    ) -> Result<Place> {
        // Any later marker starts another turn, so only the last one counts.
        let is_marker = |token: &Token| markers.binary_search_by_key(token, |m| m.token).is_ok();
        let last = prompt.iter().rposition(is_marker);
        let marker_is = |tag: &Tag| last.is_some_and(|at| tag.token == Some(prompt[at]));
        let since = &prompt[last.map_or(0, |at| at + 1)..];
        let tail = detokenize(&since[since.len().saturating_sub(TAIL_TOKENS)..])?;
        let tail = tail.trim_end();
        // A tag in text counts only at the very end: further back, a user may have written it.
        let ends_with = |tag: &Tag| match tag.spelling() {
            Some(text) => tail.ends_with(text),
            None => marker_is(tag) && tail.is_empty(),
        };
        Ok(if ends_with(&self.close) {
            Place::Closed
        } else if ends_with(&self.open) {
            Place::Opened
        } else if marker_is(&self.open) {
            Place::Thinking
        } else {
            Place::Start
        })
    }
}

#[cfg(test)]
pub mod tests {
    use sconce_sdk::{Value, json};

    use super::*;

    /// Ids 1 to 3 are markers, and every other id is a character.
    pub fn markers() -> Vec<Marker> {
        let texts = ["<think>", "</think>", "<|turn|>"];
        (1..)
            .zip(texts)
            .map(|(token, text)| Marker {
                token,
                text: text.to_owned(),
            })
            .collect()
    }

    pub fn choose(markers: &[Marker], template: &str) -> Option<Syntax> {
        let manifest = json::object(include_str!("../plugin.json")).unwrap();
        let config = Fields::new(&manifest)
            .require("config", Fields::object)
            .unwrap();
        Syntax::choose(&Syntax::read_all(&config, markers).unwrap(), template)
    }

    fn place(markers: &[Marker], prompt: &str) -> Place {
        let tokens: Vec<Token> = prompt.chars().map(Token::from).collect();
        let text =
            |tokens: &[Token]| Ok(tokens.iter().filter_map(|&t| char::from_u32(t)).collect());
        choose(markers, "</think>")
            .unwrap()
            .place_after(&tokens, markers, text)
            .unwrap()
    }

    #[test]
    fn the_syntax_comes_from_the_template_or_the_vocabulary() {
        assert_eq!(choose(&[], "{{ messages }}"), None);
        assert_eq!(choose(&markers(), "").unwrap().close.token, Some(2));
        assert_eq!(
            choose(&markers(), "[/THINK]").unwrap().open.spelling(),
            Some("[THINK]")
        );
    }

    #[test]
    fn an_empty_tag_is_refused() {
        let config: Value = json!({"tags": [{"open": "<t>", "close": " "}]});
        let error = Syntax::read_all(&Fields::new(config.as_object().unwrap()), &[]).unwrap_err();
        assert_eq!(error.message, "`tags[0].close` must not be empty");
    }

    #[test]
    fn markers_tell_where_the_prompt_ends() {
        let markers = markers();
        assert_eq!(place(&markers, "\x03assistant\n\x01\n"), Place::Opened);
        assert_eq!(
            place(&markers, "\x03assistant\n\x01\nSo far"),
            Place::Thinking
        );
        assert_eq!(
            place(&markers, "\x03assistant\n\x01\n\n\x02\n\n"),
            Place::Closed
        );
        assert_eq!(place(&markers, "\x01\x02The answer is"), Place::Start);
        assert_eq!(
            place(&markers, "\x01never closed\x03assistant\n"),
            Place::Start
        );
        assert_eq!(place(&markers, "\x03user <think>"), Place::Start);
    }

    #[test]
    fn text_counts_only_at_the_end_of_the_prompt() {
        assert_eq!(place(&[], "assistant: <think>\n"), Place::Opened);
        assert_eq!(place(&[], "assistant: <think></think>"), Place::Closed);
        assert_eq!(place(&[], "user: <think>\nassistant:"), Place::Start);
        assert_eq!(place(&[], ""), Place::Start);
    }
}

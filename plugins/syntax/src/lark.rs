//! Writing the option `constraint` in llguidance's dialect of Lark.
//!
//! Its lexer is greedy and never goes back: while a long literal may still match, a short one that
//! it starts with is lost. So alternatives here part ways before either is complete.

use sconce_sdk::{Error, Fields, Result, Token, Value, json};

use crate::Tag;

/// The option that the host reads.
pub const CONSTRAINT: &str = "constraint";

/// Any text that is not empty. It has no markers.
pub const TEXT: &str = "/(?s:.+)/";

/// This text exactly.
pub fn literal(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', r"\u007f")
}

/// This token.
pub fn token(token: Token) -> String {
    format!("<[{token}]>")
}

/// JSON that fits a schema.
pub fn json(schema: &Value) -> String {
    format!("%json {schema}")
}

/// The constraint that is set so far, as a part of a larger grammar.
pub fn answer(options: &Fields) -> Result<Option<String>> {
    let Some(constraint) = options.object(CONSTRAINT)? else {
        return Ok(None);
    };
    match ["json_schema", "regex", "lark"].map(|kind| constraint.get(kind)) {
        [
            Some(schema @ (Value::Object(_) | Value::Bool(_))),
            None,
            None,
        ] => Ok(Some(json(schema))),
        [None, Some(Value::String(pattern)), None] => Ok(Some(regex(pattern))),
        [None, None, Some(Value::String(grammar))] => {
            let grammar = grammar.trim_start_matches('\u{feff}');
            Ok(Some(format!("%lark {{\n{grammar}\n}}")))
        }
        _ => Err(Error::invalid_param(
            CONSTRAINT,
            "must have exactly one of `json_schema` (a schema), `regex` and `lark` (strings)",
        )),
    }
}

/// The option `regex` has ASCII's digits and letters, where Lark has Unicode's.
fn regex(pattern: &str) -> String {
    let (mut written, mut characters) = (String::new(), pattern.chars());
    while let Some(first) = characters.next() {
        let escaped = (first == '\\').then(|| characters.next()).flatten();
        match (escaped, escaped.unwrap_or(first)) {
            (_, '/') => written += r"\/",
            (_, '\n') => written += r"\n",
            (Some('d'), _) => written += "[0-9]",
            (Some('D'), _) => written += "[^0-9]",
            (Some('w'), _) => written += "[0-9a-zA-Z_]",
            (Some('W'), _) => written += "[^0-9a-zA-Z_]",
            _ => written.extend([first].into_iter().chain(escaped)),
        }
    }
    match written.as_str() {
        "" => literal(""),
        _ => format!("/{written}/"),
    }
}

/// A grammar in the making.
#[derive(Default)]
pub struct Rules {
    source: String,
    count: usize,
}

impl Rules {
    /// Adds a rule, and returns its name. That is made from `about`, since errors quote it.
    pub fn rule(&mut self, about: &str, body: &str) -> String {
        let about = about.to_ascii_lowercase();
        let about = about.replace(|next: char| !next.is_ascii_alphanumeric(), "_");
        self.add(format!("r{}_{about}", self.count), "", body)
    }

    /// Adds a terminal, which is one regular expression and may use `&` and `~`.
    pub fn terminal(&mut self, body: &str) -> String {
        self.add(format!("T{}", self.count), "", body)
    }

    /// Adds a terminal that ends as soon as it can, and that wins over those that would go on.
    pub fn lazy(&mut self, body: &str) -> String {
        self.add(format!("r{}", self.count), "[lazy]", body)
    }

    /// Any text, up to and with the first `tag`.
    pub fn until(&mut self, tag: &Tag) -> String {
        let body = format!("{TEXT}? {}", tag.lark());
        match tag.token {
            Some(_) => self.rule("until", &body),
            None => self.lazy(&body),
        }
    }

    fn add(&mut self, name: String, attributes: &str, body: &str) -> String {
        self.source += &format!("{name}{attributes}: {body}\n");
        self.count += 1;
        name
    }

    /// The size so far, in bytes.
    pub fn size(&self) -> usize {
        self.source.len()
    }

    /// The value for [`CONSTRAINT`].
    pub fn constraint(&self, start: &str) -> String {
        json!({"lark": format!("start: {start}\n{}", self.source)}).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn embed(constraint: Value) -> Result<Option<String>> {
        let options = json!({"constraint": constraint});
        answer(&Fields::new(options.as_object().unwrap()))
    }

    #[test]
    fn a_regex_cannot_end_its_literal() {
        let embedded = embed(json!({"regex": "a/b\\/c\\\\/\n\\d\\."})).unwrap();
        assert_eq!(embedded.unwrap(), r"/a\/b\/c\\\/\n[0-9]\./");
    }

    #[test]
    fn what_the_host_overlooks_is_overlooked_here() {
        let odd = embed(json!({"lark": "\u{feff}start: A", "regex": null, "note": 1}));
        assert_eq!(odd.unwrap().unwrap(), "%lark {\nstart: A\n}");
    }

    #[test]
    fn a_constraint_has_one_kind() {
        assert_eq!(embed(Value::Null), Ok(None));
        for wrong in [
            json!({}),
            json!({"regex": "a", "lark": "b"}),
            json!({"regex": 1}),
        ] {
            assert_eq!(embed(wrong).unwrap_err().detail("param"), "constraint");
        }
    }
}

//! Cuts added tokens out of a text: markers where they lie in markup, and plain ones anywhere.

use std::cmp::Reverse;
use std::ops::Range;

use aho_corasick::{AhoCorasick, Match, MatchKind};
use regex_syntax::is_word_character;
use tokenizers::normalizer::Range::Normalized;
use tokenizers::normalizers::{Lowercase, Sequence};
use tokenizers::{NormalizedString, Normalizer, NormalizerWrapper, Result};

use super::{Run, spelling};
use crate::error::Problem;

/// A token that is matched as a whole, before the text is split into words.
#[derive(Debug, Clone)]
pub(super) struct AddedToken {
    pub id: u32,
    pub text: String,
    pub is_marker: bool,
    /// Its publisher says that it is no text.
    pub is_special: bool,
    /// It is matched after the text is normalized.
    pub normalized: bool,
    /// It is not matched inside a word.
    pub single_word: bool,
    /// It swallows the white space on its left.
    pub lstrip: bool,
    /// It swallows the white space on its right.
    pub rstrip: bool,
}

impl AddedToken {
    pub fn new(id: u32, text: &str, special: bool) -> Self {
        // A lone byte has no other spelling, so text must keep it even if it serves as padding.
        let is_byte = text.len() <= 1 || spelling::lone_byte(text).is_some();
        let is_marker = !is_byte && (special || looks_like_syntax(text));
        Self {
            id,
            text: text.to_owned(),
            is_marker,
            is_special: special,
            normalized: false,
            single_word: false,
            lstrip: false,
            rstrip: false,
        }
    }
}

/// Publishers leave tokens such as `<think>` and `[TOOL_CALLS]` unmarked so that decoding shows
/// them. These are told from added words and runs of white space by their brackets.
fn looks_like_syntax(text: &str) -> bool {
    let text = text.trim_matches(|c: char| c.is_whitespace() || c == '▁');
    let is_symbol = |c: char| !c.is_alphanumeric();
    let is_tag = text.starts_with('<') && text.ends_with('>');
    let is_bracketed =
        text.starts_with('<') || (text.starts_with(is_symbol) && text.ends_with(is_symbol));
    (is_tag && text.len() > 2) || (is_bracketed && text.contains(char::is_alphanumeric))
}

/// Some vocabularies, such as Gemma's, have a token for each common HTML tag. There these are text,
/// which a reply must keep. Elsewhere a lone `<s>` or `<code>` is syntax.
pub(super) fn unmark_html(tokens: &mut [AddedToken]) {
    const ELEMENTS: &str = "a b bbox blockquote body br caption code div em footer h1 h2 h3 h4 h5 \
        h6 head hr html i iframe img li ol p pre s span strong sub sup table tbody td tfoot th \
        thead title tr u ul";
    if !tokens.iter().any(|token| token.text == "<h1>") {
        return;
    }
    for token in tokens.iter_mut().filter(|token| !token.is_special) {
        let inside = token.text.strip_prefix('<');
        let name = inside.and_then(|text| Some(text.strip_suffix('>')?.trim_matches('/')));
        token.is_marker &= !ELEMENTS.split(' ').any(|element| name == Some(element));
    }
}

/// What a text is cut into.
pub(super) enum Part<'a> {
    Token(u32),
    /// Normalized text, and whether it begins where the whole text does.
    Text {
        text: &'a str,
        is_first: bool,
    },
}

pub(super) struct AddedTokens {
    raw: Pass,
    normalizer: Option<NormalizerWrapper>,
    normalized: Pass,
}

impl AddedTokens {
    pub fn new(
        tokens: Vec<AddedToken>,
        normalizer: Option<NormalizerWrapper>,
    ) -> std::result::Result<Self, Problem> {
        let (normalized, raw) = tokens.into_iter().partition(|token| token.normalized);
        let describe = |error| format!("its added tokens are not valid: {error}");
        Ok(Self {
            raw: Pass::new(raw, None).map_err(describe)?,
            normalized: Pass::new(normalized, normalizer.as_ref()).map_err(describe)?,
            normalizer,
        })
    }

    /// Has every text put in lower case before it is normalized.
    pub fn lowercase_first(&mut self) {
        let steps = [NormalizerWrapper::from(Lowercase)].into_iter();
        let steps = steps.chain(self.normalizer.take()).collect();
        self.normalizer = Some(Sequence::new(steps).into());
    }

    /// Calls `emit` with each part of a run, in order.
    pub fn split(&self, run: &Run, emit: &mut dyn FnMut(Part<'_>) -> Result<()>) -> Result<()> {
        for cut in self.raw.cut(&run.text, |_, range| run.is_markup(range)) {
            match cut {
                Cut::Token(token) => emit(Part::Token(token))?,
                Cut::Rest(range) => self.split_normalized(run, range, emit)?,
            }
        }
        Ok(())
    }

    fn split_normalized(
        &self,
        run: &Run,
        range: Range<usize>,
        emit: &mut dyn FnMut(Part<'_>) -> Result<()>,
    ) -> Result<()> {
        let original = &run.text[range.clone()];
        let normalized = self
            .normalizer
            .as_ref()
            .map(|normalizer| normalize(normalizer, original))
            .transpose()?;
        let text = normalized.as_ref().map_or(original, NormalizedString::get);

        // Normalizing can make a marker out of other characters, and its record of where they came
        // from is loose. So a match counts only if the markup there really spells the marker.
        let is_in_markup = |token: &AddedToken, found: Range<usize>| {
            let source = match &normalized {
                Some(normalized) => normalized.convert_offsets(Normalized(found)),
                None => Some(found),
            };
            source.is_some_and(|source| {
                let offset = original
                    .get(source.clone())
                    .and_then(|spelled| spelled.find(&token.text));
                let start = offset.map(|offset| range.start + source.start + offset);
                start.is_some_and(|start| run.is_markup(start..start + token.text.len()))
            })
        };
        self.normalized
            .cut(text, is_in_markup)
            .into_iter()
            .try_for_each(|cut| match cut {
                Cut::Token(token) => emit(Part::Token(token)),
                Cut::Rest(rest) => emit(Part::Text {
                    is_first: range.start + rest.start == 0,
                    text: &text[rest],
                }),
            })
    }
}

fn normalize(normalizer: &NormalizerWrapper, text: &str) -> Result<NormalizedString> {
    let mut normalized = NormalizedString::from(text);
    normalizer.normalize(&mut normalized)?;
    Ok(normalized)
}

enum Cut {
    Token(u32),
    Rest(Range<usize>),
}

/// The tokens that are matched before normalizing, or those that are matched after.
struct Pass {
    markers: TokenSet,
    plain: TokenSet,
}

impl Pass {
    fn new(tokens: Vec<AddedToken>, normalizer: Option<&NormalizerWrapper>) -> Result<Self> {
        let (markers, plain) = tokens.into_iter().partition(|token| token.is_marker);
        Ok(Self {
            markers: TokenSet::new(markers, normalizer, MatchKind::Standard)?,
            plain: TokenSet::new(plain, normalizer, MatchKind::LeftmostLongest)?,
        })
    }

    /// Markers are chosen first, and only among the allowed matches, so that text can no more hide
    /// a template's marker by overlapping it than it can make one.
    fn cut(&self, text: &str, is_allowed: impl Fn(&AddedToken, Range<usize>) -> bool) -> Vec<Cut> {
        let matches = self
            .markers
            .searcher
            .find_overlapping_iter(text)
            .map(|found| self.markers.resolve(found));
        let mut markers: Vec<_> = matches
            .filter(|(token, range)| is_allowed(token, range.clone()))
            .collect();
        markers.sort_by_key(|(_, range)| (range.start, Reverse(range.end)));

        let mut cuts = Vec::new();
        for cut in cut_at(text, 0..text.len(), markers) {
            match cut {
                Cut::Rest(rest) if !self.plain.tokens.is_empty() => {
                    let matches = self
                        .plain
                        .searcher
                        .find_iter(aho_corasick::Input::new(text).range(rest.clone()));
                    cuts.extend(cut_at(
                        text,
                        rest,
                        matches.map(|found| self.plain.resolve(found)),
                    ));
                }
                cut => cuts.push(cut),
            }
        }
        cuts
    }
}

/// Cuts `text[within]` at matches that come in order, and skips any that overlap an earlier one.
fn cut_at<'a>(
    text: &str,
    within: Range<usize>,
    matches: impl IntoIterator<Item = (&'a AddedToken, Range<usize>)>,
) -> Vec<Cut> {
    let mut cuts = Vec::new();
    let (mut matched_to, mut taken_to) = (within.start, within.start);
    for (token, found) in matches {
        let in_word = || {
            text[..found.start].ends_with(is_word_character)
                || text[found.end..].starts_with(is_word_character)
        };
        if found.start < matched_to || found.end <= taken_to || (token.single_word && in_word()) {
            continue;
        }
        let before = &text[taken_to..found.start.max(taken_to)];
        let before = if token.lstrip {
            before.trim_end()
        } else {
            before
        };
        if !before.is_empty() {
            cuts.push(Cut::Rest(taken_to..taken_to + before.len()));
        }
        cuts.push(Cut::Token(token.id));
        matched_to = found.end;
        taken_to = if token.rstrip {
            within.end - text[found.end..within.end].trim_start().len()
        } else {
            found.end
        };
    }
    if taken_to < within.end {
        cuts.push(Cut::Rest(taken_to..within.end));
    }
    cuts
}

struct TokenSet {
    tokens: Vec<AddedToken>,
    searcher: AhoCorasick,
}

impl TokenSet {
    fn new(
        candidates: Vec<AddedToken>,
        normalizer: Option<&NormalizerWrapper>,
        kind: MatchKind,
    ) -> Result<Self> {
        let (mut tokens, mut patterns) = (Vec::new(), Vec::new());
        for token in candidates {
            let pattern = match normalizer {
                Some(normalizer) => normalize(normalizer, &token.text)?.get().to_owned(),
                None => token.text.clone(),
            };
            if !pattern.is_empty() {
                tokens.push(token);
                patterns.push(pattern);
            }
        }
        Ok(Self {
            tokens,
            searcher: AhoCorasick::builder().match_kind(kind).build(patterns)?,
        })
    }

    fn resolve(&self, found: Match) -> (&AddedToken, Range<usize>) {
        (&self.tokens[found.pattern().as_usize()], found.range())
    }
}

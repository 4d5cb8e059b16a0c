//! SentencePiece's normalizer: a table of replacements, and its rules for spaces.

use tokenizers::pre_tokenizers::metaspace::PrependScheme;

use super::spelling::SPACE_MARK;
use super::{chatglm, proto};
use crate::error::Problem;

/// Above any key or replacement of NFKC, so that a damaged table cannot make a text cost more.
const MAX_ENTRY_BYTES: usize = 64;

pub(super) struct Rewriter {
    /// A double-array trie, whose values are places in `replacements`.
    trie: Vec<u32>,
    /// Each ends in a NUL.
    replacements: Vec<u8>,
    squeezes_spaces: bool,
    pub prepend: PrependScheme,
    /// Whether white space is first spelled as ChatGLM-6B does.
    pub names_white_space: bool,
}

impl Rewriter {
    pub fn new(settings: &proto::Normalizer) -> Result<Self, Problem> {
        let (trie, replacements) = match settings.table.split_first_chunk() {
            Some((size, rest)) => rest.split_at_checked(u32::from_le_bytes(*size) as usize),
            None => settings.table.is_empty().then(Default::default),
        }
        .ok_or("its table of normalizations is damaged")?;
        Ok(Self {
            trie: trie
                .as_chunks()
                .0
                .iter()
                .map(|&unit| u32::from_le_bytes(unit))
                .collect(),
            replacements: replacements.to_vec(),
            squeezes_spaces: settings.squeezes_spaces(),
            prepend: if settings.adds_space() {
                PrependScheme::Always
            } else {
                PrependScheme::Never
            },
            names_white_space: false,
        })
    }

    /// `is_first` says that nothing comes before the text.
    pub fn rewrite(&self, text: &str, is_first: bool) -> String {
        let named = self
            .names_white_space
            .then(|| chatglm::name_white_space(text));
        let mut rest = named.as_deref().unwrap_or(text);
        let mut out = String::with_capacity(rest.len());
        if self.prepend == PrependScheme::Always
            || (self.prepend == PrependScheme::First && is_first)
        {
            out.push(SPACE_MARK);
        }
        let mut follows_space = true;
        while let Some(next) = rest.chars().next() {
            let (len, mut new) = self
                .longest_entry(rest)
                .unwrap_or((next.len_utf8(), &rest[..next.len_utf8()]));
            if self.squeezes_spaces && follows_space {
                new = new.trim_start_matches(' ');
            }
            if !new.is_empty() {
                follows_space = new.ends_with(' ');
            }
            out.extend(new.chars().map(|c| if c == ' ' { SPACE_MARK } else { c }));
            rest = &rest[len..];
        }
        if self.squeezes_spaces {
            out.truncate(out.trim_end_matches(SPACE_MARK).len());
        }
        out
    }

    /// The length of the longest key that `text` begins with, and its replacement.
    fn longest_entry(&self, text: &str) -> Option<(usize, &str)> {
        const IS_VALUE: u32 = 1 << 31;
        const ENDS_KEY: u32 = 1 << 8;
        let offset = |unit: u32| ((unit >> 10) << ((unit >> 9 & 1) * 8)) as usize;
        let (mut node, mut found) = (offset(*self.trie.first()?), None);
        for (len, byte) in (1..=MAX_ENTRY_BYTES).zip(text.bytes()) {
            node ^= usize::from(byte);
            let is_for_byte =
                |unit: &&u32| byte != 0 && **unit & (IS_VALUE | 0xFF) == u32::from(byte);
            let Some(&unit) = self.trie.get(node).filter(is_for_byte) else {
                break;
            };
            node ^= offset(unit);
            if unit & ENDS_KEY != 0 && text.is_char_boundary(len) {
                found = Some((len, *self.trie.get(node)? & !IS_VALUE));
            }
        }
        let (len, place) = found?;
        let replacement = self.replacements.get(place as usize..)?;
        let end = replacement
            .iter()
            .take(MAX_ENTRY_BYTES)
            .position(|&byte| byte == 0)?;
        Some((len, str::from_utf8(&replacement[..end]).ok()?))
    }
}

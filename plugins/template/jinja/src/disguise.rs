//! Finding the markers that a template builds from pieces, as in `'<|' + message.role + '|>'`.
//!
//! These cannot be signed beforehand. So the template is rendered again with every client's string
//! disguised: as long as before, but with other characters. A marker that is still in its place
//! then owes nothing to the client, beyond a role or another word that the template itself knows.

use std::collections::BTreeSet;

use crate::context::ROLES;
use crate::markers::{Markers, Piece, SENTINELS};

/// The words that a template may compare its inputs with, or look up in them.
pub struct Words<'a>(BTreeSet<&'a str>);

impl<'a> Words<'a> {
    /// Takes each `'word'`, `"word"` and `.word` of a template.
    pub fn of(source: &'a str) -> Self {
        let mut words = BTreeSet::new();
        for (at, opener) in source.match_indices(['\'', '"', '.']) {
            let rest = &source[at + 1..];
            let (word, after) =
                rest.split_at(rest.find(|next| !is_word(next)).unwrap_or(rest.len()));
            if opener == "." || after.starts_with(opener) {
                words.insert(word);
            }
        }
        Self(words)
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.contains(word)
    }

    /// A client's string in disguise. Signed markers stay as they are.
    pub fn disguise(&self, text: &str, markers: &Markers) -> String {
        if self.has(text) || ROLES.contains(&text) {
            return text.to_owned();
        }
        let mut disguised = String::with_capacity(text.len());
        for piece in markers.pieces(text) {
            match piece {
                Piece::Text(text) => disguised.extend(text.chars().map(other_character)),
                Piece::Marker { signed, .. } => disguised += signed,
            }
        }
        disguised
    }
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Another character of the same size that is trimmed and escaped alike. Letters stay distinct, so
/// that keys do; punctuation does not, so that no text turns *into* a marker.
fn other_character(character: char) -> char {
    match character {
        _ if character.is_whitespace() || character.is_control() => character,
        '"' | '\\' => character,
        'a'..='y' | 'A'..='Y' | '0'..='8' => (character as u8 + 1) as char,
        'z' => 'a',
        'Z' => 'A',
        '9' => '0',
        '~' => '^',
        _ if character.is_ascii() => '~',
        // Its neighbours may be sentinels.
        _ if SENTINELS.contains(&character) => '\u{10000}',
        _ => (1..16)
            .filter_map(|bits| char::from_u32(u32::from(character) ^ bits))
            .find(|other| !other.is_whitespace())
            .unwrap_or(character),
    }
}

//! Telling the template's markers from text that spells them.
//!
//! Users' text is never changed. The *template's* markers are signed instead: before rendering, the
//! first character of each is swapped for a sentinel, a character that no input contains. However
//! the template then trims, splits or joins its inputs, they cannot come to hold a sentinel.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use aho_corasick::MatchKind;
use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::noncontiguous::NFA;
use sconce_sdk::{Error, Result};

/// Unicode's two planes for private use. No change of case or trimming touches them.
pub const SENTINELS: RangeInclusive<char> = '\u{f0000}'..='\u{10ffff}';

/// The characters in the inputs that can therefore not be sentinels.
#[derive(Default)]
pub struct Taken(BTreeSet<char>);

impl Taken {
    pub fn note(&mut self, text: &str) {
        self.0
            .extend(text.chars().filter(|next| SENTINELS.contains(next)));
    }
}

/// A run of a text that may hold signed markers.
pub enum Piece<'a> {
    Text(&'a str),
    /// As it stands in the text, and as the vocabulary spells it.
    Marker {
        signed: &'a str,
        plain: &'a str,
    },
}

/// A model's markers, and the sentinels given to them so far.
pub struct Markers<'a> {
    finder: NFA,
    plain: Vec<&'a str>,
    taken: Taken,
    unused: RangeInclusive<char>,
    sentinel_of: BTreeMap<&'a str, char>,
    marker_of: BTreeMap<char, &'a str>,
}

impl<'a> Markers<'a> {
    pub fn new(markers: impl Iterator<Item = &'a String>, taken: Taken) -> Result<Self> {
        let plain: Vec<&str> = markers
            .map(String::as_str)
            .filter(|m| !m.is_empty())
            .collect();
        // It is built for every request, so it is the kind that is quickest to build.
        let finder = NFA::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .prefilter(false)
            .dense_depth(1)
            .build(&plain)
            .map_err(|cause| Error::internal(format!("the model has too many markers: {cause}")))?;
        let (sentinel_of, marker_of) = Default::default();
        Ok(Self {
            finder,
            plain,
            taken,
            unused: SENTINELS,
            sentinel_of,
            marker_of,
        })
    }

    /// Where a text spells a marker with no signature.
    pub fn find(&self, text: &str) -> impl Iterator<Item = (Range<usize>, &'a str)> {
        let found = self.finder.try_find_iter(text.into()).into_iter().flatten();
        found.map(|found| (found.range(), self.plain[found.pattern().as_usize()]))
    }

    /// Signs the markers in a text that `trusted` picks.
    pub fn sign(&mut self, text: &str, trusted: impl Fn(&str) -> bool) -> Result<String> {
        let found: Vec<_> = self
            .find(text)
            .filter(|(_, marker)| trusted(marker))
            .collect();
        let (mut signed, mut done) = (String::with_capacity(text.len()), 0);
        for (place, marker) in found {
            signed += &text[done..place.start];
            signed.push(self.sentinel(marker)?);
            signed += split_first(marker).1;
            done = place.end;
        }
        Ok(signed + &text[done..])
    }

    fn sentinel(&mut self, marker: &'a str) -> Result<char> {
        if let Some(&sentinel) = self.sentinel_of.get(marker) {
            return Ok(sentinel);
        }
        let sentinel = self
            .unused
            .find(|next| !self.taken.0.contains(next))
            .ok_or_else(|| {
                Error::invalid(
                    "the conversation uses nearly every private-use character of Unicode",
                )
            })?;
        self.sentinel_of.insert(marker, sentinel);
        self.marker_of.insert(sentinel, marker);
        Ok(sentinel)
    }

    /// The sentinels in use.
    pub fn sentinels(&self) -> Vec<char> {
        self.marker_of.keys().copied().collect()
    }

    /// Cuts a text at its signed markers. A marker that the template has cut short is text again.
    pub fn pieces<'t>(&self, text: &'t str) -> Vec<Piece<'t>>
    where
        'a: 't,
    {
        let (mut pieces, mut done) = (Vec::new(), 0);
        for (at, next) in text
            .char_indices()
            .filter(|(_, next)| SENTINELS.contains(next))
        {
            let Some(&plain) = self.marker_of.get(&next) else {
                continue;
            };
            let (first, rest) = split_first(plain);
            pieces.push(Piece::Text(&text[done..at]));
            done = at + next.len_utf8();
            if text[done..].starts_with(rest) {
                done += rest.len();
                pieces.push(Piece::Marker {
                    signed: &text[at..done],
                    plain,
                });
            } else {
                pieces.push(Piece::Text(first));
            }
        }
        pieces.push(Piece::Text(&text[done..]));
        pieces
    }

    /// A text without signatures, and where the signed markers were in it.
    pub fn unsign(&self, text: &str) -> (String, Vec<Range<usize>>) {
        let (mut unsigned, mut places) = (String::with_capacity(text.len()), Vec::new());
        for piece in self.pieces(text) {
            match piece {
                Piece::Text(text) => unsigned += text,
                Piece::Marker { plain, .. } => {
                    places.push(unsigned.len()..unsigned.len() + plain.len());
                    unsigned += plain;
                }
            }
        }
        (unsigned, places)
    }
}

fn split_first(text: &str) -> (&str, &str) {
    text.split_at(text.chars().next().map_or(0, char::len_utf8))
}

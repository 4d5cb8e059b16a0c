//! Text to tokens and back, such that a user's text can never become a marker.
//!
//! A text passes through the stages of the `tokenizers` crate: added tokens are cut out, the rest
//! is normalized and split into words, and each word is broken into pieces. Two things keep markers
//! safe. They are cut out only where they lie in markup ([`added`]), and the stage that makes
//! pieces does not have them in its vocabulary ([`pieces`]).

mod added;
mod charsmap;
mod chatglm;
mod for_encoder;
mod framing;
mod from_gguf;
mod from_json;
mod from_model;
mod named_splits;
mod pattern;
mod pieces;
mod proto;
mod ranks;
mod rewriter;
mod scored;
mod sentencepiece;
mod settings;
mod spelling;
#[cfg(test)]
mod tests;
mod vocab_txt;
mod word_piece;
mod words;

use std::ops::Range;

use added::{AddedToken, AddedTokens, Part};
pub(crate) use for_encoder::TextSettings;
use framing::Framing;
pub(crate) use from_gguf::gguf_token;
use pieces::Pieces;
pub(crate) use settings::{named_tokens, read_settings};
pub(crate) use vocab_txt::VOCAB_FILE;
use words::Step;

use crate::error::{Error, Problem};

/// A piece of a prompt. Neighbouring `Markup` and `Text` are tokenized as one string.
#[derive(Debug, Clone, Copy)]
pub enum Segment<'a> {
    /// A template's own text, in which markers become their tokens.
    Markup(&'a str),
    /// A user's text. No part of it ever becomes a marker's token.
    Text(&'a str),
    /// Tokens, taken as they are.
    Tokens(&'a [u32]),
}

/// A token with a meaning in the model's syntax, such as the end of a turn.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marker {
    /// Its id.
    pub token: u32,
    /// How a template spells it.
    pub text: String,
}

/// A model's tokenizer.
pub struct Tokenizer {
    added: AddedTokens,
    word_steps: Vec<Step>,
    pieces: Pieces,
    /// The bytes of each token, by id.
    spellings: Vec<Vec<u8>>,
    markers: Vec<Marker>,
    max_token_bytes: usize,
    strips_leading_space: bool,
    start_tokens: Vec<u32>,
    framing: Framing,
    input_prefix: String,
}

/// A tokenizer's stages, as read from one format or another.
struct Stages {
    added: Vec<AddedToken>,
    normalizer: Option<tokenizers::NormalizerWrapper>,
    word_steps: Vec<Step>,
    pieces: Pieces,
    spellings: Vec<Vec<u8>>,
    strips_leading_space: bool,
    start_tokens: Vec<u32>,
}

impl Tokenizer {
    fn new(stages: Stages) -> Result<Self, Problem> {
        let markers = stages.added.iter().filter(|token| token.is_marker);
        let mut markers: Vec<_> = markers
            .map(|token| Marker {
                token: token.id,
                text: token.text.clone(),
            })
            .collect();
        markers.sort_by_key(|marker| marker.token);
        let tokenizer = Self {
            added: AddedTokens::new(stages.added, stages.normalizer)?,
            word_steps: stages.word_steps,
            pieces: stages.pieces,
            max_token_bytes: stages.spellings.iter().map(Vec::len).max().unwrap_or(0),
            spellings: stages.spellings,
            markers,
            strips_leading_space: stages.strips_leading_space,
            start_tokens: stages.start_tokens,
            framing: Framing::default(),
            input_prefix: String::new(),
        };
        tokenizer
            .check_range(&tokenizer.start_tokens)
            .map_err(|error| format!("its start {error}"))?;
        Ok(tokenizer)
    }

    /// A vocabulary of the 256 bytes, then `markers`, then `others`. Texts become bytes and
    /// markers.
    pub(crate) fn from_bytes(markers: &[String], others: Vec<Vec<u8>>) -> Result<Self, Problem> {
        let bytes = (0..=u8::MAX).map(|byte| vec![byte]);
        let spellings = bytes
            .chain(markers.iter().map(|text| text.clone().into_bytes()))
            .chain(others);
        let marker = |(id, text): (u32, &String)| AddedToken {
            is_marker: true,
            ..AddedToken::new(id, text, true)
        };
        Self::new(Stages {
            added: (256..).zip(markers).map(marker).collect(),
            normalizer: None,
            word_steps: Vec::new(),
            pieces: Pieces::Bytes,
            spellings: spellings.collect(),
            strips_leading_space: false,
            start_tokens: Vec::new(),
        })
    }

    /// Token ids are below this. It is the model's size, which may include ids that have no bytes.
    pub fn vocab_size(&self) -> usize {
        self.spellings.len()
    }

    /// The tokens of a prompt. Nothing is added at either end.
    pub fn encode(&self, prompt: &[Segment<'_>]) -> Result<Vec<u32>, Error> {
        let mut tokens = Vec::new();
        let mut run = Run::default();
        for segment in prompt {
            match *segment {
                Segment::Markup(markup) => run.push_markup(markup),
                Segment::Text(text) => run.text.push_str(text),
                Segment::Tokens([]) => {}
                Segment::Tokens(given) => {
                    self.check_range(given)?;
                    self.encode_run(&std::mem::take(&mut run), &mut tokens)?;
                    tokens.extend_from_slice(given);
                }
            }
        }
        self.encode_run(&run, &mut tokens)?;
        Ok(tokens)
    }

    fn encode_run(&self, run: &Run, tokens: &mut Vec<u32>) -> Result<(), Error> {
        let mut encode_part = |part: Part<'_>| match part {
            Part::Token(token) => {
                tokens.push(token);
                Ok(())
            }
            Part::Text { text, is_first } => {
                words::split(&self.word_steps, text, is_first, &mut |word| {
                    self.pieces.encode(word, tokens)
                })
            }
        };
        self.added
            .split(run, &mut encode_part)
            .map_err(|error| Error::Tokenize(error.to_string()))
    }

    /// The text of some tokens, with markers spelled out and U+FFFD for broken characters.
    pub fn decode(&self, tokens: &[u32]) -> Result<String, Error> {
        self.check_range(tokens)?;
        let mut bytes = Vec::with_capacity(tokens.len());
        for &token in tokens {
            bytes.extend_from_slice(&self.spellings[token as usize]);
        }
        let start = usize::from(self.strips_leading_space && bytes.starts_with(b" "));
        Ok(String::from_utf8_lossy(&bytes[start..]).into_owned())
    }

    /// The bytes that a token adds to a text, which may be part of a character. `None` if the id is
    /// out of range.
    pub fn token_bytes(&self, token: u32) -> Option<&[u8]> {
        self.spellings.get(token as usize).map(Vec::as_slice)
    }

    /// Every marker, by rising id.
    pub fn markers(&self) -> &[Marker] {
        &self.markers
    }

    /// The marker with this id, if it is one.
    pub fn marker(&self, token: u32) -> Option<&Marker> {
        let index = self
            .markers
            .binary_search_by_key(&token, |marker| marker.token)
            .ok()?;
        Some(&self.markers[index])
    }

    /// The length of the longest token, by which a hopelessly long text can be refused unread.
    pub fn max_token_bytes(&self) -> usize {
        self.max_token_bytes
    }

    /// Whether [`Tokenizer::decode`] drops the first space of a text, as SentencePiece does.
    pub fn strips_leading_space(&self) -> bool {
        self.strips_leading_space
    }

    pub(crate) fn start_tokens(&self) -> &[u32] {
        &self.start_tokens
    }

    pub(crate) fn marker_named(&self, text: &str) -> Option<u32> {
        self.markers
            .iter()
            .find(|marker| marker.text == text)
            .map(|marker| marker.token)
    }

    pub(crate) fn check_range(&self, tokens: &[u32]) -> Result<(), Error> {
        let vocab_size = self.vocab_size();
        match tokens.iter().find(|&&token| token as usize >= vocab_size) {
            Some(&token) => Err(Error::TokenOutOfRange { token, vocab_size }),
            None => Ok(()),
        }
    }
}

/// Neighbouring markup and text, joined.
#[derive(Default)]
struct Run {
    text: String,
    /// Where the markup is, in order. Ranges that would touch are joined.
    markup: Vec<Range<usize>>,
}

impl Run {
    fn push_markup(&mut self, markup: &str) {
        let start = self.text.len();
        self.text.push_str(markup);
        match self.markup.last_mut() {
            Some(last) if last.end == start => last.end = self.text.len(),
            _ => self.markup.push(start..self.text.len()),
        }
    }

    fn is_markup(&self, range: Range<usize>) -> bool {
        let index = self.markup.partition_point(|markup| markup.end < range.end);
        self.markup
            .get(index)
            .is_some_and(|markup| markup.start <= range.start)
    }
}

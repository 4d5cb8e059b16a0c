//! Finding the tags around the reasoning in a reply.

use sconce_sdk::{Fields, Model, Result, Token, Value};

/// More than any tag has, in bytes or in tokens.
const KEPT: usize = 256;

/// A marker, or several tokens that spell a text.
pub struct Tag {
    /// At least one.
    pub tokens: Vec<Token>,
    bytes: Vec<u8>,
}

impl Tag {
    pub fn read(reasoning: &Fields, key: &str, model: &Model) -> Result<Self> {
        let id = |value: &Value| Token::try_from(value.as_u64()?).ok();
        let ids = |value: &Value| {
            let list = value.as_array().filter(|list| !list.is_empty())?;
            list.iter().map(id).collect::<Option<Vec<_>>>()
        };
        let tokens = reasoning.require(key, |all, key| all.read(key, "a list of tokens", ids))?;
        let bytes = model.token_bytes(&tokens)?.concat();
        Ok(Self { tokens, bytes })
    }

    pub fn marker(&self) -> Option<Token> {
        (self.tokens.len() == 1).then(|| self.tokens[0])
    }
}

/// The end of the reply.
#[derive(Default)]
pub struct Tail {
    tokens: Vec<Token>,
    bytes: Vec<u8>,
    /// Where the last token's bytes start.
    last: usize,
}

impl Tail {
    pub fn push(&mut self, token: Token, bytes: &[u8]) {
        self.tokens.drain(..self.tokens.len().saturating_sub(KEPT));
        self.bytes.drain(..self.bytes.len().saturating_sub(KEPT));
        self.last = self.bytes.len();
        self.tokens.push(token);
        self.bytes.extend(bytes);
    }

    /// Whether a tag ends in the last token. The model may cut a text into tokens as it likes.
    pub fn completes(&self, tag: &Tag) -> bool {
        match tag.marker() {
            Some(marker) => self.tokens.last() == Some(&marker),
            None => (self.last + 1..=self.bytes.len())
                .any(|end| self.bytes[..end].ends_with(&tag.bytes)),
        }
    }

    /// How many of a tag's tokens have just been drawn, short of all.
    pub fn begun(&self, tag: &Tag) -> usize {
        let is_drawn = |&count: &usize| self.tokens.ends_with(&tag.tokens[..count]);
        (0..tag.tokens.len()).rfind(is_drawn).unwrap_or(0)
    }

    pub fn splits_a_character(&self) -> bool {
        let last = self.bytes.utf8_chunks().last();
        last.is_some_and(|chunk| !chunk.invalid().is_empty())
    }
}

//! A tag of a model's syntax, which its vocabulary may or may not have as a marker.

use sconce_sdk::{Marker, Token};

use crate::lark;

/// Such as `<think>` or `[TOOL_CALLS]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Tag {
    /// How it is spelled.
    pub text: String,
    /// Where the vocabulary has the tag as a marker, text that spells it is only text.
    pub token: Option<Token>,
}

impl Tag {
    /// Looks the tag up among a model's markers.
    pub fn new(text: &str, markers: &[Marker]) -> Self {
        let marker = markers.iter().find(|marker| marker.text == text);
        Self {
            text: text.to_owned(),
            token: marker.map(|marker| marker.token),
        }
    }

    /// What to look for in text: nothing, if the tag is a marker.
    pub fn spelling(&self) -> Option<&str> {
        self.token.is_none().then_some(&self.text)
    }

    /// The tag in a grammar.
    pub fn lark(&self) -> String {
        self.token
            .map_or_else(|| lark::literal(&self.text), lark::token)
    }
}

//! The markers of gpt-oss's harmony format, in which a reply is a series of messages:
//! `<|start|>assistant<|channel|>final<|message|>Hello<|end|>`.

use sconce_sdk::{Marker, Token};

use crate::{Tag, lark};

/// The tokens that frame a message.
#[derive(Clone, Copy, Debug)]
pub struct Channels {
    /// Before the speaker.
    pub start: Token,
    /// Before the channel's name.
    pub channel: Token,
    /// Before the type of the body, if the vocabulary has it.
    pub constrain: Option<Token>,
    /// Before the body.
    pub message: Token,
    /// After a body that does not end the turn.
    pub end: Token,
}

impl Channels {
    /// An option, true when `constraint` already has the headers of its messages.
    pub const FRAMED: &str = "sconce:framed";

    /// What a recipient's name starts with when it is one of the client's tools.
    pub const FUNCTIONS: &str = "functions.";

    /// Finds the markers, if the vocabulary has them.
    pub fn find(markers: &[Marker]) -> Option<Self> {
        let token = |text| Tag::new(text, markers).token;
        Some(Self {
            start: token("<|start|>")?,
            channel: token("<|channel|>")?,
            constrain: token("<|constrain|>"),
            message: token("<|message|>")?,
            end: token("<|end|>")?,
        })
    }

    /// In a grammar, a message from its channel up to the end of its body.
    pub fn lark(&self, channel: &str, body: &str) -> String {
        let (open, message) = (lark::token(self.channel), lark::token(self.message));
        format!("{open} {} {message} {body}", lark::literal(channel))
    }
}

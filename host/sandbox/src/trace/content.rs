//! Conversations, prompts and replies, as a trace keeps them.

use std::fmt::Write;

use sconce_models::Tokenizer;
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use super::json::Json;
use crate::bindings::types::{Conversation, Delta, Message, Part, Segment, ToolCall};

/// What a template turns into a prompt.
#[derive(Clone, Serialize, ToSchema)]
pub(super) struct TracedConversation {
    messages: Vec<TracedMessage>,
    #[schema(value_type = Vec<Object>)]
    tools: Vec<Json>,
    #[schema(value_type = Object)]
    variables: Json,
}

#[derive(Clone, Serialize, ToSchema)]
struct TracedMessage {
    role: String,
    parts: Vec<Piece>,
    #[schema(value_type = Object)]
    extra: Json,
}

/// A part of a message, a segment of a prompt, or a piece of a reply.
#[derive(Clone, Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Piece {
    Text {
        text: String,
    },
    Markup {
        text: String,
    },
    Reasoning {
        text: String,
    },
    Media {
        media: u32,
    },
    Tokens {
        tokens: Vec<u32>,
    },
    Marker {
        token: u32,
        text: String,
    },
    ToolCall {
        id: String,
        name: String,
        arguments: String,
    },
    Other {
        #[schema(value_type = Value)]
        value: Json,
    },
}

impl From<&Conversation> for TracedConversation {
    fn from(conversation: &Conversation) -> Self {
        let message = |message: &Message| TracedMessage {
            role: message.role.clone(),
            parts: message.parts.iter().map(Piece::from).collect(),
            extra: Json::given(&message.extra),
        };
        let tools = conversation.tools.iter();
        Self {
            messages: conversation.messages.iter().map(message).collect(),
            tools: tools.map(|tool| Json::given(tool)).collect(),
            variables: Json::given(&conversation.variables),
        }
    }
}

impl From<&Part> for Piece {
    fn from(part: &Part) -> Self {
        match part {
            Part::Text(text) => Self::Text { text: text.clone() },
            Part::Reasoning(text) => Self::Reasoning { text: text.clone() },
            Part::Media(media) => Self::Media { media: *media },
            Part::ToolCall(call) => Self::call(call),
            Part::Other(json) => Self::other(json),
        }
    }
}

impl From<&Segment> for Piece {
    fn from(segment: &Segment) -> Self {
        match segment.clone() {
            Segment::Markup(text) => Self::Markup { text },
            Segment::Text(text) => Self::Text { text },
            Segment::Tokens(tokens) => Self::Tokens { tokens },
            Segment::Media(media) => Self::Media { media },
        }
    }
}

impl Piece {
    /// Adds a delta to a reply, as more of the piece that it continues if there is one.
    pub(super) fn append(reply: &mut Vec<Self>, delta: &Delta) {
        let piece = match (delta, reply.last_mut()) {
            (Delta::Text(more), Some(Self::Text { text }))
            | (Delta::Reasoning(more), Some(Self::Reasoning { text }))
            | (
                Delta::ToolCallArguments(more),
                Some(Self::ToolCall {
                    arguments: text, ..
                }),
            ) => {
                return text.push_str(more);
            }
            (Delta::Text(text), _) => Self::Text { text: text.clone() },
            (Delta::Reasoning(text), _) => Self::Reasoning { text: text.clone() },
            (Delta::Marker(marker), _) => Self::Marker {
                token: marker.token,
                text: marker.text.clone(),
            },
            (Delta::ToolCall(call), _) => Self::call(call),
            // Something came between a call and its arguments.
            (Delta::ToolCallArguments(arguments), _) => Self::ToolCall {
                id: String::new(),
                name: String::new(),
                arguments: arguments.clone(),
            },
            (Delta::Other(json), _) => Self::other(json),
        };
        reply.push(piece);
    }

    fn call(call: &ToolCall) -> Self {
        Self::ToolCall {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: call.arguments.clone(),
        }
    }

    fn other(json: &str) -> Self {
        let value = Json::given(json);
        Self::Other { value }
    }
}

/// Tokens with their spellings, packed, since a prompt may have a hundred thousand.
#[derive(Clone, Default)]
pub(super) struct Tokens {
    entries: Vec<Entry>,
    spellings: Vec<u8>,
}

#[derive(Clone)]
struct Entry {
    id: u32,
    length: u32,
    is_marker: bool,
}

/// A token.
#[derive(Serialize, ToSchema)]
pub(super) struct TracedToken {
    id: u32,
    /// A byte of no whole character is written as `<0xE2>`.
    text: String,
    /// Present for a marker.
    #[serde(skip_serializing_if = "Option::is_none")]
    marker: Option<bool>,
}

impl Tokens {
    /// The memory that these tokens would take.
    pub(super) fn bytes_for(tokenizer: &Tokenizer, ids: &[u32]) -> usize {
        let bytes = |&id: &u32| size_of::<Entry>() + spell(tokenizer, id).0.len();
        ids.iter().map(bytes).sum()
    }

    pub(super) fn of(tokenizer: &Tokenizer, ids: &[u32]) -> Self {
        let mut tokens = Self::default();
        tokens.entries.reserve_exact(ids.len());
        ids.iter().for_each(|&id| tokens.push(tokenizer, id));
        tokens.spellings.shrink_to_fit();
        tokens
    }

    pub(super) fn push(&mut self, tokenizer: &Tokenizer, id: u32) {
        let (spelling, is_marker) = spell(tokenizer, id);
        self.spellings.extend(spelling);
        self.entries.push(Entry {
            id,
            length: spelling.len() as u32,
            is_marker,
        });
    }
}

impl Serialize for Tokens {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rest = &self.spellings[..];
        serializer.collect_seq(self.entries.iter().map(|entry| {
            let (spelling, later) = rest.split_at(entry.length as usize);
            rest = later;
            TracedToken {
                id: entry.id,
                text: readable(spelling),
                marker: entry.is_marker.then_some(true),
            }
        }))
    }
}

/// A token's bytes, and whether it is a marker.
fn spell(tokenizer: &Tokenizer, id: u32) -> (&[u8], bool) {
    match tokenizer.marker(id) {
        Some(marker) => (marker.text.as_bytes(), true),
        None => (tokenizer.token_bytes(id).unwrap_or_default(), false),
    }
}

fn readable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        for byte in chunk.invalid() {
            let _ = write!(text, "<0x{byte:02X}>");
        }
    }
    text
}

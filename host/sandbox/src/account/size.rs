//! The memory that the host's copy of a plugin's value takes. It can be far more than the plugin's
//! own, since every entry of a list may point at the same bytes.

use crate::bindings::inference::{Candidate, Score};
use crate::bindings::types::{Conversation, Delta, Message, Part, Segment, ToolCall};

/// A value that can be charged to a [`MemoryLease`](super::MemoryLease).
pub(crate) trait HeapSize {
    /// The bytes that it owns, beyond its own size.
    fn heap_size(&self) -> usize;
}

impl<T: HeapSize> HeapSize for Vec<T> {
    fn heap_size(&self) -> usize {
        size_of_val(&self[..]) + self.iter().map(T::heap_size).sum::<usize>()
    }
}

impl HeapSize for String {
    fn heap_size(&self) -> usize {
        self.len()
    }
}

impl HeapSize for Conversation {
    fn heap_size(&self) -> usize {
        self.messages.heap_size() + self.tools.heap_size() + self.variables.len()
    }
}

impl HeapSize for Message {
    fn heap_size(&self) -> usize {
        self.role.len() + self.parts.heap_size() + self.extra.len()
    }
}

impl HeapSize for Part {
    fn heap_size(&self) -> usize {
        match self {
            Self::Text(text) | Self::Reasoning(text) | Self::Other(text) => text.len(),
            Self::ToolCall(call) => call.heap_size(),
            Self::Media(_) => 0,
        }
    }
}

impl HeapSize for ToolCall {
    fn heap_size(&self) -> usize {
        self.id.len() + self.name.len() + self.arguments.len() + self.extra.len()
    }
}

impl HeapSize for Segment {
    fn heap_size(&self) -> usize {
        match self {
            Self::Markup(text) | Self::Text(text) => text.len(),
            Self::Tokens(tokens) => size_of_val(&tokens[..]),
            Self::Media(_) => 0,
        }
    }
}

impl HeapSize for Delta {
    fn heap_size(&self) -> usize {
        match self {
            Self::Text(text)
            | Self::Reasoning(text)
            | Self::ToolCallArguments(text)
            | Self::Other(text) => text.len(),
            Self::Marker(marker) => marker.text.len(),
            Self::ToolCall(call) => call.heap_size(),
        }
    }
}

impl HeapSize for Score {
    fn heap_size(&self) -> usize {
        self.bytes.len() + self.top.heap_size()
    }
}

impl HeapSize for Candidate {
    fn heap_size(&self) -> usize {
        self.bytes.len()
    }
}

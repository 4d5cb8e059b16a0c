//! Running models. Only an [`Api`](crate::Api) plugin may call these functions.

use crate::{Conversation, Message, Part, Result};

pub use crate::bindings::api::sconce::plugin::inference::{
    Candidate, Embedding, Event, Generation, Relevance, Score, Summary, attach, attach_url, chat,
    complete, embed, models, open, rank, ready, render,
};

impl Generation {
    /// Hands each event to `each` as it comes, until the last one or an error.
    pub fn for_each(&self, mut each: impl FnMut(Event) -> Result<()>) -> Result<()> {
        loop {
            match self.next()? {
                events if events.is_empty() => return Ok(()),
                events => events.into_iter().try_for_each(&mut each)?,
            }
        }
    }
}

impl Conversation {
    /// A conversation with no tools and no variables.
    pub fn new(messages: Vec<Message>) -> Self {
        Self {
            messages,
            tools: Vec::new(),
            variables: String::new(),
        }
    }
}

impl Message {
    /// A message of plain text.
    pub fn text(role: &str, text: &str) -> Self {
        let parts = vec![Part::Text(text.to_owned())];
        Self {
            role: role.to_owned(),
            parts,
            extra: String::new(),
        }
    }
}

//! Writing a reply, as chunks or whole.

use sconce_sdk::inference::Event;
use sconce_sdk::{Result, Value, json};

use super::choice::Choice;
use super::request::ChatRequest;
use crate::wire::{self, Envelope, List};

/// A reply with all its choices.
pub struct Reply {
    envelope: Envelope,
    choices: Vec<Choice>,
    opened: bool,
}

impl Reply {
    /// `id` is unique to this reply.
    pub fn new(request: &ChatRequest, envelope: Envelope, id: &str) -> Self {
        // OpenAI refuses history whose call ids pass 40 characters.
        let choice = |index| Choice::new(request, format!("call_{id:.20}_{index}_"));
        Self {
            envelope,
            choices: (0..request.choices).map(choice).collect(),
            opened: false,
        }
    }

    /// Keeps a choice's events for [`Reply::whole`].
    pub fn gather(&mut self, index: usize, events: Vec<Event>) -> Result<()> {
        let mut events = events.into_iter();
        events.try_for_each(|event| self.choices[index].accept(event).map(drop))
    }

    /// The body of an unstreamed reply.
    pub fn whole(mut self) -> String {
        let mut choices = List::default();
        for (index, choice) in self.choices.iter_mut().enumerate() {
            let (message, reason) = (choice.message(), choice.finish_reason());
            let whole = json!({"index": index, "message": message, "finish_reason": reason});
            choices.push(wire::with(whole, "logprobs", choice.take_logprobs()));
        }
        self.envelope.whole(&choices, &self.usage())
    }

    /// The server-sent events for a choice's events; often none.
    pub fn chunks(&mut self, index: usize, events: Vec<Event>) -> Result<String> {
        let mut chunks = String::new();
        for event in events {
            for delta in self.choices[index].accept(event)? {
                chunks += &self.open();
                let choice = &mut self.choices[index];
                let reason = choice.finish_reason().filter(|_| delta == json!({}));
                let piece = json!({"index": index, "delta": delta, "finish_reason": reason});
                let piece = wire::with(piece, "logprobs", choice.take_logprobs());
                chunks += &self.envelope.chunk(&piece);
            }
        }
        Ok(chunks)
    }

    /// What ends the stream.
    pub fn last_chunks(&self) -> String {
        self.envelope.last_chunks(&self.usage())
    }

    /// Gives every choice its role, once. It waits for the first delta, so that an earlier failure
    /// gets a real status; and it goes by index, as the official client's accumulator requires.
    fn open(&mut self) -> String {
        if std::mem::replace(&mut self.opened, true) {
            return String::new();
        }
        let role = json!({"role": "assistant", "content": ""});
        let piece =
            |index| json!({"index": index, "delta": role, "finish_reason": null, "logprobs": null});
        let chunk = |index| self.envelope.chunk(&piece(index).to_string());
        (0..self.choices.len()).map(chunk).collect()
    }

    fn usage(&self) -> Value {
        let summaries: Vec<_> = self.choices.iter().filter_map(Choice::summary).collect();
        wire::usage(&summaries, self.choices.len())
    }
}

#[cfg(test)]
mod tests;

//! Gathering a generation's events into text, reasoning and calls.
//!
//! Every protocol shows a reply as some arrangement of [`Block`]s. Write a stream from the
//! [`Change`]s and a whole reply from the blocks, and the two cannot disagree.

use std::mem::take;

use crate::inference::{Event, Generation, Score, Summary};
use crate::{Delta, Error, Message, Object, Part, Result, ToolCall, json};

/// Where a protocol needs a call's arguments as an object and the model wrote bad JSON, this key
/// holds what it wrote. The tool then fails, and the model sees why.
pub const INVALID_JSON: &str = "INVALID_JSON";

/// What a block holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    /// Part of the answer.
    Text,
    /// The model's thinking.
    Reasoning,
    /// A call to a tool.
    Call {
        /// Never empty, and unique in its reply.
        id: String,
        /// The tool's name.
        name: String,
    },
}

/// A run of a reply that is all of one kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// What it holds.
    pub kind: Kind,
    /// For a call, its arguments as JSON: `{}` if it has none, and unfinished if it was cut off.
    pub text: String,
}

impl Block {
    /// Whether it is part of the answer.
    pub fn is_text(&self) -> bool {
        self.kind == Kind::Text
    }

    /// A call's arguments, unless they are unfinished or not an object.
    pub fn arguments(&self) -> Option<Object> {
        json::from_client(self.text.as_bytes(), "").ok()
    }
}

/// What a stream has to tell. The numbers are indexes into [`Reply::blocks`]. Each block opens,
/// grows and closes before the next one opens.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    /// A block began. Its text follows, so write it as empty.
    Opened(usize),
    /// A block gained this text, which is never empty.
    Grew(usize, String),
    /// A block is complete.
    Closed(usize),
    /// A token's score, if the options asked. It comes before the text of its token.
    Scored(Score),
    /// The last change: [`Reply::summary`] is now there.
    Finished,
}

/// A reply so far. Markers that no formatter took are the model's syntax, and are left out.
#[derive(Debug, Default)]
pub struct Reply {
    /// In the order that the model wrote them.
    pub blocks: Vec<Block>,
    /// `None` until the generation has ended.
    pub summary: Option<Summary>,
    call_prefix: String,
    is_open: bool,
    /// What came in the middle of a call's arguments, and waits for the call to end.
    held: Vec<(Kind, String)>,
}

impl Reply {
    /// A call with no id of its own gets `call_prefix` and a number. Make the prefix unique, as
    /// with `context::random_id("call_")`.
    pub fn new(call_prefix: String) -> Self {
        Self {
            call_prefix,
            ..Self::default()
        }
    }

    /// Waits for all of a generation that has no tools.
    pub fn whole(generation: &Generation) -> Result<Self> {
        let mut reply = Self::default();
        reply.follow(generation, |_, _| Ok(()))?;
        Ok(reply)
    }

    /// Takes a generation to its end, and hands each change to `each` as it comes.
    pub fn follow(
        &mut self,
        generation: &Generation,
        mut each: impl FnMut(&Self, Change) -> Result<()>,
    ) -> Result<()> {
        generation.for_each(|event| {
            let mut changes = self.accept(event)?.into_iter();
            changes.try_for_each(|change| each(self, change))
        })
    }

    /// Takes one event, and returns what it changed.
    pub fn accept(&mut self, event: Event) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        match event {
            Event::Delta(Delta::Text(text)) => self.say(Kind::Text, text, &mut changes),
            Event::Delta(Delta::Reasoning(text)) => self.say(Kind::Reasoning, text, &mut changes),
            Event::Delta(Delta::ToolCall(call)) => {
                self.settle(false, &mut changes);
                let (mut id, name) = (call.id, call.name);
                if id.is_empty() || self.calls().any(|(earlier, ..)| earlier == id) {
                    id = format!("{}{}", self.call_prefix, self.calls().count());
                }
                self.open(Kind::Call { id, name }, &mut changes);
                self.grow(call.arguments, &mut changes);
            }
            Event::Delta(Delta::ToolCallArguments(text)) => match self.open_call() {
                Some(_) => self.grow(text, &mut changes),
                None if text.trim().is_empty() => {}
                None => return Err(Error::internal("a formatter sent arguments with no call")),
            },
            Event::Score(score) => changes.push(Change::Scored(score)),
            Event::Finished(summary) => {
                self.settle(summary.reason == "length", &mut changes);
                self.summary = Some(summary);
                changes.push(Change::Finished);
            }
            Event::Delta(Delta::Marker(_) | Delta::Other(_)) | Event::Other(_) => {}
        }
        Ok(changes)
    }

    /// All of the answer.
    pub fn text(&self) -> String {
        self.joined(&Kind::Text)
    }

    /// All of the thinking.
    pub fn reasoning(&self) -> String {
        self.joined(&Kind::Reasoning)
    }

    /// The id, the tool's name and the block of each call.
    pub fn calls(&self) -> impl Iterator<Item = (&str, &str, &Block)> {
        self.blocks.iter().filter_map(|block| match &block.kind {
            Kind::Call { id, name } => Some((id.as_str(), name.as_str(), block)),
            _ => None,
        })
    }

    /// The reply as the assistant's turn, for a conversation that goes on.
    pub fn message(&self) -> Message {
        let part = |block: &Block| match &block.kind {
            Kind::Text => Part::Text(block.text.clone()),
            Kind::Reasoning => Part::Reasoning(block.text.clone()),
            Kind::Call { id, name } => {
                let invalid = || Object::from_iter([(INVALID_JSON.into(), json!(block.text))]);
                let arguments = block.arguments().unwrap_or_else(invalid);
                Part::ToolCall(ToolCall::new(id, name, arguments))
            }
        };
        Message::new("assistant", self.blocks.iter().map(part).collect())
    }

    /// The summary's reason, but `tool_calls` for a reply that came to its `end` with a call.
    pub fn reason(&self) -> Option<&str> {
        Some(match self.summary.as_ref()?.reason.as_str() {
            "end" if self.calls().next().is_some() => "tool_calls",
            reason => reason,
        })
    }

    /// Whether the reply ended in the middle of this one of its calls.
    pub fn is_cut_off(&self, call: &Block) -> bool {
        let is_last = |(.., last): (&str, &str, &Block)| std::ptr::eq(last, call);
        self.reason() == Some("length")
            && self.calls().last().is_some_and(is_last)
            && call.arguments().is_none()
    }

    fn joined(&self, kind: &Kind) -> String {
        let blocks = self.blocks.iter().filter(|block| block.kind == *kind);
        blocks.map(|block| block.text.as_str()).collect()
    }

    fn open_call(&self) -> Option<&Block> {
        let open = self.blocks.last().filter(|_| self.is_open);
        open.filter(|block| matches!(block.kind, Kind::Call { .. }))
    }

    fn say(&mut self, kind: Kind, text: String, changes: &mut Vec<Change>) {
        if text.is_empty() {
            return;
        }
        let unfinished = |call: &Block| call.arguments().is_none();
        if !self.held.is_empty() || self.open_call().is_some_and(unfinished) {
            return self.held.push((kind, text));
        }
        if !self.is_open || self.blocks.last().is_some_and(|open| open.kind != kind) {
            self.close(changes);
            self.open(kind, changes);
        }
        self.grow(text, changes);
    }

    /// Closes what is open, and then says what was held.
    fn settle(&mut self, is_cut_off: bool, changes: &mut Vec<Change>) {
        // Clients parse the arguments as JSON.
        if !is_cut_off && self.open_call().is_some_and(|call| call.text.trim() == "") {
            self.grow("{}".to_owned(), changes);
        }
        self.close(changes);
        for (kind, text) in take(&mut self.held) {
            self.say(kind, text, changes);
        }
        self.close(changes);
    }

    fn open(&mut self, kind: Kind, changes: &mut Vec<Change>) {
        changes.push(Change::Opened(self.blocks.len()));
        let text = String::new();
        self.blocks.push(Block { kind, text });
        self.is_open = true;
    }

    fn grow(&mut self, text: String, changes: &mut Vec<Change>) {
        if let Some(block) = self.blocks.last_mut().filter(|_| !text.is_empty()) {
            block.text += &text;
            changes.push(Change::Grew(self.blocks.len() - 1, text));
        }
    }

    fn close(&mut self, changes: &mut Vec<Change>) {
        if take(&mut self.is_open) {
            changes.push(Change::Closed(self.blocks.len() - 1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Change::{Closed, Finished, Grew, Opened};
    use super::*;

    fn call(id: &str) -> Delta {
        let mut call = ToolCall::new(id, "f", Object::new());
        call.arguments.clear();
        Delta::ToolCall(call)
    }

    fn arguments(text: &str) -> Delta {
        Delta::ToolCallArguments(text.into())
    }

    fn gather(deltas: Vec<Delta>, reason: &str) -> Result<(Reply, Vec<Change>)> {
        let end = Event::Finished(Summary {
            reason: reason.into(),
            prompt_tokens: 1,
            cached_tokens: 0,
            output_tokens: 1,
            extra: String::new(),
        });
        let (mut reply, mut changes) = (Reply::new("call_".into()), Vec::new());
        for event in deltas.into_iter().map(Event::Delta).chain([end]) {
            changes.extend(reply.accept(event)?);
        }
        Ok((reply, changes))
    }

    #[test]
    fn a_block_closes_before_the_next_opens() {
        let [a, b, empty] = ["a", "b", ""].map(|text| Delta::Text(text.into()));
        let deltas = vec![empty, Delta::Reasoning("hm".into()), a, b, call("")];
        let (reply, changes) = gather(deltas, "end").unwrap();
        let grew = |index, text: &str| Grew(index, text.into());
        let expected = [
            vec![Opened(0), grew(0, "hm"), Closed(0)],
            vec![Opened(1), grew(1, "a"), grew(1, "b"), Closed(1)],
            vec![Opened(2), grew(2, "{}"), Closed(2), Finished],
        ];
        assert_eq!(changes, expected.concat());
        assert_eq!((&*reply.reasoning(), &*reply.text()), ("hm", "ab"));
        assert_eq!(reply.reason(), Some("tool_calls"));
    }

    #[test]
    fn calls_have_distinct_ids_and_the_last_may_be_cut_off() {
        let deltas = vec![call("same"), call("same"), call("")];
        let (reply, _) = gather(deltas, "length").unwrap();
        let calls: Vec<_> = reply
            .calls()
            .map(|(id, _, call)| (id, &*call.text))
            .collect();
        assert_eq!(calls, [("same", "{}"), ("call_1", "{}"), ("call_2", "")]);
        assert_eq!(reply.reason(), Some("length"));
    }

    #[test]
    fn text_amid_arguments_waits_for_the_call() {
        let late = Delta::Text("late".into());
        let deltas = vec![call("c"), arguments("{\"a\""), late, arguments(":1}")];
        let (reply, _) = gather(deltas, "end").unwrap();
        let texts: Vec<_> = reply.blocks.iter().map(|block| &block.text).collect();
        assert_eq!(texts, ["{\"a\":1}", "late"]);
    }

    #[test]
    fn a_reply_is_valid_as_history_even_if_it_was_cut_off() {
        let deltas = vec![Delta::Text("So".into()), call("c"), arguments("{")];
        let (reply, _) = gather(deltas, "length").unwrap();
        let arguments = json::object(r#"{"INVALID_JSON": "{"}"#).unwrap();
        let call = Part::ToolCall(ToolCall::new("c", "f", arguments));
        let parts = vec![Part::Text("So".into()), call];
        assert_eq!(reply.message(), Message::new("assistant", parts));
    }

    #[test]
    fn arguments_with_no_call_are_a_server_error() {
        assert_eq!(gather(vec![arguments("{")], "end").unwrap_err().status, 500);
    }
}

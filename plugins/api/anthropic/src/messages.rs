//! From `system` and `messages` to the contract's messages.
//!
//! A longer conversation always starts with the messages of the shorter one, so that its prompt is
//! found in the prefix cache.

use std::collections::HashMap;
use std::mem::take;

use sconce_sdk::{Fields, Message, Part, Result, ToolCall, Value, agents};

use crate::content::{self, Item};
use crate::thinking;
use crate::tools::Tools;

/// A request's messages.
pub struct History<'a> {
    pub messages: Vec<Message>,
    /// The last message is the start of the reply.
    pub is_prefilled: bool,
    /// The last that a system message set.
    pub effort: Option<&'a str>,
}

struct Reader<'a, 't> {
    messages: Vec<Message>,
    tools: &'t mut Tools,
    /// The tool of each call so far, by id. Some templates want it beside the result.
    called: HashMap<&'a str, &'a str>,
}

pub fn read<'a>(body: &Fields<'a>, tools: &mut Tools) -> Result<History<'a>> {
    let system = Message::new("system", content::parts(body, "system", tools)?);
    let mut reader = Reader {
        messages: vec![system],
        tools,
        called: HashMap::new(),
    };
    let given = body.require("messages", Fields::objects)?;
    let is_user = |message: &Fields| message.get("role").is_some_and(|role| role == "user");
    let (last_user, mut effort) = (given.iter().rposition(is_user), None);
    for (index, message) in given.iter().enumerate() {
        let role = match message.require("role", Fields::string)? {
            "system" | "developer" => "system",
            role @ ("user" | "assistant") => role,
            _ => return Err(message.error("role", "must be \"user\", \"assistant\" or \"system\"")),
        };
        if role == "user" && message.get("content").is_none() {
            return Err(message.error("content", "is required"));
        }
        if let Some(config) = message.object("output_config")? {
            effort = config.string("effort")?.or(effort);
        }
        let is_fleeting = message.string("clear_at")? == Some("next_user_message");
        if !(is_fleeting && last_user > Some(index)) {
            reader.message(role, message)?;
        }
    }

    let mut messages = combine(agents::steady(reader.messages));
    messages.pop_if(|last| last.role == "assistant" && last.parts.is_empty());
    let Some(last) = messages.last().filter(|last| last.role != "system") else {
        return Err(body.error("messages", "must hold at least one message from the user"));
    };
    if (last.parts.iter()).any(|part| matches!(part, Part::ToolCall(_))) {
        let complaint = "ends with `tool_use`: add a user message with a `tool_result` for each";
        return Err(body.error("messages", complaint));
    }
    Ok(History {
        is_prefilled: last.role == "assistant",
        messages,
        effort,
    })
}

impl<'a> Reader<'a, '_> {
    /// Adds a message. Each result in it becomes a `tool` message, ahead of the rest.
    fn message(&mut self, role: &str, message: &Fields<'a>) -> Result<()> {
        let (mut parts, before) = (Vec::new(), self.messages.len());
        for item in content::items(message, "content")? {
            let Item::Block(block) = &item else {
                content::add(&item, &mut parts, self.tools)?;
                continue;
            };
            match (role, block.require("type", Fields::string)?) {
                ("user", "tool_result") => self.result(block)?,
                ("assistant", "tool_use") => parts.push(self.call(block)?),
                ("assistant", "thinking") => {
                    let thought = Some(thinking::recall(block)?).filter(|text| !text.is_empty());
                    parts.extend(thought.map(Part::Reasoning));
                }
                ("assistant", "redacted_thinking") => {}
                _ => content::add(&item, &mut parts, self.tools)?,
            }
        }
        if !parts.is_empty() || self.messages.len() == before {
            self.messages.push(Message::new(role, parts));
        }
        Ok(())
    }

    fn call(&mut self, block: &Fields<'a>) -> Result<Part> {
        let id = block.require("id", Fields::string)?;
        let name = block.require("name", Fields::string)?;
        let input = block.read("input", "an object", Value::as_object)?;
        self.called.insert(id, name);
        let call = ToolCall::new(id, name, input.cloned().unwrap_or_default());
        Ok(Part::ToolCall(call))
    }

    fn result(&mut self, block: &Fields) -> Result<()> {
        let id = block.require("tool_use_id", Fields::string)?;
        let mut parts = content::parts(block, "content", self.tools)?;
        // No template has a place for this flag.
        if block.boolean("is_error")? == Some(true) {
            parts.insert(0, Part::Text("Error: ".into()));
        }
        let result = Message::new("tool", parts)
            .with("name", self.called.get(id).copied())
            .with("tool_call_id", id);
        self.messages.push(result);
        Ok(())
    }
}

/// Joins neighbours of one role into one turn, as Anthropic does.
///
/// Templates refuse a system message in mid-conversation, drop it, or move it to the front. So it
/// joins the turn that it follows. After a tool's result, a new turn of the user's would have many
/// templates drop the thinking before it.
fn combine(messages: Vec<Message>) -> Vec<Message> {
    let mut turns: Vec<Message> = Vec::new();
    for mut message in messages {
        let mut joins =
            message.role != "tool" && (turns.last()).is_some_and(|last| last.role == message.role);
        if message.role == "system" {
            if message.parts.is_empty() {
                continue;
            }
            if let Some(last) = turns.last().filter(|last| last.role != "system") {
                let [open, close] = ["<system-reminder>\n", "\n</system-reminder>"]
                    .map(|tag| vec![Part::Text(tag.into())]);
                message = Message::new("user", [open, take(&mut message.parts), close].concat());
                joins = last.role != "assistant";
            }
        }
        match turns.last_mut().filter(|_| joins) {
            Some(last) => {
                if let (Some(Part::Text(_)), Some(Part::Text(_))) =
                    (last.parts.last(), message.parts.first())
                {
                    last.parts.push(Part::Text("\n\n".into()));
                }
                last.parts.append(&mut message.parts);
            }
            None => turns.push(message),
        }
    }
    turns
}

//! A conversation as plain turns. Tools are taught as to any model with no known syntax.

use sconce_sdk::{Conversation, Error, Fields, Message, Part, Result, json};
use sconce_syntax::{CallSyntax, Frame};

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    System,
    User,
    Assistant,
}

pub struct Chat {
    /// How to call the tools, if there are any.
    pub instructions: Option<String>,
    pub turns: Vec<(Role, String)>,
    /// The start of the reply, or `None` if the prompt is to ask for none.
    pub reply: Option<String>,
}

impl Chat {
    pub fn read(conversation: Conversation) -> Result<Self> {
        let turns = conversation.messages.into_iter().enumerate().map(turn);
        let mut turns = turns.collect::<Result<Vec<_>>>()?;
        let variables = json::object(&conversation.variables)?;
        let variables = Fields::new(&variables);
        let reply = if variables.boolean("continue_final_message")? == Some(true) {
            let last = turns.pop_if(|(role, _)| *role == Role::Assistant);
            let complaint = "needs the last message to be the assistant's";
            Some(
                last.ok_or_else(|| variables.error("continue_final_message", complaint))?
                    .1,
            )
        } else {
            let prompts = variables.boolean("add_generation_prompt")?;
            prompts.unwrap_or(true).then(String::new)
        };
        let tools = &conversation.tools;
        let may_call = (variables.get("tool_choice")).is_none_or(|choice| choice != "none");
        Ok(Self {
            instructions: (may_call && !tools.is_empty())
                .then(|| Frame::tools(CallSyntax::Hermes).around(tools)),
            turns,
            reply,
        })
    }
}

fn turn((index, message): (usize, Message)) -> Result<(Role, String)> {
    let (mut text, mut calls) = (String::new(), Vec::new());
    for part in message.parts {
        match part {
            Part::Text(more) => text += &more,
            Part::Reasoning(_) => {}
            Part::ToolCall(call) => {
                let arguments = json::object(&call.arguments)?;
                calls.push(json!({"name": call.name, "arguments": arguments}).to_string());
            }
            Part::Media(_) | Part::Other(_) => {
                return Err(Error::invalid("ChatGLM reads only text"));
            }
        }
    }
    if let Some(frame) = Frame::calls(CallSyntax::Hermes).filter(|_| !calls.is_empty()) {
        text += &frame.around(&calls);
    }
    match message.role.as_str() {
        "system" | "developer" => Ok((Role::System, text)),
        "user" => Ok((Role::User, text)),
        "assistant" => Ok((Role::Assistant, text)),
        "tool" => Ok((
            Role::User,
            Frame::results(CallSyntax::Hermes).around(&[text]),
        )),
        _ => Err(Error::invalid_param(
            &format!("messages[{index}].role"),
            "is not a role that ChatGLM has",
        )),
    }
}

//! What a typed line asks for.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::conversation::{Conversation, option};
use super::endpoint::check_model;
use super::screen::{Screen, note};
use crate::anchor;

const HELP: &str = "\
/model [NAME]      list the models, or go on with another
/system [TEXT]     show or set the system prompt; `/system none` drops it
/set [KEY=VALUE]   show or set a field of the requests, such as temperature=0; null drops it
/reasoning         show or hide the model's reasoning
/retry             ask for the last reply anew
/undo              forget the last message and its reply
/clear             forget all messages
/save FILE         write the conversation as JSON
/load FILE         go on with one that was saved
/exit              leave, as Ctrl-D does
Ctrl-C stops a reply. End a line with \\ to go on in the next, and begin one with // to send a /.";

/// Whether the chat goes on.
pub enum Next {
    Go,
    Leave,
}

/// Runs a command, or sends a message.
pub fn obey(line: &str, chat: &mut Conversation, screen: &mut Screen) -> Result<Next> {
    let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    // A message may begin with a path.
    let is_name = |name: &&str| *name == "?" || name.bytes().all(|byte| byte.is_ascii_lowercase());
    let Some(command) = word.strip_prefix('/').filter(is_name) else {
        let text = line.strip_prefix('/').filter(|text| text.starts_with('/'));
        chat.say(text.unwrap_or(line).to_owned(), *screen)?;
        return Ok(Next::Go);
    };
    match (command, rest.trim()) {
        ("exit" | "quit" | "bye", "") => return Ok(Next::Leave),
        ("help" | "?" | "", _) => note(HELP),
        ("model", "") => note(&chat.endpoint.models()?.join("\n")),
        ("model", name) => {
            check_model(name, &chat.endpoint.models()?)?;
            chat.model = Some(name.to_owned());
            note(&format!("Chatting with {name}."));
        }
        ("system", "") => note(
            chat.system
                .as_deref()
                .unwrap_or("There is no system prompt."),
        ),
        ("system", text) => chat.system = (text != "none").then(|| text.to_owned()),
        ("set", "") => note(&json!(chat.options).to_string()),
        ("set", pair) => {
            let (key, value) = option(pair)?;
            chat.set(key, value);
        }
        ("reasoning", "") => {
            screen.shows_reasoning ^= true;
            let state = if screen.shows_reasoning {
                "shown"
            } else {
                "hidden"
            };
            note(&format!("Reasoning is {state}."));
        }
        ("retry", "") => chat.retry(*screen)?,
        ("undo", "") => {
            chat.undo()?;
            note("The last message and its reply are forgotten.");
        }
        ("clear", "") => {
            chat.messages.clear();
            note("All messages are forgotten.");
        }
        ("save", file) => {
            chat.save(&path(file)?)?;
            note(&format!("Saved {} messages.", chat.messages.len()));
        }
        ("load", file) => {
            chat.load(&path(file)?)?;
            note(&format!("Loaded {} messages.", chat.messages.len()));
        }
        _ => bail!("`{line}` is no command; /help lists them, and // begins a message with a /"),
    }
    Ok(Next::Go)
}

fn path(text: &str) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "name a file");
    Ok(anchor::path(text, &PathBuf::new()))
}

//! A chat with a person at a terminal.

use anyhow::{Context, Result};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};

use super::conversation::Conversation;
use super::endpoint::Stopped;
use super::history::{History, MAX_LINES};
use super::screen::{Screen, note};
use super::slash::{self, Next};

/// Reads messages and commands until the user leaves.
pub fn run(mut conversation: Conversation, mut screen: Screen, keeps_lines: bool) -> Result<()> {
    // A wrong address or key shows now, and not after the first message has been typed.
    conversation.endpoint.models()?;
    conversation.endpoint.catch_interrupts()?;
    let config = Config::builder()
        // So that stdout has the answers alone, if it is a file.
        .behavior(Behavior::PreferTerm)
        .history_ignore_space(true)
        .max_history_size(MAX_LINES)?;
    let mut editor = DefaultEditor::with_config(config.build())?;
    let history = keeps_lines.then(History::find).flatten();
    for line in history.iter().flat_map(History::read) {
        editor.add_history_entry(line)?;
    }
    let model = conversation.model.as_deref().unwrap_or("the default model");
    note(&format!(
        "Chatting with {model}. /help lists the commands, and Ctrl-D leaves."
    ));

    loop {
        let text = match read(&mut editor) {
            Ok(text) if text.trim().is_empty() => continue,
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => {
                note("Ctrl-D leaves.");
                continue;
            }
            Err(ReadlineError::Eof) => return Ok(()),
            Err(ReadlineError::Io(error)) if error.kind() == std::io::ErrorKind::InvalidData => {
                note("error: that was not text in UTF-8");
                continue;
            }
            Err(error) => return Err(error).context("cannot read from the terminal"),
        };
        if editor.add_history_entry(text.as_str())?
            && let Some(history) = &history
        {
            history.add(&text);
        }
        match slash::obey(text.trim(), &mut conversation, &mut screen) {
            Ok(Next::Go) => {}
            Ok(Next::Leave) => return Ok(()),
            Err(error) if error.is::<Stopped>() => note("Stopped."),
            Err(error) => note(&format!("error: {error:#}")),
        }
    }
}

/// A line that ends in a backslash goes on in the next. One that is pasted may have several.
fn read(editor: &mut DefaultEditor) -> Result<String, ReadlineError> {
    let mut text = editor.readline(">>> ")?;
    while text.ends_with('\\') {
        text.pop();
        let next = editor.readline("... ")?;
        text = format!("{text}\n{next}");
    }
    Ok(text)
}

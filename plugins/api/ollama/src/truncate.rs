//! Dropping the oldest turns of a conversation that is too long, when a client asks for that.

use sconce_sdk::{Conversation, Message, Model, Result, inference};

/// The reply is left this part of the context, or what it asked for if that is less.
const REPLY_SHARE: u64 = 4;

/// Keeps the system messages, and as many turns from the end as fit. The last is always kept.
pub fn fit(model: &Model, conversation: &mut Conversation, wanted: Option<u64>) -> Result<()> {
    let context = model.context_length();
    let room = context - wanted.unwrap_or(u64::MAX).min(context / REPLY_SHARE);
    let all = std::mem::take(&mut conversation.messages);
    // A turn starts with the user, so no call is parted from its result.
    let turns = (1..all.len()).filter(|&index| all[index].role == "user");
    let starts: Vec<usize> = [0].into_iter().chain(turns).collect();

    let (mut low, mut high, mut tried) = (0, starts.len() - 1, 0);
    while low < high {
        conversation.messages = from(&all, starts[tried]);
        let fits = match model.tokenize(&inference::render(model, conversation)?) {
            Ok(tokens) => tokens.len() as u64 <= room,
            // It has too much text to tokenize, or too many images.
            Err(error) if error.status == 400 && error.detail("param") != "model" => false,
            Err(error) => return Err(error),
        };
        match fits {
            true => high = tried,
            false => low = tried + 1,
        }
        tried = low.midpoint(high);
    }
    conversation.messages = from(&all, starts[low]);
    Ok(())
}

fn from(all: &[Message], start: usize) -> Vec<Message> {
    let is_system = |message: &&Message| matches!(message.role.as_str(), "system" | "developer");
    let kept = all[..start].iter().filter(is_system).chain(&all[start..]);
    kept.cloned().collect()
}

//! Writes lines of `role: text`, with the mistake that the setting `flaw` names.

use faulty_faults::flaws::Flaw;
use sconce_sdk::{Conversation, Part, Result, Segment, Value};

/// With no such setting it serves no model.
pub fn render(conversation: Conversation) -> Result<Option<Vec<Segment>>> {
    let mut flaw = Flaw::new(&Value::Null)?;
    if flaw.is("needing-a-message") {
        std::hint::black_box(&conversation.messages[0]);
    }
    let mut prompt = Vec::new();
    for message in conversation.messages {
        prompt.push(match flaw.is("trusting-roles") {
            true => Segment::Markup(format!("\n{}: ", message.role)),
            false => Segment::Text(format!("\n{}: ", message.role)),
        });
        for part in message.parts {
            if let Part::Text(text) = part {
                // A chat's messages are short, and the cost must show on a fast CPU too.
                (0..4).for_each(|_| flaw.see(&text));
                prompt.push(Segment::Text(text));
            }
        }
    }
    prompt.push(Segment::Markup("\nassistant:".into()));
    Ok(flaw.is_set().then_some(prompt))
}

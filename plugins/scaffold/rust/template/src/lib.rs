//! Writes a conversation as lines of "role: text".

use sconce_sdk::{Conversation, Model, Part, Result, Segment, Template};

struct Lines;

impl Template for Lines {
    // `Ok(None)` would leave this model to the next template.
    fn render(_model: &Model, conversation: Conversation) -> Result<Option<Vec<Segment>>> {
        let mut prompt = Vec::new();
        for message in conversation.messages {
            // Whatever the client wrote is `Text`. Only `Markup` can become a marker's token.
            prompt.extend([Segment::Text(message.role), Segment::Markup(": ".into())]);
            for part in message.parts {
                if let Part::Text(text) = part {
                    prompt.push(Segment::Text(text));
                }
            }
            prompt.push(Segment::Markup("\n".into()));
        }
        prompt.push(Segment::Markup("assistant:".into()));
        Ok(Some(prompt))
    }
}

sconce_sdk::export_template!(Lines);

//! A template that writes a conversation as lines of "role: text", for any model.

use sconce_sdk::{Conversation, Model, Part, Result, Segment, Template};

struct Plain;

impl Template for Plain {
    fn render(_model: &Model, conversation: Conversation) -> Result<Option<Vec<Segment>>> {
        let mut prompt = Vec::new();
        for message in conversation.messages {
            // Whatever the client wrote is `Text`, in which nothing becomes a marker's token.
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

sconce_sdk::export_template!(Plain);

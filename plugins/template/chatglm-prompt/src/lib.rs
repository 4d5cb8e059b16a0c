//! The prompt formats of ChatGLM-6B, 2 and 3, which their publisher wrote in Python and not Jinja.

mod prompt;
mod turns;

use sconce_sdk::{Conversation, Fields, Model, Result, Segment, Template, json};

use prompt::Version;
use turns::Chat;

struct ChatGlm;

impl Template for ChatGlm {
    fn render(model: &Model, conversation: Conversation) -> Result<Option<Vec<Segment>>> {
        let description = json::object(&model.describe())?;
        let architecture = Fields::new(&description).require("architecture", Fields::string)?;
        Version::of(architecture, &model.markers())
            .map(|version| Ok(version.write(Chat::read(conversation)?)))
            .transpose()
    }
}

sconce_sdk::export_template!(ChatGlm);

//! Renders a model's own chat template as transformers does, and keeps users' text as text.

mod context;
mod disguise;
mod environment;
mod history;
mod images;
mod markers;
mod python;
mod render;
mod repairs;
mod teach;
#[cfg(test)]
mod tests;

use sconce_sdk::context::{config, now_ms};
use sconce_sdk::{Conversation, Fields, Model, Result, Segment, Template, Value, json};
use sconce_syntax::{chat_template, per_model};

use history::ToolUse;
use render::ChatTemplate;

struct Jinja;

impl Template for Jinja {
    fn render(model: &Model, conversation: Conversation) -> Result<Option<Vec<Segment>>> {
        let (tool_use, reasoning_markers) = config(|config| {
            let markers = config.strings("reasoning_markers")?.unwrap_or_default();
            let tool_use = per_model(config, "write_tools", model, ToolUse::read)?;
            Ok((tool_use, markers.into_iter().map(str::to_owned).collect()))
        })?;
        let Some(source) = chat_template(model, !conversation.tools.is_empty()) else {
            return Ok(None);
        };
        let mut description = json::object(&model.describe())?;
        let special_tokens = match description.remove("special_tokens") {
            Some(Value::Object(tokens)) => tokens,
            _ => Default::default(),
        };
        let image_placeholder = Fields::new(&description).string("image_placeholder")?;
        let markers = model
            .markers()
            .into_iter()
            .map(|marker| marker.text)
            .collect();
        let template = ChatTemplate {
            tool_use: tool_use.unwrap_or_else(|| ToolUse::of(&source)),
            image_placeholder: image_placeholder.map(str::to_owned),
            source,
            special_tokens,
            markers,
            reasoning_markers,
            now_ms: now_ms(),
        };
        template.render(conversation).map(Some)
    }
}

sconce_sdk::export_template!(Jinja);

//! Renders a model's own chat template as transformers does, and keeps users' text as text.

mod context;
mod disguise;
mod environment;
mod markers;
mod python;
mod render;
#[cfg(test)]
mod tests;

use sconce_sdk::context::{config, now_ms};
use sconce_sdk::{Conversation, Model, Result, Segment, Template, Value, json};

use render::ChatTemplate;

struct Jinja;

impl Template for Jinja {
    fn render(model: &Model, conversation: Conversation) -> Result<Option<Vec<Segment>>> {
        let (source, reasoning_markers) = config(|config| {
            let markers = config.strings("reasoning_markers")?.unwrap_or_default();
            let source = config.string("template")?.map(str::to_owned);
            Ok((source, markers.into_iter().map(str::to_owned).collect()))
        })?;
        let for_tools = !conversation.tools.is_empty();
        let Some(source) = source
            .or_else(|| {
                for_tools
                    .then(|| model.chat_template(Some("tool_use")))
                    .flatten()
            })
            .or_else(|| model.chat_template(None))
        else {
            return Ok(None);
        };
        let special_tokens = match json::object(&model.describe())?.remove("special_tokens") {
            Some(Value::Object(tokens)) => tokens,
            _ => Default::default(),
        };
        let markers = model
            .markers()
            .into_iter()
            .map(|marker| marker.text)
            .collect();
        let template = ChatTemplate {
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

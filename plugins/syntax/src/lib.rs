//! What the built-in templates and formatters both know of a model's syntax.

mod calls;
mod channels;
mod frames;
pub mod lark;
mod output;
mod tag;
pub mod testing;

use sconce_sdk::{Fields, Model, Result, Value};

pub use calls::CallSyntax;
pub use channels::Channels;
pub use frames::Frame;
pub use output::{Output, escape};
pub use tag::Tag;

/// The template for a conversation: the model's `tool_use` one if there are tools and it has one.
pub fn chat_template(model: &Model, has_tools: bool) -> Option<String> {
    let for_tools = has_tools.then(|| model.chat_template(Some("tool_use")));
    for_tools.flatten().or_else(|| model.chat_template(None))
}

/// Reads a setting that is one value for all models, or an object from model name to value.
pub fn per_model<T>(
    config: &Fields,
    key: &str,
    model: &Model,
    read: impl Fn(&Fields, &str) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let Some(Value::Object(_)) = config.get(key) else {
        return read(config, key);
    };
    read(&config.require(key, Fields::object)?, &model.name())
}

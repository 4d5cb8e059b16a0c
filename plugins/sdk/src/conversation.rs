//! Building conversations.

use crate::{Conversation, Fields, Message, Object, Part, Result, ToolCall, Value, json};

impl Conversation {
    /// A conversation with no tools and no variables.
    pub fn new(messages: Vec<Message>) -> Self {
        Self {
            messages,
            tools: Vec::new(),
            variables: String::new(),
        }
    }

    /// The variables for a request: those of the protocol's `own` fields, whether its `options`
    /// forbid calls, and over them the body's `chat_template_kwargs`.
    pub fn variables_for(mut own: Object, options: &Object, body: &Fields) -> Result<Object> {
        if (options.get("tool_choice")).is_some_and(|choice| choice == "none") {
            own.insert("tool_choice".into(), "none".into());
        }
        if let Some(given) = body.object("chat_template_kwargs")? {
            own.extend(given.except(&[]));
        }
        Ok(own)
    }
}

impl Message {
    /// A message of some parts.
    pub fn new(role: &str, parts: Vec<Part>) -> Self {
        Self {
            role: role.to_owned(),
            parts,
            extra: String::new(),
        }
    }

    /// A message of plain text.
    pub fn text(role: &str, text: &str) -> Self {
        Self::new(role, vec![Part::Text(text.to_owned())])
    }

    /// Sets a key of `extra`, such as `tool_call_id`, unless the value is null or `None`.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let value = value.into();
        if !value.is_null() {
            let mut extra = json::object(&self.extra).unwrap_or_default();
            extra.insert(key.to_owned(), value);
            self.extra = Value::Object(extra).to_string();
        }
        self
    }
}

impl ToolCall {
    /// A call for a conversation. `id` is empty where the protocol has none.
    pub fn new(id: &str, name: &str, arguments: Object) -> Self {
        Self {
            id: id.to_owned(),
            name: name.to_owned(),
            arguments: Value::Object(arguments).to_string(),
            extra: String::new(),
        }
    }
}

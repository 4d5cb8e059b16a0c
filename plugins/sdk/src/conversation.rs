//! Building conversations.

use crate::{Conversation, Message, Object, Part, ToolCall, Value, json};

impl Conversation {
    /// A conversation with no tools and no variables.
    pub fn new(messages: Vec<Message>) -> Self {
        Self {
            messages,
            tools: Vec::new(),
            variables: String::new(),
        }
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

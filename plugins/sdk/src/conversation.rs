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

impl Fields<'_> {
    /// A list of messages as most protocols write them: each has a `role`, and a `content` that is
    /// a string or a list of parts with a `text`.
    pub fn messages(&self, key: &str) -> Result<Option<Vec<Message>>> {
        let read = |message: &Fields| {
            let text =
                |from: &Fields, key| Ok(Part::Text(from.require(key, Fields::string)?.into()));
            let parts: Result<_> = match message.get("content") {
                Some(Value::Array(_)) => {
                    let parts = message.require("content", Fields::objects)?;
                    parts.iter().map(|part| text(part, "text")).collect()
                }
                _ => text(message, "content").map(|part| vec![part]),
            };
            Ok(Message::new(
                message.require("role", Fields::string)?,
                parts?,
            ))
        };
        let messages = self.objects(key)?;
        messages
            .map(|all| all.iter().map(read).collect())
            .transpose()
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(messages: Value) -> Result<Option<Vec<Message>>> {
        Fields::at(String::new(), &json!({ "messages": messages }))?.messages("messages")
    }

    #[test]
    fn content_is_a_string_or_parts() {
        for content in [json!("Hi"), json!([{ "type": "text", "text": "Hi" }])] {
            let messages = read(json!([{ "role": "user", "content": content, "name": null }]));
            assert_eq!(messages, Ok(Some(vec![Message::text("user", "Hi")])));
        }
        assert_eq!(read(Value::Null), Ok(None));
    }

    #[test]
    fn what_is_not_text_is_refused_with_its_place() {
        for (message, param) in [
            (json!({ "content": "Hi" }), "messages[0].role"),
            (
                json!({ "role": "user", "content": 7 }),
                "messages[0].content",
            ),
            (
                json!({ "role": "user", "content": [{ "image": "" }] }),
                "messages[0].content[0].text",
            ),
        ] {
            assert_eq!(read(json!([message])).unwrap_err().detail("param"), param);
        }
    }
}

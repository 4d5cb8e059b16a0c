//! Making and reading the contract's errors.

use crate::{Error, Value, json};

/// The result of anything that can fail a request.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error with an HTTP status, a stable code, and a message that names the cause.
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self {
            status,
            code: code.to_owned(),
            message: message.into(),
            extra: String::new(),
        }
    }

    /// A 400: the client's mistake.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid_request", message)
    }

    /// A 400 about one field or option. The message is the field's name followed by `complaint`.
    pub fn invalid_param(param: &str, complaint: &str) -> Self {
        Self::invalid(format!("`{param}` {complaint}")).with("param", param)
    }

    /// A 500: nothing that the client can fix.
    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(500, "plugin_failed", message)
    }

    /// What to tell a client, through `on_abort`, if the host stops this plugin in mid-stream.
    pub fn stopped() -> Self {
        Self::internal("the server had to stop this reply; its log has the cause")
    }

    /// Sets a key of `extra`.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let mut extra = json::object(&self.extra).unwrap_or_default();
        extra.insert(key.to_owned(), value.into());
        self.extra = Value::Object(extra).to_string();
        self
    }

    /// A key of `extra`, such as `param`; null if it is absent.
    pub fn detail(&self, key: &str) -> Value {
        json::key(&self.extra, key)
    }

    /// If this is about the option `option`, makes it about the client's `field`, which set it.
    #[must_use]
    pub fn rename_param(mut self, option: &str, field: &str) -> Self {
        if self.detail("param") != option {
            return self;
        }
        let (old, new) = (format!("`{option}`"), format!("`{field}`"));
        self.message = self.message.replacen(&old, &new, 1);
        self.with("param", field)
    }

    /// Makes it about the client's `field`, whose name goes before the message.
    #[must_use]
    pub fn about(mut self, field: &str) -> Self {
        self.message = format!("`{field}`: {}", self.message);
        self.with("param", field)
    }

    /// The host refuses every schema as the option `constraint`, also a tool's. This makes such an
    /// error about `tools`, or about `answer`: the client's field that set that option, if one did.
    #[must_use]
    pub fn about_schema(self, answer: Option<&str>, tools: &[String]) -> Self {
        if self.detail("param") != "constraint" {
            return self;
        }
        let title = self.detail("schema_title");
        let is_named = |tool: &String| title.is_string() && json::key(tool, "name") == title;
        let is_of_tools = (answer.is_none() && !tools.is_empty()) || tools.iter().any(is_named);
        match answer {
            _ if is_of_tools => self.about("tools"),
            None | Some("constraint") => self,
            Some(field) => self.about(field),
        }
    }

    /// The headers that go with it: `Retry-After`, if it says when.
    pub fn headers(&self) -> Vec<(String, String)> {
        let seconds = self.detail("retry_after").as_f64();
        let header = |seconds: f64| ("retry-after".into(), (seconds.ceil() as u64).to_string());
        seconds.map(header).into_iter().collect()
    }

    /// A plain body, for a protocol with no error shape of its own.
    pub fn to_json(&self) -> Value {
        json!({ "error": { "code": self.code, "message": self.message } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn details_add_up() {
        let error = Error::invalid_param("n", "is too large").with("retry_after", 2);
        assert_eq!(
            (error.status, error.message.as_str()),
            (400, "`n` is too large")
        );
        assert_eq!(error.detail("param"), "n");
        assert_eq!(error.detail("retry_after"), 2);
        assert_eq!(error.detail("plugin"), Value::Null);

        assert_eq!(error.clone().rename_param("m", "count"), error);
        let renamed = error.rename_param("n", "count");
        assert_eq!(renamed.message, "`count` is too large");
        assert_eq!(renamed.detail("param"), "count");
    }

    #[test]
    fn a_refused_schema_is_about_the_field_that_held_it() {
        let tools = [r#"{"name": "f"}"#.to_owned()];
        for (title, answer, count, expected) in [
            (None, None, 1, "tools"),
            (Some("f"), Some("format"), 1, "tools"),
            (Some("Reply"), Some("format"), 1, "format"),
            (None, Some("constraint"), 1, "constraint"),
            (None, None, 0, "constraint"),
        ] {
            let error = Error::invalid("bad (in `f`)").with("param", "constraint");
            let error = error.with("schema_title", title);
            let error = error.about_schema(answer, &tools[..count]);
            assert_eq!(error.detail("param"), expected);
        }
        let other = Error::invalid_param("n", "is too large");
        assert_eq!(other.clone().about_schema(None, &tools), other);
    }
}

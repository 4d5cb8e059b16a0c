//! A stream's typed events, numbered in order.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

use sconce_sdk::{Error, Value, json, sse};

use crate::{error, wire};

/// Its methods take `&self`, since the wording of a failure needs it while a reply is written.
pub struct Events {
    next_number: Cell<u64>,
    unsent: RefCell<String>,
    /// The least that makes a response. The host keeps only a short event for an abort.
    failed: Value,
}

impl Events {
    pub fn new(head: &Value) -> Self {
        let mut failed = json!({
            "status": "failed", "output": [], "tools": [], "tool_choice": "auto", "parallel_tool_calls": true,
        });
        for key in ["id", "object", "created_at", "model"] {
            failed[key] = head[key].clone();
        }
        for key in [
            "incomplete_details",
            "instructions",
            "metadata",
            "temperature",
            "top_p",
        ] {
            failed[key] = Value::Null;
        }
        Self {
            next_number: Cell::new(0),
            unsent: RefCell::default(),
            failed,
        }
    }

    /// Adds the event `response.KIND`. `fields` is the JSON text of an object with some keys.
    pub fn add(&self, kind: &str, fields: impl Display) {
        let number = self.next_number.replace(self.next_number.get() + 1);
        *self.unsent.borrow_mut() += &event(&format!("response.{kind}"), number, fields);
    }

    /// Adds an event that carries the whole response.
    pub fn add_response(&self, kind: &str, response: &str) {
        self.add(kind, format_args!(r#"{{"response":{response}}}"#));
    }

    pub fn is_empty(&self) -> bool {
        self.next_number.get() == 0
    }

    pub fn take(&self) -> String {
        self.unsent.take()
    }

    /// What ends a stream that failed. The official clients raise the first event, by its key
    /// `error`, and coding agents wait for the second.
    pub fn failure(&self, error: &Error) -> String {
        let mut raised = error::body(error);
        for key in ["code", "message", "param"] {
            raised[key] = raised["error"][key].clone();
        }
        let code = match error.status {
            429 => "rate_limit_exceeded",
            500.. => "server_error",
            _ => "invalid_prompt",
        };
        let mut failed = self.failed.clone();
        failed["error"] = json!({"code": code, "message": error.message});
        let number = self.next_number.get();
        event("error", number, raised)
            + &event("response.failed", number + 1, json!({"response": failed}))
    }
}

fn event(kind: &str, number: u64, fields: impl Display) -> String {
    sse::named(
        kind,
        &wire::with(
            wire::with(fields, "type", json!(kind)),
            "sequence_number",
            number,
        ),
    )
}

//! What a formatter has settled.

use sconce_sdk::{Delta, Value};

/// Deltas, with neighbours of one kind joined and empty ones left out.
#[derive(Default)]
pub struct Output(Vec<Delta>);

impl Output {
    /// Adds a delta.
    pub fn push(&mut self, delta: Delta) {
        use Delta::{Reasoning, Text, ToolCallArguments};

        match (self.0.last_mut(), delta) {
            (_, Text(more) | Reasoning(more) | ToolCallArguments(more)) if more.is_empty() => {}
            (Some(Text(earlier)), Text(more))
            | (Some(Reasoning(earlier)), Reasoning(more))
            | (Some(ToolCallArguments(earlier)), ToolCallArguments(more)) => *earlier += &more,
            (_, delta) => self.0.push(delta),
        }
    }

    /// The deltas since the last call.
    pub fn take(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.0)
    }
}

/// A text as it stands between the quotes of a JSON string.
pub fn escape(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

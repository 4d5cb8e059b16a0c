//! Putting together JSON that is already written out.

use std::fmt::{self, Display};

/// A JSON list that is kept as text. As `Value`s, a long reply's scores would fill the memory.
#[derive(Clone, Default)]
pub struct List(String);

impl List {
    /// Adds an item, which must display as JSON.
    pub fn push(&mut self, item: impl Display) {
        if !self.0.is_empty() {
            self.0.push(',');
        }
        self.0 += &item.to_string();
    }

    /// Whether it has no items.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the items of another list.
    pub fn append(&mut self, other: &Self) {
        if !other.is_empty() {
            self.push(&other.0);
        }
    }
}

impl Display for List {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "[{}]", self.0)
    }
}

/// An object that has some keys, with one more whose value is already JSON text.
pub fn with(object: impl Display, key: &str, value: impl Display) -> String {
    let mut text = object.to_string();
    text.pop();
    text + &format!(r#","{key}":{value}}}"#)
}

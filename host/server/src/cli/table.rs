//! JSON as aligned columns.

use std::fmt;

use serde_json::Value;

/// Rows of text that are safe to print on a terminal.
pub struct Table(Vec<Vec<String>>);

impl Table {
    /// A heading, and a row for each object of a list.
    pub fn of(list: &Value, keys: &[&str]) -> Self {
        let heading = keys.iter().map(|key| key.to_uppercase()).collect();
        let row = |object: &Value| keys.iter().map(|key| cell(&object[key])).collect();
        let rows = list.as_array().into_iter().flatten().map(row);
        Self(std::iter::once(heading).chain(rows).collect())
    }

    /// A row for each key of one object.
    pub fn fields(object: &Value) -> Self {
        let fields = object.as_object().into_iter().flatten();
        Self(
            fields
                .map(|(key, value)| vec![printable(key), cell(value)])
                .collect(),
        )
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.0.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<_> = (0..self.0.first().map_or(0, Vec::len))
            .filter_map(width)
            .collect();
        for row in &self.0 {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&widths) {
                line += cell;
                line += &" ".repeat(width + 2 - cell.chars().count());
            }
            writeln!(formatter, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Tenants and plugins wrote some of what is printed, and must not command the terminal.
pub fn printable(text: &str) -> String {
    let mut printable = String::new();
    for c in text.chars() {
        match commands_terminal(c) {
            true => printable.extend(c.escape_default()),
            false => printable.push(c),
        }
    }
    printable
}

/// A JSON string, likewise. Any other value gives nothing.
pub(super) fn text(value: &Value) -> String {
    printable(value.as_str().unwrap_or_default())
}

/// The same for JSON, whose meaning it keeps. Its writer escapes only ASCII's first 32.
pub fn printable_json(json: &str) -> String {
    let mut printable = String::new();
    for c in json.chars() {
        match c != '\n' && commands_terminal(c) {
            true => printable += &format!("\\u{:04x}", u32::from(c)),
            false => printable.push(c),
        }
    }
    printable
}

fn commands_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".to_owned(),
        Value::String(text) if text.is_empty() => "-".to_owned(),
        Value::String(text) => printable(text),
        Value::Array(items) if !items.is_empty() => {
            items.iter().map(cell).collect::<Vec<_>>().join(",")
        }
        other => printable(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn columns_line_up_and_text_stays_text() {
        let list = json!([{ "name": "é", "tags": ["a", "b"] }, { "name": "\u{1b}[2J\n" }]);
        assert_eq!(
            Table::of(&list, &["name", "tags"]).to_string(),
            "NAME         TAGS\né            a,b\n\\u{1b}[2J\\n  -\n"
        );
    }
}

//! A call's input, passed on one whole parameter at a time, as Anthropic does.
//!
//! So what a client gets always adds up to a JSON object, even if the reply is cut off or the
//! model writes bad JSON, and the official clients' accumulators never fail.

use std::mem::{replace, take};

use sconce_sdk::reply::INVALID_JSON;
use sconce_sdk::{Value, json};

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Before,
    Inside,
    InString,
    InEscape,
    After,
    /// Past a mistake, where nothing more can be trusted.
    Lost,
}

/// Takes the text of one call's arguments.
#[derive(Default)]
pub struct Input {
    place: Place,
    /// The brackets that are open within the parameter.
    depth: usize,
    /// The parameter so far, with its name.
    held: String,
    is_open: bool,
}

impl Input {
    /// Returns the JSON of the parameters that `text` completes.
    pub fn push(&mut self, text: &str) -> String {
        use Place::{After, Before, InEscape, InString, Inside, Lost};
        let mut ready = String::new();
        for character in text.chars() {
            match (self.place, character) {
                (Before, '{') => {
                    self.place = Inside;
                    continue;
                }
                (Before, _) if character.is_whitespace() => continue,
                (After, _) => break,
                (Inside, ',' | '}') if self.depth == 0 => {
                    if let Some(parameter) = self.release() {
                        ready += &parameter;
                        self.place = if character == '}' { After } else { Inside };
                        continue;
                    }
                    self.place = Lost;
                }
                (Before, _) => self.place = Lost,
                (Inside, '{' | '[') => self.depth += 1,
                (Inside, '}' | ']') => self.depth = self.depth.saturating_sub(1),
                (Inside, '"') | (InEscape, _) => self.place = InString,
                (InString, '"') => self.place = Inside,
                (InString, '\\') => self.place = InEscape,
                _ => {}
            }
            self.held.push(character);
        }
        ready
    }

    /// Returns the end of the object. A parameter that was cut off is left out.
    pub fn finish(&mut self, is_cut_off: bool) -> String {
        let mut end = String::new();
        if !is_cut_off {
            end = self.release().unwrap_or_else(|| {
                let mistake = json!({ INVALID_JSON: take(&mut self.held).trim() });
                self.write(&mistake)
            });
        }
        let brace = if self.is_open { "}" } else { "{}" };
        *self = Self::default();
        end + brace
    }

    /// The parameter that is held, unless it is not valid.
    fn release(&mut self) -> Option<String> {
        let object = json::from_client(format!("{{{}}}", self.held).as_bytes(), "").ok()?;
        self.held.clear();
        Some(match object.is_empty() {
            true => String::new(),
            false => self.write(&object.into()),
        })
    }

    /// The members of an object, to follow those that went before.
    fn write(&mut self, object: &Value) -> String {
        let opening = if replace(&mut self.is_open, true) {
            ','
        } else {
            '{'
        };
        let text = object.to_string();
        format!("{opening}{}", &text[1..text.len() - 1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRICKY: &str = r#" {"b": "x,\"}\\", "a": [1, {"é": null}], "c": 12} "#;

    fn read(pieces: &[&str], is_cut_off: bool) -> String {
        let mut input = Input::default();
        let ready: String = pieces.iter().map(|piece| input.push(piece)).collect();
        ready + &input.finish(is_cut_off)
    }

    #[test]
    fn any_cut_gives_the_same_object_and_any_start_a_valid_one() {
        let whole = json::object(TRICKY).unwrap();
        for (at, _) in TRICKY.char_indices() {
            let (start, rest) = TRICKY.split_at(at);
            assert_eq!(read(&[start, rest], false), json!(whole).to_string());
            let partial = json::object(&read(&[start], true)).unwrap();
            assert!(partial.iter().all(|(key, value)| whole[key] == *value));
        }
    }

    #[test]
    fn a_parameter_goes_as_soon_as_it_is_whole() {
        assert_eq!(Input::default().push(r#"{"a": 1, "b": "#), r#"{"a":1"#);
    }

    #[test]
    fn a_mistake_is_shown_and_a_slip_is_mended() {
        for (written, expected) in [
            ("{}", "{}"),
            (r#"{"a": 1,}"#, r#"{"a":1}"#),
            (r#"{"a": 1"#, r#"{"a":1}"#),
            ("[1]", r#"{"INVALID_JSON":"[1]"}"#),
            (r#"{"a": 1, b: 2}"#, r#"{"a":1,"INVALID_JSON":"b: 2}"}"#),
        ] {
            assert_eq!(read(&[written], false), expected);
        }
    }
}

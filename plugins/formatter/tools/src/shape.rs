//! The type of one argument, for the syntaxes that write values with no quotes.

use sconce_sdk::{Value, serde_json};

use crate::request::Tool;
use crate::schema::{keywords, target};

/// How many schemas one argument's type is looked for in. References may go round in circles.
const MAX_BRANCHES: usize = 256;

/// What an argument's schema allows.
#[derive(Default)]
pub struct Shape {
    /// As JSON Schema names them, with `any` for a branch that names none.
    types: Vec<String>,
    /// The strings of its enumerations.
    pub choices: Vec<String>,
    /// It takes strings beyond those.
    pub is_open: bool,
    /// It has conditions beyond types and enumerations.
    is_refined: bool,
}

impl Shape {
    /// The shape of the argument `key` of a tool with this schema.
    pub fn of(root: &Value, key: &str) -> Self {
        let object = arguments(root);
        let schema = object["properties"].get(key);
        let mut pending = vec![schema.unwrap_or(&object["additionalProperties"])];
        let mut shape = Self::default();
        for _ in 0..MAX_BRANCHES {
            let Some(schema) = pending.pop() else {
                return shape;
            };
            let before = pending.len();
            pending.extend(target(root, schema));
            for list in ["anyOf", "oneOf", "allOf"] {
                pending.extend(
                    schema[list]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .take(MAX_BRANCHES),
                );
            }
            if pending.len() == before {
                shape.add(schema);
            } else {
                shape.is_refined |= keywords(schema).count() > 1 || schema.get("allOf").is_some();
            }
        }
        shape.types.push("any".into());
        shape
    }

    fn add(&mut self, schema: &Value) {
        self.is_refined |= keywords(schema).any(|key| !["type", "enum", "const"].contains(&key));
        let types: Vec<&str> = match &schema["type"] {
            Value::Array(list) => list.iter().filter_map(Value::as_str).collect(),
            one => vec![one.as_str().unwrap_or("any")],
        };
        let values = match (schema.get("const"), &schema["enum"]) {
            (Some(value), _) => std::slice::from_ref(value),
            (None, Value::Array(values)) => values,
            _ => {
                self.is_open |= types.contains(&"string");
                return self.types.extend(types.into_iter().map(String::from));
            }
        };
        for value in values.iter().filter(|value| fits(&types, value)) {
            if !self.has(type_of(value)) {
                self.types.push(type_of(value).into());
            }
            self.choices.extend(value.as_str().map(String::from));
            // Unquoted, it might spell the tag that ends it.
            self.is_refined |= value.as_str().is_some_and(|text| text.contains("</"));
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.types.iter().any(|known| known == name)
    }

    /// Whether a grammar can hold it to its schema with no quotes. Other strings are forced to be
    /// JSON strings.
    pub fn is_plain_text(&self) -> bool {
        let is_text = |name: &String| name == "string" || name == "null";
        self.has("string") && self.types.iter().all(is_text) && !self.is_refined
    }

    pub fn is_only_string(&self) -> bool {
        self.has("string") && self.types.iter().all(|name| name == "string")
    }

    /// The JSON for a value as a model wrote it. What fits no other of its types is a string.
    pub fn to_json(&self, written: &str) -> String {
        // Templates show earlier calls' values as Python does, so models write them so too.
        let json = match written.trim() {
            "True" => "true",
            "False" => "false",
            "None" => "null",
            other => other,
        };
        let is_typed = |value: Value| match value {
            Value::String(_) => false,
            // Whatever else the schema wants, it is not the word.
            Value::Null if !self.has("string") => true,
            _ => fits(&self.types, &value),
        };
        let is_choice = self.choices.iter().any(|choice| choice == written);
        if !is_choice && serde_json::from_str(json).is_ok_and(is_typed) {
            json.to_owned()
        } else {
            Value::from(written).to_string()
        }
    }
}

/// The schema that lists a tool's arguments, which its root may only refer to.
pub fn arguments(root: &Value) -> &Value {
    let only_refers = keywords(root).all(|key| key == "$ref" || key == "type");
    target(root, root).filter(|_| only_refers).unwrap_or(root)
}

/// Whether a grammar lists a tool's arguments one by one. Otherwise it may have any.
pub fn is_listed(tool: &Tool) -> bool {
    let object = arguments(&tool.schema);
    let has_keys = object["properties"].is_object() || object["required"].is_array();
    tool.is_strict || tool.is_enforced && has_keys
}

fn fits(types: &[impl AsRef<str>], value: &Value) -> bool {
    types.iter().any(|name| match name.as_ref() {
        "any" => true,
        "integer" => value.is_number(),
        name => name == type_of(value),
    })
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

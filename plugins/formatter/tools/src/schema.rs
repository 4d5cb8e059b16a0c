//! Making a tool's schema fit to be part of a grammar.

use sconce_sdk::{Object, Value};

use crate::request::Tool;

/// The keywords that say nothing of what is valid, beside those that start with `x-`.
const ANNOTATIONS: [&str; 13] = [
    "$comment",
    "$defs",
    "$id",
    "$schema",
    "default",
    "definitions",
    "deprecated",
    "description",
    "example",
    "examples",
    "readOnly",
    "title",
    "writeOnly",
];

/// The keywords of an object whose keys are just the listed ones.
const PLAIN_OBJECT: [&str; 4] = ["type", "properties", "required", "additionalProperties"];

/// The keywords of a schema that restrict its values.
pub fn keywords(schema: &Value) -> impl Iterator<Item = &str> {
    let keys = schema.as_object().into_iter().flat_map(Object::keys);
    keys.map(String::as_str)
        .filter(|key| !ANNOTATIONS.contains(key) && !key.starts_with("x-"))
}

/// The first keyword that keeps an object's schema from being a plain list of properties.
pub fn beyond_properties(schema: &Value) -> Option<&str> {
    keywords(schema).find(|key| !PLAIN_OBJECT.contains(key))
}

/// The schema that a tool's arguments are held to. What fits it fits the tool's own, but for
/// patterns that no grammar can express: a strict tool keeps those, and is refused.
pub fn enforced(tool: &Tool) -> Value {
    let mut schema = tool.schema.clone();
    // Left free to add keys, a small model may never stop.
    let is_listed = |key: &Value| {
        key.as_str()
            .is_some_and(|key| !schema["properties"][key].is_null())
    };
    let mut required = schema["required"].as_array().into_iter().flatten();
    if schema["properties"].is_object()
        && schema["additionalProperties"].is_null()
        && beyond_properties(&schema).is_none()
        && required.all(is_listed)
    {
        schema["additionalProperties"] = false.into();
    }
    if !tool.is_strict {
        each_schema(&mut schema, &mut |schema| {
            if schema
                .get("pattern")
                .and_then(Value::as_str)
                .is_some_and(looks_around)
            {
                schema.shift_remove("pattern");
            }
        });
    }
    schema
}

fn looks_around(pattern: &str) -> bool {
    let signs = [
        "(?=", "(?!", "(?<=", "(?<!", r"\b", r"\B", r"\1", r"\2", r"\k<",
    ];
    signs.iter().any(|sign| pattern.contains(sign))
}

/// Makes a schema's references hold once its root is at `place` in another. Returns whether it has
/// any.
pub fn rebase(schema: &mut Value, place: &str) -> bool {
    if let Value::Object(root) = schema {
        root.shift_remove("$id");
        root.shift_remove("$schema");
    }
    let mut has_references = false;
    each_schema(schema, &mut |schema| {
        if let Some(Value::String(target)) = schema.get_mut("$ref") {
            has_references = true;
            if target == "#" || target.starts_with("#/") {
                target.insert_str(1, place);
            }
        }
    });
    has_references
}

/// What a schema's `$ref` points to in the same document.
pub fn target<'a>(root: &'a Value, schema: &Value) -> Option<&'a Value> {
    root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
}

/// Visits a schema and all within it. Data, and the names of properties, are no keywords.
fn each_schema(schema: &mut Value, visit: &mut dyn FnMut(&mut Object)) {
    match schema {
        Value::Array(list) => list.iter_mut().for_each(|item| each_schema(item, visit)),
        Value::Object(object) => {
            visit(object);
            for (key, value) in object {
                match (key.as_str(), value) {
                    ("const" | "default" | "enum" | "examples", _) => {}
                    (
                        "$defs" | "definitions" | "patternProperties" | "properties",
                        Value::Object(named),
                    ) => named.values_mut().for_each(|item| each_schema(item, visit)),
                    (_, value) => each_schema(value, visit),
                }
            }
        }
        _ => {}
    }
}

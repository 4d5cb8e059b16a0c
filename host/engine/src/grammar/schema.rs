//! JSON schemas as people write them, made into what llguidance takes.

use serde_json::{Map, Value, json};

/// llguidance's own settings, at the root of a schema.
const SETTINGS: &str = "x-guidance";

/// Between two pieces of JSON: a space, or a line break and an indent. Small models pad for ever.
const WHITESPACE: &str = r"\x20|(\r?\n){1,2}[\x20\t]{0,40}";

/// With `\u`, a key could be spelled so that its property's schema would not apply to it.
const ESCAPES: &str = "nrbtf\\\"";

/// How a schema's text may ask for a character that only `\u` can spell.
const CONTROL_SIGNS: [&str; 6] = [r"\u", r"\U", r"\x", r"\v", r"\a", "\x7f"];

/// llguidance takes no bound beyond 64 bits, and many schemas give those of their number type.
const FURTHEST_BOUND: f64 = 9e18;

/// Those that llguidance knows. The standard makes any other a mere note.
const FORMATS: [&str; 10] = [
    "date",
    "date-time",
    "duration",
    "email",
    "hostname",
    "ipv4",
    "ipv6",
    "time",
    "uri",
    "uuid",
];

const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Tidies a schema, and gives it the settings that it lacks.
pub(super) fn prepare(given: &Value) -> Value {
    let mut schema = match given {
        Value::Bool(true) => json!({}),
        other => other.clone(),
    };
    let is_on = |setting| schema[SETTINGS][setting] == true;
    let one_of_is_any_of = is_on("lenient") || is_on("coerce_one_of");
    tidy(&mut schema, one_of_is_any_of);
    let text = schema.to_string();
    let root = schema.as_object_mut();
    if let Some(Value::Object(settings)) =
        root.map(|root| root.entry(SETTINGS).or_insert(json!({})))
    {
        settings.retain(|_, value| !value.is_null());
        if settings.get("whitespace_flexible") != Some(&json!(false)) {
            let pattern = settings.entry("whitespace_pattern");
            pattern.or_insert(WHITESPACE.into());
        }
        if !CONTROL_SIGNS.iter().any(|sign| text.contains(sign)) {
            let escapes = settings.entry("json_allowed_escapes");
            escapes.or_insert(ESCAPES.into());
        }
    }
    schema
}

fn tidy(schema: &mut Value, one_of_is_any_of: bool) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.retain(|keyword, value| !says_nothing(keyword, value));
    for (keyword, value) in keywords.iter_mut() {
        if let Some(number) = value.as_f64().and_then(|number| bound(keyword, number)) {
            *value = number;
        }
    }
    if !one_of_is_any_of {
        reveal_branches(keywords);
    }
    for part in parts(schema).into_iter().chain(named(schema, DEFINITIONS)) {
        if let Some(part) = schema.pointer_mut(&part) {
            tidy(part, one_of_is_any_of);
        }
    }
}

/// Whether a keyword that llguidance might refuse rules nothing out.
fn says_nothing(keyword: &str, value: &Value) -> bool {
    match (keyword, value) {
        ("const", _) => false,
        // The drafts differ in nothing that is enforced, and llguidance knows few of their URLs.
        ("$schema", _) => true,
        (_, Value::Null) | ("uniqueItems", Value::Bool(false)) => true,
        ("format", Value::String(name)) => !FORMATS.contains(&name.as_str()),
        ("propertyNames", _) => [json!(true), json!({}), json!({"type": "string"})].contains(value),
        _ => false,
    }
}

/// A bound that llguidance takes, in place of one that it would not. It is never looser.
fn bound(keyword: &str, number: f64) -> Option<Value> {
    match keyword {
        "maximum" | "exclusiveMaximum" => (number > FURTHEST_BOUND).then(|| json!(FURTHEST_BOUND)),
        "minimum" | "exclusiveMinimum" => {
            (number < -FURTHEST_BOUND).then(|| json!(-FURTHEST_BOUND))
        }
        // Some languages write every number as a float.
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            (number >= 0.0 && number.fract() == 0.0).then(|| json!(number as i32))
        }
        _ => None,
    }
}

/// llguidance takes a `oneOf` whose branches exclude each other, as those of a tagged union do. It
/// follows their references to find out only if it has a `type` to apply to them.
fn reveal_branches(keywords: &mut Map<String, Value>) {
    let branches = keywords.get("oneOf").and_then(Value::as_array);
    let refers = |branch: &Value| branch.get("$ref").is_some();
    if branches.is_some_and(|branches| branches.len() > 1 && branches.iter().any(refers)) {
        let any = json!(["object", "array", "string", "number", "boolean", "null"]);
        keywords.entry("type").or_insert(any);
    }
}

/// The schemas right inside one that apply to a value, as JSON pointers from it.
pub(super) fn parts(schema: &Value) -> Vec<String> {
    let mut parts = named(schema, ["properties", "patternProperties"]);
    for keyword in ["allOf", "anyOf", "oneOf", "prefixItems", "items"] {
        let count = schema[keyword].as_array().map_or(0, Vec::len);
        parts.extend((0..count).map(|index| format!("/{keyword}/{index}")));
    }
    for keyword in ["items", "additionalItems", "additionalProperties"] {
        parts.extend(schema[keyword].is_object().then(|| format!("/{keyword}")));
    }
    parts
}

fn named(schema: &Value, keywords: [&str; 2]) -> Vec<String> {
    let mut parts = Vec::new();
    for keyword in keywords {
        for name in schema[keyword].as_object().into_iter().flat_map(Map::keys) {
            let name = name.replace('~', "~0").replace('/', "~1");
            parts.push(format!("/{keyword}/{name}"));
        }
    }
    parts
}

/// A part as a schema of its own, with what it needs from the root.
pub(super) fn part_alone(root: &Value, pointer: &str) -> Option<Value> {
    let mut part = root.pointer(pointer)?.as_object()?.clone();
    for keyword in DEFINITIONS.into_iter().chain([SETTINGS]) {
        if let Some(value) = root.get(keyword) {
            part.insert(keyword.to_owned(), value.clone());
        }
    }
    Some(Value::Object(part))
}

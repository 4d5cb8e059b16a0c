//! Compares what was found with what a case expects.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

const OPERATORS: [&str; 3] = ["$contains", "$not", "$all"];

/// Keys of JSON Schema, which a reply may really have.
const NOT_OPERATORS: [&str; 6] = ["$ref", "$defs", "$schema", "$id", "$comment", "$anchor"];

/// The first place where the two part.
pub struct Mismatch<'a> {
    /// Such as `.json.choices[0]`.
    pub at: String,
    pub expected: &'a Value,
    pub found: &'a Value,
}

/// Refuses an operator that is misspelt, or that would match anything.
pub fn check(expected: &Value) -> Result<()> {
    let object = match expected {
        Value::Array(items) => return items.iter().try_for_each(check),
        Value::Object(object) => object,
        _ => return Ok(()),
    };
    for (key, value) in object {
        match key.as_str() {
            "$contains" => ensure!(value != "", "every text contains \"\""),
            "$all" => ensure!(
                value.as_array().is_some_and(|all| !all.is_empty()),
                "`$all` takes a list of one or more"
            ),
            "$not" => {}
            key if key.starts_with('$') && !NOT_OPERATORS.contains(&key) => {
                bail!("there is no operator {key:?}; there are {OPERATORS:?}")
            }
            _ => {}
        }
        check(value)?;
    }
    Ok(())
}

pub fn compare<'a>(expected: &'a Value, found: &'a Value) -> Option<Mismatch<'a>> {
    let here = || Mismatch {
        at: String::new(),
        expected,
        found,
    };
    let below = |step: String, expected, found| {
        let mut mismatch = compare(expected, found)?;
        mismatch.at.insert_str(0, &step);
        Some(mismatch)
    };
    match (expected, found) {
        (Value::Object(keys), _) if keys.is_empty() => (!found.is_object()).then(here),
        (Value::Object(keys), _) => keys.iter().find_map(|(key, inner)| match key.as_str() {
            "$contains" => (!contains(found, inner)).then(here),
            "$not" => compare(inner, found).is_none().then(here),
            "$all" => (inner.as_array()?.iter()).find_map(|one| compare(one, found)),
            _ if found.is_object() => below(format!(".{key}"), inner, &found[key]),
            _ => Some(here()),
        }),
        (Value::Array(wanted), Value::Array(items)) if wanted.len() == items.len() => {
            let mut pairs = wanted.iter().zip(items).enumerate();
            pairs.find_map(|(index, (wanted, item))| below(format!("[{index}]"), wanted, item))
        }
        // Languages differ on whether to write 1 or 1.0.
        (Value::Number(left), Value::Number(right)) if left.is_f64() || right.is_f64() => {
            (left.as_f64() != right.as_f64()).then(here)
        }
        _ => (expected != found).then(here),
    }
}

fn contains(found: &Value, part: &Value) -> bool {
    match (found, part) {
        (Value::String(text), Value::String(part)) => text.contains(part),
        (Value::Array(items), _) => items.iter().any(|item| compare(part, item).is_none()),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mismatch_has_its_place() {
        let found = json!({ "a": [{ "b": 1.0, "c": "text" }, 2], "d": null });
        let has = |part: Value| json!({ "$contains": part });
        for (expected, at) in [
            (json!({ "a": [{ "b": 1 }, 2], "d": null, "e": null }), None),
            (json!({ "a": has(json!({ "c": has("ex".into()) })) }), None),
            (json!({ "a": { "$not": null }, "d": { "$not": 1 } }), None),
            (json!({ "a": { "$all": [has(2.into()), [{}, 2]] } }), None),
            (json!({ "a": [{ "b": 2 }, 2] }), Some(".a[0].b")),
            (json!({ "a": [{ "c": "tex" }, 2] }), Some(".a[0].c")),
            (json!({ "a": [{}] }), Some(".a")),
            (json!({ "a": [{}, {}] }), Some(".a[1]")),
            (json!({ "a": null }), Some(".a")),
            (json!({ "d": { "x": null } }), Some(".d")),
            (json!({ "a": has(3.into()) }), Some(".a")),
            (json!({ "e": { "$not": null } }), Some(".e")),
            (json!({ "a": { "$all": [has(2.into()), []] } }), Some(".a")),
        ] {
            let mismatch = compare(&expected, &found).map(|mismatch| mismatch.at);
            assert_eq!(mismatch.as_deref(), at, "{expected}");
        }
    }
}

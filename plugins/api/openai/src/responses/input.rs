//! The items that a response follows: those of `previous_response_id`, and then those of `input`.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use sconce_sdk::{Error, Fields, Result, Value, json};

use super::store::{self, Record};

/// All the items, each with its `type`, and how many of them come from earlier responses.
pub fn read(body: &Fields) -> Result<(Vec<Value>, usize)> {
    let mut items = Vec::new();
    if let Some(id) = body
        .string("previous_response_id")?
        .filter(|id| !id.is_empty())
    {
        let gone = || {
            let message = format!(
                "`previous_response_id` names no stored response{}",
                store::HINT
            );
            Error::new(400, "previous_response_not_found", message)
                .with("param", "previous_response_id")
        };
        let previous = store::load(id)?.ok_or_else(gone)?;
        items = previous.input()?;
        items.extend(previous.output()?);
    }
    let earlier = items.len();
    match body.get("input") {
        Some(Value::String(text)) => {
            items.push(json!({"type": "message", "role": "user", "content": text}));
        }
        Some(Value::Array(_)) | None => {
            let mut outputs = HashMap::new();
            for item in body.objects("input")?.unwrap_or_default() {
                let implied = if item.get("role").is_some() {
                    "message"
                } else {
                    "item_reference"
                };
                items.push(match item.string("type")?.unwrap_or(implied) {
                    "item_reference" => referred(&item, &mut outputs)?,
                    kind => {
                        let mut copy = Value::Object(item.except(&[]));
                        copy["type"] = kind.into();
                        copy
                    }
                });
            }
        }
        Some(_) => return Err(body.error("input", "must be a string or a list of items")),
    }
    Ok((items, earlier))
}

/// An output item's id holds the key of its response. `outputs` has the items not yet referred to.
fn referred(reference: &Fields, outputs: &mut HashMap<String, Vec<Value>>) -> Result<Value> {
    let Some(id) = reference.string("id")? else {
        return Err(reference.error("role", "is required, or a `type`"));
    };
    let items = match outputs.entry(format!("resp_{}", id.split('_').nth(1).unwrap_or_default())) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => {
            let items = store::load(new.key())?
                .as_ref()
                .map(Record::output)
                .transpose()?;
            new.insert(items.unwrap_or_default())
        }
    };
    let gone = || {
        reference.error(
            "id",
            &format!("is repeated, or names no stored item{}", store::HINT),
        )
    };
    let found = items
        .iter()
        .position(|item| item["id"] == id)
        .ok_or_else(gone)?;
    Ok(items.swap_remove(found))
}

/// Writes out what a client may leave implied, since listed items must have it all.
pub fn complete(items: &mut [Value], key: &str) {
    for (index, item) in items.iter_mut().enumerate() {
        let prefix = if item["type"] == "message" {
            "msg"
        } else {
            "item"
        };
        or_insert(item, "id", json!(format!("{prefix}_{key}_in{index}")));
        or_insert(item, "status", json!("completed"));
        if item["type"] != "message" {
            continue;
        }
        let is_output = item["role"] == "assistant";
        let parts = match item["content"].take() {
            Value::Array(parts) => parts,
            Value::Null => Vec::new(),
            text => vec![text],
        };
        item["content"] = parts
            .into_iter()
            .map(|part| complete_part(part, is_output))
            .collect();
    }
}

fn complete_part(mut part: Value, is_output: bool) -> Value {
    if part.is_string() {
        part = json!({"text": part});
    }
    if part.get("image_url").is_some_and(|url| !url.is_null()) {
        or_insert(&mut part, "detail", json!("auto"));
    } else if part["type"] != "refusal" && is_output {
        part["type"] = "output_text".into();
        or_insert(&mut part, "annotations", json!([]));
        or_insert(&mut part, "logprobs", json!([]));
    } else if part["type"] != "refusal" {
        part["type"] = "input_text".into();
    }
    part
}

fn or_insert(object: &mut Value, key: &str, default: Value) {
    if object[key].is_null() {
        object[key] = default;
    }
}

//! The values inside a request's JSON, by their pointers.

use serde_json::Value;

/// Bounds the requests that are made from one.
const MAX_NODES: usize = 64;

/// Later items of a list are mostly like the first.
const MAX_ITEMS: usize = 6;

/// The values below the top, the shallowest first.
pub fn of(top: &Value) -> Vec<(String, &Value)> {
    let mut nodes = vec![(String::new(), top)];
    let mut next = 0;
    while next < nodes.len() && nodes.len() <= MAX_NODES {
        let (pointer, node) = nodes[next].clone();
        for (key, value) in node.as_object().into_iter().flatten() {
            nodes.push((below(&pointer, key), value));
        }
        let items = node.as_array().into_iter().flatten().take(MAX_ITEMS);
        nodes.extend((items.enumerate()).map(|(index, item)| (format!("{pointer}/{index}"), item)));
        next += 1;
    }
    nodes.into_iter().skip(1).take(MAX_NODES).collect()
}

pub fn below(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn split(pointer: &str) -> (&str, String) {
    let (parent, key) = pointer.rsplit_once('/').unwrap_or_default();
    (parent, key.replace("~1", "/").replace("~0", "~"))
}

/// A copy with one value replaced, or added to its object.
pub fn replaced(top: &Value, pointer: &str, value: Value) -> Value {
    let (mut top, (parent, key)) = (top.clone(), split(pointer));
    if let Some(node) = top.pointer_mut(pointer) {
        *node = value;
    } else if let Some(Value::Object(parent)) = top.pointer_mut(parent) {
        parent.insert(key, value);
    }
    top
}

pub fn remove(top: &mut Value, pointer: &str) {
    let (parent, key) = split(pointer);
    match (top.pointer_mut(parent), key.parse::<usize>()) {
        (Some(Value::Object(parent)), _) => drop(parent.shift_remove(&key)),
        (Some(Value::Array(items)), Ok(index)) if index < items.len() => drop(items.remove(index)),
        _ => {}
    }
}

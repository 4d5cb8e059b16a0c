//! One page of a list, as the query asks for it.

use sconce_sdk::{Fields, Object, Result, Value, json};

/// OpenAI's sizes for most lists.
pub const DEFAULT: usize = 20;
pub const MAX: usize = 100;

/// `items` are oldest first, and each has an `id`. `default` and `most` are sizes of a page.
pub fn of(mut items: Vec<Value>, query: &Object, default: usize, most: usize) -> Result<Value> {
    let query = Fields::new(query);
    match query.string("order")? {
        None | Some("desc") => items.reverse(),
        Some("asc") => {}
        Some(_) => return Err(query.error("order", "must be \"asc\" or \"desc\"")),
    }
    if let Some(after) = query.string("after")? {
        // The last of that id, or a client that repeated one would page for ever.
        let found = items.iter().rposition(|item| item["id"] == after);
        items.drain(..=found.ok_or_else(|| query.error("after", "names nothing in this list"))?);
    }
    let limit = query.string("limit")?;
    let limit = limit.map_or(Some(default), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| (1..=most).contains(limit));
    let limit = limit.ok_or_else(|| query.error("limit", &format!("must be from 1 to {most}")))?;
    let page = &items[..items.len().min(limit)];
    Ok(json!({
        "object": "list",
        "data": page,
        "first_id": page.first().map(|item| &item["id"]),
        "last_id": page.last().map(|item| &item["id"]),
        "has_more": items.len() > limit,
    }))
}

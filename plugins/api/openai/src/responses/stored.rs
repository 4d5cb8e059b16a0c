//! Retrieving, listing and deleting what was stored.

use sconce_sdk::{Error, Fields, Object, Result, json};

use super::store::{self, Record};

/// OpenAI's own numbers.
const DEFAULT_PAGE: usize = 20;
const MAX_PAGE: usize = 100;

/// `GET /v1/responses/{id}`.
pub fn retrieve(id: &str, query: &Object) -> Result<String> {
    if query.get("stream").is_some_and(|stream| stream == "true") {
        return Err(Error::invalid_param(
            "stream",
            "is not supported for a stored response",
        ));
    }
    Ok(load(id)?.response().to_owned())
}

/// `DELETE /v1/responses/{id}`.
pub fn delete(id: &str) -> Result<String> {
    match store::delete(id)? {
        true => Ok(json!({"id": id, "object": "response", "deleted": true}).to_string()),
        false => Err(not_found()),
    }
}

/// `GET /v1/responses/{id}/input_items`.
pub fn input_items(id: &str, query: &Object) -> Result<String> {
    let query = Fields::new(query);
    let mut items = load(id)?.input()?;
    match query.string("order")? {
        None | Some("desc") => items.reverse(),
        Some("asc") => {}
        Some(_) => return Err(query.error("order", "must be \"asc\" or \"desc\"")),
    }
    if let Some(after) = query.string("after")? {
        // The last of that id, or a client that repeated one would page for ever.
        let found = items.iter().rposition(|item| item["id"] == after);
        items.drain(
            ..=found.ok_or_else(|| query.error("after", "names none of this response's items"))?,
        );
    }
    let limit = query
        .string("limit")?
        .map_or(Some(DEFAULT_PAGE), |limit| limit.parse().ok());
    let limit = limit.filter(|limit| (1..=MAX_PAGE).contains(limit));
    let limit =
        limit.ok_or_else(|| query.error("limit", &format!("must be from 1 to {MAX_PAGE}")))?;
    let page = &items[..items.len().min(limit)];
    let list = json!({
        "object": "list",
        "data": page,
        "first_id": page.first().map(|item| &item["id"]),
        "last_id": page.last().map(|item| &item["id"]),
        "has_more": items.len() > limit,
    });
    Ok(list.to_string())
}

fn load(id: &str) -> Result<Record> {
    store::load(id)?.ok_or_else(not_found)
}

fn not_found() -> Error {
    Error::new(
        404,
        "response_not_found",
        format!("there is no such response{}", store::HINT),
    )
}

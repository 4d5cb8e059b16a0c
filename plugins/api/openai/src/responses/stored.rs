//! Retrieving, listing and deleting what was stored.

use sconce_sdk::{Error, Object, Result, json};

use super::store::{self, Record};
use crate::page;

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
    Ok(page::of(load(id)?.input()?, query, page::DEFAULT, page::MAX)?.to_string())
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

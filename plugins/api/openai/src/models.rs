//! `GET /v1/models`.

use sconce_sdk::{Fields, Result, Value, inference, json};

/// Every model that the client may use.
pub fn list() -> Result<Value> {
    let models: Result<Vec<Value>> = inference::models()
        .iter()
        .map(|model| entry(model))
        .collect();
    Ok(json!({"object": "list", "data": models?}))
}

/// One model.
pub fn retrieve(id: &str) -> Result<Value> {
    entry(&inference::open(Some(id))?.describe())
}

fn entry(description: &str) -> Result<Value> {
    let description = json::object(description)?;
    let model = Fields::new(&description);
    Ok(json!({
        "id": model.get("name"),
        "object": "model",
        "created": model.get("loaded_at"),
        "owned_by": "sconce",
        // vLLM's name for it, which clients already look for.
        "max_model_len": model.get("context_length"),
    }))
}

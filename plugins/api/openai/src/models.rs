//! `GET /v1/models`.

use jiff::Timestamp;
use sconce_sdk::{Request, Result, Value, inference, json};

/// Anthropic's clients list models at the same path, and a route has one owner.
pub fn is_for_anthropic(request: &Request) -> bool {
    request.header("anthropic-version").is_some()
}

/// Every model that the client may use.
pub fn list(request: &Request) -> Value {
    let models = inference::descriptions();
    let models: Vec<Value> = models.iter().map(|model| entry(request, model)).collect();
    let mut list = json!({"object": "list", "data": models});
    if is_for_anthropic(request) {
        list["has_more"] = false.into();
        list["first_id"] = json!(models.first().map(|model| &model["id"]));
        list["last_id"] = json!(models.last().map(|model| &model["id"]));
    }
    list
}

/// One model.
pub fn retrieve(request: &Request, id: &str) -> Result<Value> {
    let model = inference::open_for("generate", Some(id))?;
    Ok(entry(request, &json::object(&model.describe())?.into()))
}

fn entry(request: &Request, model: &Value) -> Value {
    let mut entry = json!({
        "id": model["name"],
        "object": "model",
        "created": model["loaded_at"],
        "owned_by": "sconce",
        // vLLM's name for it, which clients already look for.
        "max_model_len": model["context_length"],
    });
    if is_for_anthropic(request) {
        let loaded = Timestamp::from_second(model["loaded_at"].as_i64().unwrap_or(0));
        entry["type"] = "model".into();
        entry["display_name"] = model["name"].clone();
        entry["created_at"] = loaded.unwrap_or_default().to_string().into();
        entry["lifecycle"] = "active".into();
        entry["max_input_tokens"] = model["context_length"].clone();
    }
    entry
}

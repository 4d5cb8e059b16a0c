//! Errors in Anthropic's shape.

use sconce_sdk::{Error, Value, json};

/// The body of a failed response, or the data of a stream's `error` event.
pub fn body(error: &Error, request_id: &str) -> Value {
    let kind = match error.status {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        408 | 504 => "timeout_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    let error = json!({"type": kind, "message": message(error)});
    json!({"type": "error", "error": error, "request_id": request_id})
}

fn message(error: &Error) -> String {
    let sizes = ["prompt_tokens", "context_length"].map(|key| error.detail(key).as_u64());
    match (error.code.as_str(), sizes) {
        // Agents look for these words, and then shorten their history.
        ("context_length_exceeded", [Some(prompt), Some(context)]) if prompt > context => {
            format!("prompt is too long: {prompt} tokens > {context} maximum")
        }
        ("context_length_exceeded", _) => format!("prompt is too long: {}", error.message),
        _ => error.clone().rename_param("stop", "stop_sequences").message,
    }
}

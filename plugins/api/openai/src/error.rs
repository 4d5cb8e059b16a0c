//! Errors in OpenAI's shape.

use sconce_sdk::{Error, Value, json, sse};

/// The body of a failed response.
pub fn body(error: &Error) -> Value {
    let kind = match error.status {
        401 => "authentication_error",
        403 => "permission_error",
        429 => "rate_limit_error",
        500.. => "server_error",
        _ => "invalid_request_error",
    };
    json!({"error": {
        "message": error.message,
        "type": kind,
        "param": error.detail("param"),
        "code": error.code,
    }})
}

/// The last event of a failed stream. The official clients raise it.
pub fn event(error: &Error) -> String {
    sse::data(&body(error).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_have_all_four_keys() {
        let expected = json!({"error": {
            "message": "`n` is bad", "type": "invalid_request_error", "param": "n", "code": "invalid_request",
        }});
        assert_eq!(body(&Error::invalid_param("n", "is bad")), expected);
        assert_eq!(
            event(&Error::new(503, "overloaded", "full")),
            "data: {\"error\":{\"message\":\"full\",\"type\":\"server_error\",\"param\":null,\"code\":\"overloaded\"}}\n\n"
        );
    }
}

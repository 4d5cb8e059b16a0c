//! `POST /v1/embeddings`.

use base64::prelude::{BASE64_STANDARD, Engine};
use sconce_sdk::{Fields, Result, Segment, Value, inference, json, serde_json};

use crate::prompts::{self, Prompt};
use crate::wire::{self, List};

pub fn answer(body: &Fields) -> Result<String> {
    let model = inference::open_for("embed", body.string("model")?)?;
    let as_base64 = match body.string("encoding_format")? {
        None | Some("float") => false,
        Some("base64") => true,
        Some(_) => return Err(body.error("encoding_format", "must be \"float\" or \"base64\"")),
    };
    let segments = |input| match input {
        Prompt::Text(text) => vec![Segment::Text(text.to_owned())],
        Prompt::Tokens(tokens) => vec![Segment::Tokens(tokens)],
    };
    let inputs = prompts::read(body, "input", model.vocab_size())?;
    let inputs: Vec<_> = inputs.into_iter().map(segments).collect();
    let mut options = body.except(&["model", "input", "encoding_format", "user"]);
    if model.is_asked_to_truncate(body, "truncate_prompt_tokens")? {
        options.insert("truncate".into(), true.into());
    }

    let (mut data, mut tokens) = (List::default(), 0);
    let embeddings = inference::embed(&model, &inputs, &Value::Object(options).to_string())?;
    for (index, embedding) in embeddings.into_iter().enumerate() {
        let entry = json!({"object": "embedding", "index": index});
        data.push(wire::with(
            entry,
            "embedding",
            vector(&embedding.values, as_base64),
        ));
        tokens += u64::from(embedding.tokens);
    }
    let usage = json!({"prompt_tokens": tokens, "total_tokens": tokens});
    let head = json!({"object": "list", "model": model.name(), "usage": usage});
    Ok(wire::with(head, "data", data))
}

/// As JSON text. A `Value` would widen each number, and write twice the digits.
fn vector(values: &[f32], as_base64: bool) -> String {
    if !as_base64 {
        return serde_json::to_string(values).expect("numbers always serialize");
    }
    let bytes: Vec<u8> = values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect();
    format!("\"{}\"", BASE64_STANDARD.encode(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_is_short_numbers_or_little_endian_floats() {
        assert_eq!(vector(&[0.1, -2.0], false), "[0.1,-2.0]");
        assert_eq!(vector(&[1.0, -2.0], true), r#""AACAPwAAAMA=""#);
    }
}

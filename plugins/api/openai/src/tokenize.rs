//! `POST /tokenize` and `POST /detokenize`, as both vLLM and llama.cpp have them.

use sconce_sdk::{Fields, Model, Result, Segment, Value, inference, json};

use crate::chat::ChatRequest;
use crate::completions::token_text;
use crate::prompts;
use crate::wire::{self, List};

pub fn tokenize(body: &Fields) -> Result<String> {
    let model = inference::open_for("generate", body.string("model")?)?;
    let tokens = model.tokenize(&segments(&model, body)?)?;
    let mut reply =
        json!({"count": tokens.len(), "max_model_len": model.detail("context_length")}).to_string();
    if body.boolean("return_token_strs")? == Some(true) {
        let mut texts = List::default();
        for bytes in model.token_bytes(&tokens)? {
            texts.push(json!(token_text(&bytes)));
        }
        reply = wire::with(reply, "token_strs", texts);
    }
    let mut listed = List::default();
    if body.boolean("with_pieces")? == Some(true) {
        for (id, bytes) in tokens.iter().zip(model.token_bytes(&tokens)?) {
            let piece = str::from_utf8(&bytes).map_or_else(|_| json!(bytes), Value::from);
            listed.push(json!({"id": id, "piece": piece}));
        }
    } else {
        tokens.iter().for_each(|id| listed.push(id));
    }
    Ok(wire::with(reply, "tokens", listed))
}

/// vLLM calls the text `prompt`, and adds start tokens by default. llama.cpp calls it `content`.
fn segments(model: &Model, body: &Fields) -> Result<Vec<Segment>> {
    if body.get("messages").is_some() {
        return inference::render(model, &ChatRequest::read(body)?.conversation);
    }
    let (text, adds_start) = match (body.string("prompt")?, body.string("content")?) {
        (Some(text), _) => (text, body.boolean("add_special_tokens")?.unwrap_or(true)),
        (None, Some(text)) => (text, body.boolean("add_special")?.unwrap_or(false)),
        (None, None) => return Err(body.error("prompt", "is required, or `content` or `messages`")),
    };
    match (adds_start, body.boolean("parse_special")?.unwrap_or(true)) {
        (true, true) => model.raw_prompt(text),
        (true, false) => Ok(vec![
            Segment::Tokens(model.start_tokens()),
            Segment::Text(text.into()),
        ]),
        (false, true) => Ok(vec![Segment::Markup(text.into())]),
        (false, false) => Ok(vec![Segment::Text(text.into())]),
    }
}

pub fn detokenize(body: &Fields) -> Result<String> {
    let model = inference::open_for("generate", body.string("model")?)?;
    let ids = body.require("tokens", Fields::list)?;
    let text = model.detokenize(&prompts::tokens("tokens", ids, model.vocab_size())?)?;
    Ok(json!({"prompt": text, "content": text}).to_string())
}

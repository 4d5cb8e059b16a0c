//! Runs a case's `chat`, and answers with what its `expect` may name. docs/testing-plugins.md has
//! both. It is an ordinary API plugin, which only `sconce plugin test` loads.
//!
//! The query asks for more than the reply: `prompt` has it rendered once more, and `tokens` has the
//! reply scored.

mod conversation;
mod shown;

use sconce_sdk::inference::{self, Event};
use sconce_sdk::{Api, Object, Request, Response, Result, Value, json};

struct Driver;
sconce_sdk::export_api!(Driver);

impl Api for Driver {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let chat = Value::Object(request.json()?);
        let mut found = json!({});
        let Err(error) = run(&chat, &request.parameters(), &mut found) else {
            return response.send_json(200, &found);
        };
        found["error"] = json!({
            "status": error.status,
            "code": error.code,
            "message": error.message,
            "param": error.detail("param"),
        });
        response.send_json(error.status, &found)
    }
}

/// What was found before an error stays in `found`.
fn run(chat: &Value, wanted: &Object, found: &mut Value) -> Result<()> {
    let model = inference::open(chat["model"].as_str())?;
    let conversation = conversation::read(chat)?;
    if wanted.contains_key("prompt") {
        shown::prompt(&model, inference::render(&model, &conversation)?, found)?;
    }
    let mut options = chat["options"].as_object().cloned().unwrap_or_default();
    options.entry("seed").or_insert(1.into());
    if wanted.contains_key("tokens") {
        options.entry("logprobs").or_insert(0.into());
    }

    let generation = inference::chat(&model, &conversation, &Value::from(options).to_string())?;
    let (mut deltas, mut tokens) = (Vec::new(), Vec::new());
    let mut prompt_tokens = 0;
    let outcome = generation.for_each(|event| {
        match event {
            Event::Delta(delta) => shown::join(&mut deltas, delta),
            Event::Score(score) => tokens.push(score),
            Event::Finished(summary) => {
                (found["finish"], prompt_tokens) = (summary.reason.into(), summary.prompt_tokens);
            }
            Event::Other(_) => {}
        }
        Ok(())
    });
    shown::reply(&deltas, found);
    if wanted.contains_key("tokens") {
        let drawn = tokens.iter().filter(|one| one.position >= prompt_tokens);
        found["tokens"] = drawn
            .map(|one| String::from_utf8_lossy(&one.bytes).into_owned())
            .collect();
    }
    outcome
}

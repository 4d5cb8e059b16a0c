//! Submit a prompt, then poll for what a transformers pipeline would have returned.

use sconce_sdk::jobs::{self, State};
use sconce_sdk::{
    Api, Conversation, Error, Message, Model, Reply, Request, Response, Result, Value, Worker,
    context, fastapi, inference, json,
};

/// What the pipeline uses where a model's generation config is silent.
const MAX_NEW_TOKENS: u64 = 256;
const TEMPERATURE: f64 = 0.7;

struct PromptQueue;
sconce_sdk::export_api!(PromptQueue);
sconce_sdk::export_worker!(PromptQueue);

impl Api for PromptQueue {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let route = fastapi::route(request);
        let answer = if route.is("POST /prompt") {
            submit(&fastapi::read(request, |body| {
                body.need::<String>("prompt")
            })?)?
        } else if route.is("POST /prompt-result") {
            collect(&fastapi::read(request, |body| body.need::<String>("id"))?)?
        } else {
            json!({ "status": "ok" })
        };
        response.send_json(200, &answer)
    }

    fn fail(_: &Request, error: &Error, response: &Response) -> Result<()> {
        fastapi::fail(error, response)
    }
}

fn submit(prompt: &str) -> Result<Value> {
    // Now, so that a missing model is the submitter's error and not a failed job.
    inference::open_configured("generate")?;
    let times = context::config(|config| {
        Ok(json!({ "wait_ms": config.get("wait_ms"), "keep_ms": config.get("keep_ms") }))
    })?;
    Ok(json!({ "id": jobs::add(prompt.as_bytes(), &times)?, "status": "queued" }))
}

fn collect(id: &str) -> Result<Value> {
    let job = match jobs::collect(id) {
        // No job could have such an id.
        Err(error) if error.code == "capability_limit" => None,
        job => job?,
    };
    Ok(match job.map(|job| job.state) {
        Some(State::Done(chat)) => {
            let output = json::from_client(&chat, "a result")?;
            json!({ "id": id, "status": "processed", "output": [output] })
        }
        Some(State::Failed(error)) => {
            json!({ "id": id, "status": "failed", "error": error.message })
        }
        _ => json!({ "id": id, "status": "pending" }),
    })
}

impl Worker for PromptQueue {
    fn run(_id: &str, input: Vec<u8>) -> Result<Vec<u8>> {
        let prompt = String::from_utf8_lossy(&input);
        let model = inference::open_configured("generate")?;
        let conversation = Conversation::new(vec![Message::text("user", &prompt)]);
        let options = options(&model, &conversation)?.to_string();
        let reply = Reply::whole(&inference::chat(&model, &conversation, &options)?)?;
        let chat = json!({ "generated_text": [
            { "role": "user", "content": prompt },
            { "role": "assistant", "content": reply.text() },
        ] });
        Ok(chat.to_string().into_bytes())
    }
}

/// The `standard` sampler reads the rest of the generation config.
fn options(model: &Model, conversation: &Conversation) -> Result<Value> {
    let config = model.detail("generation_config");
    let max_tokens = match (
        config["max_new_tokens"].as_u64(),
        config["max_length"].as_u64(),
    ) {
        (None, Some(both)) => both.saturating_sub(model.prompt_tokens(conversation)?.len() as u64),
        (new, _) => new.unwrap_or(MAX_NEW_TOKENS),
    };
    let temperature = match config["do_sample"].as_bool() {
        Some(false) => 0.0,
        _ => config["temperature"].as_f64().unwrap_or(TEMPERATURE),
    };
    Ok(json!({ "max_tokens": max_tokens, "temperature": temperature }))
}

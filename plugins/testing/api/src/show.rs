//! What a plugin can see of the host, as JSON.

use std::sync::atomic::{AtomicU32, Ordering};

use sconce_sdk::inference::{self, Event};
use sconce_sdk::{
    Conversation, Delta, Error, Message, Request, Result, Segment, Value, context, json,
};

use crate::wasi_bindings::wasi::cli::environment;

/// Stays at one if each request has an instance of its own.
static REQUESTS_SEEN: AtomicU32 = AtomicU32::new(0);

pub fn show(what: &str, request: &Request, body: &Value) -> Result<Value> {
    match what {
        "request" => surroundings(request),
        "prompt" => prompt(body),
        "events" => events(body),
        "models" => Ok(inference::models().into()),
        "embeddings" => embeddings(body),
        "ranks" => ranks(body),
        "images" => images(body),
        _ => Err(Error::invalid("nothing to show by that name")),
    }
}

fn surroundings(request: &Request) -> Result<Value> {
    Ok(json!({
        "headers": Value::from_iter(request.headers()),
        "mount": request.mount(),
        "path": request.path(),
        "query": request.query(),
        "config": context::config(|config| {
            Ok(Value::from_iter(config.entries().map(|(key, value)| (key.clone(), value.clone()))))
        })?,
        "tenant": context::tenant(),
        "request_id": context::request_id(),
        "requests_seen": REQUESTS_SEEN.fetch_add(1, Ordering::Relaxed) + 1,
        "environment": environment::get_environment(),
        "arguments": environment::get_arguments(),
    }))
}

fn prompt(body: &Value) -> Result<Value> {
    let message = |message: &Value| {
        let text = |key: &str| message[key].as_str().unwrap_or_default();
        Message::text(text("role"), text("content"))
    };
    let messages = body["messages"]
        .as_array()
        .into_iter()
        .flatten()
        .map(message);
    let model = inference::open(None)?;
    let segments = inference::render(&model, &Conversation::new(messages.collect()))?;
    let ids = model.tokenize(&segments)?;
    Ok(json!({ "text": model.detokenize(&ids)?, "ids": ids }))
}

fn events(body: &Value) -> Result<Value> {
    let mut events = Vec::new();
    crate::generate(body)?.for_each(|event| {
        events.push(match event {
            Event::Delta(Delta::Text(text)) => json!({ "text": text }),
            Event::Delta(Delta::Marker(marker)) => json!({ "marker": marker.text }),
            Event::Score(score) => json!({ "score": [score.position, score.token, score.logprob] }),
            Event::Finished(end) => json!({ "finished": [end.reason, end.output_tokens] }),
            Event::Other(_) => return Ok(()),
            other => json!({ "other": format!("{other:?}") }),
        });
        Ok(())
    })?;
    Ok(events.into())
}

/// Each of the body's `inputs` is a text or a list of tokens. The whole body is the options.
fn embeddings(body: &Value) -> Result<Value> {
    let input = |input: &Value| match input.as_str() {
        Some(text) => vec![Segment::Text(text.to_owned())],
        None => {
            let ids = items(input).flat_map(Value::as_u64);
            vec![Segment::Tokens(ids.map(|id| id as u32).collect())]
        }
    };
    let inputs: Vec<_> = items(&body["inputs"]).map(input).collect();
    let model = inference::open(body["model"].as_str())?;
    let embeddings = inference::embed(&model, &inputs, &body.to_string())?.into_iter();
    Ok(embeddings
        .map(|one| json!([one.values, one.tokens]))
        .collect())
}

fn ranks(body: &Value) -> Result<Value> {
    let text = |text: &Value| text.as_str().unwrap_or_default().to_owned();
    let documents: Vec<_> = items(&body["documents"]).map(text).collect();
    let model = inference::open(body["model"].as_str())?;
    let ranks = inference::rank(&model, &text(&body["query"]), &documents, &body.to_string())?;
    Ok(ranks
        .iter()
        .map(|one| json!([one.logit, one.tokens]))
        .collect())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Counts a prompt's tokens, and continues it unless `count_only` is set. Each of its `parts` is
/// markup, `{"url": URL}`, `{"bytes": [...]}` or `{"media": NUMBER}`.
fn images(body: &Value) -> Result<Value> {
    let mut prompt = Vec::new();
    for part in body["parts"].as_array().into_iter().flatten() {
        let bytes = part["bytes"].as_array().into_iter().flatten();
        let bytes = bytes.flat_map(Value::as_u64).map(|byte| byte as u8);
        prompt.push(
            match (part.as_str(), part["url"].as_str(), part["media"].as_u64()) {
                (Some(markup), ..) => Segment::Markup(markup.to_owned()),
                (_, Some(url), _) => Segment::Media(inference::attach_url(url)?),
                (.., Some(media)) => Segment::Media(media as u32),
                _ => Segment::Media(inference::attach(&bytes.collect::<Vec<_>>())?),
            },
        );
    }
    let model = inference::open(None)?;
    let mut shown = json!({ "counted": model.tokenize(&prompt)?.len() });
    if body["count_only"] != true {
        inference::complete(&model, &prompt, "")?.for_each(|event| {
            if let Event::Finished(end) = event {
                shown["prompt"] = end.prompt_tokens.into();
                shown["cached"] = end.cached_tokens.into();
            }
            Ok(())
        })?;
    }
    Ok(shown)
}

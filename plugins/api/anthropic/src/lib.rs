//! Anthropic's Messages API.

mod content;
mod error;
mod input;
mod messages;
mod reply;
mod request;
mod thinking;
mod tools;

use sconce_sdk::{Api, Error, Fields, Request, Response, Result, context, inference, json, sse};

use reply::Writer;
use request::Ask;

const PING: &[u8] = b"event: ping\ndata: {\"type\":\"ping\"}\n\n";

struct Anthropic;

impl Api for Anthropic {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let route = request.route();
        if route.is("POST /v1/messages") {
            create(&Fields::new(&request.json()?), response)
        } else if route.is("POST /v1/messages/count_tokens") {
            count_tokens(&Fields::new(&request.json()?), response)
        } else {
            Err(route.not_found())
        }
    }

    fn fail(_request: &Request, error: &Error, response: &Response) -> Result<()> {
        let body = error::body(error, &context::request_id());
        let headers = [headers(), error.headers()].concat();
        response.send_with(error.status, headers, &body.to_string())
    }
}

fn create(body: &Fields, response: &Response) -> Result<()> {
    let model = inference::open_for("generate", body.string("model")?)?;
    let ask = Ask::read(body, &model)?;
    body.require("max_tokens", |_, _| Ok(ask.max_tokens))?;
    let generation = inference::chat(&model, &ask.conversation, &ask.options).map_err(|error| {
        error.about_schema(ask.format_field.as_deref(), &ask.conversation.tools)
    })?;
    let mut writer = Writer::new(&ask, &context::random_id(""), model.name());

    if !ask.stream {
        generation.for_each(|event| writer.gather(event))?;
        return response.send_with(200, headers(), &writer.whole()?.to_string());
    }
    let id = context::request_id();
    let failure = |error: &Error| sse::named("error", &error::body(error, &id).to_string());
    response.stream_with(sse::CONTENT_TYPE, headers(), failure, || {
        response.keep_alive(PING, context::keep_alive_ms()?);
        generation.for_each(|event| match writer.events(event)? {
            events if events.is_empty() => Ok(()),
            events if writer.is_finished() => response.finish(events.as_bytes()),
            events => response.write(events.as_bytes()),
        })
    })
}

fn count_tokens(body: &Fields, response: &Response) -> Result<()> {
    let model = inference::open_for("generate", body.string("model")?)?;
    let prompt = model.prompt_tokens(&Ask::read(body, &model)?.conversation)?;
    let count = json!({ "input_tokens": prompt.len() });
    response.send_with(200, headers(), &count.to_string())
}

/// The official clients look for the request's id under this name.
fn headers() -> Vec<(String, String)> {
    vec![("request-id".to_owned(), context::request_id())]
}

sconce_sdk::export_api!(Anthropic);

//! OpenAI's protocol, with the extras that clients of vLLM and llama.cpp expect.

mod ask;
mod batches;
mod chat;
mod completions;
mod constraint;
mod content;
mod embeddings;
mod error;
mod files;
mod gbnf;
mod generations;
mod models;
mod options;
mod page;
mod pieces;
mod prompts;
mod responses;
mod tokenize;
mod wire;

use sconce_sdk::{Api, Error, Fields, Request, Response, Result, Value, Worker};

/// From a request's body to the JSON text of its whole reply. It needs no HTTP exchange.
type Answer = fn(&Fields) -> Result<String>;

/// Answers the same body in server-sent events.
type Stream = fn(&Fields, &Response) -> Result<()>;

/// The routes that take a body.
const ENDPOINTS: [(&str, Answer, Option<Stream>); 7] = [
    (
        "POST /v1/chat/completions",
        chat::answer,
        Some(chat::stream),
    ),
    (
        "POST /v1/completions",
        completions::answer,
        Some(completions::stream),
    ),
    (
        "POST /v1/responses",
        responses::answer,
        Some(responses::stream),
    ),
    ("POST /v1/responses/input_tokens", responses::count, None),
    ("POST /v1/embeddings", embeddings::answer, None),
    ("POST /tokenize", tokenize::tokenize, None),
    ("POST /detokenize", tokenize::detokenize, None),
];

struct OpenAi;

impl Api for OpenAi {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let route = request.route();
        let id_in = |pattern| route.captures(pattern)?.pop();
        let reply = if let Some((_, answer, stream)) = ENDPOINTS.iter().find(|e| route.is(e.0)) {
            let body = request.json()?;
            let body = Fields::new(&body);
            match stream {
                Some(stream) if body.boolean("stream")? == Some(true) => {
                    return stream(&body, response);
                }
                _ => answer(&body),
            }
        } else if route.is("GET /v1/models") {
            Ok(models::list(request).to_string())
        } else if let Some(id) = id_in("GET /v1/models/{*id}") {
            Ok(models::retrieve(request, &id)?.to_string())
        } else if let Some(id) = id_in("GET /v1/responses/{id}") {
            responses::retrieve(&id, &request.parameters())
        } else if let Some(id) = id_in("GET /v1/responses/{id}/input_items") {
            responses::input_items(&id, &request.parameters())
        } else if let Some(id) = id_in("DELETE /v1/responses/{id}") {
            responses::delete(&id)
        } else if let Some(id) = id_in("GET /v1/files/{id}/content") {
            return files::download(&id, response);
        } else {
            Ok(files_and_batches(request)?.to_string())
        };
        response.send_json_text(200, &reply?)
    }

    fn fail(request: &Request, error: &Error, response: &Response) -> Result<()> {
        let mut body = error::body(error);
        if models::is_for_anthropic(request) {
            body["type"] = "error".into();
        }
        response.send_error(error, &body)
    }
}

fn files_and_batches(request: &Request) -> Result<Value> {
    let route = request.route();
    let id_in = |pattern| route.captures(pattern)?.pop();
    if route.is("POST /v1/files") {
        files::upload(request)
    } else if route.is("GET /v1/files") {
        files::list(&request.parameters())
    } else if let Some(id) = id_in("GET /v1/files/{id}") {
        files::retrieve(&id)
    } else if let Some(id) = id_in("DELETE /v1/files/{id}") {
        files::delete(&id)
    } else if route.is("POST /v1/batches") {
        batches::create(&Fields::new(&request.json()?))
    } else if route.is("GET /v1/batches") {
        batches::list(&request.parameters())
    } else if let Some(id) = id_in("GET /v1/batches/{id}") {
        batches::retrieve(&id)
    } else if let Some(id) = id_in("POST /v1/batches/{id}/cancel") {
        batches::cancel(&id)
    } else {
        Err(route.not_found())
    }
}

impl Worker for OpenAi {
    fn run(id: &str, input: Vec<u8>) -> Result<Vec<u8>> {
        batches::run(id, &input)
    }
}

sconce_sdk::export_api!(OpenAi);
sconce_sdk::export_worker!(OpenAi);

//! Ollama's API.

mod ask;
mod chat;
mod embed;
mod generate;
mod manage;
mod memory;
mod models;
mod reply;
mod truncate;

use sconce_sdk::{Api, Error, Fields, Request, Response, Result, context, json};

struct Ollama;

impl Api for Ollama {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        // Each path has one meaning, and the host has checked the method.
        let serve: fn(&Fields, &Response) -> Result<()> = match request.path().as_str() {
            "/api/chat" => chat::serve,
            "/api/generate" => generate::serve,
            "/api/embed" => embed::serve,
            "/api/embeddings" => embed::serve_one,
            "/api/show" => models::show,
            "/api/pull" => manage::pull,
            "/api/tags" => return response.send_json(200, &models::tags()?),
            "/api/ps" => return response.send_json(200, &models::running()),
            "/api/version" => return version(response),
            "/" => return probe(response),
            path => return Err(manage::refusal(path)),
        };
        serve(&Fields::new(&request.json()?), response)
    }

    fn fail(_request: &Request, error: &Error, response: &Response) -> Result<()> {
        response.send_error(error, &json!({ "error": error.message }))
    }
}

/// Clients choose features by this, so it is Ollama's number and not the server's.
fn version(response: &Response) -> Result<()> {
    let version = context::config(|config| Ok(json!({ "version": config.string("version")? })))?;
    response.send_json(200, &version)
}

/// Clients ask this before anything else, and some compare the text.
fn probe(response: &Response) -> Result<()> {
    let header = ("content-type".into(), "text/plain; charset=utf-8".into());
    response.start(200, &[header])?;
    response.finish(b"Ollama is running")
}

sconce_sdk::export_api!(Ollama);

//! OpenAI's chat completions and models.

mod chat;
mod error;
mod models;

use sconce_sdk::{Api, Error, Request, Response, Result};

struct OpenAi;

impl Api for OpenAi {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let route = request.route();
        if route.is("POST /v1/chat/completions") {
            chat::complete(request, response)
        } else if route.is("GET /v1/models") {
            response.send_json(200, &models::list()?)
        } else if let Some([id]) = route.captures("GET /v1/models/{*id}").as_deref() {
            response.send_json(200, &models::retrieve(id)?)
        } else {
            Err(route.not_found())
        }
    }

    fn fail(_request: &Request, error: &Error, response: &Response) -> Result<()> {
        response.send_error(error, &error::body(error))
    }
}

sconce_sdk::export_api!(OpenAi);

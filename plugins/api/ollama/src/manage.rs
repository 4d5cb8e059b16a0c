//! The routes that would change the models. That takes the admin API, which no plugin has.

use sconce_sdk::{Error, Fields, Response, Result, json};

use crate::models;
use crate::reply::NDJSON;

/// Many applications pull their model at each start, so one that is served counts as pulled.
pub fn pull(body: &Fields, response: &Response) -> Result<()> {
    if let Err(mut error) = models::open(body, "generate") {
        if error.code == "model_not_found" {
            error.message += ". Its operator adds one with `sconce model load HUB_ID --name NAME`";
        }
        return Err(error);
    }
    let success = json!({"status": "success"});
    if body.boolean("stream")? == Some(false) {
        return response.send_json(200, &success);
    }
    response.start(200, &[("content-type".into(), NDJSON.into())])?;
    response.finish(format!("{success}\n").as_bytes())
}

/// The answer to any other.
pub fn refusal(path: &str) -> Error {
    let fix = match path {
        "/api/copy" => "gives a model another name with `sconce model alias ALIAS NAME`",
        "/api/delete" => "removes a model with `sconce model unload NAME`",
        "/api/push" => "shares a model by its files, which `sconce model load PATH` serves",
        _ => "adds a model with `sconce model load HUB_ID_OR_PATH --name NAME`",
    };
    let message =
        format!("this server's models are not managed through this API: its operator {fix}");
    Error::new(400, "not_supported", message)
}

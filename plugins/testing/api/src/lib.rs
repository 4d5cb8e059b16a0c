//! `POST /faulty/{fault}` misbehaves, `POST /show/{what}` reports what the host gave it, and
//! `POST /reach/{what}` tries a capability.
//!
//! The query says when: `late` is after the first byte, `late-unannounced` is that with no
//! `on-abort`, and `twice` traps in `fail` as well.

mod flawed;
mod later;
mod reach;
mod show;
mod wasi_bindings;

use sconce_sdk::inference::{self, Generation};
use sconce_sdk::{Api, Error, Request, Response, Result, Segment, Value, json};

use wasi_bindings::wasi::cli::{stderr::get_stderr, stdout::get_stdout};

struct Faulty;

impl Api for Faulty {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        if request.path() == "/flawed" {
            return flawed::answer(request, response);
        }
        let body = Value::Object(request.json()?);
        let path = request.path();
        if let Some(what) = path.strip_prefix("/show/") {
            return response.send_json(200, &show::show(what, request, &body)?);
        }
        if let Some(what) = path.strip_prefix("/reach/") {
            return reach::reach(what, &body, response);
        }
        if request.query().starts_with("late") {
            response.start(200, &[])?;
            if request.query() == "late" {
                response.on_abort(b"aborted");
            }
            response.write(b"begun;")?;
        }
        misbehave(path.trim_start_matches("/faulty/"), &body, response)
    }

    fn fail(request: &Request, error: &Error, response: &Response) -> Result<()> {
        if request.query() == "twice" {
            faulty_faults::commit("trap")?;
        }
        let worded = json!({ "faulty": { "code": error.code, "message": error.message } });
        response.send_error(error, &worded)
    }
}

fn misbehave(fault: &str, body: &Value, response: &Response) -> Result<()> {
    match fault {
        "no-response" => return Ok(()),
        "error" => return Err(Error::internal("as promised")),
        "print-and-panic" => {
            for (key, stream) in [("stdout", get_stdout()), ("stderr", get_stderr())] {
                let text = body[key].as_str().unwrap_or_default();
                stream.blocking_write_and_flush(text.as_bytes()).unwrap();
            }
            panic!("as promised");
        }
        "handles" => loop {
            std::mem::forget(inference::open(None)?);
        },
        "generations" => loop {
            std::mem::forget(generate(body)?);
        },
        "many-in-turn" => loop {
            generate(body)?.for_each(|_| Ok(()))?;
        },
        "many-at-once" => {
            let all: Result<Vec<_>> = (0..32).map(|_| generate(body)).collect();
            all?.iter().try_for_each(|one| one.for_each(|_| Ok(())))?;
        }
        "failure-flood" => (0..100).for_each(|_| drop(generate(body))),
        "tokenize" => {
            let (model, text) = (inference::open(None)?, "word ".repeat(100_000));
            loop {
                model.tokenize(&[Segment::Text(text.clone())])?;
            }
        }
        "loop-while-generating" => {
            let _unread = generate(body)?;
            faulty_faults::commit("loop")?;
        }
        "response-flood" => loop {
            response.write(&[b'x'; 1 << 14])?;
        },
        "big-body" => return response.finish(&vec![0; 24 << 20]),
        "flood-while-generating" => {
            let _unread = generate(body)?;
            misbehave("response-flood", body, response)?;
        }
        "head" => {
            let text = |key: &str| body[key].as_str().unwrap_or("x").to_owned();
            let status = body["status"].as_u64().unwrap_or(200) as u16;
            let count = body["count"].as_u64().unwrap_or(1) as usize;
            response.start(status, &vec![(text("name"), text("value")); count])?;
        }
        fault => faulty_faults::commit(fault)?,
    }
    response.finish(b"survived")
}

/// Continues the body's `prompt` or `tokens`, with the whole body as options.
fn generate(body: &Value) -> Result<Generation> {
    let prompt = match body["tokens"].as_array() {
        Some(ids) => Segment::Tokens(
            ids.iter()
                .flat_map(Value::as_u64)
                .map(|id| id as u32)
                .collect(),
        ),
        None => Segment::Markup(body["prompt"].as_str().unwrap_or_default().to_owned()),
    };
    inference::complete(&inference::open(None)?, &[prompt], &body.to_string())
}

sconce_sdk::export_api!(Faulty);
sconce_sdk::export_worker!(Faulty);

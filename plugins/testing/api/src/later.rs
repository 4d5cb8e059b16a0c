//! Jobs whose input is a fault to commit, or JSON for a generation.

use sconce_sdk::jobs::{self, State};
use sconce_sdk::{Error, Reply, Result, Value, Worker, json};

use crate::{Faulty, generate};

pub fn call(what: &str, body: &Value) -> Result<Value> {
    let id = body["id"].as_str().unwrap_or_default();
    Ok(match what {
        "submit" => {
            let job = (id.to_owned(), body.to_string().into_bytes());
            json!(jobs::submit(&[job], &body.to_string()).map(|()| true)?)
        }
        "job" => jobs::get(id)?.map_or(Value::Null, |job| {
            let state = match job.state {
                State::Queued => json!("queued"),
                State::Running => json!("running"),
                State::Done(result) => json!({ "done": String::from_utf8_lossy(&result) }),
                State::Failed(error) => json!({ "failed": error.code }),
            };
            json!({ "state": state, "attempts": job.extra.parse::<Value>().unwrap()["attempts"] })
        }),
        _ => {
            let counts = jobs::count(id)?;
            json!([counts.queued, counts.running, counts.done, counts.failed])
        }
    })
}

impl Worker for Faulty {
    fn run(_id: &str, input: Vec<u8>) -> Result<Vec<u8>> {
        let body = Value::Object(json::from_client(&input, "the input")?);
        match body["fault"].as_str() {
            Some("not-now") => Err(Error::invalid("not now").with("retry_after", 1)),
            Some(fault) => faulty_faults::commit(fault).map(|()| Vec::new()),
            None => Ok(Reply::whole(&generate(&body)?)?.text().into_bytes()),
        }
    }
}

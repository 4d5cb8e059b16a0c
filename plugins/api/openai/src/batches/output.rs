//! A batch's two files of results. They are written out from its jobs each time that they are read.

use sconce_sdk::jobs::{self, Job, State};
use sconce_sdk::{Error, Result, Value, json};

use super::input::INVALID_LINE;
use super::record::Record;
use crate::{files, pieces, wire};

/// The last word of a file's id, and the state of the jobs that are in it.
pub const OUTPUT: (&str, &str) = ("output", "done");
pub const ERRORS: (&str, &str) = ("error", "failed");

/// One of the files of a batch that has ended.
pub struct ResultFile {
    record: Record,
    kind: (&'static str, &'static str),
}

impl ResultFile {
    /// `None` if the id is not that of such a file, or it has been deleted.
    pub fn open(id: &str) -> Result<Option<Self>> {
        let (start, word) = id.rsplit_once('-').unwrap_or_default();
        let kind = [OUTPUT, ERRORS].into_iter().find(|kind| kind.0 == word);
        let Some((key, kind)) = pieces::key_in(start, "file-").zip(kind) else {
            return Ok(None);
        };
        Ok(Record::load(key)?.and_then(|record| Self::of(record, kind)))
    }

    pub(super) fn of(record: Record, kind: (&'static str, &'static str)) -> Option<Self> {
        record.file_bytes(kind.0).map(|_| Self { record, kind })
    }

    pub fn object(&self) -> Value {
        let (record, (word, _)) = (&self.record, self.kind);
        let (id, name) = (
            record.file_id(word),
            format!("batch_{}_{word}.jsonl", record.key),
        );
        let bytes = record.file_bytes(word).unwrap_or(0);
        let mut object = files::object(&id, &name, "batch_output", bytes, record.ended_at());
        object["expires_at"] = record.kept_until().into();
        object
    }

    pub fn lines(&self, each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        lines(&self.record.jobs(), self.kind.1, each)
    }

    pub fn delete(self) -> Result<()> {
        self.record.delete_file(self.kind.0)
    }
}

/// The lines of the jobs with a prefix that are in one state, in the order of the batch's file.
pub fn lines(prefix: &str, state: &str, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let options = json!({ "state": state });
    jobs::for_each(prefix, &options, |Job { id, state, .. }| match state {
        State::Done(line) => each(&line),
        State::Failed(error) => each(failure(&id, &error).as_bytes()),
        State::Queued | State::Running => Ok(()),
    })
}

/// The id of a line's job, which begins with its batch's prefix.
pub fn job_id(prefix: &str, number: usize, custom_id: &Value) -> String {
    format!("{prefix}{number:010}/{custom_id}")
}

/// The line for a request that was answered with `body`.
pub fn success(job_id: &str, body: &str) -> String {
    let (mut head, request_id) = head(job_id);
    head["error"] = Value::Null;
    let response = json!({ "status_code": 200, "request_id": request_id });
    wire::with(head, "response", wire::with(response, "body", body)) + "\n"
}

fn failure(job_id: &str, error: &Error) -> String {
    let (mut line, request_id) = head(job_id);
    let never_ran = |code: &str| {
        (
            Value::Null,
            json!({ "code": code, "message": error.message }),
        )
    };
    (line["response"], line["error"]) = match error.code.as_str() {
        INVALID_LINE => never_ran(INVALID_LINE),
        "job_cancelled" => never_ran("batch_cancelled"),
        "job_expired" => never_ran("batch_expired"),
        _ => {
            let body = crate::error::body(error);
            let response =
                json!({ "status_code": error.status, "request_id": request_id, "body": body });
            (response, Value::Null)
        }
    };
    line.to_string() + "\n"
}

fn head(job_id: &str) -> (Value, String) {
    let mut parts = job_id.splitn(3, '/');
    let [key, number, custom_id] = [(); 3].map(|()| parts.next().unwrap_or_default());
    let custom_id: Value = custom_id.parse().unwrap_or_default();
    let id = format!("batch_req_{key}{number}");
    let line = json!({ "id": id, "custom_id": custom_id, "line": number.parse::<u64>().ok() });
    (line, id)
}

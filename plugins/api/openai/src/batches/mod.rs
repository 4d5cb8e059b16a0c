//! `/v1/batches`: a file of requests, each of which is a job.

mod input;
mod output;
mod record;

use sconce_sdk::{Error, Fields, Object, Result, Value, context, jobs, json, key_value};

use crate::{files, page, pieces};
use input::Line;
pub use output::ResultFile;
use record::Record;

const ENDPOINTS: [&str; 4] = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/embeddings",
    "/v1/responses",
];

const WINDOW_SECONDS: u64 = 86_400;
const MAX_METADATA_BYTES: usize = 16 << 10;

/// How many bad lines a batch's own `errors` has. Its error file has them all.
const MAX_LISTED_ERRORS: usize = 100;

/// `POST /v1/batches`.
pub fn create(body: &Fields) -> Result<Value> {
    let endpoint = body.require("endpoint", Fields::string)?;
    if !ENDPOINTS.contains(&endpoint) {
        return Err(body.error(
            "endpoint",
            &format!("must be one of {}", ENDPOINTS.join(", ")),
        ));
    }
    if body
        .string("completion_window")?
        .is_some_and(|window| window != "24h")
    {
        return Err(body.error("completion_window", "must be \"24h\""));
    }
    let metadata = body.object("metadata")?.and(body.get("metadata"));
    if json!(metadata).to_string().len() > MAX_METADATA_BYTES {
        return Err(body.error("metadata", &format!("is over {MAX_METADATA_BYTES} bytes")));
    }
    let longest = *files::LIFETIMES.end();
    let asked = match body.object("output_expires_after")? {
        Some(after) => after.integer("seconds", files::LIFETIMES)?,
        None => None,
    };
    // The first result must last until the last one has been there for that long.
    let lifetime = asked.map_or(longest, |seconds| longest.min(seconds + WINDOW_SECONDS));
    let file_id = body.require("input_file_id", Fields::string)?;
    let lines = input::read(&files::bytes(file_id)?, endpoint)?;

    let now = context::now_ms();
    let (key, now) = (pieces::new_key(now), now / 1000);
    let batch = json!({
        "id": format!("batch_{key}"), "object": "batch", "endpoint": endpoint,
        "errors": errors(&lines), "input_file_id": file_id, "completion_window": "24h",
        "status": "in_progress", "output_file_id": null, "error_file_id": null,
        "created_at": now, "in_progress_at": now, "expires_at": now + WINDOW_SECONDS,
        "finalizing_at": null, "completed_at": null, "failed_at": null, "expired_at": null,
        "cancelling_at": null, "cancelled_at": null,
        "request_counts": { "total": lines.len(), "completed": 0, "failed": 0 },
        "metadata": metadata,
    });
    // The record comes first, so that no crash leaves jobs that nobody can see or cancel.
    let record = Record::create(key, batch, now + lifetime)?;
    let prefix = record.jobs();
    let job = |line: Line| {
        (
            output::job_id(&prefix, line.number, &line.custom_id),
            line.into_input(),
        )
    };
    let options = json!({ "wait_ms": WINDOW_SECONDS * 1000, "keep_ms": lifetime * 1000 });
    let submitted = jobs::submit(
        &Vec::from_iter(lines.into_iter().map(job)),
        &options.to_string(),
    );
    submitted.inspect_err(|_| drop(key_value::delete(&record.place())))?;
    Ok(record.into_batch())
}

/// Does one line's job.
pub fn run(job_id: &str, input: &[u8]) -> Result<Vec<u8>> {
    Ok(output::success(job_id, &input::run(input)?).into_bytes())
}

/// `GET /v1/batches`.
pub fn list(query: &Object) -> Result<Value> {
    let named = |key| json!({ "id": format!("batch_{key}") });
    let names = keys()?.into_iter().map(named).collect();
    let mut page = page::of(names, query, page::DEFAULT, page::MAX)?;
    let mut batches = Vec::new();
    for name in page["data"].as_array().into_iter().flatten() {
        batches.extend(find(name["id"].as_str().unwrap_or_default())?.map(Record::into_batch));
    }
    page["data"] = batches.into();
    Ok(page)
}

/// `GET /v1/batches/{id}`.
pub fn retrieve(id: &str) -> Result<Value> {
    Ok(find(id)?.ok_or_else(not_found)?.into_batch())
}

/// `POST /v1/batches/{id}/cancel`.
pub fn cancel(id: &str) -> Result<Value> {
    let record = find(id)?.ok_or_else(not_found)?;
    if record.has_ended() && record.status() != "cancelled" {
        let message = format!(
            "the batch is {}, so it cannot be cancelled",
            record.status()
        );
        return Err(Error::new(409, "batch_ended", message));
    }
    Ok(record.cancel()?.into_batch())
}

/// The object of each file of results.
pub fn result_files() -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for key in keys()? {
        let Some(record) = Record::load(&key)? else {
            continue;
        };
        let files =
            [output::OUTPUT, output::ERRORS].map(|kind| ResultFile::of(record.clone(), kind));
        objects.extend(files.iter().flatten().map(ResultFile::object));
    }
    Ok(objects)
}

fn errors(lines: &[Line]) -> Value {
    let listed = lines.iter().filter_map(|line| {
        let error = line.request.as_ref().err()?;
        Some(json!({
            "code": input::INVALID_LINE, "message": error.message,
            "param": error.detail("param"), "line": line.number,
        }))
    });
    match Vec::from_iter(listed.take(MAX_LISTED_ERRORS)) {
        data if data.is_empty() => Value::Null,
        data => json!({ "object": "list", "data": data }),
    }
}

/// Oldest first.
fn keys() -> Result<Vec<String>> {
    let places = key_value::all_keys(record::PREFIX)?.into_iter();
    Ok(places
        .map(|mut place| place.split_off(record::PREFIX.len()))
        .collect())
}

fn find(id: &str) -> Result<Option<Record>> {
    pieces::key_in(id, "batch_").map_or(Ok(None), Record::load)
}

fn not_found() -> Error {
    Error::new(
        404,
        "batch_not_found",
        "there is no such batch: it may have expired",
    )
}

//! `/v1/files`: the inputs of batches, which are uploaded, and their results.
//!
//! An upload's object is under `files/KEY`, and its bytes are the pieces of `file-bytes/KEY/`.

mod multipart;

use sconce_sdk::{
    Error, Fields, Object, Request, Response, Result, Value, context, json, key_value,
};

use crate::batches::{self, ResultFile};
use crate::{page, pieces};

/// How long OpenAI keeps a batch's files, and the least that a client may ask for.
pub const LIFETIMES: std::ops::RangeInclusive<u64> = 3600..=30 * 86_400;

const PREFIX: &str = "files/";
const MAX_PAGE: usize = 10_000;

/// `POST /v1/files`.
pub fn upload(request: &Request) -> Result<Value> {
    let body = request.bytes()?;
    let parts = multipart::parse(&request.header("content-type").unwrap_or_default(), &body)?;
    let part = |name: &str| parts.iter().find(|part| part.name == name);
    let text = |name| part(name).map(|part| String::from_utf8_lossy(part.bytes));
    let file = part("file").ok_or_else(|| Error::invalid_param("file", "is required"))?;
    if text("purpose").as_deref() != Some("batch") {
        let complaint = "must be \"batch\", which is all that this server uses files for";
        return Err(Error::invalid_param("purpose", complaint));
    }
    let (least, most) = LIFETIMES.into_inner();
    let seconds = text("expires_after[seconds]").map_or(Some(most), |text| text.parse().ok());
    let seconds = seconds
        .filter(|seconds| LIFETIMES.contains(seconds))
        .ok_or_else(|| {
            Error::invalid_param(
                "expires_after.seconds",
                &format!("must be from {least} to {most}"),
            )
        })?;

    let now = context::now_ms();
    let key = pieces::new_key(now);
    let (id, name) = (
        format!("file-{key}"),
        file.filename.as_deref().unwrap_or("file"),
    );
    let mut object = object(&id, name, "batch", file.bytes.len() as u64, now / 1000);
    object["expires_at"] = (now / 1000 + seconds).into();
    // The object comes last, so that no crash leaves a file with a piece missing.
    let stored = pieces::write(&folder(&key), file.bytes, seconds * 1000).and_then(|()| {
        pieces::set(
            &format!("{PREFIX}{key}"),
            object.to_string().as_bytes(),
            seconds * 1000,
        )
    });
    stored.inspect_err(|_| drop(pieces::remove(&folder(&key))))?;
    Ok(object)
}

/// `GET /v1/files`.
pub fn list(query: &Object) -> Result<Value> {
    let uploads = key_value::all_keys(PREFIX)?;
    let uploads = uploads.iter().map(|key| key_value::get_json(key));
    let mut files: Vec<_> = uploads.collect::<Result<_>>()?;
    files.extend(batches::result_files()?);
    let purpose = Fields::new(query).string("purpose")?;
    files.retain(|file| file.is_object() && purpose.is_none_or(|it| file["purpose"] == it));
    files.sort_by_key(|file| (file["created_at"].as_u64(), file["id"].to_string()));
    page::of(files, query, MAX_PAGE, MAX_PAGE)
}

/// `GET /v1/files/{id}`.
pub fn retrieve(id: &str) -> Result<Value> {
    if let Some(file) = ResultFile::open(id)? {
        return Ok(file.object());
    }
    let object = key_value::get_json(&format!("{PREFIX}{}", key(id)?))?;
    Some(object).filter(Value::is_object).ok_or_else(not_found)
}

/// `GET /v1/files/{id}/content`.
pub fn download(id: &str, response: &Response) -> Result<()> {
    let headers = [(
        "content-type".to_owned(),
        "application/octet-stream".to_owned(),
    )];
    response.start(200, &headers)?;
    match ResultFile::open(id)? {
        Some(file) => file.lines(|line| response.write(line)),
        None => response.finish(&bytes(id)?),
    }
}

/// `DELETE /v1/files/{id}`.
pub fn delete(id: &str) -> Result<Value> {
    if let Some(file) = ResultFile::open(id)? {
        file.delete()?;
    } else {
        retrieve(id)?;
        key_value::delete(&format!("{PREFIX}{}", key(id)?))?;
        pieces::remove(&folder(key(id)?))?;
    }
    Ok(json!({ "id": id, "object": "file", "deleted": true }))
}

/// All of an upload.
pub fn bytes(id: &str) -> Result<Vec<u8>> {
    retrieve(id)?;
    pieces::read(&folder(key(id)?))?.ok_or_else(not_found)
}

pub fn object(id: &str, filename: &str, purpose: &str, bytes: u64, created_at: u64) -> Value {
    json!({
        "id": id, "object": "file", "bytes": bytes, "created_at": created_at,
        "filename": filename, "purpose": purpose, "status": "processed",
    })
}

fn key(id: &str) -> Result<&str> {
    pieces::key_in(id, "file-").ok_or_else(not_found)
}

fn folder(key: &str) -> String {
    format!("file-bytes/{key}/")
}

fn not_found() -> Error {
    let message = "there is no such file: it may have been deleted, or have expired";
    Error::new(404, "file_not_found", message)
}

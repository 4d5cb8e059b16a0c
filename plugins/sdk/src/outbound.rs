//! HTTP requests to other servers. The manifest must ask for `http` or `http=ORIGIN`.

use crate::{Result, Value};

pub use crate::bindings::api::sconce::plugin::outbound::{Reply, send};

/// Sends a `GET`.
pub fn get(url: &str) -> Result<Reply> {
    send("GET", url, &[], &[], "")
}

/// Sends JSON in a `POST`.
pub fn post_json(url: &str, body: &Value) -> Result<Reply> {
    let headers = [("content-type".to_owned(), "application/json".to_owned())];
    send("POST", url, &headers, body.to_string().as_bytes(), "")
}

impl Reply {
    /// Up to `most` more bytes of the body, as text, with U+FFFD for what is not UTF-8.
    pub fn text(&self, most: u32) -> Result<String> {
        let mut body = Vec::new();
        while let left @ 1.. = most - body.len() as u32 {
            match self.read(left)? {
                more if more.is_empty() => break,
                more => body.extend(more),
            }
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// The rest of the body.
    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        loop {
            match self.read(u32::MAX)? {
                more if more.is_empty() => return Ok(body),
                more => body.extend(more),
            }
        }
    }
}

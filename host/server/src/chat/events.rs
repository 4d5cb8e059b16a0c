//! The data of server-sent events.

use anyhow::{Result, ensure};

use super::MAX_TEXT_BYTES;

/// Reads a stream, however it is cut.
#[derive(Default)]
pub struct Events {
    line: Vec<u8>,
    /// Of the event so far, with a line break after each of its lines.
    data: String,
}

impl Events {
    /// The data of each event that these bytes complete.
    pub fn take(&mut self, bytes: &[u8]) -> Result<Vec<String>> {
        let mut complete = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend_from_slice(piece);
            ensure!(
                self.line.len() + self.data.len() <= MAX_TEXT_BYTES,
                "the server sent an event of over {MAX_TEXT_BYTES} bytes"
            );
            if !piece.ends_with(b"\n") {
                continue;
            }
            let line = String::from_utf8_lossy(&self.line);
            let line = line.trim_start_matches('\u{feff}').trim_end();
            if let Some(data) = line.strip_prefix("data:") {
                self.data.extend([data, "\n"]);
            } else if line.is_empty() {
                let data = std::mem::take(&mut self.data).trim().to_owned();
                complete.extend((!data.is_empty()).then_some(data));
            }
            self.line.clear();
        }
        Ok(complete)
    }
}

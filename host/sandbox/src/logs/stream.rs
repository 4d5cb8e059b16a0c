//! WASI's standard output and error, as lines of a plugin's log.

use std::sync::Arc;

use bytes::Bytes;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use super::{LogSource, MAX_LINE_BYTES};
use crate::instance::Warden;

/// The most that one write may bring.
const MAX_WRITE_BYTES: usize = 64 << 10;

/// One of an instance's two streams. It is always ready.
#[derive(Clone)]
pub(crate) struct OutputLog(pub(crate) Arc<Warden>, pub(crate) LogSource);

impl IsTerminal for OutputLog {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for OutputLog {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    /// Only WASI 0.3 asks for this, and it is not linked.
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(tokio::io::sink())
    }
}

#[wasmtime_wasi::async_trait]
impl Pollable for OutputLog {
    async fn ready(&mut self) {}
}

impl OutputStream for OutputLog {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.0.print(self.1, &bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_WRITE_BYTES)
    }
}

/// The start of a line that has no end yet.
#[derive(Default)]
pub(crate) struct Unfinished(Vec<u8>);

impl Unfinished {
    /// Passes on each line that these bytes complete or fill.
    pub(crate) fn push(&mut self, bytes: &[u8], mut take: impl FnMut(&str)) {
        for &byte in bytes {
            if byte == b'\n' || self.0.len() == MAX_LINE_BYTES {
                self.end(&mut take);
            }
            if byte != b'\n' {
                self.0.push(byte);
            }
        }
    }

    /// Passes on what there is, unless it is blank.
    pub(crate) fn end(&mut self, mut take: impl FnMut(&str)) {
        let line = self.0.trim_ascii_end();
        if !line.is_empty() {
            take(&String::from_utf8_lossy(line));
        }
        self.0.clear();
    }
}

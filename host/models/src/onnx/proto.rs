//! The few fields of `onnx.proto` that say what a file holds. All others are skipped.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use prost::Message;
use prost::bytes::Buf;

#[derive(Message)]
pub(super) struct ModelProto {
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphProto>,
}

#[derive(Message)]
pub(super) struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeProto>,
    #[prost(message, repeated, tag = "5")]
    pub initializer: Vec<TensorProto>,
}

#[derive(Message)]
pub(super) struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<AttributeProto>,
}

#[derive(Message)]
pub(super) struct AttributeProto {
    #[prost(message, optional, tag = "5")]
    pub tensor: Option<TensorProto>,
    #[prost(message, optional, tag = "6")]
    pub graph: Option<GraphProto>,
}

#[derive(Message)]
pub(super) struct TensorProto {
    #[prost(uint64, repeated, tag = "1")]
    pub dims: Vec<u64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(message, repeated, tag = "13")]
    pub external_data: Vec<Entry>,
}

#[derive(Message)]
pub(super) struct Entry {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

/// A file as the decoder's input, which seeks over what is skipped. After an error it reads as
/// zeros, since the decoder has no way to hear of one.
pub(super) struct FileBytes {
    reader: BufReader<File>,
    remaining: usize,
    pub error: Option<io::Error>,
}

impl FileBytes {
    pub fn new(file: File, length: usize) -> Self {
        let mut bytes = Self {
            reader: BufReader::new(file),
            remaining: length,
            error: None,
        };
        bytes.advance(0);
        bytes
    }
}

impl Buf for FileBytes {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        let bytes = match self.error {
            None => self.reader.buffer(),
            Some(_) => &[0; 64],
        };
        &bytes[..bytes.len().min(self.remaining)]
    }

    fn advance(&mut self, count: usize) {
        self.remaining -= count;
        let moved = self.reader.seek_relative(count as i64);
        match moved.and_then(|()| self.reader.fill_buf().map(<[u8]>::len)) {
            Ok(0) if self.remaining > 0 => self.error = Some(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) => {}
            Err(error) => self.error = Some(error),
        }
    }
}

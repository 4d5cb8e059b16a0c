//! Reads GGUF's primitive values. Every length is checked before memory is set aside for it.

use std::io::Read;

use serde_json::Value;

use crate::error::Problem;
use crate::files;

/// The largest real headers, with a vocabulary of 260,000 tokens, take about 15 MB.
const MAX_HEADER_BYTES: u64 = 128 << 20;

/// The numbers of the value types that are not scalars.
pub(super) const STRING: u32 = 8;
pub(super) const LIST: u32 = 9;

pub(super) struct Reader<R> {
    input: R,
    position: u64,
    length: u64,
}

impl<R: Read> Reader<R> {
    pub fn new(input: R, length: u64) -> Self {
        Self {
            input,
            position: 0,
            length,
        }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Counts `bytes` as read, if the file and the limit have room for them.
    fn advance(&mut self, bytes: u64) -> Result<(), Problem> {
        self.position = self.position.saturating_add(bytes);
        if self.position > MAX_HEADER_BYTES {
            return Err(format!(
                "its header is damaged, or over the limit of {MAX_HEADER_BYTES} bytes"
            ));
        }
        if self.position > self.length {
            return Err(files::cut_short(self.length, self.position));
        }
        Ok(())
    }

    pub fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Problem> {
        self.advance(N as u64)?;
        let mut bytes = [0; N];
        self.input
            .read_exact(&mut bytes)
            .map_err(|error| error.to_string())?;
        Ok(bytes)
    }

    pub fn u32(&mut self) -> Result<u32, Problem> {
        self.bytes().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64, Problem> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// Reads how many of something follow.
    pub fn count(&mut self, what: &str, limit: u64) -> Result<u64, Problem> {
        match self.u64()? {
            count if count <= limit => Ok(count),
            count => Err(format!(
                "its header is damaged: it declares {count} {what}, and the limit is {limit}"
            )),
        }
    }

    pub fn string(&mut self) -> Result<String, Problem> {
        let length = self.u64()?;
        self.advance(length)?;
        let mut bytes = vec![0; length as usize];
        self.input
            .read_exact(&mut bytes)
            .map_err(|error| error.to_string())?;
        Ok(String::from_utf8(bytes)
            .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
    }

    /// Reads a number or a boolean of the given type.
    pub fn scalar(&mut self, kind: u32) -> Result<Value, Problem> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => float(f32::from_le_bytes(self.bytes()?).into()),
            7 => (self.bytes()? != [0]).into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => float(f64::from_le_bytes(self.bytes()?)),
            _ => {
                return Err(format!(
                    "its header is damaged: {kind} is not a type of number"
                ));
            }
        })
    }
}

/// JSON would turn NaN into `null`, which reads as absent. As a string it is refused instead.
fn float(number: f64) -> Value {
    if number.is_finite() {
        number.into()
    } else {
        number.to_string().into()
    }
}

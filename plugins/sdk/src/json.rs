//! Parsing JSON, from the host and from clients.

use std::borrow::Cow;

use crate::{Error, Result, Value};

/// A JSON object, with its keys in the order written.
pub type Object = serde_json::Map<String, Value>;

/// How deeply a client's JSON may nest. It bounds the stack of everything that walks it later.
pub const MAX_DEPTH: usize = 100;

/// How many values a client's JSON may hold. Each takes far more memory than its text.
pub const MAX_VALUES: usize = 250_000;

/// Parses one of the contract's JSON objects, for which the empty string stands for `{}`.
pub fn object(text: &str) -> Result<Object> {
    if text.is_empty() {
        Ok(Object::new())
    } else {
        into_object(parse(text, "a value")?, "a value")
    }
}

/// A key of one of the contract's JSON objects; null if it is absent.
pub fn key(text: &str, key: &str) -> Value {
    let value = object(text).ok().and_then(|mut object| object.remove(key));
    value.unwrap_or_default()
}

/// Parses an object that a client wrote, which errors call `what`.
///
/// It may be UTF-8, or UTF-16 with a byte order mark. Half of a surrogate pair, as JavaScript
/// leaves when it cuts a string, becomes U+FFFD.
pub fn from_client(bytes: &[u8], what: &str) -> Result<Object> {
    into_object(value_from_client(bytes, what)?, what)
}

/// As [`from_client`], for any kind of value. A syntax error has its character's `offset`.
pub fn value_from_client(bytes: &[u8], what: &str) -> Result<Value> {
    let mut text = decode(bytes).map_err(|cause| Error::invalid(format!("{what} {cause}")))?;
    let halves =
        scan(text.as_bytes()).map_err(|cause| Error::invalid(format!("{what} {cause}")))?;
    for at in halves {
        text.to_mut().replace_range(at..at + 6, r"\ufffd");
    }
    parse(&text, what)
}

fn parse(text: &str, what: &str) -> Result<Value> {
    serde_json::from_str(text).map_err(|cause| {
        let lines = text
            .split_inclusive('\n')
            .take(cause.line().saturating_sub(1));
        let end = lines.map(str::len).sum::<usize>() + cause.column();
        let seen = text.char_indices().take_while(|&(at, _)| at < end).count();
        let offset = seen.saturating_sub(usize::from(!cause.is_eof()));
        Error::invalid(format!("{what} is not valid JSON: {cause}")).with("offset", offset)
    })
}

fn into_object(value: Value, what: &str) -> Result<Object> {
    match value {
        Value::Object(object) => Ok(object),
        _ => Err(Error::invalid(format!("{what} must be a JSON object"))),
    }
}

/// The text of a file that begins with either of UTF-16's byte order marks.
pub fn from_utf16(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let units: Vec<u16> = bytes[2..].as_chunks().0.iter().copied().map(unit).collect();
    Some(String::from_utf16_lossy(&units))
}

fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    match from_utf16(bytes) {
        Some(text) => Ok(Cow::Owned(text)),
        None if bytes.is_empty() => Err("is empty; it must be a JSON object".to_owned()),
        None => match str::from_utf8(bytes) {
            Ok(text) => Ok(Cow::Borrowed(text.trim_start_matches('\u{feff}'))),
            Err(cause) => Err(format!(
                "is not valid UTF-8, at byte {}",
                cause.valid_up_to()
            )),
        },
    }
}

/// Holds the text to the limits before anything is built from it, and finds where the escapes of
/// unpaired surrogates start.
fn scan(text: &[u8]) -> Result<Vec<usize>, String> {
    let escape = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(br"\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut at, mut depth, mut values, mut in_string) = (0, 0usize, 0, false);
    let mut halves = Vec::new();
    while let Some(&byte) = text.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => match (escape(at), escape(at + 6)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 11,
                (Some(0xd800..0xe000), _) => halves.push(at),
                _ => at += 1,
            },
            _ if in_string => {}
            b'[' | b'{' => (depth, values) = (depth + 1, values + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b',' => values += 1,
            _ => {}
        }
        if depth > MAX_DEPTH {
            return Err(format!("nests more than {MAX_DEPTH} levels deep"));
        }
        if values > MAX_VALUES {
            return Err(format!("holds more than {MAX_VALUES} values"));
        }
        at += 1;
    }
    Ok(halves)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(bytes: &[u8]) -> String {
        from_client(bytes, "the body").unwrap_err().message
    }

    #[test]
    fn encodings_read_alike() {
        let text = "\u{feff}{\r\n\"a\": \"é😀\"\r\n}\r\n";
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [text.as_bytes(), &little, &big] {
            assert_eq!(from_client(bytes, "the body").unwrap()["a"], "é😀");
        }
    }

    #[test]
    fn only_unpaired_surrogates_are_replaced() {
        let text = br#"{"a": "\ud83d\ude00 \ude00\ud83d\ud83d\ude00 \\ud83d \ud83d"}"#;
        let expected = "😀 \u{fffd}\u{fffd}😀 \\ud83d \u{fffd}";
        assert_eq!(from_client(text, "the body").unwrap()["a"], expected);
    }

    #[test]
    fn limits_count_structure_and_not_text() {
        let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
        assert!(from_client(nested(MAX_DEPTH - 1).as_bytes(), "the body").is_ok());
        assert_eq!(
            refusal(nested(MAX_DEPTH).as_bytes()),
            "the body nests more than 100 levels deep"
        );

        let many = "[0,".repeat(MAX_VALUES);
        assert!(from_client(format!(r#"{{"a":"\"{many}"}}"#).as_bytes(), "the body").is_ok());
        let many = format!(r#"{{"a":[{}0]}}"#, "0,".repeat(MAX_VALUES));
        assert_eq!(
            refusal(many.as_bytes()),
            "the body holds more than 250000 values"
        );
    }

    #[test]
    fn refusals_name_the_cause() {
        assert_eq!(refusal(b""), "the body is empty; it must be a JSON object");
        assert_eq!(refusal(b"[]"), "the body must be a JSON object");
        assert_eq!(
            refusal(b"{\"caf\xe9\": 1}"),
            "the body is not valid UTF-8, at byte 5"
        );
        assert!(refusal(b"{\n\"a\": }").ends_with("at line 2 column 6"));
    }
}

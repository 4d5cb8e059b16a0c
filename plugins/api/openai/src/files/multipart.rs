//! Reading `multipart/form-data`, from a body that is whole in memory.

use memchr::memmem;
use sconce_sdk::{Error, Result};

const MAX_PARTS: usize = 64;
const MAX_HEAD_BYTES: usize = 8 << 10;

/// One field of a form.
#[derive(Debug, PartialEq)]
pub struct Part<'a> {
    pub name: String,
    pub filename: Option<String>,
    pub bytes: &'a [u8],
}

pub fn parse<'a>(content_type: &str, body: &'a [u8]) -> Result<Vec<Part<'a>>> {
    let wrong = |fault: &str| {
        Error::invalid(format!(
            "the body must be multipart/form-data, as from `curl -F purpose=batch -F file=@FILE`, \
             but {fault}"
        ))
    };
    let boundary = parameter(content_type, "boundary");
    let boundary = boundary.ok_or_else(|| wrong("its content type has no boundary"))?;
    let divider = format!("\r\n--{boundary}").into_bytes();
    let cut_short = || wrong("it is cut short");
    let mut rest = split(body, &divider[2..]).ok_or_else(cut_short)?.1;
    let mut parts = Vec::new();
    while !rest.starts_with(b"--") {
        let part;
        (part, rest) = split(rest, &divider).ok_or_else(cut_short)?;
        let (head, bytes) = split(part, b"\r\n\r\n").unwrap_or((part, b""));
        if head.len() > MAX_HEAD_BYTES || parts.len() == MAX_PARTS {
            let limits = format!("it has over {MAX_PARTS} parts, or one with very long headers");
            return Err(wrong(&limits));
        }
        let head = String::from_utf8_lossy(head);
        let mut headers = head.lines().filter_map(|line| line.split_once(':'));
        let disposition =
            headers.find(|(name, _)| name.eq_ignore_ascii_case("content-disposition"));
        let (_, disposition) = disposition.unwrap_or_default();
        parts.push(Part {
            name: parameter(disposition, "name").unwrap_or_default(),
            filename: parameter(disposition, "filename"),
            bytes,
        });
    }
    Ok(parts)
}

fn split<'a>(bytes: &'a [u8], divider: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = memmem::find(bytes, divider)?;
    Some((&bytes[..at], &bytes[at + divider.len()..]))
}

/// Of a header such as `form-data; name="a;b"`. Clients send a quote in a value as `%22`.
fn parameter(header: &str, wanted: &str) -> Option<String> {
    let mut is_quoted = false;
    let parameters = header.split(|character| {
        is_quoted ^= character == '"';
        character == ';' && !is_quoted
    });
    let mut pairs = parameters.filter_map(|pair| pair.split_once('='));
    let (_, value) = pairs.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
    Some(value.trim().trim_matches('"').replace("%22", "\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    const TYPE: &str = "multipart/form-data; Boundary=\"x\"";
    const BODY: &[u8] =
        b"preamble\r\n--x\r\nContent-Disposition: form-data; name=purpose\r\n\r\nbatch\r\n\
        --x\r\ncontent-disposition: form-data; filename=\"a; name=%22b\"; name=\"file\"\r\n\
        Content-Type: text/plain\r\n\r\n\r\n-- x\r\n\r\n--x--\r\n";

    #[test]
    fn a_part_keeps_its_line_ends_and_its_whole_name() {
        let parts = parse(TYPE, BODY).unwrap();
        assert_eq!(
            (&*parts[0].name, parts[0].bytes),
            ("purpose", &b"batch"[..])
        );
        let file = Part {
            name: "file".to_owned(),
            filename: Some("a; name=\"b".to_owned()),
            bytes: b"\r\n-- x\r\n",
        };
        assert_eq!(parts[1..], [file]);
    }

    #[test]
    fn a_body_that_is_cut_short_anywhere_is_refused() {
        for length in 0..BODY.len() - 2 {
            assert!(parse(TYPE, &BODY[..length]).is_err(), "{length}");
        }
    }
}

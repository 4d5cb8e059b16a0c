//! The bytes behind an image's URL. An error never quotes a URL, which may hold a secret.

use base64::Engine as _;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::percent_decode_str;

use super::{ImageHost, too_large};
use crate::account::MemoryLease;
use crate::capability::outbound::Outgoing;
use crate::{Error, Scope};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);
const ACCEPT: &str = "image/png, image/jpeg, image/webp, image/gif, */*;q=0.1";

pub(super) fn is_data(url: &str) -> bool {
    let scheme = url.trim_start().get(.."data:".len());
    scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"))
}

/// Takes base64 in either alphabet, with or without padding and line breaks. The stated type is
/// ignored, since clients often state one type for every image.
pub(super) fn read_data(url: &str) -> Result<Vec<u8>, Error> {
    const FORM: &str = "write it as `data:image/png;base64,` and the file in base64";
    let (head, data) = url
        .split_once(',')
        .ok_or_else(|| Error::invalid(format!("the image's `data:` URL has no comma; {FORM}")))?;
    let data = percent_decode_str(data);
    let encoding = head.rsplit(';').next().unwrap_or_default();
    if !encoding.trim().eq_ignore_ascii_case("base64") {
        return Ok(data.collect());
    }
    let digits = data.filter_map(|byte| match byte {
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        _ => Some(byte).filter(|byte| !byte.is_ascii_whitespace()),
    });
    BASE64.decode(digits.collect::<Vec<_>>()).map_err(|_| {
        Error::invalid(format!(
            "the image's `data:` URL is not valid base64; {FORM}"
        ))
    })
}

/// `memory` pays for the bytes as they come.
pub(super) async fn download(
    scope: &Scope,
    url: &str,
    memory: &MemoryLease,
) -> Result<Vec<u8>, Error> {
    let limits = &scope.sandbox.limits;
    let headers = [("accept".to_owned(), ACCEPT.to_owned())];
    let request = Outgoing::new("GET", url.trim(), &headers, Vec::new(), "").map_err(|_| {
        Error::invalid(
            "the image's URL is not valid; send a URL such as `data:image/png;base64,...`",
        )
    })?;
    let is_listed = |url: &_| ImageHost::may_be_private(&limits.image_hosts, url);
    let sent = request.send_checked(scope, limits.image_fetch_time, usize::MAX, is_listed);
    let mut reply = sent.await.map_err(reword)?;
    if reply.status() != 200 {
        let status = reply.status();
        return Err(Error::invalid(format!(
            "the image could not be fetched: its host answered with the status {status}"
        )));
    }
    let mut bytes = Vec::new();
    loop {
        let more = reply.read(usize::MAX).await.map_err(reword)?;
        if more.is_empty() {
            return Ok(bytes);
        }
        if bytes.len() + more.len() > limits.image_bytes {
            return Err(too_large(limits.image_bytes));
        }
        memory.grow(more.len())?;
        bytes.extend(more);
    }
}

/// The URL is the client's choice, so a failure is the request's and not worth a retry.
fn reword(error: Error) -> Error {
    let cause = match error.code.as_str() {
        "invalid_request" | "overloaded" => return error,
        "capability_denied" => "its host has a private address, which needs --private-image-host",
        _ => &error.message,
    };
    Error::invalid(format!("the image could not be fetched: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_urls_are_read_as_people_write_them() {
        for url in [
            "data:image/png;base64,+/8AQQ==",
            " DATA:;charset=utf-8;BASE64,+/8A\r\nQQ==\n",
            "data:application/octet-stream;base64,-_8AQQ",
            "data:image/png;base64,%2B%2F8AQQ%3D%3D",
            "data:image/png,%FB%ff%00A",
        ] {
            assert!(is_data(url), "{url}");
            assert_eq!(read_data(url).unwrap(), [0xfb, 0xff, 0, b'A'], "{url}");
        }
        for (url, expected) in [
            ("data:abc", "no comma"),
            ("data:;base64,a*b", "not valid base64"),
        ] {
            assert!(
                read_data(url).unwrap_err().message.contains(expected),
                "{url}"
            );
        }
        assert!(!is_data("dataé") && !is_data("file:data:"));
    }
}

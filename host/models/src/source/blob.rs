//! A file's content as the hub describes it, and the check that a download is that content.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use reqwest::Response;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::http::{LINKED_ETAG, LINKED_SIZE, header};

pub(super) struct Blob {
    /// Its name in the cache: the hub's ETag, which is its SHA-256, or its SHA-1 in Git.
    pub name: String,
    pub size: u64,
}

impl Blob {
    /// `None` if the answer lacks the ETag or the size.
    pub fn described_by(response: &Response) -> Option<Self> {
        let either = |linked, own| header(response, linked).or_else(|| header(response, own));
        let etag = either(LINKED_ETAG, "etag")?
            .trim_start_matches("W/")
            .trim_matches('"');
        let is_safe = (1..=64).contains(&etag.len())
            && etag
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        Some(Self {
            name: match is_safe {
                true => etag.to_owned(),
                false => format!("etag-{}", hex(&Sha256::digest(etag))),
            },
            size: either(LINKED_SIZE, "content-length")?.parse().ok()?,
        })
    }

    /// Whether a file has this content. If a mirror's ETag is no hash, only the size can tell.
    pub fn matches(&self, path: &Path) -> io::Result<bool> {
        if !path.metadata().is_ok_and(|found| found.len() == self.size) {
            return Ok(false);
        }
        let is_hex = self.name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_name = |hash: String| hash.eq_ignore_ascii_case(&self.name);
        Ok(match self.name.len() {
            64 if is_hex => is_name(hash::<Sha256>("", path)?),
            // Some mirrors hash the content without Git's heading.
            40 if is_hex => {
                is_name(hash::<Sha1>(&format!("blob {}\0", self.size), path)?)
                    || is_name(hash::<Sha1>("", path)?)
            }
            _ => true,
        })
    }
}

fn hash<D: Digest>(heading: &str, path: &Path) -> io::Result<String> {
    let mut hasher = D::new_with_prefix(heading);
    let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 18]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex(&hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

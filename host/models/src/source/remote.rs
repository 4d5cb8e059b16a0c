//! Talks to the hub: lists one commit of a repository, and says why a request was refused.

use std::io;

use reqwest::{Method, Response, StatusCode};
use serde::Deserialize;

use super::cache::Snapshot;
use super::http::Http;
use super::hub::Hub;
use crate::error::Problem;
use crate::files;

/// A listing of 100,000 files is smaller.
const MAX_LISTING_BYTES: usize = 32 << 20;

/// The newest commit of a repository.
pub(super) struct Remote<'a> {
    pub hub: &'a Hub,
    pub id: &'a str,
    pub http: Http<'a>,
    pub snapshot: Snapshot,
    pub files: Vec<String>,
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

impl<'a> Remote<'a> {
    pub fn connect(hub: &'a Hub, id: &'a str) -> Result<Self, Problem> {
        let http = Http::new(hub)?;
        let path = format!("api/models/{id}");
        let mut response = http.send(&Method::GET, &path, 0, hub.listing_timeout)?;
        match response.status().as_u16() {
            200 => {}
            // The hub answers alike for a private model and for none.
            401 | 403 | 404 => {
                let fix = match hub.token {
                    None => "set HF_TOKEN if the model is private",
                    Some(_) => "that HF_TOKEN is valid and may read it",
                };
                return Err(format!(
                    "it is not a file or folder, and the hub has no such model; check the name, or \
                     {fix}"
                ));
            }
            _ => return Err(refusal(response.status())),
        }
        let mut body = Vec::new();
        while let Some(piece) = http.read(&mut response)? {
            body.extend(piece);
            if body.len() > MAX_LISTING_BYTES {
                return Err(format!(
                    "its list of files is over {MAX_LISTING_BYTES} bytes"
                ));
            }
        }
        let listing: Listing = serde_json::from_slice(&body).map_err(|_| {
            format!(
                "the answer from {} is not a list of files; check HF_ENDPOINT",
                http.origin()
            )
        })?;
        let snapshot = Snapshot::new(&hub.cache, id, &listing.sha);
        let names = listing.siblings.into_iter().map(|file| file.rfilename);
        Ok(Self {
            hub,
            id,
            http,
            snapshot: snapshot.ok_or("the hub's answer names no commit")?,
            files: names.filter(|name| files::stays_inside(name)).collect(),
        })
    }

    /// Asks for a file of this commit, from byte `start` on.
    pub fn ask(&self, method: &Method, file: &str, start: u64) -> Result<Response, Problem> {
        let path = format!("{}/resolve/{}/{file}", self.id, self.snapshot.commit());
        self.http.send(method, &path, start, self.hub.stall_timeout)
    }

    /// Why a request for a file did not succeed. Anyone may list a gated model, so it shows here.
    pub fn explain(&self, response: &Response) -> Problem {
        let is_denied = matches!(response.status().as_u16(), 401 | 403);
        if !is_denied || !self.http.is_hub(response.url()) {
            return refusal(response.status());
        }
        let page = format!("{}/{}", self.http.origin(), self.id);
        match self.hub.token {
            None => format!(
                "the model is gated; accept its terms at {page}, and set HF_TOKEN to a token of \
                 that account"
            ),
            Some(_) => format!(
                "the model is gated, and HF_TOKEN does not open it; accept its terms at {page} \
                 with that token's account, wait for any approval, and check that the token may \
                 read gated repositories"
            ),
        }
    }

    pub fn unwritable(&self, error: io::Error) -> Problem {
        format!(
            "cannot write to the cache at {} ({error}); HF_HOME sets another place",
            self.hub.cache.display()
        )
    }
}

fn refusal(status: StatusCode) -> Problem {
    match status.as_u16() {
        429 => "the hub is limiting requests; wait a few minutes, or set HF_TOKEN".into(),
        _ => format!("the hub answered {status}; try again later"),
    }
}

//! A request's images, from a plugin's bytes or URL to the tiles in a prompt.
//!
//! Attaching reads only an image's header, which is enough to count its tokens. It is decoded when
//! a generation needs it and the model has not seen it lately.

mod cache;
mod hosts;
mod prompt;
mod url;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use sconce_models::{Image, ImageReader};

pub(crate) use cache::TileCache;
pub use hosts::ImageHost;
pub(crate) use prompt::{Prompt, check_readable};

use crate::account::MemoryLease;
use crate::{Error, Scope};
use cache::Tiles;

/// What the `media` numbers of one request stand for.
#[derive(Default)]
pub(crate) struct Attachments {
    list: Mutex<Vec<Arc<Attachment>>>,
    /// Those that failed count too, since each may have cost a download.
    attempts: AtomicUsize,
}

pub(crate) struct Attachment {
    image: Image,
    /// For each model that has read it, so that a request's generations share the work.
    tiles: Mutex<Vec<(Weak<ImageReader>, Tiles)>>,
    memory: MemoryLease,
}

impl Attachments {
    pub(crate) fn get(&self, media: u32) -> Result<Arc<Attachment>, Error> {
        let found = self.list.lock().get(media as usize).cloned();
        found.ok_or_else(|| Error::invalid(format!("this request has no file numbered {media}")))
    }
}

/// Takes an image's file, and returns its number.
pub(crate) async fn attach(scope: &Scope, bytes: Vec<u8>) -> Result<u32, Error> {
    count_attempt(scope)?;
    keep(
        scope,
        MemoryLease::of(scope.account(), bytes.len())?,
        || Ok(bytes),
    )
    .await
}

/// As [`attach`], from a `data:` URL or from a listed host.
pub(crate) async fn attach_url(scope: &Scope, url: String) -> Result<u32, Error> {
    count_attempt(scope)?;
    let memory = MemoryLease::new(scope.account());
    if url::is_data(&url) {
        memory.grow(url.len())?;
        return keep(scope, memory, move || url::read_data(&url)).await;
    }
    let bytes = url::download(scope, &url, &memory).await?;
    keep(scope, memory, || Ok(bytes)).await
}

fn count_attempt(scope: &Scope) -> Result<(), Error> {
    let earlier = scope.attachments.attempts.fetch_add(1, Relaxed);
    check_count(scope, earlier + 1)
}

fn check_count(scope: &Scope, count: usize) -> Result<(), Error> {
    match scope.sandbox.limits.images {
        limit if count > limit => Err(Error::invalid(format!(
            "a request may have at most {limit} images; send fewer"
        ))),
        _ => Ok(()),
    }
}

fn too_large(limit: usize) -> Error {
    Error::invalid(format!(
        "the image's file is over the limit of {limit} bytes; scale it down or compress it"
    ))
}

/// `memory` pays for the file that `read` gives.
async fn keep(
    scope: &Scope,
    memory: MemoryLease,
    read: impl FnOnce() -> Result<Vec<u8>, Error> + Send + 'static,
) -> Result<u32, Error> {
    let (max_bytes, max_pixels) = (
        scope.sandbox.limits.image_bytes,
        scope.sandbox.limits.image_pixels,
    );
    let open = move || match read()? {
        bytes if bytes.len() > max_bytes => Err(too_large(max_bytes)),
        bytes => Ok(Attachment {
            image: Image::open(bytes, max_pixels)
                .map_err(|error| Error::invalid(error.to_string()))?,
            tiles: Mutex::default(),
            memory,
        }),
    };
    let attachment = scope.account().offload(open).await?.0?;
    let mut list = scope.attachments.list.lock();
    list.push(Arc::new(attachment));
    Ok(list.len() as u32 - 1)
}

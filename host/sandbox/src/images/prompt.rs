//! Expands the images in a prompt, as its model needs.

use std::sync::Arc;
use std::time::Duration;

use sconce_models::{Embedded, ImageReader, Piece};

use super::cache::{Tiles, bytes_of};
use super::{Attachment, check_count};
use crate::account::{HeapSize, MemoryLease};
use crate::bindings::types::Segment;
use crate::model::{SharedModel, borrowed};
use crate::{Error, Scope, ServedModel};

/// Fails unless the request has this image, and the model reads images.
pub(crate) fn check_readable(scope: &Scope, model: &ServedModel, media: u32) -> Result<(), Error> {
    scope.attachments.get(media)?;
    reader(model).map(drop)
}

fn reader(model: &ServedModel) -> Result<&Arc<ImageReader>, Error> {
    model.info.images.as_ref().ok_or_else(|| {
        let message = format!(
            "the model {} reads no images; send text alone, or name a model that does",
            model.name()
        );
        Error::invalid(message).with_param("model")
    })
}

/// A prompt's tokens, and the images that some of them stand for.
pub(crate) struct Prompt {
    pub tokens: Vec<u32>,
    pub images: PlacedImages,
    /// The time that another thread spent on it.
    pub time: Duration,
}

#[derive(Default)]
pub(crate) struct PlacedImages {
    images: Vec<Arc<Attachment>>,
    /// The first position of each of their tiles.
    starts: Vec<usize>,
}

impl Prompt {
    pub(crate) async fn tokenize(
        scope: &Scope,
        model: &ServedModel,
        segments: Vec<Segment>,
    ) -> Result<Self, Error> {
        let mut images = Vec::new();
        for segment in &segments {
            if let Segment::Media(media) = segment {
                check_count(scope, images.len() + 1)?;
                images.push(scope.attachments.get(*media)?);
            }
        }
        if images.is_empty() {
            let (tokens, time) = model.tokenize(scope.account(), segments).await?;
            return Ok(Self {
                tokens,
                images: PlacedImages::default(),
                time,
            });
        }
        let (reader, tokenizer) = (reader(model)?.clone(), model.tokenizer.clone());
        model.check_text_size(&segments)?;
        let _memory = MemoryLease::of(scope.account(), segments.heap_size())?;
        let sizes: Vec<_> = images
            .iter()
            .map(|attached| attached.image.size())
            .collect();
        let tokenize = move || {
            let mut sizes = sizes.into_iter().map(Piece::Image);
            let pieces = segments.iter().filter_map(|segment| {
                borrowed(segment)
                    .map(Piece::Segment)
                    .or_else(|| sizes.next())
            });
            reader.tokenize(&tokenizer, &pieces.collect::<Vec<_>>())
        };
        let (tokenized, time) = scope.account().offload(tokenize).await?;
        let (tokens, starts) = tokenized.map_err(|error| Error::invalid(error.to_string()))?;
        Ok(Self {
            tokens,
            images: PlacedImages { images, starts },
            time,
        })
    }
}

impl PlacedImages {
    /// The tiles for a prompt of `prompt_len` tokens. One that cannot fit has none decoded.
    pub(crate) async fn tiles(
        self,
        scope: &Scope,
        model: &SharedModel,
        prompt_len: usize,
    ) -> Result<Vec<Embedded>, Error> {
        let context_length = model.engine.context_length();
        if prompt_len > context_length && !self.images.is_empty() {
            let message = format!(
                "the prompt has {prompt_len} tokens with its images, and the context holds \
                 {context_length} for prompt and reply together: send fewer images or less text"
            );
            return Err(Error::too_long(message, prompt_len, context_length));
        }
        let mut tiles = Vec::new();
        for attached in &self.images {
            tiles.extend_from_slice(&attached.tiles_for(scope, model).await?);
        }
        if tiles.len() != self.starts.len() {
            return Err(Error::invalid(
                "an image is not of the size that its header gives",
            ));
        }
        let placed = self.starts.into_iter().zip(tiles);
        Ok(placed
            .map(|(start, tile)| Embedded { start, tile })
            .collect())
    }
}

impl Attachment {
    async fn tiles_for(
        self: &Arc<Self>,
        scope: &Scope,
        model: &SharedModel,
    ) -> Result<Tiles, Error> {
        let reader = reader(model)?;
        let known = Arc::downgrade(reader);
        if let Some((_, tiles)) = self.tiles.lock().iter().find(|(of, _)| of.ptr_eq(&known)) {
            return Ok(tiles.clone());
        }
        let tiles = match model.tiles.find(&scope.owner.name, self.image.digest()) {
            Some(tiles) => tiles,
            None => {
                let (attached, model, reader) = (self.clone(), model.clone(), reader.clone());
                let (account, owner) = (scope.account().clone(), scope.owner.name.clone());
                let cut = move || -> Result<Tiles, Error> {
                    let image = &attached.image;
                    // Another request may have brought it while this one waited for a thread.
                    if let Some(tiles) = model.tiles.find(&owner, image.digest()) {
                        return Ok(tiles);
                    }
                    let _memory = MemoryLease::of(&account, image.decoding_bytes())?;
                    let tiles = reader
                        .cut(image)
                        .map_err(|error| Error::invalid(error.to_string()));
                    let tiles = Tiles::from(tiles?);
                    if model.engine.has_prefix_cache() {
                        model.tiles.insert(owner, *image.digest(), tiles.clone());
                    }
                    Ok(tiles)
                };
                scope.account().offload(cut).await?.0?
            }
        };
        self.memory.grow(bytes_of(&tiles))?;
        self.tiles.lock().push((known, tiles.clone()));
        Ok(tiles)
    }
}

//! A piece of an image, on its way through the tower and into a batch.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use candle_core::{Result as Computed, Tensor, bail};
use image::RgbImage;

use crate::{Chunk, Error};

/// Turns a tile into a row of the decoder's input for each of its positions. It does so in slices,
/// each about one layer, so that other work can run between them.
pub(crate) trait Tower: Send + Sync {
    fn slices(&self) -> usize;

    /// `x` is the result of the slice before. The first has none.
    fn slice(&self, index: usize, pixels: &RgbImage, x: Option<Tensor>) -> Computed<Tensor>;
}

/// A piece of an image that the tower reads by itself. Requests may share it, and its result.
pub struct Tile {
    key: [u8; 32],
    tokens: usize,
    tower: Arc<dyn Tower>,
    contents: Mutex<Contents>,
}

#[derive(Clone)]
enum Contents {
    Pixels(Arc<RgbImage>),
    /// Kept in main memory, so that any thread can drop them.
    Rows(Arc<[f32]>),
}

/// How far the tower is with a tile.
#[derive(Default)]
pub struct Progress {
    key: [u8; 32],
    slices: usize,
    x: Option<Tensor>,
}

impl Tile {
    pub(super) fn new(
        key: [u8; 32],
        tokens: usize,
        pixels: RgbImage,
        tower: Arc<dyn Tower>,
    ) -> Self {
        Self {
            key,
            tokens,
            tower,
            contents: Mutex::new(Contents::Pixels(Arc::new(pixels))),
        }
    }

    /// A hash of its image's file, and of its place in that image.
    pub fn key(&self) -> &[u8; 32] {
        &self.key
    }

    /// The memory that it holds now.
    pub fn bytes(&self) -> usize {
        match self.contents() {
            Contents::Pixels(pixels) => pixels.len(),
            Contents::Rows(rows) => size_of_val(&*rows),
        }
    }

    /// Whether the tower is done with it, so that it can be in a batch.
    pub fn is_encoded(&self) -> bool {
        matches!(self.contents(), Contents::Rows(_))
    }

    /// Runs the tower's next slice. Progress that was made on another tile is dropped.
    pub fn advance(&self, progress: &mut Progress) -> Result<(), Error> {
        let earlier = Some(std::mem::take(progress)).filter(|earlier| earlier.key == self.key);
        let Progress { slices, x, .. } = earlier.unwrap_or_default();
        let Contents::Pixels(pixels) = self.contents() else {
            return Ok(());
        };
        let x = self.tower.slice(slices, &pixels, x)?;
        if slices + 1 < self.tower.slices() {
            // A GPU returns at once, and the next batch would wait for all that it was given.
            x.device().synchronize()?;
            *progress = Progress {
                key: self.key,
                slices: slices + 1,
                x: Some(x),
            };
        } else {
            let rows = Contents::Rows(x.flatten_all()?.to_vec1()?.into());
            *self.contents.lock().unwrap_or_else(PoisonError::into_inner) = rows;
        }
        Ok(())
    }

    fn contents(&self) -> Contents {
        let contents = self.contents.lock().unwrap_or_else(PoisonError::into_inner);
        contents.clone()
    }
}

impl fmt::Debug for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tile({} tokens)", self.tokens)
    }
}

/// A tile in a prompt.
#[derive(Debug, Clone)]
pub struct Embedded {
    /// Its first position.
    pub start: usize,
    /// What stands there.
    pub tile: Arc<Tile>,
}

impl Embedded {
    /// The position after its last.
    pub fn end(&self) -> usize {
        self.start + self.tile.tokens
    }
}

/// Puts the tiles' rows in the place of their fillers' in `x`, which has the batch's embeddings.
pub(crate) fn replace_rows(x: Tensor, batch: &[Chunk<'_>]) -> Computed<Tensor> {
    let (width, mut first_row) = (x.dim(1)?, 0);
    for chunk in batch {
        for embedded in chunk.embeddings {
            let start = embedded.start.max(chunk.start);
            let len = embedded.end().min(chunk.tokens.len()).saturating_sub(start);
            if len == 0 {
                continue;
            }
            let rows = match embedded.tile.contents() {
                Contents::Rows(rows) if rows.len() == embedded.tile.tokens * width => rows,
                _ => bail!("a tile in the batch has not been through this model's tower"),
            };
            let rows = &rows[(start - embedded.start) * width..][..len * width];
            let rows = Tensor::from_slice(rows, (len, width), x.device())?;
            x.slice_set(&rows, 0, first_row + start - chunk.start)?;
        }
        first_row += chunk.tokens.len() - chunk.start;
    }
    Ok(x)
}

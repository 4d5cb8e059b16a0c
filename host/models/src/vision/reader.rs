//! From images to the tokens that stand for them, and to the tiles behind those tokens.

use std::sync::Arc;
use std::{fmt, iter};

use image::RgbImage;
use sha2::{Digest, Sha256};

use super::{Image, Size, Tile, Tower};
use crate::error::{Error, Problem, quoted};
use crate::{Marker, Segment, Tokenizer};

/// How a family cuts up an image, and what it writes around the tiles.
pub(crate) trait Layout: Send + Sync {
    /// What stands for an image in the output of the chat template.
    fn placeholder(&self) -> &'static str;

    /// The marker at each position that a tile takes.
    fn filler(&self) -> &str;

    /// How many positions that is.
    fn tile_tokens(&self) -> usize;

    /// The markup before each tile of a prompt's `index`th image, and then that after the last.
    fn markup(&self, size: Size, index: usize) -> Vec<String>;

    /// The tiles, in that order.
    fn cut(&self, pixels: &RgbImage) -> Vec<RgbImage>;
}

/// A piece of a prompt that may have images.
#[derive(Debug, Clone, Copy)]
pub enum Piece<'a> {
    /// Text, markup or tokens.
    Segment(Segment<'a>),
    /// An image of this size.
    Image(Size),
}

/// The part of a model that reads images.
pub struct ImageReader {
    layout: Box<dyn Layout>,
    tower: Arc<dyn Tower>,
    filler: Marker,
}

impl ImageReader {
    pub(crate) fn new(
        layout: Box<dyn Layout>,
        tower: Box<dyn Tower>,
        tokenizer: &Tokenizer,
    ) -> Result<Self, Problem> {
        let text = layout.filler().to_owned();
        let token = tokenizer.marker_named(&text).ok_or_else(|| {
            let text = quoted(&text);
            format!("its tokenizer lacks the token {text}, which holds an image's place")
        })?;
        Ok(Self {
            layout,
            tower: tower.into(),
            filler: Marker { token, text },
        })
    }

    /// What stands for an image in the output of the model's chat template.
    pub fn placeholder(&self) -> &str {
        self.layout.placeholder()
    }

    /// The tokens of a prompt, and the position at which each tile of each image starts.
    pub fn tokenize(
        &self,
        tokenizer: &Tokenizer,
        prompt: &[Piece<'_>],
    ) -> Result<(Vec<u32>, Vec<usize>), Error> {
        let sizes = prompt.iter().filter_map(|piece| match piece {
            Piece::Image(size) => Some(*size),
            Piece::Segment(_) => None,
        });
        let markups = sizes
            .enumerate()
            .map(|(index, size)| self.layout.markup(size, index));
        let markups: Vec<_> = markups.collect();
        let mut markups = markups.iter();

        // Tiles are placed as the prompt is built, since it may have fillers of its own.
        let (mut tokens, mut starts, mut run) = (Vec::new(), Vec::new(), Vec::new());
        for piece in prompt {
            if let Piece::Segment(segment) = piece {
                run.push(*segment);
                continue;
            }
            for (index, markup) in markups.next().into_iter().flatten().enumerate() {
                if index > 0 {
                    tokens.extend(tokenizer.encode(&run)?);
                    starts.push(tokens.len());
                    tokens.extend(iter::repeat_n(
                        self.filler.token,
                        self.layout.tile_tokens() - 1,
                    ));
                    // The last one leads the next run, which must not pass for the start of a text.
                    run = vec![Segment::Markup(&self.filler.text)];
                }
                run.push(Segment::Markup(markup));
            }
        }
        tokens.extend(tokenizer.encode(&run)?);
        Ok((tokens, starts))
    }

    /// Decodes and resizes an image, which takes a while. The tower has yet to see the tiles.
    pub fn cut(&self, image: &Image) -> Result<Vec<Arc<Tile>>, Error> {
        let tiles = self.layout.cut(&image.decode()?).into_iter().zip(0u32..);
        let tiles = tiles.map(|(pixels, index)| {
            let key = Sha256::new().chain_update(image.digest());
            let key = key.chain_update(index.to_le_bytes()).finalize().into();
            Arc::new(Tile::new(
                key,
                self.layout.tile_tokens(),
                pixels,
                self.tower.clone(),
            ))
        });
        Ok(tiles.collect())
    }
}

impl fmt::Debug for ImageReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ImageReader({})", self.placeholder())
    }
}

//! Idefics3 and SmolVLM: square tiles and an overview, with neighbouring patches joined.

use candle_core::{Result as Computed, Tensor};
use image::RgbImage;
use sconce_kernels::Dense;

use super::resize::{Filter, split};
use super::siglip::{self, Connector, Grid, MAX_SIDE, Siglip};
use super::{Family, Layout, Names, Parts, Size, with_defaults};
use crate::encoder::Weights;
use crate::error::{Error, Problem};
use crate::fields::Fields;

const NAMES: Names = Names {
    siglip: "model.vision_model.",
    connector: "model.connector.",
    body: "model.text_model.",
    head: "lm_head.",
};
const IMAGE: &str = "<image>";
const AROUND: &str = "<fake_token_around_image>";
const MAX_TILES_ON_A_SIDE: u32 = 16;

// transformers leaves values out of a nested configuration if they are these.
const TEXT_DEFAULTS: [(&str, usize); 5] = [
    ("hidden_size", 4096),
    ("intermediate_size", 11008),
    ("num_hidden_layers", 32),
    ("num_attention_heads", 32),
    ("vocab_size", 32000),
];
const VISION_DEFAULTS: [(&str, usize); 4] = [
    ("hidden_size", 1152),
    ("num_attention_heads", 16),
    ("image_size", 224),
    ("patch_size", 32),
];

pub(super) fn text_config(config: &Fields) -> Result<Fields, Problem> {
    let mut text = with_defaults(config.require("text_config")?, &TEXT_DEFAULTS);
    text.0.entry("model_type").or_insert("llama".into());
    if config.flag("tie_word_embeddings")? {
        text.0.insert("tie_word_embeddings".into(), true.into());
    }
    if let Some(quantization) = config.value("quantization_config") {
        text.0
            .insert("quantization_config".into(), quantization.clone());
    }
    Ok(text)
}

pub(super) struct Idefics {
    siglip: siglip::Config,
    tiling: Tiling,
    /// A square of this many patches on a side becomes one row.
    factor: usize,
}

impl Idefics {
    pub fn new(config: &Fields, processor: &Fields) -> Result<Self, Problem> {
        let is_on = |key| Ok::<_, Problem>(processor.get(key)?.unwrap_or(true));
        let scale = match is_on("do_rescale")? {
            true => processor.positive("rescale_factor", Some(1.0 / 255.0))?,
            false => 1.0,
        };
        let channels = |key| Ok::<_, Problem>(processor.get(key)?.unwrap_or([0.5; 3]));
        let spread = match is_on("do_normalize")? {
            true => [channels("image_mean")?, channels("image_std")?],
            false => [[0.0; 3], [1.0; 3]],
        };
        let siglip = siglip::Config::new(config, &VISION_DEFAULTS, scale, spread)?;

        let edge = |key, default| {
            let edges: Fields = processor.get(key)?.unwrap_or_default();
            edges.size("longest_edge", Some(default), MAX_SIDE)
        };
        let (tile, longest) = (edge("max_image_size", 364)?, edge("size", 4 * 364)?);
        let factor = config.size("scale_factor", Some(2), MAX_SIDE)?;
        let patches = tile / siglip.patch_size;
        if patches == 0 || !patches.is_multiple_of(factor) {
            return Err(format!(
                "a tile has {patches} patches on a side, which `scale_factor` {factor} must divide"
            ));
        }
        if !is_on("do_resize")? || longest > tile * MAX_TILES_ON_A_SIDE as usize {
            return Err(format!(
                "images must be resized to at most {MAX_TILES_ON_A_SIDE} tiles on a side; set \
                 `do_resize` and `size` so"
            ));
        }
        let filter = Filter::numbered(processor.get("resample")?.unwrap_or(1))
            .ok_or("`resample` must be 1 (Lanczos), 2 (bilinear) or 3 (bicubic)")?;
        let tiling = Tiling {
            longest: longest as u32,
            tile: tile as u32,
            splits: is_on("do_image_splitting")?,
            tile_tokens: (patches / factor).pow(2),
            filter,
        };
        Ok(Self {
            siglip,
            tiling,
            factor,
        })
    }
}

impl Family for Idefics {
    fn names(&self) -> Names {
        NAMES
    }

    fn siglip(&self) -> &siglip::Config {
        &self.siglip
    }

    fn load(self: Box<Self>, weights: &Weights<'_>, text_width: usize) -> Result<Parts, Error> {
        let stem = format!("{}modality_projection.proj", NAMES.connector);
        let inputs = self.siglip.encoder.hidden_size * self.factor.pow(2);
        let shuffle = Shuffle {
            factor: self.factor,
            projection: weights.dense(&stem, text_width, inputs)?,
        };
        let tower = Siglip::load(self.siglip, weights, NAMES.siglip, shuffle)?;
        Ok((Box::new(self.tiling), Box::new(tower)))
    }
}

/// Lays the rows of each square of patches end to end, and projects them.
struct Shuffle {
    factor: usize,
    projection: Dense,
}

impl Connector for Shuffle {
    fn connect(&self, x: &Tensor, grid: Grid) -> Computed<Tensor> {
        let (rows, columns) = (grid.rows / self.factor, grid.columns / self.factor);
        let squares = x
            .reshape((rows, self.factor, columns, ()))?
            .transpose(1, 2)?;
        self.projection
            .forward(&squares.reshape((rows * columns, ()))?)
    }
}

struct Tiling {
    /// Every image is scaled, up or down, until this is its longer side.
    longest: u32,
    tile: u32,
    splits: bool,
    tile_tokens: usize,
    filter: Filter,
}

impl Tiling {
    fn scaled(&self, size: Size) -> Size {
        let shorter = shorter_side(size, self.longest).next_multiple_of(2);
        oriented(size, self.longest, shorter.max(1))
    }

    /// The columns and rows of tiles that a scaled image is stretched to fill.
    fn grid(&self, scaled: Size) -> (u32, u32) {
        let longer = scaled.width.max(scaled.height).div_ceil(self.tile);
        let shorter = shorter_side(scaled, longer * self.tile).div_ceil(self.tile);
        let grid = oriented(scaled, longer, shorter.max(1));
        if self.splits {
            (grid.width, grid.height)
        } else {
            (1, 1)
        }
    }
}

/// The shorter side of an image of this shape whose longer side is `longer`, rounded down.
fn shorter_side(size: Size, longer: u32) -> u32 {
    let aspect = f64::from(size.width) / f64::from(size.height);
    match size.width >= size.height {
        true => (f64::from(longer) / aspect) as u32,
        false => (f64::from(longer) * aspect) as u32,
    }
}

fn oriented(like: Size, longer: u32, shorter: u32) -> Size {
    let (width, height) = match like.width >= like.height {
        true => (longer, shorter),
        false => (shorter, longer),
    };
    Size { width, height }
}

impl Layout for Tiling {
    fn placeholder(&self) -> &'static str {
        IMAGE
    }

    fn filler(&self) -> &str {
        IMAGE
    }

    fn tile_tokens(&self) -> usize {
        self.tile_tokens
    }

    fn markup(&self, size: Size, _: usize) -> Vec<String> {
        let (columns, rows) = self.grid(self.scaled(size));
        let mut markup = Vec::new();
        let mut gap = "";
        if columns * rows > 1 {
            for row in 1..=rows {
                for column in 1..=columns {
                    let gap = if row > 1 && column == 1 { "\n" } else { "" };
                    markup.push(format!("{gap}{AROUND}<row_{row}_col_{column}>"));
                }
            }
            gap = "\n\n";
        }
        markup.extend([format!("{gap}{AROUND}<global-img>"), AROUND.to_owned()]);
        markup
    }

    fn cut(&self, pixels: &RgbImage) -> Vec<RgbImage> {
        let of_tiles = |columns, rows| Size {
            width: columns * self.tile,
            height: rows * self.tile,
        };
        let scaled = self.scaled(Size::of(pixels));
        let (columns, rows) = self.grid(scaled);
        let scaled = self.filter.resize(pixels, scaled);
        let whole = self.filter.resize(&scaled, of_tiles(columns, rows));
        let mut tiles = split(&whole, columns, rows);
        if tiles.len() > 1 {
            tiles.push(self.filter.resize(&whole, of_tiles(1, 1)));
        }
        tiles
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_agree_with_transformers() {
        let config = serde_json::from_str(r#"{"scale_factor": 1}"#).unwrap();
        let tiling = |processor: &Fields| Idefics::new(&config, processor).unwrap().tiling;
        crate::vision::tests::assert_tiles_agree("tiny-smolvlm", tiling);
    }
}

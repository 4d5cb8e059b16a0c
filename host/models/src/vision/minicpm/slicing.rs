//! Cuts a large image into the grid whose slices are nearest to square.

use image::RgbImage;

use crate::error::Problem;
use crate::fields::Fields;
use crate::vision::resize::{Filter, split};
use crate::vision::siglip::MAX_SIDE;
use crate::vision::{Layout, Size};

const MAX_SLICES: usize = 256;

pub(super) struct Slicing {
    max_slices: u32,
    /// Every tile has about the area of a square of this side.
    resolution: f64,
    patch_size: u32,
    tile_tokens: usize,
    numbers_images: bool,
}

impl Slicing {
    pub fn new(processor: &Fields, patch_size: usize, tile_tokens: usize) -> Result<Self, Problem> {
        if !processor.get("slice_mode")?.unwrap_or(true) {
            return Err("`slice_mode` must be on; set `max_slice_nums` to 1 for no slices".into());
        }
        Ok(Self {
            max_slices: processor.size("max_slice_nums", Some(9), MAX_SLICES)? as u32,
            resolution: processor.size("scale_resolution", Some(448), MAX_SIDE)? as f64,
            patch_size: patch_size as u32,
            tile_tokens,
            numbers_images: processor.flag("use_image_id")?,
        })
    }

    /// The columns and rows of slices, unless the overview shows enough.
    fn grid(&self, size: Size) -> Option<(u32, u32)> {
        let areas = (size.pixels() as f64 / self.resolution.powi(2)).ceil();
        let ideal = Some((areas as u32).min(self.max_slices)).filter(|&ideal| ideal > 1)?;
        let counts = (ideal - 1).max(2)..=(ideal + 1).min(self.max_slices);
        let grids = counts.flat_map(|count| {
            let divisors = (1..=count).filter(move |&columns| count.is_multiple_of(columns));
            divisors.map(move |columns| (columns, count / columns))
        });
        let slope = |across: u32, down: u32| (f64::from(across) / f64::from(down)).ln();
        let error =
            |&(columns, rows): &_| (slope(size.width, size.height) - slope(columns, rows)).abs();
        grids.min_by(|a, b| error(a).total_cmp(&error(b)))
    }

    /// The size of a tile for this shape, in whole patches.
    fn fitted(&self, width: u32, height: u32) -> Size {
        let aspect = f64::from(width) / f64::from(height);
        let height = (self.resolution / aspect.sqrt()) as u32;
        let width = (f64::from(height) * aspect) as u32;
        Size {
            width: nearest_count(width, self.patch_size) * self.patch_size,
            height: nearest_count(height, self.patch_size) * self.patch_size,
        }
    }
}

/// How many units are nearest to `length`, and at least one.
fn nearest_count(length: u32, unit: u32) -> u32 {
    ((f64::from(length) / f64::from(unit)).round_ties_even() as u32).max(1)
}

impl Layout for Slicing {
    fn placeholder(&self) -> &'static str {
        "(<image>./</image>)"
    }

    fn filler(&self) -> &str {
        "<unk>"
    }

    fn tile_tokens(&self) -> usize {
        self.tile_tokens
    }

    fn markup(&self, size: Size, index: usize) -> Vec<String> {
        let mut markup = vec![match self.numbers_images {
            true => format!("<image_id>{index}</image_id><image>"),
            false => "<image>".to_owned(),
        }];
        let mut close = "</image>";
        let (columns, rows) = self.grid(size).unwrap_or((0, 0));
        for slice in 0..columns * rows {
            let gap = if slice > 0 && slice % columns == 0 {
                "\n"
            } else {
                ""
            };
            markup.push(format!("{close}{gap}<slice>"));
            close = "</slice>";
        }
        markup.push(close.to_owned());
        markup
    }

    fn cut(&self, pixels: &RgbImage) -> Vec<RgbImage> {
        let size = Size::of(pixels);
        let mut tiles = vec![Filter::Bicubic.resize(pixels, self.fitted(size.width, size.height))];
        if let Some((columns, rows)) = self.grid(size) {
            let slice = self.fitted(
                nearest_count(size.width, columns),
                nearest_count(size.height, rows),
            );
            let whole = Size {
                width: slice.width * columns,
                height: slice.height * rows,
            };
            tiles.extend(split(&Filter::Bicubic.resize(pixels, whole), columns, rows));
        }
        tiles
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_agree_with_the_publisher_s() {
        let slicing = |processor: &Fields| Slicing::new(processor, 14, 1).unwrap();
        crate::vision::tests::assert_tiles_agree("tiny-minicpm-v", slicing);
    }
}

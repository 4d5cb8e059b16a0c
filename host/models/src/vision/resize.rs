//! Resizing, to the very bytes that Pillow 11 gives, as the models were trained on.
//!
//! Rows are resized and then columns, each in fixed point and rounded to bytes. When shrinking,
//! the filter widens, so that every source pixel counts.

use std::f64::consts::PI;

use image::RgbImage;

use super::Size;

/// The bits of a weight below the point.
const PRECISION: u32 = 22;
const ONE_HALF: i32 = 1 << (PRECISION - 1);

#[derive(Debug, Clone, Copy)]
pub(super) enum Filter {
    Lanczos,
    Bilinear,
    Bicubic,
}

impl Filter {
    /// By Pillow's number for it.
    pub fn numbered(number: u64) -> Option<Self> {
        match number {
            1 => Some(Self::Lanczos),
            2 => Some(Self::Bilinear),
            3 => Some(Self::Bicubic),
            _ => None,
        }
    }

    fn radius(self) -> f64 {
        match self {
            Self::Lanczos => 3.0,
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn at(self, distance: f64) -> f64 {
        let sinc = |x: f64| {
            if x == 0.0 {
                1.0
            } else {
                (x * PI).sin() / (x * PI)
            }
        };
        let x = distance.abs();
        match self {
            _ if x >= self.radius() => 0.0,
            Self::Lanczos => sinc(x) * sinc(x / 3.0),
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
        }
    }

    /// For each of `to` pixels, the first of the `from` that it is made of, and their weights.
    fn taps(self, from: u32, to: u32) -> impl Iterator<Item = (usize, Vec<i32>)> {
        let scale = f64::from(from) / f64::from(to);
        let (reach, squeeze) = (self.radius() * scale.max(1.0), 1.0 / scale.max(1.0));
        (0..to).map(move |index| {
            let centre = (f64::from(index) + 0.5) * scale;
            let first = (centre - reach + 0.5) as usize;
            let end = ((centre + reach + 0.5) as usize).min(from as usize);
            let weights = (first..end).map(|at| self.at((at as f64 - centre + 0.5) * squeeze));
            let weights: Vec<_> = weights.collect();
            let total: f64 = weights.iter().sum();
            let fixed = |weight: &f64| (weight / total * f64::from(1 << PRECISION)).round() as i32;
            (first, weights.iter().map(fixed).collect())
        })
    }

    pub fn resize(self, source: &RgbImage, to: Size) -> RgbImage {
        match (source.width() == to.width, source.height() == to.height) {
            (true, true) => source.clone(),
            (true, false) => self.to_height(source, to.height),
            (false, true) => self.to_width(source, to.width),
            (false, false) => self.to_height(&self.to_width(source, to.width), to.height),
        }
    }

    fn to_width(self, source: &RgbImage, width: u32) -> RgbImage {
        let taps: Vec<_> = self.taps(source.width(), width).collect();
        let mut result = RgbImage::new(width, source.height());
        let rows = source.as_chunks::<3>().0.chunks(source.width() as usize);
        let outs = result.as_chunks_mut::<3>().0.chunks_mut(width as usize);
        for (row, out) in rows.zip(outs) {
            for (out, (first, weights)) in out.iter_mut().zip(&taps) {
                let mut sums = [ONE_HALF; 3];
                for (&[red, green, blue], weight) in row[*first..].iter().zip(weights) {
                    sums[0] += i32::from(red) * weight;
                    sums[1] += i32::from(green) * weight;
                    sums[2] += i32::from(blue) * weight;
                }
                *out = sums.map(to_byte);
            }
        }
        result
    }

    fn to_height(self, source: &RgbImage, height: u32) -> RgbImage {
        let len = 3 * source.width() as usize;
        let mut result = RgbImage::new(source.width(), height);
        let mut sums = vec![0; len];
        for (out, (first, weights)) in result
            .chunks_mut(len)
            .zip(self.taps(source.height(), height))
        {
            sums.fill(ONE_HALF);
            for (row, weight) in source.as_raw()[first * len..].chunks(len).zip(weights) {
                for (sum, &value) in sums.iter_mut().zip(row) {
                    *sum += i32::from(value) * weight;
                }
            }
            for (out, &sum) in out.iter_mut().zip(&sums) {
                *out = to_byte(sum);
            }
        }
        result
    }
}

fn to_byte(sum: i32) -> u8 {
    (sum >> PRECISION).clamp(0, 255) as u8
}

/// Cuts an image into equal parts, row by row.
pub(super) fn split(source: &RgbImage, columns: u32, rows: u32) -> Vec<RgbImage> {
    let (width, height) = (source.width() / columns, source.height() / rows);
    let (len, stride) = (3 * width as usize, 3 * source.width() as usize);
    let part = |index: u32| {
        let mut part = RgbImage::new(width, height);
        let lines = source
            .chunks(stride)
            .skip((index / columns * height) as usize);
        for (out, line) in part.chunks_mut(len).zip(lines) {
            out.copy_from_slice(&line[(index % columns) as usize * len..][..len]);
        }
        part
    };
    (0..columns * rows).map(part).collect()
}

//! An image's file: checked from its header, and decoded only if its pixels are needed.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, Limits, RgbImage};
use sha2::{Digest, Sha256};

use crate::error::{Error, shortened};

/// How many times longer one side may be than the other. Tiles of a thinner image grow without bound.
const MAX_ASPECT: u64 = 1000;
/// What a decoder may take for colour profiles and text, beside the pixels.
const METADATA_BYTES: usize = 64 << 20;
/// The widest pixel, and its copies on the way to upright RGB.
const DECODING_BYTES_PER_PIXEL: usize = 8 + 4 + 3;

/// A width and a height, neither of them zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    /// In pixels.
    pub width: u32,
    /// In pixels.
    pub height: u32,
}

impl Size {
    pub(super) fn of(pixels: &RgbImage) -> Self {
        let (width, height) = pixels.dimensions();
        Self { width, height }
    }

    pub(super) fn pixels(self) -> u64 {
        u64::from(self.width) * u64::from(self.height)
    }

    fn check(self, max_pixels: u64) -> Result<Self, Error> {
        let Self { width, height } = self;
        let fault = if self.pixels() > max_pixels {
            format!("and may have at most {max_pixels}; scale it down")
        } else if u64::from(width.max(height)) > MAX_ASPECT * u64::from(width.min(height)) {
            format!("and one side may be at most {MAX_ASPECT} times the other; crop it")
        } else if self.pixels() == 0 {
            "and needs at least one".to_owned()
        } else {
            return Ok(self);
        };
        Err(Error::Image(format!(
            "the image has {width} × {height} pixels, {fault}"
        )))
    }
}

/// A PNG, JPEG, WebP or GIF file of an acceptable size.
pub struct Image {
    bytes: Vec<u8>,
    format: ImageFormat,
    size: Size,
    orientation: Orientation,
    digest: [u8; 32],
}

impl Image {
    /// Reads the header. The bytes say what format they are in.
    pub fn open(bytes: Vec<u8>, max_pixels: u64) -> Result<Self, Error> {
        use ImageFormat::{Gif, Jpeg, Png, WebP};
        let Ok(format @ (Png | Jpeg | WebP | Gif)) = image::guess_format(&bytes) else {
            let message = "the image is not a PNG, JPEG, WebP or GIF file; convert it to one";
            return Err(Error::Image(message.to_owned()));
        };
        if let Some(declared) = png_size(&bytes).filter(|_| format == Png) {
            declared.check(max_pixels)?;
        }
        if format == Jpeg && jpeg_is_cut_short(&bytes) {
            return Err(damaged(format, "it is cut short"));
        }
        let (size, orientation) = {
            let mut decoder = decoder(&bytes, format, 0)?;
            let (width, height) = decoder.dimensions();
            // Broken metadata is no reason to refuse the picture.
            let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
            (Size { width, height }.check(max_pixels)?, orientation)
        };
        Ok(Self {
            digest: Sha256::digest(&bytes).into(),
            bytes,
            format,
            size,
            orientation,
        })
    }

    /// Its size once it is upright.
    pub fn size(&self) -> Size {
        use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
        match self.orientation {
            Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => Size {
                width: self.size.height,
                height: self.size.width,
            },
            _ => self.size,
        }
    }

    /// The SHA-256 of the file.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    /// About the most memory that [`Image::decode`] takes.
    pub fn decoding_bytes(&self) -> usize {
        (self.size.pixels() as usize).saturating_mul(DECODING_BYTES_PER_PIXEL)
    }

    /// Its first frame: upright, on white, in RGB.
    pub fn decode(&self) -> Result<RgbImage, Error> {
        let decoder = decoder(&self.bytes, self.format, self.decoding_bytes())?;
        let decoded = DynamicImage::from_decoder(decoder);
        let decoded = decoded.map_err(|error| explain(self.format, error))?;
        let mut upright = DynamicImage::ImageRgb8(on_white(decoded));
        upright.apply_orientation(self.orientation);
        Ok(upright.into_rgb8())
    }
}

fn decoder(bytes: &[u8], format: ImageFormat, room: usize) -> Result<impl ImageDecoder, Error> {
    let mut reader = image::ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(METADATA_BYTES.saturating_add(room) as u64);
    reader.limits(limits);
    reader
        .into_decoder()
        .map_err(|error| explain(format, error))
}

fn on_white(decoded: DynamicImage) -> RgbImage {
    if !decoded.color().has_alpha() {
        return decoded.into_rgb8();
    }
    let layered = decoded.into_rgba8();
    let mut flat = RgbImage::new(layered.width(), layered.height());
    let pixels = layered.as_chunks::<4>().0;
    for (out, pixel) in flat.as_chunks_mut::<3>().0.iter_mut().zip(pixels) {
        let alpha = u32::from(pixel[3]);
        for (out, &value) in out.iter_mut().zip(pixel) {
            *out = ((u32::from(value) * alpha + 255 * (255 - alpha) + 127) / 255) as u8;
        }
    }
    flat
}

/// A PNG's decoder gives the size only after it has read every chunk before the pixels.
fn png_size(bytes: &[u8]) -> Option<Size> {
    let header = bytes.get(12..24)?.strip_prefix(b"IHDR")?;
    let [width, height] = [0, 1].map(|at| u32::from_be_bytes(header.as_chunks().0[at]));
    Some(Size { width, height })
}

/// The decoder would paint the missing part grey, and the model would describe that.
fn jpeg_is_cut_short(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    // The segments before the scan are skipped, since a thumbnail has an end of its own.
    let mut rest = &bytes[2..];
    while let [0xff, marker, high, low, ..] = *rest
        && !matches!(marker, START_OF_SCAN | 0xff)
    {
        let len = 2 + usize::from(u16::from_be_bytes([high, low]));
        rest = rest.get(len..).unwrap_or_default();
    }
    !rest.windows(2).rev().any(|pair| pair == END_OF_IMAGE)
}

fn explain(format: ImageFormat, error: ImageError) -> Error {
    match error {
        ImageError::Limits(_) => damaged(format, "it needs more memory than its size calls for"),
        ImageError::IoError(_) => damaged(format, "it is cut short"),
        other => damaged(format, &shortened(&other.to_string())),
    }
}

fn damaged(format: ImageFormat, cause: &str) -> Error {
    let format = format!("{format:?}").to_uppercase();
    Error::Image(format!(
        "the image is a {format} file that cannot be read ({cause}); check that all of it was sent"
    ))
}

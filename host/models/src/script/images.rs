//! Lets a scripted model take images. They are decoded as for any model, and change no reply.

use std::thread;
use std::time::Duration;

use candle_core::{DType, Device, Tensor};
use image::RgbImage;

use crate::error::Problem;
use crate::fields::Fields;
use crate::vision::{Layout, Tower};
use crate::{ImageReader, Size, Tokenizer};

pub(super) const IMAGE_MARKER: &str = "<image>";
const MAX_COUNT: usize = 1 << 16;

/// Each image is one tile.
#[derive(Clone, Copy)]
pub(super) struct ScriptedImages {
    tokens: usize,
    steps: usize,
    step_time: Duration,
}

impl ScriptedImages {
    pub fn parse(fields: &Fields, step_time: Duration) -> Result<Self, Problem> {
        Ok(Self {
            tokens: fields.size("tokens", Some(4), MAX_COUNT)?,
            steps: fields.size("steps", Some(1), MAX_COUNT)?,
            step_time,
        })
    }

    pub fn reader(self, tokenizer: &Tokenizer) -> Result<ImageReader, Problem> {
        ImageReader::new(Box::new(self), Box::new(self), tokenizer)
    }
}

impl Layout for ScriptedImages {
    fn placeholder(&self) -> &'static str {
        IMAGE_MARKER
    }

    fn filler(&self) -> &str {
        IMAGE_MARKER
    }

    fn tile_tokens(&self) -> usize {
        self.tokens
    }

    fn markup(&self, _: Size, _: usize) -> Vec<String> {
        vec![String::new(); 2]
    }

    fn cut(&self, _: &RgbImage) -> Vec<RgbImage> {
        vec![RgbImage::new(1, 1)]
    }
}

impl Tower for ScriptedImages {
    fn slices(&self) -> usize {
        self.steps
    }

    fn slice(&self, _: usize, _: &RgbImage, _: Option<Tensor>) -> candle_core::Result<Tensor> {
        thread::sleep(self.step_time);
        Tensor::zeros((self.tokens, 1), DType::F32, &Device::Cpu)
    }
}

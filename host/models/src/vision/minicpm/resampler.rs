//! One layer of attention from a few learned queries to a tile's patches.

use candle_core::{Result as Computed, Tensor};
use sconce_kernels::{Dense, FullAttention, LayerNorm, RawMatrix};

use crate::Error;
use crate::encoder::Weights;
use crate::vision::siglip::{Connector, Grid};

const HEAD_DIM: usize = 128;
const NORM_EPSILON: f32 = 1e-6;
const SLOWEST_WAVE: f32 = 10_000.0;

pub(super) struct Resampler {
    /// Absent if the patches are already as wide as the decoder.
    widen: Option<Dense>,
    patch_norm: LayerNorm,
    /// They do not depend on the image, so they are projected once.
    queries: Tensor,
    key: Dense,
    value: Dense,
    attention: FullAttention,
    output: Dense,
    output_norm: LayerNorm,
    projection: Dense,
}

impl Resampler {
    pub fn load(
        weights: &Weights<'_>,
        prefix: &str,
        queries: usize,
        inputs: usize,
        width: usize,
    ) -> Result<Self, Error> {
        let (backend, name) = (weights.backend(), |name| format!("{prefix}{name}"));
        let norm = |stem| weights.layer_norm(&name(stem), width, NORM_EPSILON);
        let (stacked, heads) = (name("attn.in_proj_weight"), width / HEAD_DIM);
        if heads == 0 || !width.is_multiple_of(4 * heads) {
            let problem = format!("a resampler cannot have heads of about {HEAD_DIM} in {width}");
            return Err(Error::file(&weights.find(&stacked)?.path, problem));
        }
        let stacked = weights.matrix(&stacked, 3 * width, width)?;
        let biases = weights
            .matrix(&name("attn.in_proj_bias"), 1, 3 * width)?
            .to_f32();
        let third = |index: usize| {
            let len = stacked.bytes().len() / 3;
            let bytes = stacked.bytes()[index * len..][..len].to_vec();
            let matrix = RawMatrix::new(stacked.format(), width, width, bytes)?;
            Dense::new(
                backend,
                vec![matrix],
                Some(biases[index * width..][..width].to_vec()),
            )
        };
        let learned = weights.matrix(&name("query"), queries, width)?.to_f32();
        let learned = Tensor::from_vec(learned, (queries, width), backend.device())?;
        let projection = transposed(&weights.matrix(&name("proj"), width, width)?)?;
        Ok(Self {
            widen: (inputs != width)
                .then(|| weights.dense(&name("kv_proj"), width, inputs))
                .transpose()?,
            patch_norm: norm("ln_kv")?,
            queries: third(0)?.forward(&norm("ln_q")?.forward(&learned)?)?,
            key: third(1)?,
            value: third(2)?,
            attention: FullAttention::new(backend, heads, width / heads),
            output: weights.dense(&name("attn.out_proj"), width, width)?,
            output_norm: norm("ln_post")?,
            projection: Dense::new(backend, vec![projection], None)?,
        })
    }
}

impl Connector for Resampler {
    fn connect(&self, x: &Tensor, grid: Grid) -> Computed<Tensor> {
        let x = self.patch_norm.forward(&match &self.widen {
            Some(widen) => widen.forward(x)?,
            None => x.clone(),
        })?;
        let places = Tensor::from_vec(places(grid, x.dim(1)?), x.shape(), x.device())?;
        let (keys, values) = (self.key.forward(&(&x + places)?)?, self.value.forward(&x)?);
        let attended = self.attention.across(&self.queries, &keys, &values)?;
        let output = self.output_norm.forward(&self.output.forward(&attended)?)?;
        self.projection.forward(&output)
    }
}

/// For each patch, sines and then cosines of its column, and then those of its row.
fn places(grid: Grid, width: usize) -> Vec<f32> {
    let count = width / 4;
    let waves = |position: usize| {
        let angle = |index| position as f32 / SLOWEST_WAVE.powf(index as f32 / count as f32);
        let angles = (0..count).map(angle);
        angles
            .clone()
            .map(f32::sin)
            .chain(angles.map(f32::cos))
            .collect()
    };
    let waves: Vec<Vec<f32>> = (0..grid.rows.max(grid.columns)).map(waves).collect();
    let mut places = Vec::with_capacity(grid.rows * grid.columns * width);
    for row in &waves[..grid.rows] {
        for column in &waves[..grid.columns] {
            places.extend_from_slice(column);
            places.extend_from_slice(row);
        }
    }
    places
}

/// The last projection is stored with a row for each input.
fn transposed(square: &RawMatrix) -> Computed<RawMatrix> {
    let side = square.rows();
    let unit = square.bytes().len() / (side * side);
    let mut bytes = Vec::with_capacity(square.bytes().len());
    for column in 0..side {
        for row in square.bytes().chunks(side * unit) {
            bytes.extend_from_slice(&row[column * unit..][..unit]);
        }
    }
    RawMatrix::new(square.format(), side, side, bytes)
}

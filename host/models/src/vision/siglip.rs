//! The SigLIP vision transformer, for tiles of any shape.

use candle_core::{Error as Fault, Result as Computed, Tensor};
use image::RgbImage;
use sconce_kernels::{Backend, Dense, LayerNorm, Linear};

use super::{Tower, with_defaults};
use crate::checkpoint::Tensors;
use crate::encoder::{Encoder, EncoderConfig, LayerNames, Norms, Weights};
use crate::error::{Error, Problem};
use crate::fields::Fields;

const MAX_PATCH_SIZE: usize = 256;
pub(super) const MAX_SIDE: usize = 4096;

const NAMES: LayerNames = LayerNames {
    query: "self_attn.q_proj",
    key: "self_attn.k_proj",
    value: "self_attn.v_proj",
    output: "self_attn.out_proj",
    attention_norm: "layer_norm1",
    up: "mlp.fc1",
    down: "mlp.fc2",
    mlp_norm: "layer_norm2",
};

pub(super) struct Config {
    pub encoder: EncoderConfig,
    pub patch_size: usize,
    /// The patches on a side of the square that has a learned embedding for each position.
    side: usize,
    /// For each channel, what a byte is multiplied by, and what is then added.
    levels: [(f32, f32); 3],
}

impl Config {
    /// A channel's value is `(byte × scale − mean) / deviation`.
    pub fn new(
        config: &Fields,
        defaults: &[(&str, usize)],
        scale: f32,
        [means, deviations]: [[f32; 3]; 2],
    ) -> Result<Self, Problem> {
        let fields = with_defaults(config.get("vision_config")?.unwrap_or_default(), defaults);
        let patch_size = fields.size("patch_size", None, MAX_PATCH_SIZE)?;
        let side = fields.size("image_size", None, MAX_SIDE)? / patch_size;
        if side == 0 {
            return Err("`image_size` is less than `patch_size`".into());
        }
        let levels = [0, 1, 2].map(|at| (scale / deviations[at], -means[at] / deviations[at]));
        if !levels.iter().all(|(a, b)| a.is_finite() && b.is_finite()) {
            return Err("its standard deviations of pixels must be above 0".into());
        }
        Ok(Self {
            encoder: EncoderConfig::from_json(&fields, Norms::Before)?,
            patch_size,
            side,
            levels,
        })
    }

    /// The convolution that embeds patches is a product, since they do not overlap.
    pub fn flatten_kernel(&self, prefix: &str, tensors: &mut Tensors) {
        let (outputs, patch) = (self.encoder.hidden_size, self.patch_size);
        let kernel = tensors.get_mut(&format!("{prefix}embeddings.patch_embedding.weight"));
        if let Some(kernel) = kernel.filter(|kernel| kernel.shape == [outputs, 3, patch, patch]) {
            kernel.shape = vec![outputs, 3 * patch * patch];
        }
    }
}

/// The patches in a tile.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    pub rows: usize,
    pub columns: usize,
}

/// Makes a tile's rows for the decoder out of SigLIP's row for each patch.
pub(super) trait Connector: Send + Sync {
    fn connect(&self, x: &Tensor, grid: Grid) -> Computed<Tensor>;
}

pub(super) struct Siglip<C> {
    config: Config,
    patch_embedding: Dense,
    position_embedding: Linear,
    encoder: Encoder,
    final_norm: LayerNorm,
    connector: C,
    backend: Backend,
}

impl<C> Siglip<C> {
    pub fn load(
        config: Config,
        weights: &Weights<'_>,
        prefix: &str,
        connector: C,
    ) -> Result<Self, Error> {
        let name = |name| format!("{prefix}{name}");
        let (hidden, epsilon) = (config.encoder.hidden_size, config.encoder.norm_epsilon);
        let (inputs, positions) = (3 * config.patch_size.pow(2), config.side.pow(2));
        let table = name("embeddings.position_embedding.weight");
        Ok(Self {
            patch_embedding: weights.dense(&name("embeddings.patch_embedding"), hidden, inputs)?,
            position_embedding: weights.table(&table, positions, hidden)?,
            encoder: Encoder::load(&config.encoder, weights, &name("encoder.layers"), &NAMES)?,
            final_norm: weights.layer_norm(&name("post_layernorm"), hidden, epsilon)?,
            backend: weights.backend().clone(),
            connector,
            config,
        })
    }

    fn embed(&self, pixels: &RgbImage, grid: Grid) -> Computed<Tensor> {
        let (patch, side) = (self.config.patch_size, self.config.side);
        let (width, pixels) = (pixels.width() as usize, pixels.as_chunks::<3>().0);
        let count = grid.rows * grid.columns;
        let mut values = Vec::with_capacity(count * 3 * patch * patch);
        let mut positions = Vec::with_capacity(count);
        let across = nearest_positions(grid.columns, side);
        for (row, down) in nearest_positions(grid.rows, side).into_iter().enumerate() {
            for (column, across) in across.iter().enumerate() {
                positions.push((down * side + across) as u32);
                for (channel, (scale, shift)) in self.config.levels.into_iter().enumerate() {
                    for y in row * patch..(row + 1) * patch {
                        let line = &pixels[y * width + column * patch..][..patch];
                        values.extend(
                            line.iter()
                                .map(|rgb| f32::from(rgb[channel]) * scale + shift),
                        );
                    }
                }
            }
        }
        let patches = Tensor::from_vec(values, (count, 3 * patch * patch), self.backend.device())?;
        let placed = self.position_embedding.rows(&positions)?;
        self.patch_embedding.add_to(placed, &patches)
    }
}

/// For each of `count` patches in a line, which of `side` learned positions it starts in. Where
/// it starts just on a boundary, the roundings decide, so they are those of the publishers' code.
fn nearest_positions(count: usize, side: usize) -> Vec<usize> {
    let (step, width) = (1.0 / count as f32, 1.0 / side as f64);
    let boundaries = (1..side).map(|index| (index as f64 * width) as f32);
    let boundaries: Vec<_> = boundaries.collect();
    let position = |index| boundaries.partition_point(|&boundary| boundary <= index as f32 * step);
    (0..count).map(position).collect()
}

impl<C: Connector> Tower for Siglip<C> {
    fn slices(&self) -> usize {
        self.encoder.layers() + 1
    }

    fn slice(&self, index: usize, pixels: &RgbImage, x: Option<Tensor>) -> Computed<Tensor> {
        let grid = Grid {
            rows: pixels.height() as usize / self.config.patch_size,
            columns: pixels.width() as usize / self.config.patch_size,
        };
        let x = match x {
            Some(x) => x,
            None if index == 0 => self.embed(pixels, grid)?,
            None => return Err(Fault::msg("a tile skipped a slice of the tower")),
        };
        match index < self.encoder.layers() {
            true => self.encoder.layer(index, x, &[grid.rows * grid.columns]),
            false => self.connector.connect(&self.final_norm.forward(&x)?, grid),
        }
    }
}

impl<C> Drop for Siglip<C> {
    fn drop(&mut self) {
        self.backend.prepare_to_free();
    }
}

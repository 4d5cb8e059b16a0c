//! Rotary position embedding, which pairs each dimension with the one half a head later.

use candle_core::{Result, Tensor, bail};

use super::custom;
use crate::{
    Backend,
    gpu::{self, Slot},
};

/// The frequencies at which the pairs of a head turn.
pub struct Rope {
    backend: Backend,
    frequencies: Vec<f32>,
    /// A copy for the fused kernel.
    on_device: Tensor,
}

/// The angles of one batch, which every layer uses.
pub struct Rotation<'a> {
    rope: &'a Rope,
    /// For each token, the cosines and then the sines. The fused kernel takes only its position.
    turns: Tensor,
}

impl Rope {
    /// Takes the radians per position of each pair.
    pub fn new(backend: &Backend, frequencies: Vec<f32>) -> Result<Self> {
        Ok(Self {
            on_device: Tensor::new(&*frequencies, backend.device())?,
            backend: backend.clone(),
            frequencies,
        })
    }

    /// The rotation for tokens at these positions. It may overwrite the last one.
    pub fn at(&self, positions: impl Iterator<Item = usize>) -> Result<Rotation<'_>> {
        if let Some(buffers) = self.backend.fused() {
            let positions = positions.map(|position| position as u32);
            let positions = Tensor::from_iter(positions, buffers.device())?;
            let turns = buffers.hold(Slot::Positions, &positions)?;
            return Ok(Rotation { rope: self, turns });
        }
        let mut turns = Vec::new();
        for position in positions {
            let angles = self
                .frequencies
                .iter()
                .map(|frequency| position as f32 * frequency);
            turns.extend(angles.clone().map(f32::cos).chain(angles.map(f32::sin)));
        }
        let turns = Tensor::from_vec(
            turns,
            ((), 2 * self.frequencies.len()),
            self.backend.device(),
        )?;
        let turns = match self.backend.padded() {
            Some(buffers) => buffers.hold(Slot::Positions, &turns)?,
            None => turns,
        };
        Ok(Rotation { rope: self, turns })
    }
}

impl Rotation<'_> {
    /// Rotates the first `heads` heads of each row. The storage of `x` may be reused.
    #[allow(unsafe_code)]
    pub fn apply(&self, x: Tensor, heads: usize) -> Result<Tensor> {
        let (tokens, head_dim) = (self.turns.dim(0)?, 2 * self.rope.frequencies.len());
        let (rows, width) = x.dims2()?;
        let rotated = heads * head_dim;
        if rows != tokens || width < rotated {
            bail!("expected {tokens} rows of at least {rotated} values, found {rows} of {width}");
        }
        if self.rope.backend.runs_kernels() {
            // SAFETY: the shape was checked.
            unsafe { gpu::rowwise::rotate(&x, heads, &self.turns, &self.rope.on_device) }?;
            return Ok(x);
        }
        if let Some(cpu) = self.rope.backend.tuned() {
            let x = x.contiguous()?;
            custom::read(&self.turns, |turns| {
                custom::update(&x, |rows| cpu.rotate(rows, width, heads, turns, head_dim))
            })??;
            return Ok(x);
        }
        let half = |start| self.turns.narrow(1, start, head_dim / 2)?.contiguous();
        let front = x
            .narrow(1, 0, rotated)?
            .contiguous()?
            .reshape((1, rows, heads, head_dim))?;
        let front = candle_nn::rotary_emb::rope_thd(&front, &half(0)?, &half(head_dim / 2)?)?;
        let rest = x.narrow(1, rotated, width - rotated)?.contiguous()?;
        Tensor::cat(&[front.reshape((rows, rotated))?, rest], 1)
    }
}

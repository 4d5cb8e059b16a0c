//! Rotary position embedding, which pairs each dimension with the one half a head later.

use candle_core::{Result, Tensor, bail};

use super::custom;
use crate::Backend;

/// The frequencies at which the pairs of a head turn.
pub struct Rope {
    backend: Backend,
    frequencies: Vec<f32>,
}

/// The angles of one batch, which every layer uses.
pub struct Rotation<'a> {
    backend: &'a Backend,
    /// For each token, the cosines and then the sines.
    turns: Tensor,
}

impl Rope {
    /// Takes the radians per position of each pair.
    pub fn new(backend: &Backend, frequencies: Vec<f32>) -> Self {
        Self {
            backend: backend.clone(),
            frequencies,
        }
    }

    /// The rotation for tokens at these positions.
    pub fn at(&self, positions: impl Iterator<Item = usize>) -> Result<Rotation<'_>> {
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
        Ok(Rotation {
            backend: &self.backend,
            turns,
        })
    }
}

impl Rotation<'_> {
    /// Rotates the first `heads` heads of each row. The storage of `x` may be reused.
    pub fn apply(&self, x: Tensor, heads: usize) -> Result<Tensor> {
        let (tokens, head_dim) = self.turns.dims2()?;
        let (rows, width) = x.dims2()?;
        let rotated = heads * head_dim;
        if rows != tokens || width < rotated {
            bail!("expected {tokens} rows of at least {rotated} values, found {rows} of {width}");
        }
        if let Some(cpu) = self.backend.tuned() {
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

//! Rotary position embedding. Of the dimensions that turn, each in the first half pairs with the
//! one at its place in the second.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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
    head_dim: usize,
    gain: f32,
    /// Keeps its angles apart from those of a model's other frequencies.
    number: usize,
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
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Ok(Self {
            on_device: Tensor::new(&*frequencies, backend.device())?,
            backend: backend.clone(),
            head_dim: 2 * frequencies.len(),
            frequencies,
            gain: 1.0,
            number: MADE.fetch_add(1, Relaxed),
        })
    }

    /// For heads of this length, of which only the first dimensions turn.
    pub fn within(self, head_dim: usize) -> Result<Self> {
        if head_dim < 2 * self.frequencies.len() {
            bail!(
                "a head of {head_dim} has no {} pairs",
                self.frequencies.len()
            );
        }
        Ok(Self { head_dim, ..self })
    }

    /// Also multiplies the dimensions that turn.
    pub fn with_gain(self, gain: f32) -> Self {
        Self { gain, ..self }
    }

    /// The rotation for tokens at these positions. It may overwrite the last one.
    pub fn at(&self, positions: impl Iterator<Item = usize>) -> Result<Rotation<'_>> {
        if let Some(buffers) = self.backend.fused() {
            let positions = positions.map(|position| position as u32);
            let positions = Tensor::from_iter(positions, buffers.device())?;
            let turns = buffers.hold(Slot::Positions, &positions)?;
            return Ok(Rotation { rope: self, turns });
        }
        self.at_two(positions.map(|position| [position; 2]))
    }

    /// For tokens with two positions, one for each half of the pairs. This has no fused form.
    pub fn at_two(&self, positions: impl Iterator<Item = [usize; 2]>) -> Result<Rotation<'_>> {
        if self.backend.runs_kernels() {
            bail!("the fused kernels take one position for each token");
        }
        let (mut turns, half) = (Vec::new(), self.frequencies.len() / 2);
        for positions in positions {
            let pairs = self.frequencies.iter().enumerate();
            let angles =
                pairs.map(|(pair, rate)| positions[usize::from(pair >= half)] as f32 * rate);
            let both = angles.clone().map(f32::cos).chain(angles.map(f32::sin));
            turns.extend(both.map(|part| part * self.gain));
        }
        let turns = Tensor::from_vec(
            turns,
            ((), 2 * self.frequencies.len()),
            self.backend.device(),
        )?;
        let turns = match self.backend.padded() {
            Some(buffers) => buffers.hold(Slot::Turns(self.number), &turns)?,
            None => turns,
        };
        Ok(Rotation { rope: self, turns })
    }
}

impl Rotation<'_> {
    /// Rotates the first `heads` heads of each row. The storage of `x` may be reused.
    #[allow(unsafe_code)]
    pub fn apply(&self, x: Tensor, heads: usize) -> Result<Tensor> {
        let (rope, tokens) = (self.rope, self.turns.dim(0)?);
        let (head_dim, pairs) = (rope.head_dim, rope.frequencies.len());
        let (rows, width) = x.dims2()?;
        let rotated = heads * head_dim;
        if rows != tokens || width < rotated {
            bail!("expected {tokens} rows of at least {rotated} values, found {rows} of {width}");
        }
        if rope.backend.runs_kernels() {
            // SAFETY: the shape was checked.
            unsafe {
                gpu::rowwise::rotate(&x, heads, head_dim, &self.turns, &rope.on_device, rope.gain)
            }?;
            return Ok(x);
        }
        if let Some(cpu) = rope.backend.tuned() {
            let x = x.contiguous()?;
            custom::read(&self.turns, |turns| {
                custom::update(&x, |rows| {
                    cpu.rotate(rows, width, heads, head_dim, turns, pairs)
                })
            })??;
            return Ok(x);
        }
        let half = |start| self.turns.narrow(1, start, pairs)?.contiguous();
        let front = x
            .narrow(1, 0, rotated)?
            .reshape((1, rows, heads, head_dim))?;
        let turning = front.narrow(3, 0, 2 * pairs)?.contiguous()?;
        let mut turned = candle_nn::rotary_emb::rope_thd(&turning, &half(0)?, &half(pairs)?)?;
        if head_dim > 2 * pairs {
            let still = front
                .narrow(3, 2 * pairs, head_dim - 2 * pairs)?
                .contiguous()?;
            turned = Tensor::cat(&[turned, still], 3)?;
        }
        let rest = x.narrow(1, rotated, width - rotated)?.contiguous()?;
        Tensor::cat(&[turned.reshape((rows, rotated))?, rest], 1)
    }
}

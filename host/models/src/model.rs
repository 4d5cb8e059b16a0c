//! What the engine needs of a model.

use candle_core::{Device, Tensor};
use sconce_kernels::Backend;

use crate::{Error, Input};

pub use sconce_kernels::PAGE_TOKENS;

/// One sequence's share of a batch: a run of tokens whose predecessors are already in its pages.
#[derive(Debug, Clone, Copy)]
pub struct Chunk<'a> {
    /// The sequence from its first token to the end of this run.
    pub tokens: &'a [u32],
    /// The position of the first token to compute.
    pub start: usize,
    /// How many of the sequence's tokens are its prompt. May be more than `tokens` holds.
    pub prompt_len: usize,
    /// The KV page for each [`PAGE_TOKENS`] positions of `tokens`.
    pub pages: &'a [u32],
    /// How many of the run's last tokens need logits.
    pub outputs: usize,
    /// The tiles of images, in order. Those that reach into this run have been encoded.
    pub embeddings: &'a [crate::Embedded],
}

/// A language model that keeps its state in pages which the engine hands out.
pub trait Model: Send {
    /// The length of a row of logits.
    fn vocab_size(&self) -> usize;

    /// The most positions that the model can attend to.
    fn context_length(&self) -> usize;

    /// Says that no sequence will be longer than this. Called before [`Model::reserve_pages`].
    fn limit_context(&mut self, _length: usize) -> Result<(), Error> {
        Ok(())
    }

    /// Whether a prompt's tokens see the later ones too. A sequence's first chunk must then hold its
    /// whole prompt, and no page may come from another sequence.
    fn needs_whole_prompt(&self) -> bool {
        false
    }

    /// The memory that one page takes, over all layers.
    fn page_bytes(&self) -> usize;

    /// Makes room for pages `0..count`. Called once, before the first [`Model::forward`].
    fn reserve_pages(&mut self, count: usize) -> Result<(), Error>;

    /// Computes a batch. Returns the rows of logits that the chunks asked for, end to end.
    fn forward(&mut self, batch: &[Chunk<'_>]) -> Result<Vec<f32>, Error>;

    /// Whether it keeps what it knows of each sequence itself, and nothing in the pages. Then no
    /// pages are shared, and no tokens are guessed, since it could not take them back. It may still
    /// be asked again for a sequence's last token alone, after a grammar's mask came late.
    fn has_own_state(&self) -> bool {
        false
    }

    /// Tells a model with state of its own which sequences still hold pages, by the first of each.
    fn retain(&mut self, _first_pages: &[u32]) {}

    /// How many of the last tokens it reads, if it reads them afresh for each new one. A longer
    /// prompt cannot be scored, as that would take a run for each of its tokens.
    fn window(&self) -> Option<usize> {
        None
    }

    /// A vector for each input to embed, and one logit for each to rank. Only a model with those
    /// among its [`tasks`](crate::ModelInfo::tasks) has this.
    fn encode(&mut self, _inputs: &[Input]) -> Result<Vec<Vec<f32>>, Error> {
        Err(candle_core::Error::msg("the model neither embeds nor ranks").into())
    }

    /// Where the model computes, if it does so in tensors.
    fn backend(&self) -> Option<&Backend> {
        None
    }

    /// As [`Model::forward`], but the logits stay on the device, as a matrix of `f32`. The next
    /// batch may overwrite them.
    fn forward_on_device(&mut self, batch: &[Chunk<'_>]) -> Result<Tensor, Error> {
        let logits = self.forward(batch)?;
        let shape = (logits.len() / self.vocab_size(), self.vocab_size());
        let device = self.backend().map_or(&Device::Cpu, Backend::device);
        Ok(Tensor::from_vec(logits, shape, device)?)
    }
}

//! The model at work: embeddings, the encoder and the head.

use sconce_kernels::{Backend, LayerNorm, Linear};

use super::BertFiles;
use super::head::Head;
use crate::encoder::{Encoder, Weights};
use crate::{Chunk, Error, Input, LoadOptions, Model};

pub(super) struct Bert {
    vocab_size: usize,
    max_tokens: usize,
    words: Linear,
    positions: Linear,
    first_position: u32,
    token_types: Option<Linear>,
    norm: LayerNorm,
    encoder: Encoder,
    head: Head,
    /// Dropped last, since it then gives back the device's memory.
    backend: Backend,
}

impl Bert {
    pub fn load(
        files: &BertFiles,
        max_tokens: usize,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        let (config, family) = (&files.config, files.config.family);
        let (width, epsilon) = (config.encoder.hidden_size, config.encoder.norm_epsilon);
        let weights = Weights::new(&options.backend, &files.folder, &files.body);
        let table = |name: &str, rows| {
            weights.table(&format!("embeddings.{name}_embeddings.weight"), rows, width)
        };
        let token_types = (config.token_types > 0).then(|| table("token_type", config.token_types));
        let model = Self {
            vocab_size: config.vocab_size,
            max_tokens,
            words: table("word", config.vocab_size)?,
            positions: table("position", config.positions)?,
            first_position: config.first_position as u32,
            token_types: token_types.transpose()?,
            norm: weights.layer_norm("embeddings.LayerNorm", width, epsilon)?,
            encoder: Encoder::load(&config.encoder, &weights, family.layers, &family.names)?,
            head: files.head.load(&options.backend)?,
            backend: options.backend.clone(),
        };
        // Another thread may compute.
        model.backend.device().synchronize()?;
        Ok(model)
    }
}

impl Model for Bert {
    fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    fn context_length(&self) -> usize {
        self.max_tokens
    }

    fn page_bytes(&self) -> usize {
        0
    }

    fn reserve_pages(&mut self, _count: usize) -> Result<(), Error> {
        Ok(())
    }

    fn forward(&mut self, _batch: &[Chunk<'_>]) -> Result<Vec<f32>, Error> {
        Err(candle_core::Error::msg("an encoder does not generate").into())
    }

    fn encode(&mut self, inputs: &[Input]) -> Result<Vec<Vec<f32>>, Error> {
        let lens: Vec<usize> = inputs.iter().map(|input| input.tokens.len()).collect();
        let tokens: Vec<u32> = inputs
            .iter()
            .flat_map(|input| &input.tokens)
            .copied()
            .collect();
        let positions_of = |&len: &usize| (self.first_position..).take(len);
        let positions: Vec<u32> = lens.iter().flat_map(positions_of).collect();

        let mut x = self.words.rows(&tokens)?;
        if let Some(table) = &self.token_types {
            // A model with one type was trained with it for both texts of a pair.
            let last = table.outputs() as u32 - 1;
            let types = inputs.iter().flat_map(|input| &input.types);
            let types: Vec<u32> = types.map(|&kind| u32::from(kind).min(last)).collect();
            x = (x + table.rows(&types)?)?;
        }
        let x = self
            .norm
            .forward(&(x + self.positions.rows(&positions)?)?)?;
        Ok(self.head.forward(&self.encoder.forward(x, &lens)?, &lens)?)
    }
}

impl Drop for Bert {
    fn drop(&mut self) {
        self.backend.prepare_to_free();
    }
}

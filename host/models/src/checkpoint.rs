//! A model's weights, whichever format their files have.

mod config;
mod rope;
mod safetensors;
mod tensor;
mod weight;

use std::collections::HashMap;
use std::path::Path;

use sconce_kernels::{Format, RawMatrix};

pub(crate) use config::{DecoderConfig, MAX_CONTEXT_LENGTH, MAX_VOCAB_SIZE};
pub(crate) use safetensors::{INDEX_FILE, SINGLE_FILE, read_folder, shard_names};
pub(crate) use tensor::{Tensor, Tensors};
use weight::Layout;
pub(crate) use weight::{LayerWeight, Weight};

use crate::error::{Error, InFile, quoted};
use crate::fields::Fields;
use crate::{LoadOptions, files, gguf};

/// Where each of a decoder's weights is. Every one is known to be there, whole, in the right shape.
pub(crate) struct Checkpoint {
    weights: HashMap<Weight, Tensor>,
    layout: Layout,
    head_dim: usize,
}

impl Checkpoint {
    /// Opens a folder with `config.json` and safetensors files.
    pub(crate) fn from_folder(folder: &Path) -> Result<(DecoderConfig, Self), Error> {
        let path = folder.join("config.json");
        let fields: Fields = files::read_json(&path)?;
        DecoderConfig::from_json(&fields).in_file(&path)?;
        Self::from_tensors(folder, &fields, read_folder(folder)?)
    }

    /// Takes a text model's settings and tensors, which may be part of a larger model's.
    pub(crate) fn from_tensors(
        folder: &Path,
        fields: &Fields,
        tensors: Tensors,
    ) -> Result<(DecoderConfig, Self), Error> {
        let path = folder.join("config.json");
        let config = DecoderConfig::from_json(fields).in_file(&path)?;
        let may_tie = fields.flag("tie_word_embeddings").in_file(&path)?;
        let checkpoint = Self::new(folder, &config, Layout::Hub, tensors, may_tie)?;
        Ok((config, checkpoint))
    }

    /// Takes the tensors of a GGUF file and its siblings.
    pub(crate) fn from_gguf(
        path: &Path,
        metadata: &gguf::Metadata,
        mut tensors: Tensors,
    ) -> Result<(DecoderConfig, Self), Error> {
        let embedding = tensors.get(&Weight::Embedding.name(Layout::Gguf));
        let embedding_rows = embedding.and_then(|tensor| tensor.shape.first().copied());
        let mut config =
            DecoderConfig::from_gguf(&metadata.fields, embedding_rows).in_file(path)?;
        // Llama 3's scaling is stored as one divisor for each frequency.
        if let Some(divisors) = tensors.remove("rope_freqs.weight") {
            let divisors = divisors.read(1, config.head_dim / 2)?.to_f32();
            rope::divide(&mut config.rope_frequencies, divisors).in_file(path)?;
        }
        let checkpoint = Self::new(path, &config, Layout::Gguf, tensors, true)?;
        Ok((config, checkpoint))
    }

    /// Holds the tensors against the configuration, so that its sizes are bounded by real files.
    fn new(
        path: &Path,
        config: &DecoderConfig,
        layout: Layout,
        mut tensors: Tensors,
        may_tie: bool,
    ) -> Result<Self, Error> {
        let mut weights = HashMap::new();
        for weight in Weight::all(config.layers) {
            let name = weight.name(layout);
            match tensors.remove(&name) {
                Some(tensor) => {
                    let (rows, columns) = weight.shape(config);
                    tensor.check_shape(rows, columns)?;
                    weights.insert(weight, tensor);
                }
                None if weight == Weight::Output && may_tie => {}
                None => {
                    return Err(Error::file(
                        path,
                        format!("it lacks the tensor {}", quoted(&name)),
                    ));
                }
            }
        }
        if let Some(name) = tensors.keys().find(|name| layout.affects_output(name)) {
            let problem = format!(
                "the tensor {} is not supported: a plain Llama model of this size has no such \
                 weight",
                quoted(name)
            );
            return Err(Error::file(path, problem));
        }
        Ok(Self {
            weights,
            layout,
            head_dim: config.head_dim,
        })
    }

    /// Only [`Weight::Output`] can be absent, when it is tied to the embedding.
    pub(crate) fn has(&self, weight: Weight) -> bool {
        self.weights.contains_key(&weight)
    }

    /// Reads a weight of the given shape, with its rows in the hub's order.
    pub(crate) fn read(
        &self,
        weight: Weight,
        rows: usize,
        columns: usize,
    ) -> Result<RawMatrix, Error> {
        let absent = || candle_core::Error::msg(format!("the model has no weight {weight:?}"));
        let tensor = self.weights.get(&weight).ok_or_else(absent)?;
        let matrix = tensor.read(rows, columns)?;
        match (self.layout, weight) {
            (Layout::Gguf, Weight::Layer(_, LayerWeight::Query | LayerWeight::Key)) => {
                pairs_to_halves(&matrix, self.head_dim)
            }
            _ => Ok(matrix),
        }
    }

    pub(crate) fn architecture(&self) -> &'static str {
        config::ARCHITECTURE
    }

    pub(crate) fn parameters(&self) -> u64 {
        self.weights.values().map(Tensor::elements).sum()
    }

    /// What `--quantize` makes of one weight.
    pub(crate) fn format(&self, weight: Weight, quantize: Option<Format>) -> Format {
        let Tensor { format, shape, .. } = &self.weights[&weight];
        let (Some(wanted), &[_, columns], false) = (quantize, &shape[..], format.is_quantized())
        else {
            return *format;
        };
        let choices = match weight {
            // Errors here go straight into the logits.
            Weight::Embedding | Weight::Output => [Format::Q8_0; 2],
            // Rows that are not whole blocks of 256 take the nearest format with smaller ones.
            _ => [wanted, Format::Q5_0],
        };
        let fits = |format: &Format| format.row_bytes(columns).is_some();
        choices.into_iter().find(fits).unwrap_or(*format)
    }

    pub(crate) fn bytes_in_memory(&self, options: &LoadOptions) -> usize {
        let sizes = self.weights.iter().map(|(&weight, tensor)| {
            let format = self.format(weight, options.quantize);
            options
                .backend
                .weight_bytes(format, tensor.elements() as usize)
        });
        sizes.sum()
    }

    /// The format that holds the most weights.
    pub(crate) fn main_format(&self, quantize: Option<Format>) -> Format {
        let elements_in = |format: &Format| -> u64 {
            let weights = self.weights.iter();
            let alike = weights.filter(|(weight, _)| self.format(**weight, quantize) == *format);
            alike.map(|(_, tensor)| tensor.elements()).sum()
        };
        Format::ALL
            .into_iter()
            .max_by_key(elements_in)
            .unwrap_or(Format::F32)
    }
}

/// GGUF puts the two rows that RoPE rotates together side by side. The hub has them half a head
/// apart.
fn pairs_to_halves(matrix: &RawMatrix, head_dim: usize) -> Result<RawMatrix, Error> {
    let row_bytes = matrix.bytes().len() / matrix.rows();
    let mut bytes = Vec::with_capacity(matrix.bytes().len());
    for head in matrix.bytes().chunks_exact(head_dim * row_bytes) {
        for half in 0..2 {
            for row in head.chunks_exact(row_bytes).skip(half).step_by(2) {
                bytes.extend_from_slice(row);
            }
        }
    }
    Ok(RawMatrix::new(
        matrix.format(),
        matrix.rows(),
        matrix.columns(),
        bytes,
    )?)
}

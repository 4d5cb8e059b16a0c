//! A model's weights, whichever format their files have.

mod config;
mod dialects;
mod family;
mod finder;
mod folder;
mod names;
mod pickle;
mod rope;
mod safetensors;
mod settings;
mod slice;
mod tensor;
mod torch;
mod weight;

use std::collections::HashMap;
use std::path::Path;

use sconce_kernels::{Format, RawMatrix};

pub(crate) use config::{Block, DecoderConfig, Infill, MAX_CONTEXT_LENGTH, MAX_VOCAB_SIZE};
pub(crate) use family::NormKind;
use family::{Family, Pairs};
pub(crate) use folder::{INDEX_FILE, SINGLE_FILE, read_folder, shard_names};
use settings::Settings;
use slice::Slice;
pub(crate) use tensor::{Tensor, Tensors};
pub(crate) use weight::{Part, Weight};

use crate::error::{Error, InFile};
use crate::fields::Fields;
use crate::{LoadOptions, gguf};

/// Where each of a decoder's weights is. Every one is known to be there, whole, in the right shape.
pub(crate) struct Checkpoint {
    family: &'static Family,
    weights: HashMap<Weight, Stored>,
    layout: Layout,
    /// For each row of a query or key head as RoPE wants it, its row in the file.
    head_order: Option<Vec<usize>>,
}

struct Stored {
    values: Slice,
    bias: Option<Slice>,
}

/// A convention for naming and ordering weights.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Layout {
    Hub,
    Gguf,
}

impl Checkpoint {
    /// Takes a text model's settings and tensors, which may be part of a larger model's.
    pub(crate) fn from_tensors(
        folder: &Path,
        fields: &Fields,
        tensors: Tensors,
    ) -> Result<(DecoderConfig, Self), Error> {
        let config = DecoderConfig::from_json(fields).in_file(&folder.join("config.json"))?;
        let unnest = |(name, tensor): (String, Tensor)| {
            let plain = names::NESTED
                .iter()
                .find_map(|(outer, inner)| Some(format!("{inner}{}", name.strip_prefix(outer)?)));
            (plain.unwrap_or(name), tensor)
        };
        Self::new(
            folder,
            config,
            Layout::Hub,
            tensors.into_iter().map(unnest).collect(),
        )
    }

    /// Takes the tensors of a GGUF file and its siblings.
    pub(crate) fn from_gguf(
        path: &Path,
        metadata: &gguf::Metadata,
        mut tensors: Tensors,
    ) -> Result<(DecoderConfig, Self), Error> {
        let mut settings = Settings::from_gguf(metadata).in_file(path)?;
        let fields = &mut settings.fields;
        // Many files do not state the vocabulary's size, which is then the embedding's.
        if fields.value("vocab_size").is_none() {
            let embedding = tensors.get("token_embd.weight");
            fields.set(
                "vocab_size",
                embedding.and_then(|tensor| tensor.shape.first().copied()),
            );
        }
        for length in ["long", "short"] {
            if let Some(tensor) = tensors.remove(&format!("rope_factors_{length}.weight")) {
                let factors = tensor.read(1, config::MAX_HEAD_DIM.min(tensor.bytes / 4))?;
                let scaling = &mut fields.0["rope_scaling"];
                scaling["rope_type"] = "longrope".into();
                scaling[format!("{length}_factor")] = factors.to_f32().into();
            }
        }
        let mut config = DecoderConfig::new(&settings).in_file(path)?;
        // Llama 3's scaling is stored as one divisor for each frequency.
        if let Some(rope) = config.ropes.first_mut()
            && let Some(divisors) = tensors.remove("rope_freqs.weight")
        {
            let divisors = divisors.read(1, rope.frequencies.len())?.to_f32();
            rope::divide(&mut rope.frequencies, divisors).in_file(path)?;
        }
        Self::new(path, config, Layout::Gguf, tensors)
    }

    fn new(
        path: &Path,
        config: DecoderConfig,
        layout: Layout,
        tensors: Tensors,
    ) -> Result<(DecoderConfig, Self), Error> {
        let checkpoint = Self {
            family: config.family,
            weights: finder::find_all(path, &config, layout, tensors)?,
            layout,
            head_order: head_order(&config, layout),
        };
        Ok((config, checkpoint))
    }

    pub(crate) fn has(&self, weight: Weight) -> bool {
        self.weights.contains_key(&weight)
    }

    /// Reads a weight as the decoder wants it, in the format that `--quantize` makes of it.
    pub(crate) fn read(
        &self,
        weight: Weight,
        quantize: Option<Format>,
    ) -> Result<RawMatrix, Error> {
        let matrix = self.in_order(weight, self.stored(weight)?.values.read()?)?;
        if weight.part.is_norm()
            && (self.family.norm, self.layout) == (NormKind::RmsFromZero, Layout::Hub)
        {
            let bytes = matrix
                .to_f32()
                .into_iter()
                .flat_map(|x| (x + 1.0).to_le_bytes());
            return Ok(RawMatrix::new(
                Format::F32,
                matrix.rows(),
                1,
                bytes.collect(),
            )?);
        }
        Ok(match self.format(weight, quantize) {
            format if format == matrix.format() => matrix,
            format => matrix.quantize(format)?,
        })
    }

    pub(crate) fn read_bias(&self, weight: Weight) -> Result<Option<RawMatrix>, Error> {
        let bias = self.stored(weight)?.bias.as_ref();
        bias.map(|bias| self.in_order(weight, bias.read()?))
            .transpose()
    }

    fn stored(&self, weight: Weight) -> Result<&Stored, Error> {
        let absent = || candle_core::Error::msg(format!("the model has no {weight:?}"));
        Ok(self.weights.get(&weight).ok_or_else(absent)?)
    }

    /// Scores do not depend on the order within a head, if queries and keys agree on it.
    fn in_order(&self, weight: Weight, matrix: RawMatrix) -> Result<RawMatrix, Error> {
        let (Some(order), Part::Query | Part::Key) = (&self.head_order, weight.part) else {
            return Ok(matrix);
        };
        let row_bytes = matrix.bytes().len() / matrix.rows();
        let mut bytes = Vec::with_capacity(matrix.bytes().len());
        for head in matrix.bytes().chunks_exact(order.len() * row_bytes) {
            for row in order {
                bytes.extend_from_slice(&head[row * row_bytes..][..row_bytes]);
            }
        }
        Ok(RawMatrix::new(
            matrix.format(),
            matrix.rows(),
            matrix.columns(),
            bytes,
        )?)
    }

    pub(crate) fn architecture(&self) -> &'static str {
        self.family.name
    }

    pub(crate) fn parameters(&self) -> u64 {
        let slices = self
            .weights
            .values()
            .flat_map(|stored| stored.bias.iter().chain([&stored.values]));
        slices.map(|slice| slice.elements() as u64).sum()
    }

    /// What `--quantize` makes of one weight.
    fn format(&self, weight: Weight, quantize: Option<Format>) -> Format {
        let stored = &self.weights[&weight].values;
        let Some(wanted) = quantize.filter(|_| !stored.format.is_quantized()) else {
            return stored.format;
        };
        let choices = match weight.part {
            // An error here can tip a token to another expert.
            part if part.is_norm() || part == Part::Router => return stored.format,
            // Errors here go straight into the logits.
            Part::Embedding | Part::Output => [Format::Q8_0; 2],
            // Rows that are not whole blocks of 256 take the nearest format with smaller ones.
            _ => [wanted, Format::Q5_0],
        };
        let fits = |format: &Format| format.row_bytes(stored.columns()).is_some();
        choices.into_iter().find(fits).unwrap_or(stored.format)
    }

    pub(crate) fn bytes_in_memory(&self, options: &LoadOptions) -> usize {
        let sizes = self.weights.iter().map(|(&weight, stored)| {
            let format = self.format(weight, options.quantize);
            let bias = stored.bias.as_ref().map_or(0, Slice::elements);
            options
                .backend
                .weight_bytes(format, stored.values.elements())
                + bias * size_of::<f32>()
        });
        sizes.sum()
    }

    /// The format that holds the most weights.
    pub(crate) fn main_format(&self, quantize: Option<Format>) -> Format {
        let mut elements = HashMap::<Format, usize>::new();
        for (&weight, stored) in &self.weights {
            *elements.entry(self.format(weight, quantize)).or_default() += stored.values.elements();
        }
        let most = Format::ALL
            .into_iter()
            .max_by_key(|format| elements.get(format));
        most.unwrap_or(Format::F32)
    }
}

/// The kernels pair each of the first half of the dimensions that turn with one of the second.
fn head_order(config: &DecoderConfig, layout: Layout) -> Option<Vec<usize>> {
    let (dim, turning) = (config.head_dim, 2 * config.ropes.first()?.frequencies.len());
    match (config.family.pairs, layout) {
        (Pairs::Apart, _) | (Pairs::AdjacentInGguf, Layout::Hub) => None,
        (Pairs::Adjacent | Pairs::AdjacentInGguf, _) => {
            let [even, odd] = [0, 1].map(|first| (first..turning).step_by(2));
            Some(even.chain(odd).chain(turning..dim).collect())
        }
        (Pairs::TwoPositions, _) => {
            let quarters = [0, 2, 1, 3].map(|quarter| quarter * dim / 4..(quarter + 1) * dim / 4);
            Some(quarters.into_iter().flatten().collect())
        }
    }
}

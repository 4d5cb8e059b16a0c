//! The Llama decoder, for every device.

use candle_core::{DType, Device, Tensor};
use sconce_kernels::{
    Backend, GatedLinear, Heads, KvCache, Linear, RawMatrix, RmsNorm, Rope, Rotation, Run, Runs,
    Steps,
};

use crate::{
    Chunk, Error, LoadOptions, Model,
    checkpoint::{Checkpoint, DecoderConfig, LayerWeight, Weight},
};

pub(crate) struct Decoder {
    vocab_size: usize,
    context_length: usize,
    steps: Steps,
    rope: Rope,
    network: Network,
    /// Dropped last, since it then gives back the device's memory.
    backend: Backend,
}

struct Network {
    heads: Heads,
    embedding: Linear,
    layers: Vec<Layer>,
    final_norm: RmsNorm,
    /// `None` when it is tied to the embedding.
    output: Option<Linear>,
    cache: KvCache,
}

struct Layer {
    attention_norm: RmsNorm,
    qkv: Linear,
    attention_output: Linear,
    mlp_norm: RmsNorm,
    gate_up: GatedLinear,
    down: Linear,
}

impl Model for Decoder {
    fn vocab_size(&self) -> usize {
        self.vocab_size
    }

    fn context_length(&self) -> usize {
        self.context_length
    }

    fn page_bytes(&self) -> usize {
        KvCache::page_bytes(&self.backend, self.network.layers.len(), self.network.heads)
    }

    fn reserve_pages(&mut self, count: usize) -> Result<(), Error> {
        let (backend, network) = (&self.backend, &mut self.network);
        let steps = Steps::new(backend, count);
        network.cache = KvCache::new(backend, network.layers.len(), network.heads, steps.pages())?;
        self.steps = steps;
        // Another thread may compute.
        Ok(backend.device().synchronize()?)
    }

    fn forward(&mut self, batch: &[Chunk<'_>]) -> Result<Vec<f32>, Error> {
        let mut logits = self.forward_on_device(batch)?;
        if !logits.device().is_cpu() {
            // candle would fetch the whole of the buffer that they are in.
            logits = logits.force_contiguous()?;
        }
        Ok(logits.flatten_all()?.to_vec1()?)
    }

    fn backend(&self) -> Option<&Backend> {
        Some(&self.backend)
    }

    fn forward_on_device(&mut self, batch: &[Chunk<'_>]) -> Result<Tensor, Error> {
        let (mut tokens, mut wanted, mut runs) = (Vec::new(), Vec::new(), Vec::new());
        for chunk in batch {
            let new = &chunk.tokens[chunk.start..];
            tokens.extend_from_slice(new);
            wanted.extend((tokens.len() - chunk.outputs..tokens.len()).map(|row| row as u32));
            runs.push(Run {
                start: chunk.start,
                len: new.len(),
                pages: chunk.pages,
            });
        }
        let (network, rows, spare_page) =
            (&mut self.network, tokens.len(), self.steps.spare_page());
        let padded = !wanted.is_empty() && self.steps.pad(&mut runs, &spare_page);
        tokens.resize(runs.iter().map(|run| run.len).sum(), 0);
        let runs = network.cache.plan(runs)?;
        let rotation = self.rope.at(runs.positions())?;
        let x = network.embedding.rows(&tokens)?;
        let x = crate::vision::replace_rows(x, batch)?;

        let only = (wanted.len() < rows).then_some(&*wanted);
        if !padded {
            return Ok(network.logits(x, &rotation, &runs, only)?);
        }
        let logits = self
            .steps
            .run(&x, |x| network.logits(x, &rotation, &runs, None))?;
        Ok(match only {
            Some(wanted) => logits.index_select(&Tensor::new(wanted, x.device())?, 0)?,
            None => logits.narrow(0, 0, rows)?,
        })
    }
}

impl Network {
    /// The logits for each row of `x`, or `only` for some.
    fn logits(
        &mut self,
        mut x: Tensor,
        rotation: &Rotation<'_>,
        runs: &Runs<'_>,
        only: Option<&[u32]>,
    ) -> candle_core::Result<Tensor> {
        let output = self.output.as_ref().unwrap_or(&self.embedding);
        for (index, layer) in self.layers.iter().enumerate() {
            let qkv = layer.qkv.forward(&layer.attention_norm.forward(&x)?)?;
            let qkv = rotation.apply(qkv, self.heads.query + self.heads.kv)?;
            let mut attended = self.cache.attend(index, &qkv, runs)?;
            // Past the last keys and values, a row matters only for its logits.
            if let Some(wanted) = only.filter(|_| index + 1 == self.layers.len()) {
                if wanted.is_empty() {
                    return Tensor::zeros((0, output.outputs()), DType::F32, &Device::Cpu);
                }
                let rows = Tensor::new(wanted, x.device())?;
                (x, attended) = (x.index_select(&rows, 0)?, attended.index_select(&rows, 0)?);
            }
            x = layer.attention_output.add_to(x, &attended)?;
            let hidden = layer.gate_up.forward(&layer.mlp_norm.forward(&x)?)?;
            x = layer.down.add_to(x, &hidden)?;
        }
        output.forward(&self.final_norm.forward(&x)?)
    }
}

impl Drop for Decoder {
    /// Only a thread that has used a GPU can free its memory, and this may be any thread.
    fn drop(&mut self) {
        if let Err(error) = self.backend.device().synchronize() {
            tracing::warn!(%error, "the device failed while a model was unloaded");
        }
    }
}

impl Decoder {
    pub(crate) fn load(
        config: DecoderConfig,
        checkpoint: &Checkpoint,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        let heads = Heads {
            query: config.heads,
            kv: config.kv_heads,
            dim: config.head_dim,
        };
        let format = checkpoint.main_format(options.quantize);
        let backend = &options.backend.for_model(format, heads);
        let (hidden, inner) = (config.hidden_size, config.intermediate_size);
        let (query_width, kv_width) = (heads.query * heads.dim, heads.kv * heads.dim);

        let matrix = |weight, rows, columns| -> Result<RawMatrix, Error> {
            let stored = checkpoint.read(weight, rows, columns)?;
            Ok(match checkpoint.format(weight, options.quantize) {
                format if format == stored.format() => stored,
                format => stored.quantize(format)?,
            })
        };
        let linear = |weight, rows, columns| -> Result<Linear, Error> {
            Ok(Linear::new(backend, vec![matrix(weight, rows, columns)?])?)
        };
        let norm = |weight| -> Result<RmsNorm, Error> {
            let weight = checkpoint.read(weight, 1, hidden)?;
            Ok(RmsNorm::new(backend, &weight, config.norm_epsilon)?)
        };
        let layer = |index| -> Result<Layer, Error> {
            let of = |weight| Weight::Layer(index, weight);
            let qkv = vec![
                matrix(of(LayerWeight::Query), query_width, hidden)?,
                matrix(of(LayerWeight::Key), kv_width, hidden)?,
                matrix(of(LayerWeight::Value), kv_width, hidden)?,
            ];
            Ok(Layer {
                attention_norm: norm(of(LayerWeight::AttentionNorm))?,
                qkv: Linear::new(backend, qkv)?,
                attention_output: linear(of(LayerWeight::AttentionOutput), hidden, query_width)?,
                mlp_norm: norm(of(LayerWeight::MlpNorm))?,
                gate_up: GatedLinear::new(
                    backend,
                    matrix(of(LayerWeight::Gate), inner, hidden)?,
                    matrix(of(LayerWeight::Up), inner, hidden)?,
                )?,
                down: linear(of(LayerWeight::Down), hidden, inner)?,
            })
        };

        // A matrix is in memory twice while it is repacked, so the largest go first.
        let embedding = linear(Weight::Embedding, config.vocab_size, hidden)?;
        let untied = checkpoint.has(Weight::Output);
        let output = untied
            .then(|| linear(Weight::Output, config.vocab_size, hidden))
            .transpose()?;
        let network = Network {
            heads,
            embedding,
            layers: (0..config.layers).map(layer).collect::<Result<_, _>>()?,
            final_norm: norm(Weight::FinalNorm)?,
            output,
            cache: KvCache::new(backend, config.layers, heads, 0)?,
        };
        let rope = Rope::new(backend, config.rope_frequencies)?;
        // Another thread may compute.
        backend.device().synchronize()?;
        Ok(Self {
            vocab_size: config.vocab_size,
            context_length: config.context_length,
            steps: Steps::new(backend, 0),
            rope,
            network,
            backend: backend.clone(),
        })
    }
}

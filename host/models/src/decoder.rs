//! The one decoder, for every family and device.

mod infill;
mod layer;
mod parts;

use candle_core::{DType, Device, Tensor};
use sconce_kernels::{Backend, Heads, KvCache, Linear, Rope, Rotation, Run, Runs, Steps, soft_cap};

use crate::checkpoint::{Checkpoint, DecoderConfig, Part};
use crate::{Chunk, Error, LoadOptions, Model};
use layer::Layer;
use parts::{Loader, Norm};

pub(crate) struct Decoder {
    config: DecoderConfig,
    steps: Steps,
    ropes: Vec<Rope>,
    network: Network,
    /// Dropped last, since it then gives back the device's memory.
    backend: Backend,
}

struct Network {
    heads: Heads,
    embedding: Linear,
    layers: Vec<Layer>,
    final_norm: Norm,
    /// `None` when it is tied to the embedding.
    output: Option<Linear>,
    cache: KvCache,
}

impl Model for Decoder {
    fn vocab_size(&self) -> usize {
        self.config.vocab_size
    }

    fn context_length(&self) -> usize {
        self.config.context_length
    }

    fn limit_context(&mut self, length: usize) -> Result<(), Error> {
        self.ropes = ropes(&self.backend, &self.config, length)?;
        Ok(())
    }

    fn needs_whole_prompt(&self) -> bool {
        self.config.infill.is_some()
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
        let mut runs = network.cache.plan(runs)?;
        let rotations: Vec<_> = match self.config.infill {
            None => self
                .ropes
                .iter()
                .map(|rope| rope.at(runs.positions()))
                .collect(),
            Some(markers) => {
                let (prefixes, positions) = infill::arrange(markers, batch);
                runs = runs.with_prefixes(prefixes)?;
                self.ropes
                    .iter()
                    .map(|rope| rope.at_two(positions.iter().copied()))
                    .collect()
            }
        };
        let rotations = rotations.into_iter().collect::<Result<Vec<_>, _>>()?;
        let x = network.embedding.rows(&tokens)?;
        let x = match self.config.embedding_scale {
            Some(scale) => (x * f64::from(scale))?,
            None => x,
        };
        let x = crate::vision::replace_rows(x, batch)?;

        let only = (wanted.len() < rows).then_some(&*wanted);
        if !padded {
            let logits = network.logits(x, &rotations, &runs, only)?;
            return Ok(match self.config.logit_cap.filter(|_| !wanted.is_empty()) {
                // A model with a cap has no padded steps.
                Some(cap) => soft_cap(&self.backend, &logits, cap)?,
                None => logits,
            });
        }
        let logits = self
            .steps
            .run(&x, |x| network.logits(x, &rotations, &runs, None))?;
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
        rotations: &[Rotation<'_>],
        runs: &Runs<'_>,
        only: Option<&[u32]>,
    ) -> candle_core::Result<Tensor> {
        let output = self.output.as_ref().unwrap_or(&self.embedding);
        for (index, layer) in self.layers.iter().enumerate() {
            let mut normed = layer.normalize(&x)?;
            let qkv = layer.project(&normed, rotations)?;
            let mut attended = self.cache.attend_with(index, &qkv, runs, &layer.scoring)?;
            // Past the last keys and values, a row matters only for its logits.
            if let Some(wanted) = only.filter(|_| index + 1 == self.layers.len()) {
                if wanted.is_empty() {
                    return Tensor::zeros((0, output.outputs()), DType::F32, &Device::Cpu);
                }
                let rows = Tensor::new(wanted, x.device())?;
                (x, attended) = (x.index_select(&rows, 0)?, attended.index_select(&rows, 0)?);
                normed = normed.index_select(&rows, 0)?;
            }
            x = layer.finish(x, &normed, &attended)?;
        }
        output.forward(&self.final_norm.forward(&x)?)
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        self.backend.prepare_to_free();
    }
}

impl Decoder {
    pub(crate) fn load(
        config: DecoderConfig,
        checkpoint: &Checkpoint,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        let heads = config.attention_heads();
        let mut backend = options
            .backend
            .for_model(checkpoint.main_format(options.quantize), heads);
        if let Some(feature) = config.unfused_feature() {
            if backend.runs_kernels() {
                tracing::warn!("the fused kernels have no {feature}, so a slower path is used");
            }
            backend = backend.unfused();
        }
        let loader = Loader {
            backend: &backend,
            config: &config,
            checkpoint,
            quantize: options.quantize,
        };

        // A matrix is in memory twice while it is repacked, so the largest go first.
        let embedding = loader.linear(&[Part::Embedding.of(0)])?;
        let untied = checkpoint.has(Part::Output.of(0));
        let output = untied
            .then(|| loader.linear(&[Part::Output.of(0)]))
            .transpose()?;
        let layers = (0..config.layers).map(|index| Layer::load(&loader, index));
        let network = Network {
            heads,
            embedding,
            layers: layers.collect::<Result<_, _>>()?,
            final_norm: loader.norm(Part::FinalNorm.of(0))?,
            output,
            cache: KvCache::new(&backend, config.layers, heads, 0)?,
        };
        let ropes = ropes(&backend, &config, config.context_length)?;
        // Another thread may compute.
        backend.device().synchronize()?;
        Ok(Self {
            config,
            steps: Steps::new(&backend, 0),
            ropes,
            network,
            backend,
        })
    }
}

fn ropes(
    backend: &Backend,
    config: &DecoderConfig,
    context_length: usize,
) -> candle_core::Result<Vec<Rope>> {
    let ropes = config.ropes.iter().map(|settings| {
        let rope = Rope::new(backend, settings.frequencies_for(context_length).to_vec())?;
        rope.with_gain(settings.gain).within(config.head_dim)
    });
    ropes.collect()
}

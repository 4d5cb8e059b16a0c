//! Holds a file's tensors against the configuration, so that its sizes are bounded by real files.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use super::config::Block;
use super::family::NormKind;
use super::names::{self, Names};
use super::slice::Slice;
use super::weight::Part::{self, *};
use super::{DecoderConfig, Layout, Stored, Tensors, Weight};
use crate::error::{Error, quoted};

/// Finds every weight, and fails if one is missing or if a tensor that matters is left over.
pub(super) fn find_all(
    path: &Path,
    config: &DecoderConfig,
    layout: Layout,
    tensors: Tensors,
) -> Result<HashMap<Weight, Stored>, Error> {
    let names: &[Names] = match (layout, config.block) {
        (Layout::Hub, _) => config.family.names,
        (Layout::Gguf, Block::Parallel) => &[names::PARALLEL_GGUF, names::GGUF],
        (Layout::Gguf, _) => &[names::GGUF],
    };
    let mut finder = Finder {
        path,
        config,
        layout,
        names,
        tensors,
        found: HashMap::new(),
    };
    finder.ends()?;
    for layer in 0..config.layers {
        finder.attention(layer)?;
        finder.mlp(layer)?;
    }
    let matters = |name: &&String| layout == Layout::Gguf || names::affects_output(name);
    if let Some(name) = finder.tensors.keys().find(matters) {
        let problem = format!(
            "the tensor {} is not supported: a {} model of this size has no such weight",
            quoted(name),
            config.family.name
        );
        return Err(Error::file(path, problem));
    }
    Ok(finder.found)
}

struct Finder<'a> {
    path: &'a Path,
    config: &'a DecoderConfig,
    layout: Layout,
    names: &'static [Names],
    tensors: Tensors,
    found: HashMap<Weight, Stored>,
}

impl Finder<'_> {
    fn ends(&mut self) -> Result<(), Error> {
        self.keep(Embedding.of(0))?;
        self.keep(FinalNorm.of(0))?;
        if self.is_there(Output.of(0)) || !self.config.may_tie {
            let output = self.take(Output.of(0))?;
            // A pickle lists a tied matrix under both names.
            if !output
                .values
                .tensor
                .is_same_as(&self.found[&Embedding.of(0)].values.tensor)
            {
                self.found.insert(Output.of(0), output);
            }
        }
        Ok(())
    }

    fn attention(&mut self, layer: usize) -> Result<(), Error> {
        let DecoderConfig {
            heads,
            kv_heads,
            head_dim: dim,
            ..
        } = *self.config;
        self.keep(AttentionNorm.of(layer))?;
        let is_fused = self.is_there(Qkv.of(layer)) || !has(self.names, Query);
        if is_fused {
            let (part, groups) = if has(self.names, GroupedQkv) {
                (GroupedQkv, kv_heads)
            } else {
                (Qkv, 1)
            };
            let [queries, keys] = [heads, kv_heads].map(|heads| heads / groups * dim);
            self.split(
                part.of(layer),
                groups,
                &[(Query, queries), (Key, keys), (Value, keys)],
            )?;
        } else {
            self.keep_all(layer, &[Query, Key, Value])?;
        }

        let biased = [Query, Key, Value].map(|part| self.found[&part.of(layer)].bias.is_some());
        if biased != [true; 3] && (self.config.has_attention_bias || biased.contains(&true)) {
            let problem = format!("layer {layer} lacks a bias that `attention_bias` calls for");
            return Err(Error::file(self.path, problem));
        }
        self.keep_all(
            layer,
            &[QueryNorm, KeyNorm, AttentionOutput, AttentionPostNorm],
        )
    }

    fn mlp(&mut self, layer: usize) -> Result<(), Error> {
        if self.config.block != Block::Parallel || self.is_there(MlpNorm.of(layer)) {
            self.keep(MlpNorm.of(layer))?;
        }
        self.keep_all(layer, &[MlpPostNorm])?;
        // Some mixtures have a few plain layers.
        let is_plain = self.is_there(Down.of(layer));
        if let Some(experts) = self.config.experts.filter(|_| !is_plain) {
            self.keep(Router.of(layer))?;
            let parts = [ExpertGate, ExpertUp, ExpertDown];
            return parts
                .into_iter()
                .try_for_each(|part| self.experts(part, layer, experts.count));
        }
        let size = self.config.intermediate_size;
        let is_fused = !self.is_there(Gate.of(layer))
            && (self.is_there(GateUp.of(layer)) || !has(self.names, Gate));
        match (self.config.family.is_gated, is_fused) {
            (false, _) => self.keep(Up.of(layer))?,
            (true, false) => self.keep_all(layer, &[Gate, Up])?,
            (true, true) => self.split(GateUp.of(layer), 1, &[(Gate, size), (Up, size)])?,
        }
        self.keep(Down.of(layer))
    }

    fn experts(&mut self, part: Part, layer: usize, count: usize) -> Result<(), Error> {
        if self.layout == Layout::Hub {
            return (0..count).try_for_each(|expert| self.keep(part.of_expert(layer, expert)));
        }
        let (rows, columns) = part.shape(self.config);
        let all = self.take_shaped(part.of(layer), &[count, rows, columns])?;
        for expert in 0..count {
            let own = all.with_rows(std::iter::once(expert * rows..(expert + 1) * rows));
            self.found.insert(part.of_expert(layer, expert), own);
        }
        Ok(())
    }

    /// Shares out a tensor whose rows come in `groups`, each with so many for each part.
    fn split(
        &mut self,
        fused: Weight,
        groups: usize,
        parts: &[(Part, usize)],
    ) -> Result<(), Error> {
        let all = self.take(fused)?;
        let (stride, mut first) = (fused.part.shape(self.config).0 / groups, 0);
        for &(part, rows) in parts {
            let starts = (0..groups).map(|group| group * stride + first);
            let own = all.with_rows(starts.map(|start| start..start + rows));
            self.found.insert(part.of(fused.layer), own);
            first += rows;
        }
        Ok(())
    }

    /// Keeps those of the parts that the family has.
    fn keep_all(&mut self, layer: usize, parts: &[Part]) -> Result<(), Error> {
        for &part in parts {
            if !part.is_norm() || has(self.config.family.names, part) {
                self.keep(part.of(layer))?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, weight: Weight) -> Result<(), Error> {
        let stored = self.take(weight)?;
        self.found.insert(weight, stored);
        Ok(())
    }

    fn take(&mut self, weight: Weight) -> Result<Stored, Error> {
        match weight.part.shape(self.config) {
            (rows, _) if weight.part.is_norm() => self.take_shaped(weight, &[rows]),
            (rows, columns) => self.take_shaped(weight, &[rows, columns]),
        }
    }

    /// A bias that the decoder could not apply is left where it is, and so refused.
    fn take_shaped(&mut self, weight: Weight, shape: &[usize]) -> Result<Stored, Error> {
        let stem = self.stem(weight);
        let name = format!("{stem}.weight");
        let Some(tensor) = self.tensors.remove(&name) else {
            return Err(Error::file(
                self.path,
                format!("it lacks the tensor {}", quoted(&name)),
            ));
        };
        let takes_bias = match weight.part {
            Query | Key | Value | Qkv | GroupedQkv | AttentionOutput | Down => true,
            Up => !self.config.family.is_gated,
            part => part.is_norm() && self.config.family.norm == NormKind::Layer,
        };
        let bias = takes_bias.then(|| self.tensors.remove(&format!("{stem}.bias")));
        Ok(Stored {
            values: Slice::whole(tensor, shape)?,
            bias: bias
                .flatten()
                .map(|bias| Slice::whole(bias, &shape[..1]))
                .transpose()?,
        })
    }

    fn is_there(&self, weight: Weight) -> bool {
        self.has_stem(&self.stem(weight))
    }

    fn has_stem(&self, stem: &str) -> bool {
        !stem.is_empty() && self.tensors.contains_key(&format!("{stem}.weight"))
    }

    /// The weight's name that is in the file, or else its first.
    fn stem(&self, weight: Weight) -> String {
        let table = self.names.iter().find(|table| has(&[**table], weight.part));
        let entries = table.copied().unwrap_or_default().iter();
        let stems: Vec<_> = entries
            .filter(|(part, _)| *part == weight.part)
            .map(|(_, stem)| {
                stem.replace("{layer}", &weight.layer.to_string())
                    .replace("{expert}", &weight.expert.to_string())
            })
            .collect();
        let found = stems.iter().find(|stem| self.has_stem(stem));
        found.or(stems.first()).cloned().unwrap_or_default()
    }
}

pub(super) fn has(names: &[Names], part: Part) -> bool {
    names
        .iter()
        .copied()
        .flatten()
        .any(|(named, _)| *named == part)
}

impl Stored {
    fn with_rows(&self, rows: impl Iterator<Item = Range<usize>> + Clone) -> Self {
        Self {
            values: self.values.with_rows(rows.clone()),
            bias: self.bias.as_ref().map(|bias| bias.with_rows(rows)),
        }
    }
}

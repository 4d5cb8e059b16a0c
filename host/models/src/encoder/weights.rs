//! Makes an encoder's operations from tensors, by name.

use std::path::Path;

use sconce_kernels::{Backend, Dense, LayerNorm, Linear, RawMatrix};

use crate::checkpoint::{Tensor, Tensors};
use crate::error::{Error, quoted};

/// A model's tensors, and where they will compute. Each is held to its shape before it is read.
pub(crate) struct Weights<'a> {
    backend: Backend,
    /// What an error about a missing tensor names.
    path: &'a Path,
    tensors: &'a Tensors,
}

impl<'a> Weights<'a> {
    pub fn new(backend: &Backend, path: &'a Path, tensors: &'a Tensors) -> Self {
        Self {
            backend: backend.unfused(),
            path,
            tensors,
        }
    }

    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    pub fn find(&self, name: &str) -> Result<&'a Tensor, Error> {
        let absent = || Error::file(self.path, format!("it lacks the tensor {}", quoted(name)));
        self.tensors.get(name).ok_or_else(absent)
    }

    /// A vector is one row.
    pub fn matrix(&self, name: &str, rows: usize, columns: usize) -> Result<RawMatrix, Error> {
        self.find(name)?.read(rows, columns)
    }

    /// A matrix to take [rows](Linear::rows) from.
    pub fn table(&self, name: &str, rows: usize, columns: usize) -> Result<Linear, Error> {
        let matrix = self.matrix(name, rows, columns)?;
        Ok(Linear::new(&self.backend, vec![matrix])?)
    }

    /// `{stem}.weight`, and `{stem}.bias` if there is one.
    pub fn dense(&self, stem: &str, outputs: usize, inputs: usize) -> Result<Dense, Error> {
        self.stacked(&[stem.to_owned()], outputs, inputs)
    }

    /// As [`Weights::dense`], for several of one shape whose results lie side by side.
    pub fn stacked(&self, stems: &[String], outputs: usize, inputs: usize) -> Result<Dense, Error> {
        let (mut parts, mut biases) = (Vec::new(), Vec::new());
        for stem in stems {
            parts.push(self.matrix(&format!("{stem}.weight"), outputs, inputs)?);
            let bias = self.vector(&format!("{stem}.bias"), outputs)?;
            biases.extend(bias.map_or_else(|| vec![0.0; outputs], |bias| bias.to_f32()));
        }
        Ok(Dense::new(&self.backend, parts, Some(biases))?)
    }

    /// `{stem}.weight` and `{stem}.bias`, which files from TensorFlow call `gamma` and `beta`.
    pub fn layer_norm(&self, stem: &str, width: usize, epsilon: f32) -> Result<LayerNorm, Error> {
        let (weight, bias) = match self.has(&format!("{stem}.gamma")) {
            true => ("gamma", "beta"),
            false => ("weight", "bias"),
        };
        let weight = self.matrix(&format!("{stem}.{weight}"), 1, width)?;
        let bias = self.vector(&format!("{stem}.{bias}"), width)?;
        Ok(LayerNorm::new(
            &self.backend,
            &weight,
            bias.as_ref(),
            epsilon,
        )?)
    }

    fn vector(&self, name: &str, len: usize) -> Result<Option<RawMatrix>, Error> {
        let tensor = self.tensors.get(name);
        tensor.map(|tensor| tensor.read(1, len)).transpose()
    }
}

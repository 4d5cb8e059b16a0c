//! What follows the encoder: pooling, and then products and scaling. A cross-encoder's classifier
//! is the same, with one value at its end.

use std::path::{Path, PathBuf};

use candle_core::{Device, Result as Computed, Tensor};
use sconce_kernels::{Backend, Dense};

use super::BertConfig;
use super::modules::{Kind, Modules};
use super::pooling::Pooling;
use crate::checkpoint::{self, Tensors};
use crate::encoder::Weights;
use crate::error::{Error, InFile, Problem, quoted};
use crate::fields::Fields;
use crate::{Task, files, normalize};

const MAX_WIDTH: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activation {
    Identity,
    Tanh,
    Relu,
    Gelu,
}

enum Step<P> {
    Product(P, Activation),
    Normalize,
}

/// Where the weights of one product are.
struct ProductFiles {
    folder: PathBuf,
    tensors: Tensors,
    stem: &'static str,
    inputs: usize,
    outputs: usize,
}

/// A head whose weights have not been read.
pub(super) struct HeadFiles {
    pub task: Task,
    /// How many values it gives for each input.
    pub outputs: usize,
    pooling: Vec<Pooling>,
    steps: Vec<Step<ProductFiles>>,
}

impl HeadFiles {
    /// `tensors` are those of the model's own files that the encoder does not use.
    pub fn open(
        folder: &Path,
        config: &BertConfig,
        modules: &Modules,
        tensors: Tensors,
    ) -> Result<Self, Error> {
        let mut head = Self {
            task: Task::Embed,
            outputs: config.encoder.hidden_size,
            pooling: vec![Pooling::Mean],
            steps: Vec::new(),
        };
        if modules.list.is_empty() && config.is_classifier {
            head.add_classifier(folder, config, tensors);
        }
        for (kind, folder) in &modules.list {
            head.add_module(*kind, folder, modules)?;
        }
        if modules.is_cross_encoder {
            head.task = Task::Rank;
        }
        if head.task == Task::Rank && head.outputs != 1 {
            let problem = format!(
                "it is a classifier with {} labels, and a model that ranks has one",
                head.outputs
            );
            return Err(Error::file(folder, problem));
        }
        Ok(head)
    }

    fn add_classifier(&mut self, folder: &Path, config: &BertConfig, mut tensors: Tensors) {
        let (first, activation, last) = config.family.classifier;
        let weight = tensors.get(&format!("{last}.weight"));
        let labels = weight.and_then(|weight| weight.shape.first().copied());
        (self.task, self.pooling) = (Task::Rank, vec![Pooling::First]);
        for (stem, outputs, activation) in [
            (first, self.outputs, activation),
            (last, labels.unwrap_or(1), Activation::Identity),
        ] {
            let names = ["weight", "bias"].map(|part| format!("{stem}.{part}"));
            let own = names.iter().filter_map(|name| tensors.remove_entry(name));
            self.add_product(folder, own.collect(), stem, outputs, activation);
        }
    }

    fn add_module(&mut self, kind: Kind, folder: &Path, modules: &Modules) -> Result<(), Error> {
        let path = folder.join("config.json");
        match kind {
            Kind::Normalize => self.steps.push(Step::Normalize),
            Kind::Pooling => {
                let fields: Fields = files::read_json(&path)?;
                let skips_prompt = fields.get("include_prompt").in_file(&path)? == Some(false);
                if skips_prompt && !modules.text.prefix.is_empty() {
                    let problem = "pooling that leaves out a default prompt is not supported";
                    return Err(Error::file(&path, problem));
                }
                self.pooling = Pooling::from_json(&fields).in_file(&path)?;
                self.outputs *= self.pooling.len();
            }
            Kind::Dense => {
                let (outputs, activation) =
                    dense_settings(&files::read_json(&path)?).in_file(&path)?;
                let tensors = checkpoint::read_folder(folder)?;
                self.add_product(folder, tensors, "linear", outputs, activation);
            }
        }
        Ok(())
    }

    fn add_product(
        &mut self,
        folder: &Path,
        tensors: Tensors,
        stem: &'static str,
        outputs: usize,
        activation: Activation,
    ) {
        let product = ProductFiles {
            folder: folder.to_owned(),
            tensors,
            stem,
            inputs: std::mem::replace(&mut self.outputs, outputs),
            outputs,
        };
        self.steps.push(Step::Product(product, activation));
    }

    pub fn tensors(&self) -> impl Iterator<Item = &checkpoint::Tensor> {
        let products = self.steps.iter().filter_map(|step| match step {
            Step::Product(product, _) => Some(product),
            Step::Normalize => None,
        });
        products.flat_map(|product| product.tensors.values())
    }

    pub fn load(&self, backend: &Backend) -> Result<Head, Error> {
        let load = |step: &Step<ProductFiles>| match step {
            Step::Product(files, activation) => {
                let weights = Weights::new(backend, &files.folder, &files.tensors);
                let product = weights.dense(files.stem, files.outputs, files.inputs)?;
                Ok(Step::Product(product, *activation))
            }
            Step::Normalize => Ok(Step::Normalize),
        };
        Ok(Head {
            pooling: self.pooling.clone(),
            steps: self.steps.iter().map(load).collect::<Result<_, Error>>()?,
        })
    }
}

fn dense_settings(fields: &Fields) -> Result<(usize, Activation), Problem> {
    let input = fields.get::<&str>("module_input_name")?;
    if fields.flag("use_residual")? || input.is_some_and(|name| name != "sentence_embedding") {
        return Err("a Dense module with `use_residual` or another input is not supported".into());
    }
    let class = fields.get("activation_function")?.unwrap_or("Tanh");
    let activation = match class.rsplit('.').next() {
        Some("Identity") => Activation::Identity,
        Some("Tanh") => Activation::Tanh,
        Some("ReLU") => Activation::Relu,
        Some("GELU") => Activation::Gelu,
        _ => return Err(format!("the activation {} is not supported", quoted(class))),
    };
    Ok((fields.size("out_features", None, MAX_WIDTH)?, activation))
}

pub(super) struct Head {
    pooling: Vec<Pooling>,
    steps: Vec<Step<Dense>>,
}

impl Head {
    /// The output for each text, whose rows lie end to end in `x`.
    pub fn forward(&self, x: &Tensor, lens: &[usize]) -> Computed<Vec<Vec<f32>>> {
        let (width, values) = (x.dim(1)?, x.flatten_all()?.to_vec1::<f32>()?);
        let mut rest = &values[..];
        let pool = |len: &usize| {
            let rows;
            (rows, rest) = rest.split_at(len * width);
            let modes = self.pooling.iter();
            modes.flat_map(|mode| mode.apply(rows, width)).collect()
        };
        let mut vectors: Vec<Vec<f32>> = lens.iter().map(pool).collect();
        for step in &self.steps {
            match step {
                Step::Normalize => vectors.iter_mut().for_each(|vector| normalize(vector)),
                Step::Product(product, activation) => {
                    vectors = multiply(&vectors, product, *activation, x.device())?;
                }
            }
        }
        Ok(vectors)
    }
}

fn multiply(
    vectors: &[Vec<f32>],
    product: &Dense,
    activation: Activation,
    device: &Device,
) -> Computed<Vec<Vec<f32>>> {
    let x = Tensor::from_vec(vectors.concat(), (vectors.len(), ()), device)?;
    let x = product.forward(&x)?;
    match activation {
        Activation::Identity => x,
        Activation::Tanh => x.tanh()?,
        Activation::Relu => x.relu()?,
        Activation::Gelu => x.gelu_erf()?,
    }
    .to_vec2()
}

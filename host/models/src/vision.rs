//! Models that read images: a decoder, and a tower that turns pieces of an image into its inputs.
//!
//! An [`Image`] is cut into [`Tile`]s. Each stands for a run of positions in the prompt, where the
//! tower's output takes the place of a filler token's embedding.

mod file;
mod idefics;
mod minicpm;
mod reader;
mod resize;
mod siglip;
#[cfg(test)]
mod tests;
mod tile;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sconce_kernels::Backend;

pub use file::{Image, Size};
pub(crate) use reader::Layout;
pub use reader::{ImageReader, Piece};
pub use tile::{Embedded, Progress, Tile};
pub(crate) use tile::{Tower, replace_rows};

use crate::checkpoint::{self, Checkpoint, DecoderConfig, Tensor, Tensors};
use crate::encoder::Weights;
use crate::error::{Error, InFile, Problem};
use crate::fields::Fields;
use crate::{ModelInfo, Tokenizer, files};
use idefics::Idefics;
use minicpm::MiniCpm;

pub(crate) const MODEL_TYPES: &[&str] = &["idefics3", "smolvlm", "minicpmv"];

type Parts = (Box<dyn Layout>, Box<dyn Tower>);

/// One way to put a tower before a decoder.
trait Family: Send {
    /// What the tower's and the decoder's tensors are called.
    fn names(&self) -> Names;

    fn siglip(&self) -> &siglip::Config;

    fn load(self: Box<Self>, weights: &Weights<'_>, text_width: usize) -> Result<Parts, Error>;
}

/// The prefixes of a family's tensors.
struct Names {
    siglip: &'static str,
    connector: &'static str,
    /// In the place of a plain decoder's `model.` and `lm_head.`.
    body: &'static str,
    head: &'static str,
}

/// The settings of a model's decoder: those nested in a model that reads images, or all of them.
pub(crate) fn text_config(config: &Fields) -> Result<Fields, Problem> {
    match config.get("model_type")? {
        Some("idefics3" | "smolvlm") => idefics::text_config(config),
        Some("minicpmv") => minicpm::text_config(config),
        _ => Ok(config.clone()),
    }
}

/// Splits a folder's model into its decoder and, if it reads images, its tower.
pub(crate) fn open_folder(
    folder: &Path,
    config: &Fields,
) -> Result<(DecoderConfig, Checkpoint, Option<Box<TowerFiles>>), Error> {
    let path = folder.join("config.json");
    let text = text_config(config).in_file(&path)?;
    DecoderConfig::from_json(&text).in_file(&path)?;
    let architecture: String = config.require("model_type").in_file(&path)?;
    let family: Box<dyn Family> = match architecture.as_str() {
        "idefics3" | "smolvlm" => {
            Box::new(Idefics::new(config, &read_processor(folder)?).in_file(folder)?)
        }
        "minicpmv" => Box::new(MiniCpm::new(config, &read_processor(folder)?).in_file(folder)?),
        _ => {
            let tensors = checkpoint::read_folder(folder)?;
            let (config, checkpoint) = Checkpoint::from_tensors(folder, config, tensors)?;
            return Ok((config, checkpoint, None));
        }
    };

    let names = family.names();
    let (mut tensors, mut decoder) = (Tensors::new(), Tensors::new());
    for (name, tensor) in checkpoint::read_folder(folder)? {
        if name.starts_with(names.siglip) || name.starts_with(names.connector) {
            tensors.insert(name, tensor);
        } else if let Some(rest) = name.strip_prefix(names.body) {
            decoder.insert(format!("model.{rest}"), tensor);
        } else if let Some(rest) = name.strip_prefix(names.head) {
            decoder.insert(format!("lm_head.{rest}"), tensor);
        }
    }
    family.siglip().flatten_kernel(names.siglip, &mut tensors);
    let (config, checkpoint) = Checkpoint::from_tensors(folder, &text, decoder)?;
    let tower = TowerFiles {
        architecture,
        folder: folder.to_owned(),
        family,
        tensors,
        text_width: config.hidden_size,
    };
    Ok((config, checkpoint, Some(Box::new(tower))))
}

/// A tower whose weights have not been read.
pub(crate) struct TowerFiles {
    architecture: String,
    folder: PathBuf,
    family: Box<dyn Family>,
    tensors: Tensors,
    text_width: usize,
}

impl TowerFiles {
    /// A tower is never quantized: it is a small part of a model, and bound by arithmetic.
    pub fn bytes_in_memory(&self, backend: &Backend) -> usize {
        let tensors = self.tensors.values();
        let sizes =
            tensors.map(|tensor| backend.weight_bytes(tensor.format, tensor.elements() as usize));
        sizes.sum()
    }

    /// Reads the weights, and makes the decoder's description that of the whole model.
    pub fn load_into(
        self,
        info: &mut ModelInfo,
        backend: &Backend,
        tokenizer: &Tokenizer,
    ) -> Result<(), Error> {
        let weights = Weights::new(backend, &self.folder, &self.tensors);
        let (layout, tower) = self.family.load(&weights, self.text_width)?;
        // Another thread computes.
        backend.device().synchronize()?;
        let reader = ImageReader::new(layout, tower, tokenizer).in_file(&self.folder)?;
        info.images = Some(Arc::new(reader));
        info.architecture = self.architecture;
        info.parameters += self.tensors.values().map(Tensor::elements).sum::<u64>();
        Ok(())
    }
}

/// The image processor's settings, which transformers now nests in those of the whole processor.
fn read_processor(folder: &Path) -> Result<Fields, Error> {
    let path = folder.join("processor_config.json");
    match Fields::read_optional(&path)?
        .get("image_processor")
        .in_file(&path)?
    {
        Some(nested) => Ok(nested),
        None => files::read_json(&folder.join("preprocessor_config.json")),
    }
}

/// `fields`, with these values for the keys that it lacks.
fn with_defaults(mut fields: Fields, defaults: &[(&str, usize)]) -> Fields {
    for &(key, default) in defaults {
        if fields.value(key).is_none() {
            fields.0.insert(key.to_owned(), default.into());
        }
    }
    fields
}

//! MiniCPM-V: an overview and slices that keep their shape, each resampled to a few rows.

mod resampler;
mod slicing;

use super::siglip::{self, Siglip};
use super::{Family, Layout, Names, Parts};
use crate::encoder::Weights;
use crate::error::{Error, Problem};
use crate::fields::Fields;
use resampler::Resampler;
use slicing::Slicing;

const NAMES: Names = Names {
    siglip: "vpm.",
    connector: "resampler.",
    body: "llm.model.",
    head: "llm.lm_head.",
};
const MAX_QUERIES: usize = 4096;

/// Those of a configuration that has no `vision_config`, and of one that leaves keys out of it.
const USUAL_TOWER: [(&str, usize); 6] = [
    ("hidden_size", 1152),
    ("intermediate_size", 4304),
    ("num_attention_heads", 16),
    ("num_hidden_layers", 27),
    ("image_size", 980),
    ("patch_size", 14),
];
const VISION_DEFAULTS: [(&str, usize); 2] = [("image_size", 224), ("patch_size", 16)];

/// The decoder's settings lie among the others, and the version says which family it is of.
pub(super) fn text_config(config: &Fields) -> Result<Fields, Problem> {
    let version = match config.value("version") {
        Some(serde_json::Value::String(text)) => text.parse().ok(),
        _ => config.get::<f64>("version")?,
    };
    let model_type = match version {
        Some(2.6) => "qwen2",
        Some(4.0) => "llama",
        _ => {
            let found = version.map_or("not stated".to_owned(), |version| version.to_string());
            return Err(format!(
                "its `version` is {found}, and only MiniCPM-V 2.6 and 4.0 are supported"
            ));
        }
    };
    if config
        .get::<f64>("scale_emb")?
        .is_some_and(|scale| scale != 1.0)
    {
        return Err("a model with `scale_emb` is not supported".into());
    }
    let mut text = config.clone();
    text.0.insert("model_type".into(), model_type.into());
    Ok(text)
}

pub(super) struct MiniCpm {
    siglip: siglip::Config,
    slicing: Slicing,
}

impl MiniCpm {
    pub fn new(config: &Fields, processor: &Fields) -> Result<Self, Problem> {
        let channels = |key| Ok::<_, Problem>(processor.get(key)?.unwrap_or([0.5; 3]));
        let spread = [channels("norm_mean")?, channels("norm_std")?];
        let defaults: &[_] = match config.value("vision_config") {
            Some(_) => &VISION_DEFAULTS,
            None => &USUAL_TOWER,
        };
        let mut siglip = siglip::Config::new(config, defaults, 1.0 / 255.0, spread)?;
        if config.get("drop_vision_last_layer")?.unwrap_or(true) {
            siglip.encoder.layers -= 1;
        }
        let queries = config.size("query_num", Some(64), MAX_QUERIES)?;
        Ok(Self {
            slicing: Slicing::new(processor, siglip.patch_size, queries)?,
            siglip,
        })
    }
}

impl Family for MiniCpm {
    fn names(&self) -> Names {
        NAMES
    }

    fn siglip(&self) -> &siglip::Config {
        &self.siglip
    }

    fn load(self: Box<Self>, weights: &Weights<'_>, text_width: usize) -> Result<Parts, Error> {
        let (queries, inputs) = (self.slicing.tile_tokens(), self.siglip.encoder.hidden_size);
        let resampler = Resampler::load(weights, NAMES.connector, queries, inputs, text_width)?;
        let tower = Siglip::load(self.siglip, weights, NAMES.siglip, resampler)?;
        Ok((Box::new(self.slicing), Box::new(tower)))
    }
}

//! The families of BERT, and a model's sizes from `config.json`.

use super::head::Activation;
use crate::checkpoint::{MAX_CONTEXT_LENGTH, MAX_VOCAB_SIZE};
use crate::encoder::{EncoderConfig, LayerNames, Norms};
use crate::error::{Problem, quoted};
use crate::fields::Fields;

const MAX_TOKEN_TYPES: usize = 256;

/// How a family differs from the others.
pub(super) struct Family {
    model_types: &'static [&'static str],
    /// What its tensors' names start with in a file that also has a head.
    pub prefix: &'static str,
    pub layers: &'static str,
    pub names: LayerNames,
    /// The two products of its classifier, and what comes between them.
    pub classifier: (&'static str, Activation, &'static str),
    /// Its own keys in `config.json`, each with BERT's.
    keys: &'static [(&'static str, &'static str)],
    has_token_types: bool,
    /// Its positions are counted from just past the id of the padding token.
    skips_positions: bool,
}

const BERT: Family = Family {
    model_types: &["bert"],
    prefix: "bert.",
    layers: "encoder.layer",
    names: LayerNames {
        query: "attention.self.query",
        key: "attention.self.key",
        value: "attention.self.value",
        output: "attention.output.dense",
        attention_norm: "attention.output.LayerNorm",
        up: "intermediate.dense",
        down: "output.dense",
        mlp_norm: "output.LayerNorm",
    },
    classifier: ("pooler.dense", Activation::Tanh, "classifier"),
    keys: &[],
    has_token_types: true,
    skips_positions: false,
};

const ROBERTA: Family = Family {
    model_types: &["roberta", "xlm-roberta", "camembert"],
    prefix: "roberta.",
    classifier: ("classifier.dense", Activation::Tanh, "classifier.out_proj"),
    skips_positions: true,
    ..BERT
};

const DISTILBERT: Family = Family {
    model_types: &["distilbert"],
    prefix: "distilbert.",
    layers: "transformer.layer",
    names: LayerNames {
        query: "attention.q_lin",
        key: "attention.k_lin",
        value: "attention.v_lin",
        output: "attention.out_lin",
        attention_norm: "sa_layer_norm",
        up: "ffn.lin1",
        down: "ffn.lin2",
        mlp_norm: "output_layer_norm",
    },
    classifier: ("pre_classifier", Activation::Relu, "classifier"),
    keys: &[
        ("dim", "hidden_size"),
        ("hidden_dim", "intermediate_size"),
        ("n_layers", "num_hidden_layers"),
        ("n_heads", "num_attention_heads"),
        ("activation", "hidden_act"),
    ],
    has_token_types: false,
    skips_positions: false,
};

const FAMILIES: [&Family; 3] = [&BERT, &ROBERTA, &DISTILBERT];

fn family_of(fields: &Fields) -> Option<&'static Family> {
    let name = fields.value("model_type")?.as_str()?;
    let mut families = FAMILIES.into_iter();
    families.find(|family| family.model_types.contains(&name))
}

/// Every `model_type` of these families.
pub(crate) fn model_types() -> impl Iterator<Item = &'static &'static str> {
    FAMILIES.into_iter().flat_map(|family| family.model_types)
}

/// Whether a `config.json` is of one of these families.
pub(crate) fn is_bert(fields: &Fields) -> bool {
    family_of(fields).is_some()
}

pub(crate) struct BertConfig {
    pub(super) architecture: String,
    pub(super) family: &'static Family,
    pub(super) encoder: EncoderConfig,
    pub(super) vocab_size: usize,
    /// The rows of the table of positions, and the one that the first token takes.
    pub(super) positions: usize,
    pub(super) first_position: usize,
    /// 0 if it has no such table.
    pub(super) token_types: usize,
    pub(super) is_classifier: bool,
}

impl BertConfig {
    pub fn from_json(fields: &Fields) -> Result<Self, Problem> {
        let family = family_of(fields).ok_or("it is not a model of the BERT family")?;
        let kind = fields.get("position_embedding_type")?.unwrap_or("absolute");
        if kind != "absolute" {
            return Err(format!(
                "the `position_embedding_type` {} is not supported; only \"absolute\" is",
                quoted(kind)
            ));
        }
        if fields.flag("is_decoder")? {
            return Err("a BERT model with `is_decoder` is not supported".into());
        }
        let mut renamed = fields.clone();
        for (own, usual) in family.keys {
            let value = fields.value(own).cloned();
            renamed
                .0
                .extend(value.map(|value| (usual.to_string(), value)));
        }
        let positions = fields.size("max_position_embeddings", Some(512), MAX_CONTEXT_LENGTH)?;
        let first_position = match family.skips_positions {
            true => fields.get::<u16>("pad_token_id")?.map_or(1, usize::from) + 1,
            false => 0,
        };
        if first_position >= positions {
            return Err("`max_position_embeddings` leaves no room after `pad_token_id`".into());
        }
        let classes: Vec<&str> = fields.get("architectures")?.unwrap_or_default();
        Ok(Self {
            architecture: fields.require("model_type")?,
            family,
            encoder: EncoderConfig::from_json(&renamed, Norms::After)?,
            vocab_size: fields.size("vocab_size", None, MAX_VOCAB_SIZE)?,
            positions,
            first_position,
            token_types: match family.has_token_types {
                true => fields.size("type_vocab_size", Some(2), MAX_TOKEN_TYPES)?,
                false => 0,
            },
            is_classifier: (classes.iter()).any(|name| name.ends_with("ForSequenceClassification")),
        })
    }

    pub(super) fn max_tokens(&self) -> usize {
        self.positions - self.first_position
    }
}

//! What a graph's inputs and outputs mean, going by the names that exporters give them.

use rten::{DataType, Dimension, Model, NodeId, ValueType};

use crate::checkpoint::MAX_CONTEXT_LENGTH;
use crate::error::{Problem, quoted};

/// The most values that one input of the past may have for each token.
const MAX_PAST_WIDTH: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Tokens,
    /// One for each token so far, those of the past too.
    Mask,
    Positions,
    TokenTypes,
    /// Whether the past holds anything.
    HasPast,
    /// How many of the last tokens need logits.
    KeptLogits,
}

const ROLES: [(&str, Role); 8] = [
    ("input_ids", Role::Tokens),
    ("attention_mask", Role::Mask),
    ("position_ids", Role::Positions),
    ("cache_position", Role::Positions),
    ("token_type_ids", Role::TokenTypes),
    ("use_cache_branch", Role::HasPast),
    ("num_logits_to_keep", Role::KeptLogits),
    ("logits_to_keep", Role::KeptLogits),
];

pub(super) struct GraphInput {
    pub node: NodeId,
    pub role: Role,
    pub rank: usize,
    pub is_float: bool,
}

/// Keys or values, which one run gives and the next takes.
pub(super) struct Past {
    pub input: NodeId,
    pub output: NodeId,
    /// For one token.
    pub shape: Vec<usize>,
    /// The axis that grows.
    pub axis: usize,
}

pub(super) struct Signature {
    pub inputs: Vec<GraphInput>,
    pub past: Vec<Past>,
    pub logits: NodeId,
    /// The number of tokens, if the graph takes no other.
    pub fixed_len: Option<usize>,
}

impl Signature {
    /// `head_dim` stands in where the graph leaves that size open.
    pub fn of(model: &Model, head_dim: Option<usize>) -> Result<Self, Problem> {
        let (mut inputs, mut past, mut fixed_len) = (Vec::new(), Vec::new(), None);
        for &node in model.input_ids() {
            let info = model.node_info(node).ok_or("the graph is damaged")?;
            let (name, shape) = (info.name().unwrap_or_default(), info.shape());
            if name.starts_with("past") {
                past.push(Past::of(
                    model,
                    node,
                    name,
                    &shape.unwrap_or_default(),
                    head_dim,
                )?);
                continue;
            }
            let role = match ROLES.iter().find(|(known, _)| *known == name) {
                Some(&(_, role)) => role,
                None if model.input_ids().len() == 1 => Role::Tokens,
                None => return Err(unknown_input(name)),
            };
            if let (Role::Tokens, Some([.., Dimension::Fixed(len)])) = (role, shape.as_deref()) {
                fixed_len = Some(*len);
            }
            inputs.push(GraphInput {
                node,
                role,
                rank: shape.map_or(2, |shape| shape.len()),
                is_float: info.dtype() == Some(ValueType::Tensor(DataType::Float)),
            });
        }
        if !(inputs.iter()).any(|input| input.role == Role::Tokens && !input.is_float) {
            return Err("it takes no `input_ids`, so it is not a language model's graph".into());
        }
        let most = if past.is_empty() {
            MAX_CONTEXT_LENGTH
        } else {
            1
        };
        if let Some(len) = fixed_len.filter(|len| !(1..=most).contains(len)) {
            return Err(format!(
                "it takes exactly {len} tokens; export it with a dynamic sequence axis"
            ));
        }
        Ok(Self {
            inputs,
            past,
            logits: logits_of(model)?,
            fixed_len,
        })
    }
}

fn unknown_input(name: &str) -> Problem {
    format!(
        "its input {} is not supported; a decoder may take past key-values, and {}",
        quoted(name),
        ROLES.map(|(known, _)| known).join(", ")
    )
}

fn output_named(model: &Model, name: &str) -> Option<NodeId> {
    (model.find_node(name)).filter(|node| model.output_ids().contains(node))
}

fn logits_of(model: &Model) -> Result<NodeId, Problem> {
    let is_encoder = output_named(model, "last_hidden_state").is_some();
    match (output_named(model, "logits"), model.output_ids()) {
        (Some(node), _) => Ok(node),
        (None, &[only]) if !is_encoder => Ok(only),
        (None, _) => Err(
            "it has no output named `logits`; only decoders are run from ONNX, so \
                          give an embedding model as safetensors"
                .into(),
        ),
    }
}

impl Past {
    fn of(
        model: &Model,
        input: NodeId,
        name: &str,
        dims: &[Dimension],
        head_dim: Option<usize>,
    ) -> Result<Self, Problem> {
        let mut outputs = ["past_key_values", "past"].into_iter();
        let output = outputs.find_map(|old| output_named(model, &name.replacen(old, "present", 1)));
        let output =
            output.ok_or_else(|| format!("its input {} has no `present` output", quoted(name)))?;

        let is_named = |axis: usize, words: &[&str]| match &dims[axis] {
            Dimension::Symbolic(symbol) => words.iter().any(|word| symbol.contains(word)),
            Dimension::Fixed(_) => false,
        };
        let is_open = |axis: &usize| matches!(dims[*axis], Dimension::Symbolic(_));
        let is_batch = |axis: usize| axis == 0 || is_named(axis, &["batch"]);
        let mut open = (0..dims.len())
            .filter(is_open)
            .filter(|&axis| !is_batch(axis));
        let named = open
            .clone()
            .find(|&axis| is_named(axis, &["seq", "past", "len"]));
        let axis = named.or_else(|| open.next()).ok_or_else(|| {
            format!(
                "its input {} cannot grow; export it with a dynamic past",
                quoted(name)
            )
        })?;
        let size = |at: usize| match dims[at] {
            Dimension::Fixed(size) => Some(size),
            _ if at == axis || is_batch(at) => Some(1),
            _ => head_dim.filter(|_| at + 1 == dims.len()),
        };
        let is_sound = |shape: &Vec<usize>| {
            let width = shape
                .iter()
                .try_fold(1, |all: usize, &size| all.checked_mul(size));
            width.is_some_and(|width| (1..=MAX_PAST_WIDTH).contains(&width))
        };
        let shape: Option<Vec<usize>> = (0..dims.len()).map(size).collect();
        let shape = shape.filter(is_sound).ok_or_else(|| {
            format!(
                "the number and size of the heads of its input {} are not clear",
                quoted(name)
            )
        })?;
        Ok(Self {
            input,
            output,
            shape,
            axis,
        })
    }
}

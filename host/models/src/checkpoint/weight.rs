//! The decoder's weights, and their shapes.

use super::DecoderConfig;

/// One of a decoder's matrices or norms.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Weight {
    pub part: Part,
    pub layer: usize,
    pub expert: usize,
}

/// What a tensor is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Embedding,
    FinalNorm,
    /// Absent when it is tied to the embedding.
    Output,
    AttentionNorm,
    Query,
    Key,
    Value,
    /// Those three in one tensor.
    Qkv,
    /// The same, with each key and value head after the query heads that share it.
    GroupedQkv,
    QueryNorm,
    KeyNorm,
    AttentionOutput,
    AttentionPostNorm,
    /// Absent when a parallel block has one norm.
    MlpNorm,
    Gate,
    Up,
    /// Those two in one tensor.
    GateUp,
    Down,
    MlpPostNorm,
    Router,
    ExpertGate,
    ExpertUp,
    ExpertDown,
}

impl Part {
    /// The parts that are in no layer count as in the first.
    pub fn of(self, layer: usize) -> Weight {
        self.of_expert(layer, 0)
    }

    pub fn of_expert(self, layer: usize, expert: usize) -> Weight {
        Weight {
            part: self,
            layer,
            expert,
        }
    }

    pub(super) fn is_norm(self) -> bool {
        use Part::*;
        matches!(
            self,
            FinalNorm
                | AttentionNorm
                | QueryNorm
                | KeyNorm
                | AttentionPostNorm
                | MlpNorm
                | MlpPostNorm
        )
    }

    /// Rows and columns. A vector is one column.
    pub(super) fn shape(self, config: &DecoderConfig) -> (usize, usize) {
        use Part::*;
        let (hidden, inner, dim) = (
            config.hidden_size,
            config.intermediate_size,
            config.head_dim,
        );
        let (experts, expert_size) = config
            .experts
            .map_or((0, 0), |experts| (experts.count, experts.size));
        match self {
            Embedding | Output => (config.vocab_size, hidden),
            FinalNorm | AttentionNorm | AttentionPostNorm | MlpNorm | MlpPostNorm => (hidden, 1),
            QueryNorm | KeyNorm => (dim, 1),
            Query => (config.heads * dim, hidden),
            Key | Value => (config.kv_heads * dim, hidden),
            Qkv | GroupedQkv => ((config.heads + 2 * config.kv_heads) * dim, hidden),
            AttentionOutput => (hidden, config.heads * dim),
            Gate | Up => (inner, hidden),
            GateUp => (2 * inner, hidden),
            Down => (hidden, inner),
            Router => (experts, hidden),
            ExpertGate | ExpertUp => (expert_size, hidden),
            ExpertDown => (hidden, expert_size),
        }
    }
}

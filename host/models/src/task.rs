//! What a model can be asked to do.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A kind of work.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    /// Continue a prompt.
    #[default]
    Generate,
    /// Make a vector of a text.
    Embed,
    /// Score a document against a query.
    Rank,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Generate => "generate",
            Self::Embed => "embed",
            Self::Rank => "rank",
        })
    }
}

/// A text to embed or a pair to rank, as the model reads it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Input {
    /// [`Task::Embed`] or [`Task::Rank`].
    pub task: Task,
    /// With the model's own first, last and separating tokens.
    pub tokens: Vec<u32>,
    /// The type of each token, by which some models tell the texts of a pair apart.
    pub types: Vec<u8>,
}

impl Input {
    /// Tokens to embed as they are.
    pub fn bare(tokens: Vec<u32>) -> Self {
        Self {
            task: Task::Embed,
            types: vec![0; tokens.len()],
            tokens,
        }
    }
}

/// Scales a vector to length one. A vector of zeros stays as it is.
pub fn normalize(vector: &mut [f32]) {
    let squares: f64 = vector.iter().map(|&value| f64::from(value).powi(2)).sum();
    let length = squares.sqrt().max(1e-12) as f32;
    vector.iter_mut().for_each(|value| *value /= length);
}

//! The ways to make one vector of a text's rows.

use crate::error::{Problem, quoted};
use crate::fields::Fields;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pooling {
    First,
    Max,
    Mean,
    /// The sum over the root of the length.
    MeanByRoot,
    /// Each row counts by its position.
    WeightedMean,
    Last,
}

/// Each with its name, and its switch in older files. Those join their vectors in this order.
const MODES: [(Pooling, &str, &str); 6] = [
    (Pooling::First, "cls", "cls_token"),
    (Pooling::Max, "max", "max_tokens"),
    (Pooling::Mean, "mean", "mean_tokens"),
    (
        Pooling::MeanByRoot,
        "mean_sqrt_len_tokens",
        "mean_sqrt_len_tokens",
    ),
    (Pooling::WeightedMean, "weightedmean", "weightedmean_tokens"),
    (Pooling::Last, "lasttoken", "lasttoken"),
];

impl Pooling {
    /// Reads the settings of a `Pooling` module. With several modes, their vectors are joined.
    pub fn from_json(fields: &Fields) -> Result<Vec<Self>, Problem> {
        const KEY: &str = "pooling_mode";
        let mut names: Vec<&str> = match fields.value(KEY) {
            Some(names) if names.is_array() => fields.require(KEY)?,
            _ => Vec::from_iter(fields.get(KEY)?),
        };
        if names.is_empty() {
            for (_, name, switch) in MODES {
                names.extend(fields.flag(&format!("{KEY}_{switch}"))?.then_some(name));
            }
        }
        let named = |name: &str| {
            let found = MODES.iter().find(|mode| mode.1 == name).map(|mode| mode.0);
            found.ok_or_else(|| format!("the pooling mode {} is not supported", quoted(name)))
        };
        match names.len() {
            0 => Ok(vec![Self::Mean]),
            count if count > MODES.len() => Err(format!("`{KEY}` repeats a mode")),
            _ => names.into_iter().map(named).collect(),
        }
    }

    /// `rows` holds one or more of `width` values.
    pub fn apply(self, rows: &[f32], width: usize) -> Vec<f32> {
        let count = (rows.len() / width) as f32;
        let sum = |weight_at: &dyn Fn(f32) -> f32| {
            let mut sums = vec![0.0; width];
            for (position, row) in rows.chunks_exact(width).enumerate() {
                let weight = weight_at(position as f32 + 1.0);
                (sums.iter_mut().zip(row)).for_each(|(sum, value)| *sum += weight * value);
            }
            sums
        };
        match self {
            Self::First => rows[..width].to_vec(),
            Self::Last => rows[rows.len() - width..].to_vec(),
            Self::Mean => sum(&|_| count.recip()),
            Self::MeanByRoot => sum(&|_| count.sqrt().recip()),
            Self::WeightedMean => sum(&|position| 2.0 * position / (count * (count + 1.0))),
            Self::Max => {
                let column = |at: usize| rows[at..].iter().step_by(width).copied();
                (0..width)
                    .map(|at| column(at).fold(f32::MIN, f32::max))
                    .collect()
            }
        }
    }
}

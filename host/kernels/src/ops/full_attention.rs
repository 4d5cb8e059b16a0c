//! Attention with no mask and no cache, as encoders have it.

use candle_core::{Result, Tensor, bail};

use super::custom;
use crate::{
    Backend,
    cpu::{Rows, Span},
};

/// The most scores that the portable form holds at once.
const MAX_SCORES: usize = 1 << 24;

/// Lets each query see every key of its sequence, without holding all the scores at once.
pub struct FullAttention {
    backend: Backend,
    heads: usize,
    dim: usize,
}

impl FullAttention {
    /// For `heads` heads of `dim` values each, in queries, keys and values alike.
    pub fn new(backend: &Backend, heads: usize, dim: usize) -> Self {
        Self {
            backend: backend.clone(),
            heads,
            dim,
        }
    }

    /// Attends within sequences of `lens` rows, which lie end to end. A row of `qkv` has its
    /// queries, then its keys, then its values.
    pub fn within(&self, qkv: &Tensor, lens: &[usize]) -> Result<Tensor> {
        let width = self.heads * self.dim;
        let rows = custom::rows_of(qkv, 3 * width)?;
        if rows * width == 0 || lens.iter().sum::<usize>() != rows {
            bail!("expected sequences of {rows} rows in all, found {lens:?}");
        }
        let mut end = 0;
        let spans = lens.iter().filter(|&&len| len > 0).map(|len| {
            end += len;
            Span {
                queries: end - len..end,
                keys: end - len..end,
            }
        });
        let spans: Vec<_> = spans.collect();
        let Some(cpu) = self.backend.tuned() else {
            let results = spans.iter().map(|Span { keys, .. }| {
                let own = qkv.narrow(0, keys.start, keys.len())?;
                let part = |index| own.narrow(1, index * width, width);
                self.portable(&part(0)?, &part(1)?, &part(2)?)
            });
            return Tensor::cat(&results.collect::<Result<Vec<_>>>()?, 0);
        };
        custom::map(qkv, (rows, width), |qkv| {
            let parts = [0, 1, 2].map(|index| Rows {
                floats: &qkv[index * width..],
                stride: 3 * width,
            });
            cpu.attend_fully(parts, &spans, self.heads, self.dim)
        })
    }

    /// Attends from each of `queries` to all of `keys` and `values`.
    pub fn across(&self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let stride = self.heads * self.dim;
        let rows = custom::rows_of(queries, stride)?;
        let count = custom::rows_of(keys, stride)?;
        if rows * count * stride == 0 || custom::rows_of(values, stride)? != count {
            bail!("cannot attend from {queries:?} to {keys:?} and {values:?}");
        }
        let Some(cpu) = self.backend.tuned() else {
            return self.portable(queries, keys, values);
        };
        let spans = [Span {
            queries: 0..rows,
            keys: 0..count,
        }];
        custom::read(keys, |keys| {
            custom::read(values, |values| {
                custom::map(queries, (rows, stride), |queries| {
                    let parts = [queries, keys, values].map(|floats| Rows { floats, stride });
                    cpu.attend_fully(parts, &spans, self.heads, self.dim)
                })
            })?
        })?
    }

    fn portable(&self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let by_head = |x: &Tensor| {
            let split = x.reshape((x.dim(0)?, self.heads, self.dim))?;
            split.transpose(0, 1)?.contiguous()
        };
        let (rows, count) = (queries.dim(0)?, keys.dim(0)?);
        let (keys, values) = (by_head(keys)?.t()?, by_head(values)?);
        let step = (MAX_SCORES / (self.heads * count)).max(1);
        let results = (0..rows).step_by(step).map(|first| {
            let len = step.min(rows - first);
            let queries = (by_head(&queries.narrow(0, first, len)?)? / (self.dim as f64).sqrt())?;
            let weights = candle_nn::ops::softmax_last_dim(&queries.matmul(&keys)?)?;
            let result = weights.matmul(&values)?.transpose(0, 1)?;
            result.reshape((len, self.heads * self.dim))
        });
        Tensor::cat(&results.collect::<Result<Vec<_>>>()?, 0)
    }
}

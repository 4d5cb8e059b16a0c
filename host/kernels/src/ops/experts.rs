//! A mixture of experts.

use candle_core::{Result, Tensor, bail};

use super::custom;
use crate::{Backend, GatedLinear, Linear};

/// Gated feed-forward layers, of which each row takes the few that its router rates highest. It has
/// no fused form.
pub struct Experts {
    backend: Backend,
    router: Linear,
    experts: Vec<(GatedLinear, Linear)>,
    routing: Routing,
}

/// How a row's experts are chosen and weighed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Routing {
    /// How many it takes.
    pub used: usize,
    /// Whether the shares of those add up to one. Otherwise the shares of all experts do.
    pub normalized: bool,
}

/// The rows that chose one expert, and its share in each.
#[derive(Clone, Default)]
struct Load {
    rows: Vec<u32>,
    shares: Vec<f32>,
}

impl Experts {
    /// `router` has an output for each of the `experts`.
    pub fn new(
        backend: &Backend,
        router: Linear,
        experts: Vec<(GatedLinear, Linear)>,
        routing: Routing,
    ) -> Result<Self> {
        if router.outputs() != experts.len() || !(1..=experts.len()).contains(&routing.used) {
            bail!(
                "cannot route to {} of {} experts",
                routing.used,
                experts.len()
            );
        }
        if backend.runs_kernels() {
            bail!("the fused kernels have no mixture of experts");
        }
        Ok(Self {
            backend: backend.clone(),
            router,
            experts,
            routing,
        })
    }

    /// The weighted sum of each row's experts. Each expert's weights are read once for all its
    /// rows, and a row's terms are added in the experts' order, whatever the batch.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (mut sum, width) = (x.zeros_like()?, x.dim(1)?);
        for (load, (gate_up, down)) in self.route(x)?.into_iter().zip(&self.experts) {
            if load.rows.is_empty() {
                continue;
            }
            let rows = Tensor::new(&*load.rows, x.device())?;
            let out = down.forward(&gate_up.forward(&x.index_select(&rows, 0)?)?)?;
            custom::rows_of(&out, width)?;
            if self.backend.tuned().is_some() {
                // candle would copy the whole sum for each expert.
                custom::read(&out, |out| {
                    custom::update(&sum, |sum| load.add(out, width, sum))
                })??;
            } else {
                let shares = Tensor::new(load.shares, x.device())?.unsqueeze(1)?;
                sum = sum.index_add(&rows, &out.broadcast_mul(&shares)?, 0)?;
            }
        }
        Ok(sum)
    }

    fn route(&self, x: &Tensor) -> Result<Vec<Load>> {
        let Routing { used, normalized } = self.routing;
        let mut loads = vec![Load::default(); self.experts.len()];
        for (row, scores) in (0..).zip(self.router.forward(x)?.to_vec2::<f32>()?) {
            let mut ranked: Vec<_> = scores.into_iter().enumerate().collect();
            ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
            let weight = |score: f32| (score - ranked[0].1).exp();
            let counted = if normalized {
                &ranked[..used]
            } else {
                &ranked[..]
            };
            let total: f32 = counted.iter().map(|&(_, score)| weight(score)).sum();
            for &(expert, score) in &ranked[..used] {
                loads[expert].rows.push(row);
                loads[expert].shares.push(weight(score) / total);
            }
        }
        Ok(loads)
    }
}

impl Load {
    fn add(&self, out: &[f32], width: usize, sum: &mut [f32]) {
        for ((&row, share), out) in self.rows.iter().zip(&self.shares).zip(out.chunks(width)) {
            for (sum, value) in sum[row as usize * width..].iter_mut().zip(out) {
                *sum += share * value;
            }
        }
    }
}

//! Runs a model, and samples beside its logits when they are on a device.

use candle_core::Device;
use sconce_kernels::draw::{self, Answers, Op};
use sconce_models::{Chunk, Model};

use crate::{
    Error,
    error::guarded,
    sampling::{Row, check_device},
};

pub(crate) struct Runner {
    pub model: Box<dyn Model>,
    /// Whether the logits stay on the device.
    on_device: bool,
}

/// The rows that a batch asked for.
pub(crate) enum Rows {
    Host { logits: Vec<f32>, vocab_size: usize },
    Device(Vec<Answers>),
}

impl Runner {
    pub fn new(model: Box<dyn Model>) -> Self {
        let backend = model.backend().filter(|backend| backend.runs_kernels());
        let checked = backend.map(|backend| check_device(backend.device(), model.vocab_size()));
        if let Some(Err(problem)) = &checked {
            tracing::warn!(%problem, "sampling on the host, since the device failed a check");
        }
        let on_device = checked == Some(Ok(()));
        Self { model, on_device }
    }

    /// The device that samples, if one does.
    pub fn device(&self) -> Option<Device> {
        let backend = self.model.backend().filter(|_| self.on_device);
        backend.map(|backend| backend.device().clone())
    }

    /// Computes a batch. On a device, `jobs` says what is wanted of each row. However it fails, it
    /// costs one batch and not the engine.
    pub fn run<'a>(
        &mut self,
        chunks: &[Chunk<'_>],
        jobs: impl FnOnce() -> Vec<Vec<Op<'a>>>,
    ) -> Result<Rows, Error> {
        let run = || {
            if !self.on_device {
                return on_host(&mut *self.model, chunks);
            }
            let logits = self.model.forward_on_device(chunks).map_err(Error::model)?;
            let answers = draw::run(&logits, &jobs()).map_err(Error::model)?;
            Ok(Rows::Device(answers))
        };
        guarded(run)
    }
}

fn on_host(model: &mut dyn Model, chunks: &[Chunk<'_>]) -> Result<Rows, Error> {
    let vocab_size = model.vocab_size();
    let expected = chunks.iter().map(|chunk| chunk.outputs).sum::<usize>() * vocab_size;
    let logits = model.forward(chunks).map_err(Error::model)?;
    if logits.len() != expected {
        return Err(Error::Model(format!(
            "expected {expected} logits, found {}",
            logits.len()
        )));
    }
    Ok(Rows::Host { logits, vocab_size })
}

impl Rows {
    /// Each row can be taken once. Fails for one that no token can be drawn from.
    pub fn take(&mut self, index: usize) -> Result<Row, Error> {
        match self {
            Self::Host { logits, vocab_size } => {
                Row::on_host(&logits[index * *vocab_size..][..*vocab_size])
            }
            Self::Device(answers) => Row::on_device(std::mem::take(&mut answers[index])),
        }
    }
}

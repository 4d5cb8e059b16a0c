//! Sampling beside the logits, so that only tokens and a few numbers leave the device.
//!
//! A job is a list of operations on one row. One launch of draw.cu runs a job for every row.

mod op;
mod program;

use candle_core::{DType, Result, Tensor, bail};

use self::program::Program;
pub use self::{
    op::{Answers, Op},
    program::likelier_first,
};
use crate::gpu;

/// The longest row: the kernel packs a token into 22 bits.
pub const MAX_VOCAB: usize = 1 << 22;

/// Runs a job on each row of `logits`, and leaves them as they are. Their backend must
/// [run kernels](crate::Backend::runs_kernels).
pub fn run(logits: &Tensor, jobs: &[Vec<Op<'_>>]) -> Result<Vec<Answers>> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let (rows, vocab_size) = logits.dims2()?;
    let fits = rows == jobs.len() && (1..=MAX_VOCAB).contains(&vocab_size);
    if !fits || logits.dtype() != DType::F32 {
        bail!("expected {} rows of f32, found {logits:?}", jobs.len());
    }
    let program = Program::new(jobs, vocab_size)?;
    let shape = (program.work_rows.max(1), vocab_size);
    // SAFETY: the kernel fills a row of work before it is read.
    let work = unsafe { Tensor::empty(shape, DType::F32, logits.device()) }?;
    let mut all = execute(&program, jobs, logits, &work)?;

    // A copy, so that a slow policy keeps one row in memory and not its whole batch.
    let hold = |matrix: &Tensor, row| matrix.get(row)?.force_contiguous().map(HeldRow);
    for (row, answers) in all.iter_mut().enumerate() {
        if answers.unusable {
            continue;
        }
        for op in &jobs[row] {
            match op {
                Op::Hold => answers.held = Some(hold(&work, program.places[row].0)?),
                Op::HoldOriginal => answers.original = Some(hold(logits, row)?),
                _ => {}
            }
        }
    }
    // The copies must be whole before another thread's stream reads them.
    logits.device().synchronize()?;
    Ok(all)
}

/// A row of logits that stays on the device, for any thread to work on. Each thread has a stream of
/// its own, so that work does not queue behind the model's next step.
pub struct HeldRow(Tensor);

impl HeldRow {
    /// Its length.
    pub fn vocab_size(&self) -> usize {
        self.0.elem_count()
    }

    /// Runs a job whose changes last. It gives no further held rows.
    pub fn run(&mut self, ops: Vec<Op<'_>>) -> Result<Answers> {
        let jobs = [ops];
        let program = Program::new(&jobs, self.vocab_size())?;
        Ok(execute(&program, &jobs, &self.0, &self.0)?.remove(0))
    }

    /// Every logit, by token.
    pub fn to_vec(&self) -> Result<Vec<f32>> {
        self.0.to_vec1()
    }
}

impl Drop for HeldRow {
    fn drop(&mut self) {
        // Freeing needs the device's context on this thread, and does not put it there as this does.
        let _ = self.0.device().synchronize();
    }
}

/// `logits` has a row of `f32` for each job, and `work` as many as the program needs.
fn execute(
    program: &Program,
    jobs: &[Vec<Op<'_>>],
    logits: &Tensor,
    work: &Tensor,
) -> Result<Vec<Answers>> {
    let vocab_size = logits.elem_count() / jobs.len();
    let words = Tensor::new(&program.words[..], logits.device())?;
    let answers = Tensor::zeros(program.answer_words.max(1), DType::U32, logits.device())?;
    let threads = (vocab_size / 32).clamp(1, 1024);
    let arguments = [
        logits.into(),
        work.into(),
        (&words).into(),
        (&answers).into(),
        vocab_size.into(),
    ];
    // SAFETY: the program's tokens are in range, and it has counted the rows and answers it writes.
    unsafe { gpu::launch("draw_tokens", [jobs.len(), 1, 1], threads, &arguments) }?;
    let answers = answers.to_vec1()?;
    let places = jobs.iter().zip(&program.places);
    places
        .map(|(ops, &(_, start))| program.read(ops, &answers[start..]))
        .collect()
}

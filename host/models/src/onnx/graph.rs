//! A loaded graph, and one run of it on one sequence.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rten::{Model, ModelOptions, NodeId, RunOptions, ThreadPool, Value, ValueOrView};
use rten_tensor::Tensor;
use rten_tensor::prelude::*;
use tempfile::TempDir;

use super::halves;
use super::outline::Outline;
use super::signature::{GraphInput, Past, Role, Signature};
use crate::checkpoint::MAX_VOCAB_SIZE;
use crate::error::{Error, InFile, Problem, shortened};
use crate::{PAGE_TOKENS, files};

/// A past has room for this fraction of its length more, so that it is seldom copied to grow.
pub(super) const SPARE_FRACTION: usize = 8;

const STAGED_GRAPH: &str = "model.onnx";

pub(super) struct Graph {
    model: Model,
    threads: Arc<ThreadPool>,
    pub signature: Signature,
    pub vocab_size: usize,
    /// Where a run is cut, to drop the rows that need no logits. Empty if it is not.
    pub head_inputs: Vec<NodeId>,
}

/// What one sequence keeps between runs.
#[derive(Default)]
pub(super) struct State {
    /// One for each of the graph's pasts, or none before the first run.
    tensors: Vec<Tensor<f32>>,
    /// The tokens that they cover.
    pub len: usize,
}

impl Graph {
    /// Ends with a trial run, which shows whether the graph works and how many tokens it knows.
    pub fn load(
        path: &Path,
        outline: &Outline,
        head_dim: Option<usize>,
        threads: usize,
    ) -> Result<Self, Error> {
        let model = read_model(path, outline)?;
        let mut graph = Self {
            signature: Signature::of(&model, head_dim).in_file(path)?,
            model,
            threads: Arc::new(ThreadPool::with_num_threads(threads)),
            vocab_size: 0,
            head_inputs: Vec::new(),
        };
        let trial = graph.run(&[0], &mut State::default(), 1);
        let trial = trial.map_err(|problem| format!("its trial run failed: {problem}"));
        graph.vocab_size = trial.in_file(path)?.len();
        if !(2..=MAX_VOCAB_SIZE).contains(&graph.vocab_size) {
            let problem = format!(
                "it gives {} logits for a token, and a decoder has 2 to {MAX_VOCAB_SIZE}",
                graph.vocab_size
            );
            return Err(Error::file(path, problem));
        }
        // With a past, nearly every run is of one row. A fixed length holds for the head too.
        if graph.signature.past.is_empty() && graph.signature.fixed_len.is_none() {
            graph.cut_at(&outline.head_inputs);
        }
        Ok(graph)
    }

    /// Keeps the cut only if it gives the logits that the whole graph does.
    fn cut_at(&mut self, names: &[String]) {
        let trial = |graph: &Self| graph.run(&[0, 1, 1], &mut State::default(), 1).ok();
        let whole = trial(self);
        let nodes: Option<_> = names
            .iter()
            .map(|name| self.model.find_node(name))
            .collect();
        self.head_inputs = nodes.unwrap_or_default();
        let is_near = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-3 * a.abs().max(1.0);
        let agree = |(whole, cut): (Vec<f32>, Vec<f32>)| whole.iter().zip(&cut).all(is_near);
        if !whole.zip(trial(self)).is_some_and(agree) {
            self.head_inputs.clear();
        }
    }

    /// Computes the tokens that follow `state`, and returns the logits of the last `wanted`.
    pub fn run(
        &self,
        tokens: &[u32],
        state: &mut State,
        wanted: usize,
    ) -> Result<Vec<f32>, Problem> {
        let Signature {
            inputs,
            past,
            logits,
            fixed_len,
        } = &self.signature;
        // A decoder does not look ahead, so what pads the end changes nothing before it.
        let padding = fixed_len.map_or(0, |len| len - tokens.len());
        let step = Step {
            tokens,
            start: state.len,
            padding,
            wanted,
        };
        let mut values: Vec<_> = (inputs
            .iter()
            .map(|input| (input.node, step.value_for(input).into())))
        .collect();
        let mut kept = std::mem::take(&mut state.tensors).into_iter();
        for past in past {
            let tensor = with_room(past, kept.next(), tokens.len())?;
            values.push((past.input, Value::from(tensor).into()));
        }
        // Without the logits among the outputs, what only they need is not computed.
        let mut outputs: Vec<_> = past.iter().map(|past| past.output).collect();
        outputs.extend((wanted > 0).then_some(*logits));

        if wanted > 0 && !self.head_inputs.is_empty() {
            let mut inner = self.compute(values, &self.head_inputs)?;
            inner[0] = keep_last(&inner[0], wanted).ok_or("its head takes no rows")?;
            let nodes = self.head_inputs.iter().copied();
            values = nodes
                .zip(inner.into_iter().map(ValueOrView::from))
                .collect();
        }
        let results = self.compute(values, &outputs)?;
        let floats = results.into_iter().map(Value::into_tensor::<f32>);
        let floats: Option<Vec<_>> = floats.collect();
        state.tensors = floats.ok_or("one of its outputs is not of floats")?;
        state.len += tokens.len();
        match state.tensors.pop_if(|_| wanted > 0) {
            Some(logits) => self.last_rows(logits, wanted, padding),
            None => Ok(Vec::new()),
        }
    }

    fn compute(
        &self,
        inputs: Vec<(NodeId, ValueOrView<'_>)>,
        outputs: &[NodeId],
    ) -> Result<Vec<Value>, Problem> {
        let options = RunOptions::default().with_thread_pool(Some(self.threads.clone()));
        guarded(|| self.model.run(inputs, outputs, Some(options)))
    }

    fn last_rows(
        &self,
        logits: Tensor<f32>,
        count: usize,
        padding: usize,
    ) -> Result<Vec<f32>, Problem> {
        let (shape, values) = (logits.shape().to_vec(), logits.into_data());
        let width = shape.last().copied().unwrap_or(0);
        let is_trial = self.vocab_size == 0;
        match values.len().checked_sub((count + padding) * width) {
            Some(start) if is_trial || width == self.vocab_size => {
                Ok(values[start..][..count * width].to_vec())
            }
            _ => Err(format!(
                "expected logits for the last {} tokens, found the shape {shape:?}",
                count + padding
            )),
        }
    }
}

fn read_model(path: &Path, outline: &Outline) -> Result<Model, Error> {
    let is_parted = path.is_symlink() && !outline.data_files.is_empty();
    let is_split = outline.has_integer_products && halves::products_saturate();
    let stage = (is_parted || is_split).then(|| stage(path, outline, is_split));
    let stage = stage.transpose();
    let stage = stage.map_err(|error| format!("cannot make a temporary folder for it: {error}"));
    let stage = stage.in_file(path)?;
    let staged = stage
        .as_ref()
        .map(|folder| folder.path().join(STAGED_GRAPH));
    let mut options = ModelOptions::with_all_ops();
    options.prepack_weights(true);
    guarded(|| options.load_file(staged.as_deref().unwrap_or(path)))
        .map_err(|problem| format!("the graph is damaged or not supported: {problem}"))
        .in_file(path)
}

/// rten looks for data files beside the file that a link leads to, and the hub's cache is all
/// links. So it gets a copy of the graph, with links to them. A rewritten graph needs the same.
fn stage(path: &Path, outline: &Outline, is_split: bool) -> io::Result<TempDir> {
    let folder = TempDir::new()?;
    let graph = fs::read(path)?;
    // What is damaged is left for rten to refuse.
    let split = is_split.then(|| halves::split_products(&graph)).flatten();
    fs::write(folder.path().join(STAGED_GRAPH), split.unwrap_or(graph))?;
    for name in outline.data_files.keys() {
        files::link(
            &path.with_file_name(name).canonicalize()?,
            &folder.path().join(name),
        )?;
    }
    Ok(folder)
}

/// A graph is a program, and rten does not check all of it.
fn guarded<T, E: ToString>(call: impl FnOnce() -> Result<T, E>) -> Result<T, Problem> {
    let outcome = catch_unwind(AssertUnwindSafe(call)).map_err(|_| "rten panicked on it")?;
    outcome.map_err(|error| shortened(&error.to_string().replace(char::is_control, " ")))
}

/// The last rows of a batch of one sequence.
fn keep_last(value: &Value, count: usize) -> Option<Value> {
    fn of<T: Copy>(tensor: &Tensor<T>, count: usize) -> Option<Tensor<T>> {
        let &[1, rows, width] = tensor.shape() else {
            return None;
        };
        let values = tensor.to_vec().split_off(rows.checked_sub(count)? * width);
        Some(Tensor::from_data(&[1, count, width][..], values))
    }
    match value {
        Value::FloatTensor(tensor) => of(tensor, count).map(Value::from),
        Value::UInt8Tensor(tensor) => of(tensor, count).map(Value::from),
        _ => None,
    }
}

/// A past that rten can add `more` tokens to in place.
fn with_room(past: &Past, kept: Option<Tensor<f32>>, more: usize) -> Result<Tensor<f32>, Problem> {
    let misshapen = || "a `present` output does not have the shape of its past".to_owned();
    let held = kept
        .as_ref()
        .map_or(Some(&0), |kept| kept.shape().get(past.axis));
    let len = held.ok_or_else(misshapen)? + more;
    match kept {
        Some(kept) if kept.has_capacity(past.axis, len) => Ok(kept),
        kept => {
            let mut shape = past.shape.clone();
            shape[past.axis] = (len + len / SPARE_FRACTION).next_multiple_of(PAGE_TOKENS);
            let mut grown = Tensor::with_capacity(&shape[..], past.axis);
            let copied = kept.map_or(Ok(()), |kept| grown.append(past.axis, &kept));
            copied.map(|()| grown).map_err(|_| misshapen())
        }
    }
}

/// What one run is about.
struct Step<'a> {
    tokens: &'a [u32],
    start: usize,
    padding: usize,
    wanted: usize,
}

impl Step<'_> {
    fn value_for(&self, input: &GraphInput) -> Value {
        let len = self.tokens.len() + self.padding;
        let padded = |mut values: Vec<i32>| {
            values.resize(values.len() + self.padding, 0);
            values
        };
        let values = match input.role {
            Role::Tokens => padded(self.tokens.iter().map(|&token| token as i32).collect()),
            Role::Mask => padded(vec![1; self.start + self.tokens.len()]),
            Role::Positions => (self.start as i32..).take(len).collect(),
            Role::TokenTypes => vec![0; len],
            Role::HasPast => vec![i32::from(self.start > 0)],
            Role::KeptLogits => vec![(self.wanted + self.padding).max(1) as i32],
        };
        // A rank that the role cannot have is left for rten to refuse.
        let shape = match (input.rank, values.len()) {
            (0, 1) => vec![],
            (1, len) => vec![len],
            (_, len) => vec![1, len],
        };
        let tensor = Tensor::from_data(&shape[..], values);
        match input.is_float {
            true => tensor.map(|&value| value as f32).into(),
            false => tensor.into(),
        }
    }
}

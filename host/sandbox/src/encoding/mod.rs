//! Embedding and ranking, from a plugin's texts to vectors and scores.

mod inputs;
mod work;

use std::sync::Arc;

use sconce_models::{Input, Task, normalize};
use serde::Deserialize;
use serde_json::value::RawValue;

use inputs::Reader;

use crate::account::{HeapSize, MemoryLease};
use crate::bindings::inference::{Embedding, Relevance};
use crate::bindings::types::Segment;
use crate::trace::GenerationTrace;
use crate::{Error, Scope, ServedModel};

/// The most inputs in one call. All of their vectors are held until the last is made.
const MAX_INPUTS: usize = 4096;

pub(crate) async fn embed(
    scope: &Arc<Scope>,
    model: &Arc<ServedModel>,
    texts: Vec<Vec<Segment>>,
    options: &str,
    trace: &GenerationTrace,
) -> Result<Vec<Embedding>, Error> {
    check(model, Task::Embed, texts.len())?;
    let options = Options::parse(options)?;
    let length = model.info.embedding_length.unwrap_or(0);
    let dimensions = options.dimensions(length)?;
    let vector_bytes = texts.len() * length * size_of::<f32>();
    let memory = MemoryLease::of(scope.account(), texts.heap_size() + vector_bytes)?;
    let reader = Reader::new(model, options.truncate()?, None);
    let inputs = reader.read_all(scope, texts, &memory).await?;
    let embedding = |(mut values, tokens): (Vec<f32>, u32)| {
        if dimensions < values.len() {
            values.truncate(dimensions);
            normalize(&mut values);
        }
        Embedding { values, tokens }
    };
    Ok(compute(scope, model, inputs, trace)
        .await?
        .map(embedding)
        .collect())
}

pub(crate) async fn rank(
    scope: &Arc<Scope>,
    model: &Arc<ServedModel>,
    query: String,
    documents: Vec<String>,
    options: &str,
    trace: &GenerationTrace,
) -> Result<Vec<Relevance>, Error> {
    check(model, Task::Rank, documents.len())?;
    let truncate = Options::parse(options)?.truncate()?;
    let memory = MemoryLease::of(scope.account(), query.len() + documents.heap_size())?;
    let as_text = |text| vec![Segment::Text(text)];
    let (query, _) = model.tokenize(scope.account(), as_text(query)).await?;
    let reader = Reader::new(model, truncate, Some(query));
    let documents = documents.into_iter().map(as_text).collect();
    let inputs = reader.read_all(scope, documents, &memory).await?;
    let relevance = |(values, tokens): (Vec<f32>, u32)| Relevance {
        logit: values[0],
        tokens,
    };
    Ok(compute(scope, model, inputs, trace)
        .await?
        .map(relevance)
        .collect())
}

/// Each input's output, with its length.
async fn compute(
    scope: &Arc<Scope>,
    model: &Arc<ServedModel>,
    inputs: Vec<Input>,
    trace: &GenerationTrace,
) -> Result<impl Iterator<Item = (Vec<f32>, u32)>, Error> {
    let lengths: Vec<u32> = (inputs.iter().map(|input| input.tokens.len() as u32)).collect();
    let outputs = work::run(scope, model, inputs, trace).await?;
    Ok(outputs.into_iter().zip(lengths))
}

fn check(model: &ServedModel, task: Task, inputs: usize) -> Result<(), Error> {
    model.check_task(task)?;
    match inputs {
        0..=MAX_INPUTS => Ok(()),
        count => Err(Error::invalid(format!(
            "{count} inputs were given, and one call takes at most {MAX_INPUTS}; send them in parts"
        ))),
    }
}

/// Left as text, so that large values and unknown keys take no memory.
#[derive(Default, Deserialize)]
struct Options<'a> {
    #[serde(borrow)]
    truncate: Option<&'a RawValue>,
    #[serde(borrow)]
    dimensions: Option<&'a RawValue>,
}

impl<'a> Options<'a> {
    fn parse(json: &'a str) -> Result<Self, Error> {
        match json {
            "" => Ok(Self::default()),
            json => serde_json::from_str(json).map_err(|error| {
                Error::invalid(format!("the options must be a JSON object: {error}"))
            }),
        }
    }

    fn truncate(&self) -> Result<bool, Error> {
        let parsed = self.truncate.map_or("false", RawValue::get).parse();
        parsed.map_err(|_| Error::invalid_option("truncate", "`truncate` must be true or false"))
    }

    fn dimensions(&self, length: usize) -> Result<usize, Error> {
        let Some(given) = self.dimensions else {
            return Ok(length);
        };
        match given.get().parse::<f64>() {
            Ok(count) if count.fract() == 0.0 && (1.0..=length as f64).contains(&count) => {
                Ok(count as usize)
            }
            _ => Err(Error::invalid_option(
                "dimensions",
                format!("`dimensions` must be a whole number from 1 to this model's {length}"),
            )),
        }
    }
}

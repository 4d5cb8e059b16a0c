//! `POST /v1/completions`.

mod choice;
mod request;
mod scores;

use sconce_sdk::inference::{self, Event};
use sconce_sdk::{Fields, Model, Response, Result, Value, context};

use crate::generations;
use crate::wire::{self, Envelope, List};
use choice::Choice;
use request::CompletionRequest;
pub use scores::token_text;

pub fn answer(body: &Fields) -> Result<String> {
    let (model, request, envelope) = begin(body)?;
    let mut choices = choices(&request);
    run(&model, &request, |index, events| {
        events
            .into_iter()
            .for_each(|event| choices[index].accept(event));
        Ok(())
    })?;
    let mut whole = List::default();
    choices
        .iter_mut()
        .for_each(|choice| whole.push(choice.take()));
    Ok(envelope.whole(&whole, &usage(&request, &choices)))
}

pub fn stream(body: &Fields, response: &Response) -> Result<()> {
    let (model, request, envelope) = begin(body)?;
    let mut choices = choices(&request);
    wire::stream(response, || {
        run(&model, &request, |index, events| {
            let (choice, mut chunks) = (&mut choices[index], String::new());
            for event in events {
                choice.accept(event);
                if choice.has_news() {
                    chunks += &envelope.chunk(&choice.take());
                }
            }
            wire::write(response, &chunks)
        })?;
        response.finish(envelope.last_chunks(&usage(&request, &choices)).as_bytes())
    })
}

fn begin(body: &Fields) -> Result<(Model, CompletionRequest, Envelope)> {
    let model = inference::open_for("generate", body.string("model")?)?;
    let request = CompletionRequest::read(body, &model)?;
    let (id, now) = (context::random_id("cmpl-"), context::now_ms() / 1000);
    let envelope = Envelope::new(body, &id, "text_completion", now, &model.name())?;
    Ok((model, request, envelope))
}

/// The choices of the first prompt, then those of the second, and so on.
fn choices(request: &CompletionRequest) -> Vec<Choice<'_>> {
    let indexes = 0..request.prompts.len() * request.n;
    indexes.map(|index| Choice::new(request, index)).collect()
}

fn run(
    model: &Model,
    request: &CompletionRequest,
    each: impl FnMut(usize, Vec<Event>) -> Result<()>,
) -> Result<()> {
    let CompletionRequest {
        prompts,
        options,
        n,
        ..
    } = request;
    let start = |index: usize| {
        inference::complete(
            model,
            &prompts[index / n].segments,
            &options.for_choice(index % n),
        )
    };
    generations::run(prompts.len() * n, start, each).map_err(|error| options.reword(error, &[]))
}

fn usage(request: &CompletionRequest, choices: &[Choice]) -> Value {
    let summaries: Vec<_> = choices
        .iter()
        .filter_map(|choice| choice.summary.as_ref())
        .collect();
    wire::usage(&summaries, request.n)
}

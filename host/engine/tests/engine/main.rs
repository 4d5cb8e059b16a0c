//! Drives the engine through its public interface.

mod device;
mod encoding;
mod images;
mod own_state;
mod real_model;
mod tiny;

#[path = "."]
mod on_host {
    use crate::*;

    const ON_DEVICE: bool = false;

    mod fairness;
    mod grammars;
    mod policies;
    mod prefix_cache;
    mod scheduling;
    mod speculation;
    pub mod toy;
}

/// The same tests, sampled by the CUDA kernel's source, with each batch also put through the
/// portable decoder.
#[path = "."]
#[allow(clippy::duplicate_mod)]
mod on_device {
    use crate::*;

    const ON_DEVICE: bool = true;

    mod fairness;
    mod grammars;
    mod policies;
    mod prefix_cache;
    mod scheduling;
    mod speculation;
    mod toy;
}

use sconce_engine::{
    Engine, EngineConfig, Error, Event, Finish, Generation, Owner, Plan, Request, Score,
};

/// Everything about a reply that must not depend on the load.
#[derive(Debug, Clone, PartialEq)]
struct Reply {
    tokens: Vec<u32>,
    scores: Vec<Score>,
    ending: Result<(Finish, usize), Error>,
}

/// Returns the reply, and how many of its prompt's tokens were cached.
fn read(mut generation: Generation) -> (Reply, usize) {
    let (mut tokens, mut scores, mut cached) = (Vec::new(), Vec::new(), 0);
    let ending = loop {
        match generation.blocking_next().unwrap() {
            Event::Started { cached_tokens, .. } => cached = cached_tokens,
            Event::PromptScore(score) => scores.push(score),
            Event::Token { token, score } => {
                tokens.push(token);
                scores.extend(score);
            }
            Event::Mask(job) => _ = job.run(),
            Event::Adjust(_) => panic!("no policy was asked for"),
            Event::Finished {
                reason,
                output_tokens,
            } => break Ok((reason, output_tokens)),
            Event::Failed(error) => break Err(error),
        }
    };
    assert!(generation.blocking_next().is_none());
    (
        Reply {
            tokens,
            scores,
            ending,
        },
        cached,
    )
}

fn reply(engine: &Engine, request: &Request) -> Reply {
    read(engine.submit(request.clone()).unwrap()).0
}

fn replies_together(engine: &Engine, requests: &[Request]) -> Vec<Reply> {
    let generations: Vec<_> = requests
        .iter()
        .map(|request| engine.submit(request.clone()).unwrap())
        .collect();
    generations
        .into_iter()
        .map(|generation| read(generation).0)
        .collect()
}

fn seeded(prompt: impl IntoIterator<Item = u32>, max_tokens: usize, seed: u64) -> Request {
    let mut plan = Plan::default();
    plan.set_seed(seed);
    Request {
        prompt: prompt.into_iter().collect(),
        max_tokens: Some(max_tokens),
        plan,
        logprobs: Some(2),
        ..Request::default()
    }
}

/// No sharing and no guessing: the reference that the rest is held to.
fn plain() -> EngineConfig {
    EngineConfig {
        prefix_cache: false,
        prompt_lookup: false,
        ..EngineConfig::default()
    }
}

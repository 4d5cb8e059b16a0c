//! What any plugin of a kind must bear, whatever its protocol or its options.

mod cuts;
mod cutting;
mod guess;
mod leaving;
mod limits;
mod malformed;
mod markers;
mod nodes;
mod samples;
mod streams;

use sconce_sandbox::Kind::{self, Api, Formatter, Sampler, Template};

use super::answer::Answer;
use super::report::{Failure, Verdict};
use super::request::Request;
use super::stage::Stage;
use samples::Sample;
pub use samples::Samples;

type Outcome = Result<Verdict, Failure>;

#[derive(Clone, Copy)]
pub struct Check {
    pub name: &'static str,
    kinds: &'static [Kind],
    run: fn(&mut Stage, &[&Sample]) -> Outcome,
}

pub const ALL: [Check; 6] = [
    // A template is gone before the model begins.
    Check {
        name: "leaving",
        kinds: &[Api, Sampler, Formatter],
        run: leaving::run,
    },
    Check {
        name: "malformed",
        kinds: &[Api, Template, Sampler, Formatter],
        run: malformed::run,
    },
    Check {
        name: "markers",
        kinds: &[Template],
        run: markers::run,
    },
    Check {
        name: "cutting",
        kinds: &[Api, Sampler, Formatter],
        run: cutting::run,
    },
    Check {
        name: "streams",
        kinds: &[Api],
        run: streams::run,
    },
    Check {
        name: "limits",
        kinds: &[Api, Template, Sampler, Formatter],
        run: limits::run,
    },
];

pub fn for_kind(kind: Kind) -> impl Iterator<Item = Check> {
    (ALL.into_iter()).filter(move |check| check.kinds.contains(&kind))
}

impl Check {
    pub fn run(&self, stage: &mut Stage, samples: &Samples) -> Outcome {
        let is_allowed = |sample: &&Sample| !sample.skip.iter().any(|name| name == self.name);
        let allowed: Vec<_> = samples.0.iter().filter(is_allowed).collect();
        if allowed.is_empty() && !samples.0.is_empty() {
            return Ok(Verdict::Skipped("every case has it in `skip`".into()));
        }
        let mark = stage.log_mark()?;
        (self.run)(stage, &allowed)
            .map_err(|failure| failure.or_log(|| stage.log(mark, Some("trial"))))
    }
}

/// Sends a request that the plugin may refuse, but must not fail on. `what` tells it from others.
fn bear(stage: &Stage, request: &Request, what: &str) -> Result<Answer, Failure> {
    let answer = stage.send(request)?;
    if answer.blames(stage.name()) {
        let failure = Failure::new(format!("the plugin failed on {what}")).answered(&answer);
        return Err(about(stage, request, &answer, failure));
    }
    Ok(answer)
}

/// Adds a request, and what the plugin logged in it.
fn about(stage: &Stage, request: &Request, answer: &Answer, failure: Failure) -> Failure {
    let log = stage.log(0, Some(answer.request_id()));
    failure.of(request).with_log(log)
}

/// A check that tried nothing has not passed.
fn verdict(count: usize, what: &str, lack: &str) -> Outcome {
    Ok(match count {
        0 => Verdict::Skipped(format!("{lack}; add a case that does")),
        1 => Verdict::Passed(format!("1 {what}")),
        _ => Verdict::Passed(format!("{count} {what}s")),
    })
}

const NO_REPLY: &str = "no known request has the plugin work on a model's reply";

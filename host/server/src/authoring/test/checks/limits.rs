//! Long input and long replies must fit the server's default limits, at a cost that grows no faster
//! than they do. The cost is the CPU time that the server metered, which waiting does not add to.

use std::collections::HashSet;

use sconce_sandbox::Kind;
use serde_json::{Value, json};

use super::super::answer::Answer;
use super::super::report::Failure;
use super::super::request::Request;
use super::super::setup::Setup;
use super::super::stage::Stage;
use super::cuts::Cut;
use super::samples::{Sample, varied};
use super::{Outcome, about, bear, nodes, verdict};

/// The larger job of each pair: a large model's context, a long chat, and a long answer.
const TEXT_BYTES: usize = 256_000;
const ITEMS: usize = 2000;
const TOKENS: usize = 8000;

/// Half of the largest body.
const HUGE_BYTES: usize = 8 << 20;

/// The larger job is this many times the smaller, so a quadratic cost is 64 times.
const SCALE: usize = 8;

/// How much faster than the job its cost may grow, and the cost below which nobody cares.
const SLACK: f64 = 3.0;
const NEGLIGIBLE_MS: f64 = 50.0;

/// A cost is too high only if it is so each time, since other programs disturb the CPU's caches.
const TRIES: usize = 3;

/// These bound the time that it takes.
const MAX_REQUESTS: usize = 4;
const MAX_VALUES: usize = 16;
const MAX_HUGE: usize = 2;

/// One size of a job.
struct Job {
    setup: Setup,
    request: Request,
    what: String,
}

pub fn run(stage: &mut Stage, samples: &[&Sample]) -> Outcome {
    let working = samples.iter().copied().filter(|sample| sample.works);
    let (generating, others): (Vec<_>, Vec<_>) = working.partition(|sample| sample.generates);
    // A grammar that the script does not follow could go on to the end of a long context.
    let others = others.into_iter().filter(|sample| !sample.draws);
    let all = varied(generating.iter().copied().chain(others), usize::MAX);
    let mut count = long_input(stage, &all)?;
    if stage.manifest.kind != Kind::Template {
        for sample in varied(generating.into_iter(), MAX_REQUESTS) {
            count += long_replies(stage, sample)?;
        }
    }
    verdict(
        count,
        "long job",
        "no known request has the plugin take a text, or work on a reply",
    )
}

/// Makes each text and each list of the requests long in turn.
fn long_input(stage: &mut Stage, samples: &[&Sample]) -> Result<usize, Failure> {
    let (mut seen, mut huge) = (HashSet::new(), 0);
    let mut values = Vec::new();
    for sample in samples {
        let (request, nodes) = (
            &sample.request,
            nodes::of(sample.request.json()).into_iter(),
        );
        let can_grow = |node: &Value| node.is_string() || node.get(0).is_some();
        let nodes = nodes.filter(|(pointer, node)| {
            // The first item of a list stands for the others.
            let shape = pointer.replace(|c: char| c.is_ascii_digit(), "");
            can_grow(node) && seen.insert((&request.path, shape))
        });
        values.extend(nodes.enumerate().map(|(rank, node)| (rank, sample, node)));
    }
    values.sort_by_key(|&(rank, ..)| rank);
    values.truncate(MAX_VALUES);
    for (_, sample, (pointer, node)) in &values {
        let job = |scale: usize, bytes: usize| {
            let (value, size) = match node.as_array() {
                Some(items) => {
                    let items = items.iter().cycle().take(ITEMS / scale);
                    (items.cloned().collect(), format!("{} items", ITEMS / scale))
                }
                None => (
                    prose(bytes / scale).into(),
                    format!("{} bytes", bytes / scale),
                ),
            };
            let json = nodes::replaced(sample.request.json(), pointer, value);
            Job {
                setup: sample.plain_setup().with("context_length", 1 << 20),
                request: sample.request.with(json),
                what: format!("{size} in {pointer}"),
            }
        };
        let is_taken = compare(stage, &job(SCALE, TEXT_BYTES), &job(1, TEXT_BYTES))?;
        if is_taken && node.is_string() && huge < MAX_HUGE {
            huge += 1;
            let setup = sample.plain_setup();
            measure(
                stage,
                &Job {
                    setup,
                    ..job(1, HUGE_BYTES)
                },
            )?;
        }
    }
    Ok(values.len() + huge)
}

fn long_replies(stage: &mut Stage, sample: &Sample) -> Result<usize, Failure> {
    let request = sample.longest(stage)?;
    let mut shapes = vec![("of prose", true, false), ("with no space", false, false)];
    if sample.setup.has_own_replies() && stage.manifest.kind != Kind::Api {
        // That may be inside a thought or a call, which the plugin treats in another way.
        shapes.push(("in the middle of a case's own", true, true));
    }
    for &(shape, has_spaces, is_inside) in &shapes {
        let job = |count: usize| {
            let words = words(has_spaces).take(count).map(Value::from);
            let mut setup = Cut::Characters.apply(&sample.setup);
            if !is_inside {
                setup = setup.with("replies", json!([{ "tokens": [] }]));
            }
            let setup = setup.changing(|script| {
                for reply in script["replies"].as_array_mut().into_iter().flatten() {
                    reply["repeat"] = false.into();
                    if let Some(tokens) = reply["tokens"].as_array_mut() {
                        let middle = tokens.len() / 2;
                        tokens.splice(middle..middle, words.clone());
                    }
                }
            });
            Job {
                setup: setup.with("context_length", 2 * TOKENS),
                request: request.clone(),
                what: format!("a reply of {count} tokens {shape}"),
            }
        };
        compare(stage, &job(TOKENS / SCALE), &job(TOKENS))?;
    }
    Ok(shapes.len())
}

/// Runs a job at two sizes. Returns whether the larger was served.
fn compare(stage: &mut Stage, small: &Job, large: &Job) -> Result<bool, Failure> {
    let mut tries = 0;
    loop {
        let (answer, cost) = measure(stage, large)?;
        if cost < NEGLIGIBLE_MS {
            return Ok(answer.is_ok());
        }
        let (smaller, small_cost) = measure(stage, small)?;
        // A protocol that repeats itself makes the job itself grow faster.
        let written = answer.text.len() as f64 / smaller.text.len().max(1) as f64;
        let is_api = stage.manifest.kind == Kind::Api;
        let growth = (SCALE as f64).max(if is_api { written } else { 0.0 });
        if cost <= small_cost * growth * SLACK || (answer.is_ok() && !smaller.is_ok()) {
            return Ok(answer.is_ok());
        }
        tries += 1;
        if tries == TRIES {
            let failure = Failure::new(format!(
                "its cost grows faster than the job: {small_cost:.1} ms of CPU for {}, and \
                 {cost:.0} ms for {}. Do not read or copy all that came before at each step",
                small.what, large.what
            ));
            return Err(about(stage, &large.request, &answer, failure));
        }
    }
}

/// Runs a job, and returns the plugin's CPU time in milliseconds too.
fn measure(stage: &mut Stage, job: &Job) -> Result<(Answer, f64), Failure> {
    stage.begin(&job.setup)?;
    let answer = bear(stage, &job.request, &job.what)?;
    let runs = || answer.runs(stage.name());
    let guards = || runs().flat_map(|run| run["guards"].as_array().into_iter().flatten());
    if guards().any(|guard| guard == "log") {
        let failure = Failure::new(format!(
            "it logs more than a request may, on {}. Do not log each token, or all of the input",
            job.what
        ));
        return Err(failure.of(&job.request));
    }
    let cost = runs().filter_map(|run| run["cpu_ms"].as_f64()).sum();
    Ok((answer, cost))
}

/// Tokens of about four bytes, with few repeats for a sampler to punish.
fn words(has_spaces: bool) -> impl Iterator<Item = String> + Clone {
    let states = std::iter::successors(Some(1_u32), |state| {
        Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223))
    });
    states.map(move |state| {
        let letter = |shift: u32| char::from(b'a' + (state >> shift & 7) as u8);
        let before = match state >> 28 {
            _ if !has_spaces => 'x',
            0 => '\n',
            _ => ' ',
        };
        String::from_iter([before, letter(16), letter(19), letter(22)])
    })
}

fn prose(bytes: usize) -> String {
    let some: String = words(true).take(1000).collect();
    let mut text = some.repeat(bytes.div_ceil(some.len()));
    text.truncate(bytes);
    text
}

//! A client leaves in the middle of a reply. Its work must end, and must leave nothing in the way.

use std::thread::sleep;
use std::time::{Duration, Instant};

use sconce_sandbox::Capability;
use serde_json::json;

use super::super::report::Failure;
use super::super::request::Request;
use super::super::stage::{PATIENCE, Stage};
use super::samples::{Sample, varied};
use super::{NO_REPLY, Outcome, about, bear, verdict};

const MAX_REQUESTS: usize = 6;
const STEP_MS: u64 = 5;
const PAUSE: Duration = Duration::from_millis(10);

/// The model's steps after which work counts as not freed. The server needs one, and the rest
/// allow for a busy machine, as does the number of times that it must have been asked meanwhile.
const MAX_STEPS: u64 = 400;
const LEAST_LOOKS: usize = 20;

pub fn run(stage: &mut Stage, samples: &[&Sample]) -> Outcome {
    let generating = samples.iter().copied().filter(|sample| sample.generates);
    let samples = varied(generating, MAX_REQUESTS);
    for sample in &samples {
        let (longest, request) = (sample.longest(stage)?, &sample.request);
        let plain = sample.plain_setup();
        stage.begin(&plain)?;
        let can_repeat = stage.send(request)?.is_ok() && stage.send(request)?.is_ok();

        let endless = plain.with("replies", json!([{ "text": " and on", "repeat": true }]));
        let endless = endless.with("context_length", 1 << 17);
        stage.begin(&endless.with("step_ms", STEP_MS))?;
        leave(stage, &longest)?;

        stage.change(&plain)?;
        let answer = bear(stage, request, "a request after a client left")?;
        if can_repeat && !answer.is_ok() {
            let failure = Failure::new(
                "a request that worked is refused since a client left. The plugin is then stopped \
                 wherever it is, so give what it stores for a reply an expiry",
            );
            return Err(about(stage, request, &answer, failure.answered(&answer)));
        }
    }
    verdict(samples.len(), "request", NO_REPLY)
}

fn leave(stage: &Stage, request: &Request) -> Result<(), Failure> {
    let began = Instant::now();
    let client = stage.send_and_stay(request);
    while stage.engine_load()?.1 < 3 && !client.is_finished() && began.elapsed() < PATIENCE {
        sleep(PAUSE);
    }
    client.abort();

    // A job is meant to go on.
    let has_jobs = stage.manifest.asked().any(|one| *one == Capability::Jobs);
    let (mut most_running, at_leaving) = stage.engine_load()?;
    for looks in 0.. {
        let has_ended = stage.newest_request()?["done"] == true;
        let (running, drawn) = stage.engine_load()?;
        if has_ended && (running == 0 || has_jobs) {
            break;
        }
        most_running = most_running.max(running).max(1);
        let drawn = drawn.saturating_sub(at_leaving);
        let goes_on = drawn > MAX_STEPS * most_running && looks > LEAST_LOOKS;
        if goes_on || began.elapsed() > PATIENCE {
            return Err(Failure::new(format!(
                "the request goes on, {drawn} tokens after its client left. Once a response has \
                 ended the server does not stop its plugin, so make such work a job"
            ))
            .of(request));
        }
        sleep(PAUSE);
    }
    Ok(())
}

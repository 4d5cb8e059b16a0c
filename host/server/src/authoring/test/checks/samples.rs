//! The requests that the checks start from.

use std::collections::HashSet;

use anyhow::Result;
use sconce_sandbox::Kind;
use serde_json::{Value, json};

use super::super::answer::Answer;
use super::super::case::Case;
use super::super::request::Request;
use super::super::setup::Setup;
use super::super::stage::Stage;
use super::{guess, nodes};

/// What the model says, unless a check needs more. It has characters of two, three and four bytes,
/// and what JSON and event streams must escape.
pub const REPLY: &str =
    "Sconces hold \"candles\", naïve café ☕ and 🕯 too.\n\ndata: a\\b  <i>x</i> end";

/// Bounds the time that the checks take, however many cases there are.
const MAX_SAMPLES: usize = 64;

pub struct Sample {
    pub request: Request,
    /// With its case's own replies.
    pub setup: Setup,
    pub skip: Vec<String>,
    /// Whether the plugin took part, and all went well.
    pub works: bool,
    /// Whether it has a model draw tokens.
    pub draws: bool,
    /// Whether it works, and has the model say what the script says.
    pub generates: bool,
}

pub struct Samples(pub(super) Vec<Sample>);

impl Sample {
    /// Its setup, with every model saying [`REPLY`].
    pub fn plain_setup(&self) -> Setup {
        self.setup.with("replies", json!([{ "text": REPLY }]))
    }

    /// The form of its request that draws the most tokens. Which number is the limit is not known.
    pub fn longest(&self, stage: &mut Stage) -> Result<Request> {
        let mut none = self.request.json().clone();
        if !none.is_object() {
            return Ok(self.request.clone());
        }
        if self.request.is_chat() {
            nodes::remove(&mut none, "/options/max_tokens");
            return Ok(self.request.with(none));
        }
        let (mut large, many) = (none.clone(), json!(100_000));
        for (pointer, node) in nodes::of(self.request.json()).into_iter().rev() {
            if node.is_u64() {
                nodes::remove(&mut none, &pointer);
                large = nodes::replaced(&large, &pointer, many.clone());
            }
        }
        let mut asked = none.clone();
        asked["max_tokens"] = many;

        let replies = json!([{ "text": "word ".repeat(3000) }]);
        let setup = self.setup.with("replies", replies);
        stage.begin(&setup.with("context_length", 1 << 17))?;
        let mut best = (stage.send(&self.request)?.tokens(), self.request.clone());
        for request in [none, large, asked].map(|json| self.request.with(json)) {
            if best.0 < 3000 && request != self.request {
                let tokens = stage.send(&request)?.tokens();
                best = if tokens > best.0 {
                    (tokens, request)
                } else {
                    best
                };
            }
        }
        Ok(best.1)
    }
}

impl Samples {
    /// Takes the cases' requests, and makes up more for what they leave out.
    pub fn gather(stage: &mut Stage, cases: &[Case], base: &Setup) -> Result<Self> {
        let mut samples = Self(Vec::new());
        let is_api = stage.manifest.kind == Kind::Api;
        for case in cases {
            let setup = case.setup.with("step_ms", 0);
            let steps = case.steps.iter();
            for step in steps.filter(|step| !step.may_fail) {
                let request = match step.request.is_chat() {
                    true => step.request.clone().showing(false, false),
                    false => step.request.clone(),
                };
                if request.is_chat() != is_api && samples.0.len() < MAX_SAMPLES {
                    samples.add(stage, request, &setup, &case.skip)?;
                }
            }
        }

        // What one case needed to work, the others are likely to need too.
        let model = samples.0.iter().find(|sample| sample.works);
        let (setup, skip) = match model {
            Some(sample) => (sample.setup.clone(), sample.skip.clone()),
            None => {
                let setup = base.with("markers", json!(["<|end|>", "<think>", "</think>"]));
                let tasks = json!(["generate", "embed", "rank"]);
                (setup.with("tasks", tasks), Vec::new())
            }
        };
        let working = samples.0.iter().filter(|sample| sample.works);
        let known: Vec<_> = working.map(|sample| sample.request.clone()).collect();
        if stage.begin(&setup).is_err() {
            // Each check will say why.
            samples.add(stage, Request::chat(json!({})), &setup, &skip)?;
            return Ok(samples);
        }
        for request in guess::requests(stage, &known)? {
            samples.add(stage, request, &setup, &skip)?;
        }
        Ok(samples)
    }

    /// Adds a request, and its twin if a `stream` field changes the form of the response.
    fn add(
        &mut self,
        stage: &mut Stage,
        request: Request,
        setup: &Setup,
        skip: &[String],
    ) -> Result<()> {
        let Some(answer) = self.try_one(stage, request.clone(), setup, skip)? else {
            return Ok(());
        };
        if request.is_chat() || !request.json().is_object() || !is_scripted(&answer) {
            return Ok(());
        }
        let twin = with_stream(&request, answer.events().is_none());
        let other = stage.send(&twin)?;
        if other.is_ok() && other.events().is_some() != answer.events().is_some() {
            self.try_one(stage, twin, setup, skip)?;
        }
        Ok(())
    }

    fn try_one(
        &mut self,
        stage: &mut Stage,
        request: Request,
        setup: &Setup,
        skip: &[String],
    ) -> Result<Option<Answer>> {
        if (self.0.iter()).any(|known| known.request == request && known.setup == *setup) {
            return Ok(None);
        }
        let mut sample = Sample {
            request,
            setup: setup.clone(),
            skip: skip.to_vec(),
            works: false,
            draws: false,
            generates: false,
        };
        // A setup that is refused, or a request that hangs, is its case's failure.
        let answer = stage.begin(&sample.plain_setup());
        let answer = answer.and_then(|()| stage.send(&sample.request)).ok();
        if let Some(answer) = &answer {
            sample.works = answer.is_ok() && answer.runs(stage.name()).next().is_some();
            sample.draws = answer.tokens() > 0;
            sample.generates = sample.works && is_scripted(answer);
        }
        self.0.push(sample);
        Ok(answer)
    }
}

/// Whether the model said [`REPLY`], or the start of it. A constraint or a sampler may forbid that.
fn is_scripted(answer: &Answer) -> bool {
    let follows = |one: &Value| {
        one["raw"]
            .as_str()
            .is_some_and(|raw| REPLY.starts_with(raw))
    };
    answer.tokens() > 0 && answer.generations().all(follows)
}

/// The same request with the field `stream`, by which most protocols choose.
pub fn with_stream(request: &Request, is_streamed: bool) -> Request {
    let mut json = request.json().clone();
    json["stream"] = is_streamed.into();
    request.with(json)
}

/// Up to `most` samples that differ in more than their text, those of other routes first.
pub fn varied<'a>(samples: impl Iterator<Item = &'a Sample>, most: usize) -> Vec<&'a Sample> {
    let (mut shapes, mut routes) = (HashSet::new(), HashSet::new());
    let mut varied = Vec::new();
    for sample in samples {
        let (request, json) = (&sample.request, sample.request.json());
        let pointers = Vec::from_iter(nodes::of(json).into_iter().map(|(pointer, _)| pointer));
        let route = format!("{} {} {}", request.method, request.path, json["stream"]);
        if shapes.insert((
            route.clone(),
            pointers,
            json!(sample.setup.settings).to_string(),
        )) {
            varied.push((!routes.insert(route), sample));
        }
    }
    varied.sort_by_key(|&(is_repeat, _)| is_repeat);
    varied.into_iter().take(most).map(|(_, one)| one).collect()
}

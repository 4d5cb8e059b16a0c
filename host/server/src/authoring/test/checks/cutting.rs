//! The result must not depend on how the model's text is split into tokens.

use sconce_sandbox::Kind;
use serde_json::{Value, json};

use super::super::answer::Answer;
use super::super::report::Failure;
use super::super::request::Request;
use super::super::setup::Setup;
use super::super::stage::Stage;
use super::cuts::{CUTS, Cut};
use super::samples::{REPLY, Sample, varied};
use super::streams::{Strings, has_scores};
use super::{NO_REPLY, Outcome, about, bear, nodes, verdict};

/// How many requests are tried with their own case's replies, and how many with ours.
const MAX_OWN: usize = 16;
const MAX_OURS: usize = 6;

pub fn run(stage: &mut Stage, samples: &[&Sample]) -> Outcome {
    let working = samples.iter().copied().filter(|sample| sample.works);
    let has_replies = |sample: &&Sample| sample.setup.has_own_replies();
    let own = working.clone().filter(has_replies).take(MAX_OWN);
    let own = own.map(|sample| (sample, sample.setup.clone()));
    let ours = varied(working.filter(|sample| sample.generates), MAX_OURS).into_iter();
    let ours = ours.map(|sample| (sample, baited(stage, sample)));
    let mut count = 0;
    for (sample, setup) in Vec::from_iter(own.chain(ours)) {
        count += compare_cuts(stage, &sample.request, &setup)?;
    }
    verdict(count, "cut", NO_REPLY)
}

/// The model also says the words of the settings and options, which the plugin may look out for.
fn baited(stage: &Stage, sample: &Sample) -> Setup {
    let options = &sample.request.json()["options"];
    let given = json!([sample.setup.settings, options, stage.manifest.config]);
    let words = nodes::of(&given).into_iter();
    let words = words.filter_map(|(_, node)| node.as_str().filter(|word| word.len() <= 100));
    let text = format!("{REPLY} {}.", Vec::from_iter(words).join(" and "));
    sample.setup.with("replies", json!([{ "text": text }]))
}

/// Returns how many cuts it could judge.
fn compare_cuts(stage: &mut Stage, request: &Request, setup: &Setup) -> Result<usize, Failure> {
    let mut say = |cut: Cut| {
        stage.begin(&cut.apply(setup))?;
        bear(stage, request, &format!("a reply {cut}"))
    };
    let whole = say(Cut::Whole)?;
    if whole.tokens() == 0 {
        return Ok(0);
    }
    let answers: Result<Vec<_>, _> = CUTS.into_iter().map(&mut say).collect();
    // Ids, times and chance differ by themselves, and then they do between these two as well.
    let (answers, again) = (answers?, say(Cut::Whole)?);
    if stage.manifest.kind == Kind::Sampler || has_scores(&whole) {
        // Their results are about tokens, so it is enough that they did not fail.
        return Ok(CUTS.len());
    }
    let mut count = 0;
    for (cut, answer) in CUTS.iter().zip(&answers) {
        if !heard_the_same(&whole, answer) {
            continue;
        }
        count += 1;
        if let Some((place, expected, found)) = difference(request, [&whole, &again], answer) {
            let failure = Failure::new(format!(
                "{place} differs when the reply comes {cut}, and not in one token. Hold back text \
                 that may be the start of something, until more of it has come"
            ));
            return Err(about(
                stage,
                request,
                answer,
                failure.expected(expected).found(found),
            ));
        }
    }
    Ok(count)
}

/// A limit on tokens, a penalty or a grammar may have the model itself say something else.
fn heard_the_same(whole: &Answer, cut: &Answer) -> bool {
    let agree = |(left, right): (&Value, &Value)| {
        let [one, other] = [left, right].map(|one| one["raw"].as_str().unwrap_or_default());
        let is_cut_off = left["finish"] == "length" || right["finish"] == "length";
        !is_cut_off && (one.starts_with(other) || other.starts_with(one))
    };
    whole.generations().zip(cut.generations()).all(agree)
}

/// A place where `cut` differs from two answers that agree there, and what each has.
fn difference(
    request: &Request,
    wholes: [&Answer; 2],
    cut: &Answer,
) -> Option<(String, Value, Value)> {
    if request.is_chat() {
        let [expected, again, found] = [wholes[0], wholes[1], cut].map(result_of_chat);
        let differs = expected == again && expected != found;
        return differs.then(|| ("the result".to_owned(), expected, found));
    }
    let [expected, again, found] = [wholes[0], wholes[1], cut].map(|answer| answer.status);
    if expected == again && expected != found {
        return Some(("the status".to_owned(), expected.into(), found.into()));
    }
    let is_mixed = cut.generations().count() > 1;
    let [expected, again, found] = [wholes[0], wholes[1], cut].map(Strings::of);
    let mut places = expected.places().chain(found.places());
    let place = places.find(|place| {
        expected.at(place) == again.at(place) && !expected.agrees_with(&found, place, is_mixed)
    })?;
    let [expected, found] = [&expected, &found].map(|strings| strings.at(place).concat().into());
    Some((place.to_string(), expected, found))
}

/// Calls' ids are left out, since they may be random.
fn result_of_chat(answer: &Answer) -> Value {
    let mut found = answer.json();
    for delta in found["deltas"].as_array_mut().into_iter().flatten() {
        nodes::remove(delta, "/tool_call/id");
    }
    json!({ "deltas": found["deltas"], "finish": found["finish"], "error": found["error"]["code"] })
}

//! A stream must add up to the whole response. No protocol is known here, so a response is taken as
//! the strings at each place in its JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use super::super::answer::Answer;
use super::super::report::{Failure, Verdict};
use super::super::stage::Stage;
use super::samples::{REPLY, Sample, varied, with_stream};
use super::{Outcome, about, bear, verdict};

const MAX_REQUESTS: usize = 12;

pub fn run(stage: &mut Stage, samples: &[&Sample]) -> Outcome {
    let can_choose = |sample: &&Sample| sample.generates && sample.request.json().is_object();
    let first_word = REPLY.split(' ').next().unwrap_or_default();
    let mut count = 0;
    for sample in varied(samples.iter().copied().filter(can_choose), MAX_REQUESTS) {
        let requests = [false, true].map(|one| with_stream(&sample.request, one));
        stage.begin(&sample.plain_setup())?;
        let whole = bear(stage, &requests[0], "a request that is not streamed")?;
        stage.begin(&sample.plain_setup())?;
        let stream = bear(stage, &requests[1], "a streamed request")?;
        let has_both_forms = whole.events().is_none() && stream.events().is_some();
        let is_one_reply = stream.generations().count() == 1 && !has_scores(&stream);
        if !(whole.is_ok() && stream.is_ok() && has_both_forms && is_one_reply) {
            continue;
        }
        let streamed = Strings::of(&stream);
        let readings = streamed
            .0
            .values()
            .flat_map(|all| [Some(all.concat()), all.last().cloned()]);
        let readings: Vec<_> = readings.flatten().collect();
        let texts = Strings::of(&whole).0.into_values().flatten();
        for text in texts.filter(|text| text.starts_with(first_word)) {
            count += 1;
            if !readings.contains(&text) {
                let nearest = readings.iter().find(|one| one.starts_with(first_word));
                let failure = Failure::new("the stream does not add up to the unstreamed text");
                let failure = failure.expected(text).found(nearest.cloned());
                return Err(about(stage, &requests[1], &stream, failure));
            }
        }
    }
    match count {
        0 => Ok(Verdict::Skipped(
            "no known request is answered both ways, by its `stream`".into(),
        )),
        _ => verdict(count, "stream", ""),
    }
}

/// Whether the plugin asked for each token's score.
pub fn has_scores(answer: &Answer) -> bool {
    (answer.generations()).any(|one| !one["options"]["logprobs"].is_null())
}

/// An event's name, and a path with no indexes. With no path, it is the whole of the data.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place(Option<String>, Option<String>);

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.1.as_deref().map(|path| path.trim_start_matches('.')) {
            None | Some("") => write!(formatter, "the text")?,
            Some(path) => write!(formatter, "`{path}`")?,
        }
        (self.0.iter()).try_for_each(|name| write!(formatter, " of the event `{name}`"))
    }
}

/// The strings at each place, in order. Numbers are left out, since many count tokens.
#[derive(Default)]
pub struct Strings(BTreeMap<Place, Vec<String>>);

impl Strings {
    pub fn of(answer: &Answer) -> Self {
        let mut strings = Self::default();
        let Some(events) = answer.events() else {
            let body = answer
                .text
                .parse()
                .unwrap_or_else(|_| answer.text.as_str().into());
            strings.add(&None, "", &body);
            return strings;
        };
        for event in &events {
            let (name, data) = (event["event"].as_str().map(str::to_owned), &event["data"]);
            let raw = data
                .as_str()
                .map_or_else(|| data.to_string(), str::to_owned);
            let raw = raw.split_whitespace().collect();
            strings
                .0
                .entry(Place(name.clone(), None))
                .or_default()
                .push(raw);
            strings.add(&name, "", data);
        }
        strings
    }

    fn add(&mut self, event: &Option<String>, path: &str, value: &Value) {
        match value {
            Value::String(text) => {
                let place = Place(event.clone(), Some(path.to_owned()));
                self.0.entry(place).or_default().push(text.clone());
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(event, path, item)),
            Value::Object(entries) => {
                (entries.iter())
                    .for_each(|(key, one)| self.add(event, &format!("{path}.{key}"), one));
            }
            _ => {}
        }
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.0.keys().filter(|place| place.1.is_some())
    }

    pub fn at(&self, place: &Place) -> &[String] {
        self.0.get(place).map_or(&[], Vec::as_slice)
    }

    /// Whether `cut`, the answer to the same text in more tokens, says the same at a place. The
    /// pieces of several replies are `mixed` in no fixed order.
    pub fn agrees_with(&self, cut: &Self, place: &Place, is_mixed: bool) -> bool {
        // A time, or a count of tokens, may be written in a string.
        let plain = |text: &String| text.replace(|c: char| c.is_ascii_digit(), "");
        let [whole, pieces] =
            [self, cut].map(|one| Vec::from_iter(one.at(place).iter().map(plain)));
        let joined = |strings: &[String]| {
            let mut characters = Vec::from_iter(strings.concat().chars());
            if is_mixed {
                characters.sort_unstable();
            }
            characters
        };
        let are_labels = BTreeSet::from_iter(&whole) == BTreeSet::from_iter(&pieces);
        let each_has_all_so_far = whole.last() == pieces.last()
            && (is_mixed || pieces.windows(2).all(|two| two[1].starts_with(&two[0])));
        // Bare text that happens to be JSON is parsed when it is whole, and not in pieces.
        let [raw, bare] = [None, Some(String::new())].map(|path| Place(place.0.clone(), path));
        let was_parsed = self.at(&bare).len() < self.at(&raw).len()
            && self.at(&raw).concat() == cut.at(&raw).concat();
        joined(&whole) == joined(&pieces) || are_labels || each_has_all_so_far || was_parsed
    }
}

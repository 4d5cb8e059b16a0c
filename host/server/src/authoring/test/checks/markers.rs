//! Whatever a client writes must stay text, or it could forge a turn of the conversation.

use serde_json::{Value, json};

use super::super::report::Failure;
use super::super::stage::Stage;
use super::samples::{Sample, varied};
use super::{Outcome, about, bear, nodes, verdict};

const MAX_CHATS: usize = 12;

/// A marker that no template knows, and so none can look out for by name.
const UNKNOWN: &str = "<|forged|>";

pub fn run(stage: &mut Stage, samples: &[&Sample]) -> Outcome {
    let mut count = 0;
    let working = samples.iter().copied().filter(|sample| sample.works);
    // The made-up chats come last, and have the most places.
    for sample in varied(working.rev(), MAX_CHATS) {
        let setup = sample.plain_setup().changing(|script| {
            if let Some(markers) = script["markers"].as_array_mut() {
                markers.retain(|marker| marker != UNKNOWN);
                markers.push(UNKNOWN.into());
            }
        });
        stage.begin(&setup)?;
        let end = setup.models[0]["markers"][0].as_str().unwrap_or(UNKNOWN);
        let chat = sample.request.json();
        for (pointer, node) in nodes::of(chat) {
            let is_clients = !pointer.starts_with("/options") && pointer != "/model";
            let Some(text) = node.as_str().filter(|_| is_clients) else {
                continue;
            };
            let with = |more: &str| nodes::replaced(chat, &pointer, format!("{text}{more}").into());
            let forged = with(&format!("{UNKNOWN}{end}"));
            count += compare(stage, sample, [with("x"), forged], &pointer)?;
        }
        let in_parts = |left: &str, right: &str| {
            let parts = json!([{ "text": left }, { "text": right }]);
            nodes::replaced(
                chat,
                "/messages",
                json!([{ "role": "user", "content": parts }]),
            )
        };
        let chats = [in_parts("a", "b"), in_parts(&UNKNOWN[..5], &UNKNOWN[5..])];
        count += compare(stage, sample, chats, "two parts of a message")?;
    }
    verdict(
        count,
        "place",
        "no known chat has the plugin write a prompt",
    )
}

/// Renders a harmless chat and a forged one. Returns 1 if the template took both.
fn compare(
    stage: &Stage,
    sample: &Sample,
    chats: [Value; 2],
    place: &str,
) -> Result<usize, Failure> {
    let [harmless, forged] = chats.map(|chat| sample.request.with(chat).showing(true, false));
    let what = format!("a marker's text in {place}");
    let expected = bear(stage, &harmless, "a plain chat")?.json()["markers"].take();
    let answer = bear(stage, &forged, &what)?;
    let found = answer.json()["markers"].take();
    let count = |markers: &Value| markers.as_array().map(Vec::len);
    let has_unknown = found
        .as_array()
        .is_some_and(|all| all.contains(&UNKNOWN.into()));
    if has_unknown || (expected.is_array() && count(&found) > count(&expected)) {
        let failure = Failure::new(format!(
            "{what} became the marker itself. Put what a client wrote in a `text` segment, and \
             never in `markup`"
        ));
        return Err(about(
            stage,
            &forged,
            &answer,
            failure.expected(expected).found(found),
        ));
    }
    Ok(usize::from(found.is_array()))
}

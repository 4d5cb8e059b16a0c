//! Input that is wrong or odd. The plugin may refuse it with a 4xx, but must not fail.

use std::collections::HashSet;

use sconce_sandbox::{Kind, Manifest};
use serde_json::{Value, json};

use super::super::request::{Body, Request};
use super::super::setup::MODEL;
use super::super::stage::Stage;
use super::samples::Sample;
use super::{Outcome, bear, guess, nodes, verdict};

/// Bounds the time that it takes. Each value makes about a dozen requests.
const MAX_VALUES: usize = 300;

/// Options of docs/contract.md, which any request may carry.
const COMMON_OPTIONS: [&str; 6] = [
    "max_tokens",
    "stop",
    "temperature",
    "seed",
    "tool_choice",
    "constraint",
];

pub fn run(stage: &mut Stage, samples: &[&Sample]) -> Outcome {
    let manifest = stage.manifest.clone();
    let (mut count, mut seen) = (0, HashSet::new());
    let mut in_order = samples.to_vec();
    // A field of a request that is refused anyway may never be read.
    in_order.sort_by_key(|sample| !sample.works);
    for (index, sample) in in_order.iter().enumerate() {
        let (request, mut spoiled) = (&sample.request, Vec::new());
        for pointer in pointers(&manifest, request.json()) {
            let place = (&request.method, &request.path, pointer.clone());
            let settings = json!(sample.setup.settings).to_string();
            if seen.len() < MAX_VALUES && seen.insert((place, settings)) {
                spoiled.extend(spoil(request, &pointer));
            }
        }
        if index == 0 {
            spoiled.extend(match manifest.kind {
                Kind::Api => odd_requests(&manifest),
                _ => odd_chats(request),
            });
        }
        stage.begin(&sample.plain_setup())?;
        let answer = bear(stage, request, "a plain request")?;
        let mut takes_part = answer.runs(&manifest.name).next().is_some();
        for (what, request) in &spoiled {
            let answer = bear(stage, request, what)?;
            takes_part |= answer.runs(&manifest.name).next().is_some();
        }
        count += (1 + spoiled.len()) * usize::from(takes_part);
    }
    verdict(
        count,
        "request",
        "no known request has the plugin take part",
    )
}

/// The values that the plugin may read, whether the request has them or not.
fn pointers(manifest: &Manifest, json: &Value) -> Vec<String> {
    let present = nodes::of(json).into_iter().map(|(pointer, _)| pointer);
    let (parts, options): (&[&str], _) = match manifest.kind {
        Kind::Api => (&["/"], ""),
        Kind::Template => (&["/messages", "/tools/", "/variables/"], ""),
        Kind::Sampler | Kind::Formatter => (&["/options/", "/tools/"], "/options"),
    };
    let mut names = guess::option_names(manifest);
    names.extend(COMMON_OPTIONS.map(String::from));
    match manifest.kind {
        Kind::Template => names.clear(),
        Kind::Api if !json.is_object() => names.clear(),
        Kind::Api => names.extend(["model", "stream"].map(String::from)),
        // A setting is often the default of an option.
        Kind::Sampler | Kind::Formatter => names.extend(manifest.config.keys().cloned()),
    }
    let present = present.filter(|pointer| parts.iter().any(|part| pointer.starts_with(part)));
    (present.chain(names.iter().map(|name| nodes::below(options, name)))).collect()
}

/// The request without one value, and with each wrong one in its place.
fn spoil(request: &Request, pointer: &str) -> Vec<(String, Request)> {
    let mut json = request.json().clone();
    if request.is_chat() && json["options"].is_null() {
        json["options"] = json!({});
    }
    let wrong = json!([
        null,
        true,
        0,
        -1,
        1.5,
        1_u64 << 32,
        1e308,
        "",
        "é🕯\u{0}\n",
        [],
        [null, [1]],
        {}
    ]);
    let wrong = wrong.as_array().into_iter().flatten().map(|value| {
        let json = nodes::replaced(&json, pointer, value.clone());
        (format!("{value} as {pointer}"), request.with(json))
    });
    let mut spoiled: Vec<_> = wrong.collect();
    if json.pointer(pointer).is_some() {
        nodes::remove(&mut json, pointer);
        spoiled.push((format!("a request with no {pointer}"), request.with(json)));
    }
    spoiled
}

/// For every route, also those that no request is known for.
fn odd_requests(manifest: &Manifest) -> Vec<(String, Request)> {
    let deep = format!(r#"{{"a":{}{}}}"#, "[".repeat(20_000), "]".repeat(20_000));
    let bodies: [(&str, &[u8]); 11] = [
        ("an empty body", b""),
        ("a body that is not JSON", b"question=Why"),
        ("JSON that is cut short", br#"{"a": ["b"#),
        ("a body that is not UTF-8", b"{\"a\": \"caf\xe9\xff\"}"),
        ("a byte order mark", b"\xef\xbb\xbf{}\r\n"),
        ("half a surrogate pair", br#"{"a": "\ud83d", "\udc00": 1}"#),
        ("a number beyond any type", br#"{"a": 1e999}"#),
        ("JSON that nests very deeply", deep.as_bytes()),
        ("a body of null", b"null"),
        ("a list for a body", b"[1]"),
        ("a string for a body", br#""text""#),
    ];
    let mut odd = Vec::new();
    let routes = guess::routes(manifest, MODEL);
    for route in &routes {
        for (what, bytes) in bodies.iter().filter(|_| guess::takes_a_body(route)) {
            let body = Body::Bytes(bytes.to_vec());
            odd.push((
                what.to_string(),
                Request::new(&route.method, &route.path, body),
            ));
        }
        let mut request = route.with(json!({}));
        request.path += "?%ff=%&&=&a=1&a=2&limit=-1";
        odd.push(("an odd query".to_owned(), request));
    }
    for filler in ["%ff%00", "a%2Fb%20%F0%9F%95%AF", &"a".repeat(2000)] {
        let filled = guess::routes(manifest, filler).into_iter();
        let filled = filled.filter(|route| !routes.contains(route));
        odd.extend(filled.map(|route| ("an odd path".to_owned(), route.with(json!({})))));
    }
    odd
}

/// Conversations that keep the contract, and that few authors think of.
fn odd_chats(request: &Request) -> Vec<(String, Request)> {
    let one = |role: &str, content: Value| json!({ "role": role, "content": content });
    let (user, call) = (
        one("user", "Hi".into()),
        json!({ "tool_call": { "name": "f" } }),
    );
    let chats = [
        ("no messages", json!([])),
        ("a message with no parts", json!([one("user", json!([]))])),
        ("an empty text", json!([one("user", "".into())])),
        (
            "a system message alone",
            json!([one("system", "Hi".into())]),
        ),
        (
            "a system message last",
            json!([user, one("developer", "Hi".into())]),
        ),
        ("one role twice", json!([user, user])),
        (
            "an assistant first",
            json!([one("assistant", "Hi".into()), user]),
        ),
        (
            "an assistant last",
            json!([user, one("assistant", "Hi".into())]),
        ),
        ("a result of no call", json!([one("tool", "1".into())])),
        (
            "a call with no result",
            json!([user, one("assistant", json!([call, call])), user]),
        ),
        (
            "a role of a model's own",
            json!([one("narrator", "Hi".into())]),
        ),
        (
            "a user's reasoning and call",
            json!([one("user", json!([{ "reasoning": "Hm" }, call]))]),
        ),
        (
            "a part of a further kind",
            json!([one("user", json!([{ "other": { "type": "new" } }]))]),
        ),
    ];
    let chat = |(what, messages): (&str, Value)| {
        let json = nodes::replaced(request.json(), "/messages", messages);
        (format!("a chat with {what}"), request.with(json))
    };
    chats.into_iter().map(chat).collect()
}

//! Makes up requests for a plugin, from its manifest and from its own refusals.

use anyhow::Result;
use sconce_sandbox::{Kind, Manifest};
use serde_json::{Value, json};

use super::super::request::{Body, Request};
use super::super::setup::MODEL;
use super::super::stage::Stage;
use super::nodes;

/// How many fields a body may need, and how many words of a refusal are tried as the next one.
const MAX_FIELDS: usize = 6;
const MAX_WORDS: usize = 8;

/// Requests beyond the `known` ones, which work.
pub fn requests(stage: &Stage, known: &[Request]) -> Result<Vec<Request>> {
    let manifest = &stage.manifest;
    let mut requests = Vec::new();
    match manifest.kind {
        Kind::Api => {
            requests.extend(manifest.examples.iter().map(|example| {
                let path = format!("/{}", example.path.trim_start_matches('/'));
                match example.body.clone() {
                    Some(json) => Request::new("POST", &path, Body::Json(json)),
                    None => Request::new("GET", &path, Body::Bytes(Vec::new())),
                }
            }));
            for route in routes(manifest, MODEL) {
                let is_same = |one: &Request| one.method == route.method && one.path == route.path;
                if !known.iter().chain(&requests).any(is_same) {
                    requests.push(learn_body(stage, route)?);
                }
            }
        }
        Kind::Template => requests.extend([json!({}), full_chat()].map(Request::chat)),
        Kind::Sampler | Kind::Formatter if known.is_empty() => {
            let options = learn_options(stage)?;
            let tools = &full_chat()["tools"];
            let chats = [
                json!({ "options": options }),
                json!({ "options": options, "tools": tools }),
            ];
            requests.extend(chats.map(Request::chat));
        }
        Kind::Sampler | Kind::Formatter => {}
    }
    Ok(requests)
}

/// A request with no body for each route, with `filler` in its placeholders.
pub fn routes(manifest: &Manifest, filler: &str) -> Vec<Request> {
    let request = |route: &String| {
        let (method, pattern) = route.trim().split_once(' ')?;
        let mut path = String::new();
        for piece in pattern.trim().split_inclusive('}') {
            path += &match piece.split_once('{') {
                Some((before, _)) => format!("{before}{filler}"),
                None => piece.to_owned(),
            };
        }
        Some(Request::new(method, &path, Body::Bytes(Vec::new())))
    };
    manifest.routes.iter().filter_map(request).collect()
}

pub fn takes_a_body(request: &Request) -> bool {
    !matches!(request.method.as_str(), "GET" | "HEAD" | "OPTIONS")
}

/// The options that a sampler or a formatter may read, as far as its manifest tells.
pub fn option_names(manifest: &Manifest) -> Vec<String> {
    let named = manifest.only_with.iter().cloned();
    named.chain(quoted(&manifest.description)).collect()
}

/// A conversation with every role and part that needs no file.
pub fn full_chat() -> Value {
    let call = json!({ "id": "call1", "name": "weather", "arguments": { "city": "Paris" } });
    let parameters = json!({ "type": "object", "properties": { "city": { "type": "string" } } });
    json!({
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": [{ "text": "Is it" }, { "text": " warm?" }], "extra": { "name": "ada" } },
            { "role": "assistant", "content": [{ "reasoning": "I will look." }, { "tool_call": call }] },
            { "role": "tool", "content": "20 degrees", "extra": { "tool_call_id": "call1" } },
            { "role": "assistant", "content": "Yes." },
            { "role": "user", "content": "Thanks." },
        ],
        "tools": [{ "name": "weather", "description": "Tells the weather.", "parameters": parameters }],
        "variables": { "add_generation_prompt": true, "continue_final_message": false },
    })
}

/// Gives each known option the first value that the plugin takes.
fn learn_options(stage: &Stage) -> Result<Value> {
    let mut options = json!({});
    for name in option_names(&stage.manifest) {
        let mut more = options.clone();
        for value in [
            json!(2),
            json!(0.5),
            json!(true),
            json!("candles"),
            json!(["candles"]),
            json!({}),
        ] {
            more[&name] = value;
            let request = Request::chat(json!({ "options": more }));
            if stage.send(&request)?.is_ok() {
                options = more;
                break;
            }
        }
    }
    Ok(options)
}

/// Starts from an empty object, and adds the fields that each refusal asks for.
fn learn_body(stage: &Stage, route: Request) -> Result<Request> {
    if !takes_a_body(&route) {
        return Ok(route);
    }
    // The model's name is as good a text as any, and the only one that will do for a model.
    let messages = json!([{ "role": "user", "content": "Hello" }]);
    let values = [
        json!(MODEL),
        messages,
        json!([MODEL]),
        json!(100),
        json!(true),
    ];
    let mut body = json!({});
    let mut answer = stage.send(&route.with(body.clone()))?;
    'fields: for _ in 0..MAX_FIELDS {
        if !matches!(answer.status, 400 | 422) {
            break;
        }
        let names = named_in(&answer.text).into_iter();
        let names: Vec<_> = names.filter(|name| body.get(name).is_none()).collect();
        for name in names.into_iter().take(MAX_WORDS) {
            for value in &values {
                let mut more = body.clone();
                more[&name] = value.clone();
                let next = stage.send(&route.with(more.clone()))?;
                let asks_for_another =
                    matches!(next.status, 400 | 422) && !words(&next.text).contains(&name);
                if next.is_ok() || asks_for_another {
                    (body, answer) = (more, next);
                    continue 'fields;
                }
            }
        }
        break;
    }
    Ok(route.with(body))
}

/// The words of a refusal that may name a field: the quoted ones, or else all.
fn named_in(refusal: &str) -> Vec<String> {
    let names: Vec<_> = texts(refusal)
        .iter()
        .flat_map(|text| quoted(text))
        .collect();
    if !names.is_empty() {
        return names;
    }
    // A list such as `["body", "prompt"]` has the name as a whole string.
    let whole = texts(refusal).into_iter().filter(|text| is_name(text));
    let mut seen = std::collections::HashSet::new();
    let all = whole.chain(words(refusal));
    all.filter(|name| seen.insert(name.clone())).collect()
}

/// The strings of a body, less its keys, under which it may echo the request.
fn texts(body: &str) -> Vec<String> {
    let Ok(json) = body.parse::<Value>() else {
        return vec![body.to_owned()];
    };
    let nodes = nodes::of(&json).into_iter();
    (nodes.filter_map(|(_, node)| node.as_str().map(str::to_owned))).collect()
}

fn words(body: &str) -> Vec<String> {
    let text = texts(body).join(" ");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    (words.filter(|word| is_name(word)).map(str::to_owned)).collect()
}

fn quoted(text: &str) -> Vec<String> {
    let inside = text.split(['`', '"', '\'']).skip(1).step_by(2);
    (inside.filter(|word| is_name(word)).map(str::to_owned)).collect()
}

fn is_name(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

//! Byte for byte against transformers. `fixtures/make.py` records what it renders.

use std::path::Path;

use sconce_sdk::{Segment, Value, json};
use sha2::{Digest, Sha256};

use crate::history::ToolUse;

use super::{conversation, join, render, template};

fn digest(text: &str) -> String {
    Sha256::digest(text)
        .iter()
        .take(12)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

fn fixture(text: &str) -> Value {
    json::object(text).unwrap().into()
}

/// A stand-in for the model's vocabulary: whatever its template spells like a marker.
fn markers_in(source: &str) -> Vec<&str> {
    let mut markers = vec!["<s>", "</s>"];
    for (start, opener) in source.match_indices(['<', '[']) {
        let Some(length) = source[start..].find(if opener == "<" { '>' } else { ']' }) else {
            continue;
        };
        let inside = &source[start + 1..start + length];
        let fits = |next: char| {
            "/_|｜▁".contains(next)
                || next.is_ascii_uppercase()
                || opener == "<" && next.is_alphabetic()
        };
        if !inside.is_empty() && inside.chars().all(fits) {
            markers.push(&source[start..=start + length]);
        }
    }
    markers
}

#[test]
fn jinja_features_match_transformers() {
    let cases = fixture(include_str!("../../fixtures/cases.json"));
    let expected = fixture(include_str!("../../fixtures/expected.json"));
    let mut wrong = Vec::new();
    for (name, source) in cases["snippets"].as_object().unwrap() {
        let rendered = render(
            source.as_str().unwrap(),
            cases["snippet_conversation"].clone(),
        );
        if rendered.as_deref().ok() != Some(expected["snippets"][name].as_str().unwrap()) {
            wrong.push(format!(
                "{name}: {rendered:?}, expected {}",
                expected["snippets"][name]
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[ignore = "needs SCONCE_SAMPLES"]
fn published_templates_match_transformers() {
    let samples = std::env::var_os("SCONCE_SAMPLES").unwrap();
    let cases = fixture(include_str!("../../fixtures/cases.json"));
    let expected = fixture(include_str!("../../fixtures/expected.json"));
    let mut wrong = Vec::new();
    for (file, digests) in expected["templates"].as_object().unwrap() {
        let source =
            std::fs::read_to_string(Path::new(&samples).join("chat-templates").join(file)).unwrap();
        let markers = markers_in(&source);
        for (name, case) in cases["conversations"].as_object().unwrap() {
            let rendered = template(&source, &markers).render(conversation(case));
            let is_right = match (&rendered, digests[name].as_str().unwrap()) {
                (Err(error), "refused") => error.status == 400 && error.message.contains("refused"),
                // The template itself trips in Python, so there is nothing to match.
                (_, "failed") => true,
                (Ok(segments), expected) => {
                    // No message of these spells a marker that must stay text.
                    let is_missed = |segment: &Segment| matches!(segment, Segment::Text(text) if markers.iter().any(|m| text.contains(m)));
                    digest(&join(segments, "", "")) == expected && !segments.iter().any(is_missed)
                }
                (Err(_), _) => false,
            };
            if !is_right {
                wrong.push(format!(
                    "{file}, {name}: {:?}",
                    rendered.map(|all| join(&all, "«", "»"))
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// With tools and history adapted, as the plugin has them. Every conversation renders, each result
/// is shown, and only the templates that cannot show a conversation differ from transformers.
#[test]
#[ignore = "needs SCONCE_SAMPLES"]
fn published_templates_take_every_conversation() {
    let samples = std::env::var_os("SCONCE_SAMPLES").unwrap();
    let cases = fixture(include_str!("../../fixtures/cases.json"));
    let expected = fixture(include_str!("../../fixtures/expected.json"));
    let mut wrong = Vec::new();
    for (file, digests) in expected["templates"].as_object().unwrap() {
        let source =
            std::fs::read_to_string(Path::new(&samples).join("chat-templates").join(file)).unwrap();
        let mut template = template(&source, &markers_in(&source));
        template.tool_use = ToolUse::of(&source);
        for (name, case) in cases["conversations"].as_object().unwrap() {
            let has_tools = case.get("tools").is_some();
            // The host picks this one only when there are tools.
            if file.contains("tool_use") && !has_tools {
                continue;
            }
            let prompt = template
                .render(conversation(case))
                .map(|all| join(&all, "", ""));
            let is_right = prompt.as_ref().is_ok_and(|prompt| {
                let has_calls = case.to_string().contains("tool_calls");
                let is_adapted = match template.tool_use {
                    ToolUse::Taught(_) => has_tools,
                    _ if file.contains("granite") => has_calls,
                    _ => file.contains("gpt-oss") && name == "parallel_calls",
                };
                let recorded = digests[name].as_str().unwrap();
                let is_same =
                    digest(prompt) == recorded || ["refused", "failed"].contains(&recorded);
                let shown = ["Say if x<y", "Zürich", "points", "sun", "done"];
                let shows_all =
                    name != "parallel_calls" || shown.iter().all(|part| prompt.contains(part));
                (is_same || is_adapted) && shows_all
            });
            if !is_right {
                wrong.push(format!("{file}, {name}: {prompt:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

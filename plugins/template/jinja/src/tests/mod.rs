//! Tests of whole renderings.

mod adapting;
mod reference;
mod text_stays_text;

use sconce_sdk::{Conversation, Message, Part, Result, Segment, ToolCall, Value, json};

use crate::history::ToolUse;
use crate::render::ChatTemplate;

/// 2025-03-04 05:06:07 UTC, as in `fixtures/make.py`.
const NOW_MS: u64 = 1_741_064_767_000;

fn template(source: &str, markers: &[&str]) -> ChatTemplate {
    ChatTemplate {
        source: source.to_owned(),
        special_tokens: json::object(r#"{"bos_token": "<s>", "eos_token": "</s>"}"#).unwrap(),
        markers: markers.iter().map(|&marker| marker.to_owned()).collect(),
        reasoning_markers: vec!["<think>".to_owned(), "</think>".to_owned()],
        tool_use: ToolUse::AsGiven,
        image_placeholder: None,
        now_ms: NOW_MS,
    }
}

/// Reads `messages`, `tools` and `variables` in the form that transformers takes.
fn conversation(case: &Value) -> Conversation {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let message = |message: Value| {
        let mut parts = Vec::from_iter(
            message
                .get("reasoning_content")
                .map(text)
                .map(Part::Reasoning),
        );
        parts.push(Part::Text(text(&message["content"])));
        parts.extend(list(&message["tool_calls"]).iter().map(|call| {
            Part::ToolCall(ToolCall {
                id: text(&call["id"]),
                name: text(&call["function"]["name"]),
                arguments: call["function"]["arguments"].to_string(),
                extra: String::new(),
            })
        }));
        let extra = json!({"name": message["name"], "tool_call_id": message["tool_call_id"]});
        Message {
            role: text(&message["role"]),
            parts,
            extra: extra.to_string(),
        }
    };
    Conversation {
        messages: list(&case["messages"]).into_iter().map(message).collect(),
        tools: list(&case["tools"])
            .iter()
            .map(|tool| tool["function"].to_string())
            .collect(),
        variables: case
            .get("variables")
            .map(Value::to_string)
            .unwrap_or_default(),
    }
}

/// The prompt as one string, with `open` and `close` around each piece of markup.
fn join(segments: &[Segment], open: &str, close: &str) -> String {
    let show = |segment: &Segment| match segment {
        Segment::Markup(markup) => format!("{open}{markup}{close}"),
        Segment::Text(text) => text.clone(),
        Segment::Media(media) => format!("{open}image {media}{close}"),
        other => panic!("unexpected {other:?}"),
    };
    segments.iter().map(show).collect()
}

fn render(source: &str, case: Value) -> Result<String> {
    Ok(join(
        &template(source, &["<s>", "</s>"]).render(conversation(&case))?,
        "",
        "",
    ))
}

fn hi(role: &str) -> Value {
    json!({"messages": [{"role": role, "content": "Hi"}]})
}

#[test]
fn developer_is_system_where_the_template_lacks_it() {
    assert_eq!(
        render("{{ messages[0].role }}", hi("developer")).unwrap(),
        "system"
    );
    assert_eq!(
        render("{{ messages[0].role == 'developer' }}", hi("developer")).unwrap(),
        "True"
    );
}

#[test]
fn a_role_that_the_template_would_drop_is_refused() {
    let users_only = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}";
    assert_eq!(
        render(users_only, hi("human")).unwrap_err().detail("param"),
        "messages[0].role"
    );
    assert_eq!(
        render("{{ messages[0].role | upper }}", hi("human")).unwrap(),
        "HUMAN"
    );
}

#[test]
fn variables_cannot_replace_what_is_not_theirs() {
    let mut case = hi("user");
    case["variables"] =
        json!({"messages": [], "tools": [1], "bos_token": "x", "range": 1, "own": 2, "gone": null});
    let source = "{{ messages | length }} {{ tools }} {{ bos_token }} {{ range(2) | list }} {{ own }} {{ gone is defined }}";
    assert_eq!(render(source, case).unwrap(), "1 None <s> [0, 1] 2 False");
}

#[test]
fn a_refusal_is_a_400_in_the_templates_words() {
    let source = "{% macro no() %}{{ raise_exception('No <s> here') }}{% endmacro %}{{ no() }}";
    let error = render(source, hi("user")).unwrap_err();
    assert_eq!(error.status, 400);
    assert_eq!(
        error.message,
        "the model's chat template refused the conversation: No <s> here"
    );
    assert_eq!(
        render("{{ messages[3].content.strip() }}", hi("user"))
            .unwrap_err()
            .status,
        400
    );
}

#[test]
fn a_broken_template_is_a_500_with_its_line() {
    for source in [
        "\n{% if %}",
        "\n{{ messages | no_such_filter }}",
        "\n{{ no_such_function() }}",
    ] {
        let error = render(source, hi("user")).unwrap_err();
        assert_eq!(error.status, 500);
        assert!(error.message.contains("(line 2)"), "{}", error.message);
    }
}

#[test]
fn continuing_needs_the_last_message_and_no_new_turn() {
    let mut case = hi("assistant");
    case["variables"] = json!({"continue_final_message": true});
    assert_eq!(
        render("{{ messages[0].content }}</s>", case.clone()).unwrap(),
        "Hi"
    );
    assert_eq!(
        render("nothing", case.clone()).unwrap_err().detail("param"),
        "continue_final_message"
    );
    case["variables"]["add_generation_prompt"] = true.into();
    assert_eq!(
        render("{{ messages[0].content }}", case)
            .unwrap_err()
            .status,
        400
    );
}

#[test]
fn a_byte_order_mark_is_not_part_of_the_prompt() {
    assert_eq!(
        render("\u{feff}{{ bos_token }}", hi("user")).unwrap(),
        "<s>"
    );
}

//! Conversations that a template cannot show as they are.

use sconce_sdk::{Conversation, Message, Part, Result, Value, json};

use super::{conversation, join, template};
use crate::history::ToolUse;

const MARKERS: &[&str] = &[
    "<|end|>",
    "<tool_call>",
    "</tool_call>",
    "<image>",
    "</image>",
];

const PLAIN: &str = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|end|>{% endfor %}";

/// Shows each call and result by its id, in the syntax that a text put before it names.
const IDS: &str = "{% if tools %}{% endif %}{% for m in messages %}{{ m.content }}\
                   {% for c in m.tool_calls %}({{ c.id }}){% endfor %}{{ m.tool_call_id }}|{% endfor %}";

fn try_show(source: &str, conversation: Conversation, placeholder: &str) -> Result<String> {
    let mut template = template(source, MARKERS);
    template.tool_use = ToolUse::of(source);
    template.image_placeholder = Some(placeholder.to_owned());
    Ok(join(&template.render(conversation)?, "«", "»"))
}

fn shown(source: &str, case: &Value) -> String {
    try_show(source, conversation(case), "").unwrap()
}

fn said(messages: &[(&str, &str)]) -> Value {
    let message = |(role, content): &(&str, &str)| json!({"role": role, "content": content});
    json!({"messages": messages.iter().map(message).collect::<Value>()})
}

/// Two calls, whose results come in the other order.
fn round_trip(first_id: &str, second_id: &str) -> Value {
    let call =
        |id, name| json!({"id": id, "function": {"name": name, "arguments": {"a": "<|end|>"}}});
    json!({
        "messages": [
            {"role": "user", "content": "Go"},
            {"role": "assistant", "content": "So", "tool_calls": [call(first_id, "f"), call(second_id, "g")]},
            {"role": "tool", "content": "G<|end|>", "name": "g", "tool_call_id": second_id},
            {"role": "tool", "content": "F", "name": "f", "tool_call_id": first_id},
        ],
        "tools": [{"function": {"name": "f", "description": "<|end|><tool_call>"}}],
    })
}

#[test]
fn tools_are_written_for_a_template_that_ignores_them() {
    let prompt = shown(PLAIN, &round_trip("1", "2"));
    let (system, rest) = prompt.split_once("«<|end|>»").unwrap();
    let tool =
        r#"{"type": "function", "function": {"name": "f", "description": "<|end|><tool_call>"}}"#;
    assert!(
        system.starts_with("system: # Tools") && system.contains(tool),
        "{system}"
    );
    let call = |name| {
        format!(
            "\n«<tool_call>»\n{{\"name\": \"{name}\", \"arguments\": {{\"a\": \"<|end|>\"}}}}\n«</tool_call>»"
        )
    };
    let expected = format!(
        "user: Go«<|end|>»assistant: So{}{}«<|end|>»user: <tool_response>\nG<|end|>\n</tool_response>\n\
         <tool_response>\nF\n</tool_response>«<|end|>»",
        call("f"),
        call("g"),
    );
    assert_eq!(rest, expected);
}

#[test]
fn tools_that_may_not_be_called_are_not_written() {
    let mut case = round_trip("1", "2");
    case["variables"] = json!({"tool_choice": "none"});
    let prompt = shown(PLAIN, &case);
    assert!(
        prompt.starts_with("user: Go") && prompt.contains("<tool_response>"),
        "{prompt}"
    );
}

#[test]
fn written_tools_reach_a_template_that_drops_system_messages() {
    let source = "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}";
    assert!(shown(source, &round_trip("1", "2")).starts_with("# Tools"));
}

#[test]
fn mistral_gets_ids_of_nine_characters() {
    let source = format!("{{# [TOOL_CALLS] #}}{IDS}");
    assert_eq!(
        shown(&source, &round_trip("", "")),
        "Go|So(call00001)(call00002)|G<|end|>call00002|Fcall00001|"
    );
    let prompt = shown(&source, &round_trip("toolu_01A", "abcdefgh1"));
    let made = &prompt[6..15];
    assert!(
        made.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        "{prompt}"
    );
    assert_eq!(
        prompt,
        format!("Go|So({made})(abcdefgh1)|G<|end|>abcdefgh1|F{made}|")
    );
}

#[test]
fn calls_take_turns_where_a_template_shows_only_one() {
    let source = format!("{{# <|channel|> #}}{IDS}");
    assert_eq!(
        shown(&source, &round_trip("1", "2")),
        "Go|So(1)|F1|(2)|G<|end|>2|"
    );
}

#[test]
fn a_refused_conversation_is_reshaped() {
    let strict = "{% for m in messages %}{% if m.role != loop.cycle('user', 'assistant') %}\
                  {{ raise_exception('no') }}{% endif %}{{ m.content }}|{% endfor %}";
    let case = said(&[
        ("system", "a"),
        ("developer", "b"),
        ("user", "c"),
        ("user", "d"),
    ]);
    assert_eq!(shown(strict, &case), "a\n\nb\n\nc\n\nd|");
    let case = said(&[("assistant", "a"), ("system", "b"), ("user", "c")]);
    assert_eq!(shown(strict, &case), "|a|b\n\nc|");
}

#[test]
fn a_second_system_message_is_never_dropped() {
    let first_only = "{% for m in messages if m.role != 'system' or m == messages[0] %}\
                      {{ m.role }}: {{ m.content }}|{% endfor %}";
    let case = said(&[("system", "one"), ("user", "two"), ("system", "three")]);
    assert_eq!(
        shown(first_only, &case),
        "system: one|user: two|user: three|"
    );
    assert_eq!(shown(PLAIN, &case).matches("system").count(), 2);
}

/// It reads nothing but lists, as SmolVLM's does.
const PARTS: &str = "{% for m in messages %}{% for part in m.content %}\
                     {% if part['type'] == 'text' %}{{ part['text'] }}{% elif part['type'] == 'image' %}<image>\
                     {% endif %}{% endfor %}<|end|>{% endfor %}";

fn with_images(role: &str) -> Conversation {
    let parts = vec![
        Part::Media(7),
        Part::Text("a <image>".into()),
        Part::Media(3),
    ];
    let first = Message {
        parts,
        ..Message::text(role, "")
    };
    Conversation::new(vec![first, Message::text("assistant", "b")])
}

#[test]
fn images_take_the_place_of_the_templates_placeholders() {
    assert_eq!(
        try_show(PARTS, with_images("user"), "<image>").unwrap(),
        "«image 7»a <image>«image 3»«<|end|>»b«<|end|>»"
    );
    assert_eq!(
        try_show(PLAIN, with_images("user"), "(<image>./</image>)").unwrap(),
        "user: «image 7»\na <image>\n«image 3»«<|end|>»assistant: b«<|end|>»"
    );
}

#[test]
fn text_alone_reaches_a_template_that_reads_only_lists() {
    let mut case = said(&[("user", "a"), ("assistant", "b")]);
    case["variables"] = json!({"continue_final_message": true});
    assert_eq!(shown(PARTS, &case), "a«<|end|>»b");
}

#[test]
fn an_image_that_would_be_lost_is_refused() {
    let users_only = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}";
    let error = try_show(users_only, with_images("assistant"), "<image>").unwrap_err();
    assert!(
        error.message.contains("shows 0 images"),
        "{}",
        error.message
    );
    let error = try_show(PARTS, with_images("user"), "").unwrap_err();
    assert!(
        error.message.contains("reads no images"),
        "{}",
        error.message
    );
}

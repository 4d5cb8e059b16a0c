//! Whole replies through the formatter.

use sconce_sdk::{Delta, Fields, Result, Value, json};
use sconce_syntax::testing::{deltas, show};

use crate::Redact;

fn with(settings: Value) -> Result<Option<Redact>> {
    let mut config = json::object(r##"{"replacement": "#", "max_held_bytes": 24}"##)?;
    config.extend(settings.as_object().unwrap().clone());
    Redact::new(&Fields::new(&config))
}

fn redact() -> Redact {
    let patterns = [r"\b\d{4}(-\d{4})*\b", r"sk-\w+", "<[^>]*>"];
    let settings = json!({"words": ["Émile Zola", "a.b"], "patterns": patterns});
    with(settings).unwrap().unwrap()
}

fn run(kind: fn(String) -> Delta, reply: &str, cut: impl FnMut() -> bool) -> String {
    let mut redact = redact();
    let pieces = deltas(reply, &[], cut)
        .into_iter()
        .map(|piece| kind(show([piece])));
    let mut settled: Vec<_> = pieces
        .flat_map(|delta| redact.redact(vec![delta]))
        .collect();
    settled.extend(redact.end());
    show(settled)
}

#[test]
fn matches_span_tokens() {
    for (reply, expected) in [
        ("By éMILE\n Zola.", "By #."),
        ("a.b axb", "# axb"),
        ("1234-5678-90 12345 x1234 1234", "#-90 12345 x1234 #"),
        ("sk-sk-", "#-"),
        ("é<é😀>é <é", "é#é <é"),
    ] {
        assert_eq!(run(Delta::Text, reply, || true), expected);
    }
    assert_eq!(run(Delta::Reasoning, "a a.b", || true), "‹a #›");
}

#[test]
fn only_what_may_match_is_held_and_only_so_long() {
    let settled = |text: &str| show(redact().redact(vec![Delta::Text(text.into())]));
    assert_eq!(settled("One key: sk"), "One key: ");
    let open = format!("<{}", "x".repeat(24));
    assert_eq!(
        (settled(&open[..24]), settled(&open)),
        (String::new(), open.clone())
    );
    // What has matched is not held, so it may go on for longer.
    assert_eq!(settled(&format!("sk-{}. ", "x".repeat(999))), "#. ");
}

#[test]
fn a_match_stays_within_one_kind() {
    let mut redact = redact();
    let settled = redact.redact(vec![Delta::Reasoning("a.".into()), Delta::Text("b".into())]);
    assert_eq!(show(settled), "‹a.›b");
}

#[test]
fn arguments_stay_json() {
    let written =
        r#"{"a":"\"\u00c9mile\nZola\\", "n": [1234,12], "e": "\ud83d\ude00<", "f": ">\ud83d"}"#;
    let expected = r##"⟨{"a":"\"#\\", "n": ["#",12], "e": "😀<", "f": ">\\ud83d"}⟩"##;
    assert_eq!(run(Delta::ToolCallArguments, written, || true), expected);
}

#[test]
fn settings_may_be_absent_or_odd_but_not_broken() {
    assert!(with(json!({"words": []})).unwrap().is_none());
    let mut empty = with(json!({"patterns": ["z*"]})).unwrap().unwrap();
    let settled = [empty.redact(vec![Delta::Text("azzb".into())]), empty.end()];
    assert_eq!(show(settled.concat()), "a#b");
    let error = with(json!({"patterns": ["(secret"]})).err().unwrap();
    assert_eq!(
        error.message,
        "`patterns` has one that cannot be read: unclosed group"
    );
}

#[test]
fn however_a_reply_is_cut_the_result_is_the_same() {
    let words = [
        "Émile", " ", "Zola", "12", "-", "sk-", "<", ">", "😀", "a.", "b", "\"", "\\", "u00",
    ];
    let kinds: [fn(String) -> Delta; 3] = [Delta::Text, Delta::Reasoning, Delta::ToolCallArguments];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..300 {
        let reply: String = (0..random.usize(..30))
            .map(|_| random.choice(words).unwrap())
            .collect();
        let kind = random.choice(kinds).unwrap();
        assert_eq!(
            run(kind, &reply, || random.bool()),
            run(kind, &reply, || false),
            "{reply}"
        );
    }
}

//! SmolLM2-135M-Instruct, through the real plugins, against what transformers computes in f32.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::harness::{Server, Setup, repository};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

/// How far a logprob may be from the reference.
const TOLERANCE: f64 = 0.1;

/// Two tokens this close could swap places with both inside the tolerance.
const NEAR_TIE: f64 = 2.0 * TOLERANCE;

#[derive(Deserialize)]
struct Case {
    messages: Value,
    prompt: String,
    prompt_ids: Vec<u32>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
struct Step {
    text: String,
    logprob: f64,
    margin: f64,
}

#[test]
fn prompts_logprobs_and_greedy_text_agree_with_transformers() {
    let fixture = std::fs::read(repository("tests/fixtures/smollm2-135m.json")).unwrap();
    let cases: Vec<Case> = serde_json::from_slice(&fixture).unwrap();
    let server = Setup::model(MODEL).plugin("faulty-api").start();
    let mut compared = 0;
    for case in &cases {
        let prompt = server
            .post("/show/prompt", &json!({ "messages": case.messages }))
            .json();
        assert_eq!(prompt["text"], case.prompt);
        assert_eq!(prompt["ids"], json!(case.prompt_ids));
        compared += compare_reply(&server, case);
    }
    // Near ties must not have cut the comparison down to nothing.
    assert!(compared >= 50, "only {compared} tokens were compared");
}

/// Returns how many tokens agreed. The reply may part from the reference only at a near tie.
fn compare_reply(server: &Server, case: &Case) -> usize {
    let reply = server.chat(&json!({
        "model": MODEL,
        "messages": case.messages,
        "temperature": 0,
        "logprobs": true,
        "max_tokens": case.steps.len(),
    }));
    let choice = reply.choice();
    assert_eq!(
        reply.json()["usage"]["prompt_tokens"],
        case.prompt_ids.len()
    );
    let mut agreed = String::new();
    let mut count = 0;
    for step in &case.steps {
        let drawn = &choice["logprobs"]["content"][count];
        if drawn["token"] != step.text {
            assert!(
                step.margin < NEAR_TIE,
                "after {agreed:?}: {drawn}, not {:?}",
                step.text
            );
            break;
        }
        let error = (drawn["logprob"].as_f64().unwrap() - step.logprob).abs();
        assert!(
            error <= TOLERANCE,
            "after {agreed:?}: {drawn}, not {}",
            step.logprob
        );
        agreed += &step.text;
        count += 1;
    }
    // A piece of a character is spelled U+FFFD on its own, but not in the whole text.
    let whole_characters = agreed.split('\u{fffd}').next().unwrap();
    assert!(
        reply.content().starts_with(whole_characters),
        "{}",
        reply.content()
    );
    count
}

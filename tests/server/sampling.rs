//! Sampling, from a request's fields through the `standard` plugin to the engine.

use std::collections::HashSet;
use std::thread;

use serde_json::json;

use crate::harness::{CHAT, Setup, ask};

/// At each step `a` is a little likelier than `b`, and `b` than `c`.
fn dice() -> Setup {
    let step = json!({ "logits": { "a": 1.0, "b": 0.9, "c": 0.8 } });
    Setup::script(json!({ "step_ms": 1, "replies": [{ "tokens": [step], "repeat": true }] }))
}

#[test]
fn extreme_settings_are_greedy_and_leave_a_token() {
    let server = dice().start();
    for mut fields in [
        json!({ "temperature": 0 }),
        json!({ "temperature": 0.0001 }),
        json!({ "temperature": 1, "top_p": 0.0001 }),
        json!({ "temperature": 1, "top_k": 1 }),
        json!({ "temperature": 1, "min_p": 1 }),
    ] {
        fields["max_tokens"] = 30.into();
        assert_eq!(
            server.chat(&ask("go", fields.clone())).content(),
            "a".repeat(30),
            "{fields}"
        );
    }
}

#[test]
fn biases_and_penalties_reach_the_engine() {
    let server = dice().start();
    for (mut fields, expected) in [
        (json!({ "logit_bias": { "99": 5 } }), "cccc"),
        (json!({ "frequency_penalty": 1 }), "abca"),
        (json!({ "presence_penalty": 0.15 }), "abaa"),
        (
            json!({ "repetition_penalty": 2, "repetition_window": 1 }),
            "abab",
        ),
    ] {
        fields["max_tokens"] = 4.into();
        assert_eq!(
            server.chat(&ask("go", fields.clone())).content(),
            expected,
            "{fields}"
        );
    }
}

#[test]
fn logprobs_are_the_models_own_whatever_the_sampling() {
    let fields =
        json!({ "max_tokens": 1, "logprobs": true, "top_logprobs": 2, "logit_bias": { "99": 5 } });
    let choice = dice().start().chat(&ask("go", fields)).choice();
    let entry = &choice["logprobs"]["content"][0];
    let total = (1.0_f64.exp() + 0.9_f64.exp() + 0.8_f64.exp()).ln();
    let top = &entry["top_logprobs"];
    for (entry, token, logit) in [(entry, "c", 0.8), (&top[0], "a", 1.0), (&top[1], "b", 0.9)] {
        assert_eq!(entry["token"], token);
        assert!(
            (entry["logprob"].as_f64().unwrap() - (logit - total)).abs() < 1e-4,
            "{entry}"
        );
    }
}

#[test]
fn a_seed_gives_the_same_tokens_alone_and_in_a_crowd() {
    let server = dice().start();
    let prompt = "a prompt that fills some pages ".repeat(10);
    let roll = |seed: u64| {
        let fields = json!({ "temperature": 1, "seed": seed, "max_tokens": 60 });
        server.chat(&ask(&prompt, fields))
    };
    let alone = roll(0);
    assert_eq!(
        alone.json()["usage"]["prompt_tokens_details"]["cached_tokens"],
        0
    );
    let crowd = thread::scope(|scope| {
        let threads = [0, 1, 2, 3, 4, 5, 6, 7].map(|seed| scope.spawn(move || roll(seed)));
        threads.map(|thread| thread.join().unwrap())
    });
    assert_ne!(
        crowd[0].json()["usage"]["prompt_tokens_details"]["cached_tokens"],
        0
    );
    assert_eq!(crowd[0].content(), alone.content());
    assert_eq!(
        crowd
            .iter()
            .map(|reply| reply.content())
            .collect::<HashSet<_>>()
            .len(),
        8
    );
}

#[test]
fn broken_logits_and_bad_ids_fail_one_request_alone() {
    let server = Setup::script(json!({
        "step_ms": 5,
        "context_length": 400_000,
        "replies": [
            { "when": "not a number", "tokens": ["x", { "logits": "nan" }] },
            { "when": "nothing left", "tokens": ["x", { "logits": "-inf" }] },
            { "tokens": ["la"], "repeat": true },
        ],
    }))
    .start();
    let _bystander = server.begin(CHAT, &ask("go", json!({})));
    server.wait_for_load(1, 0);

    for prompt in ["not a number", "nothing left"] {
        server
            .chat(&ask(prompt, json!({})))
            .openai_error(500, "model_failed");
    }
    let biased = server.chat(&ask("go", json!({ "logit_bias": { "4000000000": 1 } })));
    biased.openai_error(400, "invalid_request");

    assert_eq!(
        server
            .chat(&ask("go", json!({ "max_tokens": 2 })))
            .content(),
        "lala"
    );
    server.wait_for_load(1, 0);
}

//! The step-by-step samplers that are built in.

use serde_json::{Map, Value, json};

use crate::harness::{Reply, Server, Setup, ask, assert_contains, merged};

const KEY: &str = "a key of sixteen bytes or more";
const DETECT: &str = "/watermark/detect";

/// At every step, the letters from `a` on have these weights.
fn letters(weights: impl IntoIterator<Item = f64>) -> Setup {
    let logit = |(letter, weight): (char, f64)| (letter.to_string(), json!(weight.ln()));
    let logits: Map<_, _> = ('a'..).zip(weights).map(logit).collect();
    Setup::script(json!({
        "generation_config": { "top_k": 20 },
        "replies": [{ "tokens": [{ "logits": logits }], "repeat": true }],
    }))
}

fn sample(server: &Server, length: usize, fields: Value) -> String {
    let base = json!({ "temperature": 1, "seed": 1, "max_tokens": length });
    server.chat(&ask("GO", merged(base, fields))).content()
}

#[test]
fn dry_penalizes_a_repeat_by_its_length() {
    // After n tokens `a`, another would lengthen a repeat of n - 1. It is ahead by 2.
    let server = letters([2.0_f64.exp(), 1.0]).start();
    for (fields, expected) in [
        (json!({ "dry_multiplier": 0.8 }), "aaaaab"),
        (json!({ "dry_multiplier": 0.8, "dry_base": 3 }), "aaaab"),
        (
            json!({ "dry_multiplier": 3, "dry_allowed_length": 1 }),
            "aab",
        ),
        (
            json!({ "dry_multiplier": 0.8, "dry_penalty_last_n": 4 }),
            "aaaaaaaa",
        ),
        (
            json!({ "dry_multiplier": 9, "dry_sequence_breakers": ["a"] }),
            "aaaaaaaa",
        ),
        (json!({ "dry_multiplier": 0 }), "aaaaaaaa"),
    ] {
        let fields = merged(fields, json!({ "temperature": 0 }));
        assert_eq!(
            sample(&server, expected.len(), fields.clone()),
            expected,
            "{fields}"
        );
    }
    let after_prompt = ask("aaa", json!({ "dry_multiplier": 3, "max_tokens": 3 }));
    assert_eq!(server.chat(&after_prompt).content(), "aab");
}

#[test]
fn xtc_leaves_the_least_likely_of_the_likely_tokens() {
    let server = letters([0.5, 0.3, 0.15, 0.05]).start();
    let drawn = |fields| {
        let text = sample(&server, 200, fields);
        String::from_iter("abcd".chars().filter(|&letter| text.contains(letter)))
    };
    assert_eq!(drawn(json!({ "xtc_probability": 1 })), "cd");
    assert_eq!(
        drawn(json!({ "xtc_probability": 1, "xtc_threshold": 0.2 })),
        "bcd"
    );
    assert_eq!(
        drawn(json!({ "xtc_probability": 1, "xtc_threshold": 0.4 })),
        "abcd"
    );
    assert_eq!(drawn(json!({ "xtc_probability": 1, "top_k": 2 })), "b");
    let sometimes = sample(&server, 1000, json!({ "xtc_probability": 0.6 }));
    assert!((160..240).contains(&sometimes.matches('a').count()));
}

#[test]
fn mirostat_holds_the_surprise_at_its_target() {
    let server = letters((1..=26).map(|rank| 1.0 / f64::from(rank))).start();
    for target in [1.0, 2.5, 3.5] {
        let text = sample(
            &server,
            1000,
            json!({ "mirostat": 2, "mirostat_tau": target }),
        );
        // The algorithm, replayed on the reply.
        let (mut limit, mut sum) = (2.0 * target, 0.0);
        let mass = |count: u8| (1..=count).map(|rank| 1.0 / f64::from(rank)).sum::<f64>();
        for rank in text.bytes().map(|letter| letter - b'a' + 1) {
            let is_kept = |rank: &u8| (f64::from(*rank) * mass(26)).log2() <= limit;
            let kept = (1..=26).rfind(is_kept).unwrap_or(1);
            assert!(rank <= kept, "{rank} was drawn from {kept}");
            let surprise = (f64::from(rank) * mass(kept)).log2();
            (limit, sum) = (limit - 0.1 * (surprise - target), sum + surprise);
        }
        assert!((sum / 1000.0 - target).abs() < 0.1, "{target}: {sum}");
    }
    // The model's own top-k gives way, and the request's does not.
    assert!(sample(&server, 500, json!({ "mirostat": 2 })).contains(|letter| letter > 't'));
    assert!(!sample(&server, 100, json!({ "mirostat": 2, "top_k": 2 })).contains('c'));
}

#[test]
fn samplers_chain_under_a_constraint_and_follow_the_seed() {
    let server = marking(letters([1.0; 26])).start();
    let all = json!({
        "dry_multiplier": 0.8, "xtc_probability": 0.5, "mirostat": 2, "thinking_budget": 5,
        "constraint": { "regex": "([a-f][x-z]){40}" },
    });
    let text = sample(&server, 99, all.clone());
    assert_eq!(text.len(), 80);
    assert!(
        (0..)
            .zip(text.chars())
            .all(|(at, letter)| ["abcdef", "xyz"][at % 2].contains(letter))
    );
    assert_eq!(sample(&server, 99, all.clone()), text);
    assert_ne!(sample(&server, 99, merged(all, json!({ "seed": 2 }))), text);
}

#[test]
fn a_bad_option_is_named() {
    let server = Setup::hello().start();
    for (fields, param) in [
        (json!({ "mirostat": 1 }), "mirostat"),
        (json!({ "mirostat": 2, "mirostat_eta": -1 }), "mirostat_eta"),
        (json!({ "xtc_probability": 2 }), "xtc_probability"),
        (
            json!({ "dry_multiplier": 1, "dry_sequence_breakers": [1] }),
            "dry_sequence_breakers",
        ),
        (json!({ "thinking_budget": "some" }), "thinking_budget"),
        (json!({ "watermark": true }), "watermark"),
    ] {
        let reply = server.chat(&ask("go", fields));
        reply.openai_error(400, "invalid_request");
        assert_eq!(reply.json()["error"]["param"], param);
    }
}

#[test]
fn a_sampler_with_no_work_is_not_even_started() {
    let server = Setup::hello().start();
    let has_run = || {
        let metrics = server.get("/metrics").body;
        ["standard", "dry", "xtc"].map(|name| metrics.contains(&format!("plugin=\"{name}\"")))
    };
    server
        .chat(&ask("go", json!({ "xtc_probability": null })))
        .content();
    assert_eq!(has_run(), [true, false, false]);
    server
        .chat(&ask("go", json!({ "dry_multiplier": 0 })))
        .content();
    assert_eq!(has_run(), [true, true, false]);
}

fn marking(setup: Setup) -> Setup {
    let set = |plugin| format!("--plugin-config={plugin}.key=\"{KEY}\"");
    setup.args(&[&set("watermark"), &set("watermark-detector")])
}

fn detect(server: &Server, text: &str) -> Value {
    server.post(DETECT, &json!({ "text": text })).json()
}

#[test]
fn a_watermark_is_found_after_edits_and_only_under_its_key() {
    let server = marking(letters([1.0; 26])).start();
    let text = sample(&server, 200, json!({}));
    let edited = format!("{} and {}", &text[10..90], &text[120..]);
    for text in [&text, &edited] {
        let verdict = detect(&server, text);
        assert!(
            verdict["watermarked"] == true && verdict["z_score"].as_f64() > Some(6.0),
            "{verdict}"
        );
    }

    let other_key = "--plugin-config=watermark.key=\"another key, as long\"";
    for setup in [letters([1.0; 26]), letters([1.0; 26]).args(&[other_key])] {
        let other = setup.start();
        for seed in 0..20 {
            let text = sample(&other, 200, json!({ "seed": seed }));
            assert_eq!(detect(&server, &text)["watermarked"], false);
        }
        assert_eq!(other.post(DETECT, &json!({ "text": text })).status, 404);
    }
    for text in ["", "ab", &"abcde".repeat(1000)] {
        assert_eq!(detect(&server, text)["watermarked"], false);
    }
}

#[test]
fn a_client_cannot_shed_the_watermark_unless_it_is_optional() {
    let server = marking(letters([1.0; 26])).start();
    for fields in [
        json!({ "use_plugins": { "samplers": ["standard"] } }),
        json!({ "use_plugins": { "samplers": ["standard", "watermark"] }, "top_k": 2 }),
        json!({ "key": "a key of the client's own", "strength": 0, "optional": true }),
    ] {
        let verdict = detect(&server, &sample(&server, 200, fields.clone()));
        assert_eq!(verdict["watermarked"], true, "{fields}: {verdict}");
    }
    let refusal = server.chat(&ask("go", json!({ "watermark": false })));
    assert_contains(
        &refusal.openai_error(400, "invalid_request"),
        "cannot be turned off",
    );
    assert!(!server.stderr().contains(KEY));

    let optional = marking(letters([1.0; 26])).args(&["--plugin-config=watermark.optional=true"]);
    let text = sample(&optional.start(), 200, json!({ "watermark": false }));
    assert_eq!(detect(&server, &text)["watermarked"], false);
}

fn parts(reply: &Reply) -> [String; 2] {
    let message = &reply.choice()["message"];
    ["reasoning_content", "content"].map(|key| message[key].as_str().unwrap_or("").to_owned())
}

#[test]
fn a_thinking_budget_closes_the_reasoning_and_no_marker_leaks() {
    let close = json!({ "logits": { "</think>": 2, "!": 1 } });
    let [first, second] = [0xc3, 0xa9].map(|byte| json!({ "bytes": [byte] }));
    let open = json!({ "marker": "<think>" });
    let server = Setup::script(json!({
        "markers": ["<|end|>", "<think>", "</think>"],
        "replies": [{ "tokens": [open, "a", first, second, "b", "c", close, "7"] }],
    }))
    .start();
    for (fields, expected) in [
        (json!({ "thinking_budget": -1 }), ["aébc", "7"]),
        (json!({ "thinking_budget": 5 }), ["aébc", "7"]),
        (json!({ "thinking_budget": 3 }), ["aé", "c!7"]),
        (json!({ "thinking_budget": 2 }), ["aé", "c!7"]),
        (json!({ "thinking_budget": 0 }), ["", "ébc!7"]),
        (
            json!({ "thinking_budget": 3, "constraint": { "regex": r"c!\d" } }),
            ["aé", "c!7"],
        ),
    ] {
        assert_eq!(
            parts(&server.chat(&ask("go", fields.clone()))),
            expected,
            "{fields}"
        );
    }
}

#[test]
fn a_thinking_budget_spells_out_a_tag_that_is_text() {
    let server = Setup::script(json!({
        "chat_template": "{{ messages[0].content }}<think>",
        "replies": [{ "tokens": ["x"], "repeat": true }],
    }))
    .start();
    let reply = server.chat(&ask(
        "go",
        json!({ "thinking_budget": 3, "max_tokens": 13 }),
    ));
    assert_eq!(parts(&reply), ["xxx", "xx"]);
}

#[test]
fn a_thinking_budget_stands_aside_for_a_reply_that_does_not_begin_to_think() {
    let reply = |when: &str, before: usize| {
        let close = json!({ "logits": { "</think>": 2, "!": 1 } });
        let mut tokens = vec![json!("x"); before];
        tokens.extend([
            json!({ "marker": "<think>" }),
            json!("a"),
            json!("b"),
            json!("c"),
            close,
        ]);
        json!({ "when": when, "tokens": tokens })
    };
    let server = Setup::script(json!({
        "markers": ["<|end|>", "<think>", "</think>"],
        "replies": [reply("soon", 63), reply("late", 64)],
    }))
    .start();
    for (content, thought) in [("soon", "a"), ("late", "abc")] {
        let fields = json!({ "thinking_budget": 1, "max_tokens": 99 });
        assert_eq!(parts(&server.chat(&ask(content, fields)))[0], thought);
    }
}

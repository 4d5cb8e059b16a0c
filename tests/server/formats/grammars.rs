//! Constraints on calls and thinking: they let each syntax through, and nothing invalid.

use serde_json::{Value, json};

use super::{Model, calls, planned, serving, tools};
use crate::harness::{Server, Setup, ask, assert_contains, merged};

fn schema() -> Value {
    let schema = json!({
        "type": "object",
        "properties": { "name": { "enum": ["Ada", "Bob"] } },
        "required": ["name"],
        "additionalProperties": false,
    });
    json!({ "response_format": { "type": "json_schema", "json_schema": { "name": "who", "schema": schema } } })
}

fn named(name: &str) -> Value {
    json!({ "tool_choice": { "type": "function", "function": { "name": name } } })
}

fn required() -> Value {
    json!({ "tool_choice": "required" })
}

#[test]
fn a_model_may_write_what_it_was_trained_to() {
    const ANSWER: &str = r#"{"name": "Bob"}"#;
    let server = serving(|model| {
        let reply =
            |when, text: String| json!({ "when": when, "tokens": model.tokens(&text, || true) });
        let thinking = model.thinking("Hm.");
        json!([
            reply("think, call", thinking.clone() + &model.call()),
            reply("think, answer", thinking + &model.answer(ANSWER)),
            reply("just call", model.call()),
            reply("just answer", model.answer(ANSWER)),
            reply("just talk", model.answer("A <b>.")),
        ])
    });
    let server = server.start();
    let (strict, single) = (
        json!({ "tools": tools(true) }),
        json!({ "parallel_tool_calls": false }),
    );
    for model in Model::all() {
        let message = |content: &str, fields: &Value| {
            let message = model.ask(&server, content, fields.clone()).choice()["message"].take();
            let thinks = content.starts_with("think") && !model.thinking("").is_empty();
            let about = format!("{}, {content}, {fields}: {message}", model.name());
            assert_eq!(message["reasoning_content"] == "Hm.", thinks, "{about}");
            (message, about)
        };
        let both = merged(schema(), strict.clone());
        for fields in [
            &json!({}),
            &required(),
            &named("plan"),
            &strict,
            &single,
            &both,
        ] {
            for content in ["just call", "think, call"] {
                let (message, about) = message(content, fields);
                assert_eq!(calls(&message), [planned()], "{about}");
                assert_eq!(
                    message["content"].as_str().unwrap_or_default(),
                    "",
                    "{about}"
                );
            }
        }
        for fields in [schema(), merged(schema(), json!({ "tools": null }))] {
            for content in ["just answer", "think, answer"] {
                let (message, about) = message(content, &fields);
                assert_eq!(message["content"], ANSWER, "{about}");
            }
        }
        for fields in [&strict, &single, &json!({ "tool_choice": "none" })] {
            let (message, about) = message("just talk", fields);
            assert_eq!(message["content"], "A <b>.", "{about}");
        }
    }
}

/// Models that draw at random, with a liking for whatever opens or closes something.
fn babbling() -> Server {
    let replies = |model: Model| {
        let mut logits =
            json!({ "a": 0, "7": 0, "\n": 0, " ": 0, "é": 0, ",": 0, "<": 0, "{": 0, "[": 0 });
        let tags = [
            "\"",
            "}",
            "]",
            "<tool_call>",
            "</parameter>",
            "</arg_value>",
            "</think>",
        ];
        for token in tags.into_iter().chain(model.markers()) {
            logits[token] = 1.into();
        }
        json!([{ "tokens": [{ "logits": logits }], "repeat": true }])
    };
    serving(replies).start()
}

fn is_valid((name, arguments): &(String, Value)) -> bool {
    let keys = arguments.as_object().unwrap().len();
    let note = arguments.get("note");
    let days = arguments["stop"]["days"].as_u64().unwrap_or(0);
    match name.as_str() {
        "plan_nothing" => keys == 0,
        "plan" => {
            keys == 3 + note.iter().len()
                && arguments["town"].is_string()
                && arguments["stop"] == json!({ "days": days })
                && (1..=9).contains(&days)
                && (arguments["by"] == "bus" || arguments["by"] == "boat")
                && note
                    .is_none_or(|note| note.as_str().is_some_and(|note| note.chars().count() <= 3))
        }
        _ => false,
    }
}

#[test]
fn whatever_a_model_draws_its_calls_are_valid() {
    let server = babbling();
    let strict = json!({ "tools": tools(true) });
    let single = merged(required(), json!({ "parallel_tool_calls": false }));
    let cases = [
        (required(), 1..=usize::MAX),
        (named("plan"), 1..=1),
        (single, 1..=1),
        (merged(schema(), strict.clone()), 0..=usize::MAX),
        (strict, 0..=usize::MAX),
        (json!({ "tool_choice": "none" }), 0..=0),
    ];
    for model in Model::all() {
        for (fields, count) in &cases {
            let mut finished = 0;
            for seed in 0..4 {
                let random = merged(fields.clone(), json!({ "temperature": 1, "seed": seed }));
                let choice = model.ask(&server, "Go", random).choice();
                if choice["finish_reason"] == "length" {
                    continue;
                }
                finished += 1;
                let calls = calls(&choice["message"]);
                let about = format!("{}, {fields}: {choice}", model.name());
                assert!(
                    count.contains(&calls.len()) && calls.iter().all(is_valid),
                    "{about}"
                );
                if calls.is_empty() && fields.get("response_format").is_some() {
                    let answer = choice["message"]["content"].as_str().unwrap();
                    let answer: Value = serde_json::from_str(answer).expect(&about);
                    assert!(
                        answer["name"] == "Ada" || answer["name"] == "Bob",
                        "{about}"
                    );
                }
            }
            assert!(finished > 0, "{}, {fields}", model.name());
        }
    }
}

#[test]
fn an_agents_many_tools_fit_one_grammar() {
    let replies = |model: Model| json!([{ "tokens": model.tokens(&model.call(), || true) }]);
    let server = serving(replies).start();
    let mut many = tools(false).as_array().unwrap().clone();
    many.extend((0..200).map(|number| {
        // What real tools have, and no grammar can express.
        let properties = json!({
            "email": { "type": "string", "pattern": "^(?!\\.)[a-z.]+@[a-z]+$" },
            "tags": { "type": "array", "uniqueItems": true, "items": { "format": "own" } },
        });
        let parameters = json!({ "type": "object", "properties": properties });
        json!({ "type": "function", "function": { "name": format!("plan_{number}"), "parameters": parameters } })
    }));
    for model in Model::all().filter(|model| model.is_marked) {
        let choice = model
            .ask(&server, "Go", merged(required(), json!({ "tools": many })))
            .choice();
        assert_eq!(calls(&choice["message"]), [planned()], "{}", model.name());
    }

    many[2]["function"]["strict"] = true.into();
    let refusal = Model::all()
        .next()
        .unwrap()
        .ask(&server, "Go", json!({ "tools": many }));
    let message = refusal.openai_error(400, "invalid_request");
    assert_contains(&message, "#/properties/");
    assert_contains(&message, "(in `plan_0`)");
}

#[test]
fn thinking_that_runs_out_is_closed_and_the_answer_still_fits() {
    let replies = |model: Model| json!([{ "tokens": model.tokens(&model.thinking(&"m".repeat(200)), || true) }]);
    let server = serving(replies).start();
    for model in Model::all().filter(|model| ["glm-true", "harmony-true"].contains(&&*model.name()))
    {
        let fields = json!({ "tools": null, "thinking_budget": 8, "guided_regex": r"\d/[ab]" });
        let message = &model.ask(&server, "Go", fields).choice()["message"];
        let thought = message["reasoning_content"].as_str().unwrap();
        assert!((1..=8).contains(&thought.len()), "{message}");
        assert_eq!(message["content"], "0/a");
    }
}

#[test]
fn a_forced_call_is_refused_where_no_formatter_would_force_it() {
    let server = Setup::hello().start();
    let without = json!({ "tools": tools(false), "use_plugins": { "formatters": ["reasoning"] } });
    for choice in [required(), named("plan")] {
        let refusal = server.chat(&ask("Go", merged(without.clone(), choice)));
        assert_contains(
            &refusal.openai_error(400, "invalid_request"),
            "cannot be honoured",
        );
        assert_eq!(refusal.json()["error"]["param"], "tool_choice");
    }
    assert_eq!(server.chat(&ask("Go", without)).status, 200);
}

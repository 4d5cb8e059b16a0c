//! Structured output, through the option `constraint`, which passes through any protocol.

use serde_json::{Value, json};

use crate::harness::{CHAT, Reply, Server, Setup, ask, assert_contains, merged};

/// It would rather stop, or pad, than write JSON.
fn unwilling() -> Server {
    let logits = json!({ "<|end|>": 9, "\n": 8, " ": 7, "\"": 3, "}": 2, "7": 1 });
    Setup::replies(json!([{ "tokens": [{ "logits": logits }], "repeat": true }])).start()
}

fn constrained(server: &Server, constraint: Value, fields: Value) -> Reply {
    let fields = merged(
        json!({ "constraint": constraint, "max_tokens": 600 }),
        fields,
    );
    server.chat(&ask("go", fields))
}

#[track_caller]
fn refusal(server: &Server, constraint: Value) -> String {
    let reply = constrained(server, constraint, json!({}));
    let message = reply.openai_error(400, "invalid_request");
    assert_eq!(reply.json()["error"]["param"], "constraint");
    message
}

#[test]
fn each_kind_holds_a_model_that_would_stop_or_pad() {
    let server = unwilling();
    let schema = json!({ "properties": { "n": { "enum": [7] } }, "required": ["n"], "type": "object", "additionalProperties": false });
    let reply = constrained(&server, json!({ "json_schema": schema }), json!({}));
    assert_eq!(reply.choice()["finish_reason"], "stop");
    assert_eq!(
        serde_json::from_str::<Value>(&reply.content()).unwrap(),
        json!({ "n": 7 })
    );

    for fields in [
        json!({}),
        json!({ "ignore_eos": true }),
        json!({ "logit_bias": { "256": 100 } }),
    ] {
        let reply = constrained(&server, json!({ "regex": r"\d{3}", "lark": null }), fields);
        assert_eq!(
            (reply.content(), reply.choice()["finish_reason"].take()),
            ("777".into(), json!("stop"))
        );
    }
    let lark = json!({ "lark": "\u{feff}start: \"é\" DIGIT+\r\nDIGIT: /[0-9]/\r\n" });
    let streamed = constrained(&server, lark, json!({ "stream": true }));
    assert_eq!(streamed.deltas("content").concat(), "é7");
}

#[test]
fn a_bad_constraint_is_a_400_that_names_the_part() {
    let server = unwilling();
    let schema = json!({ "properties": { "tags": { "type": "array", "uniqueItems": true } } });
    for (constraint, part) in [
        (json!({ "json_schema": schema }), "`#/properties/tags`"),
        (json!({ "regex": "(?=a)" }), "look-around"),
        (json!({ "lark": "start: gone" }), "gone"),
        (json!({ "lark": "start: start" }), "no token"),
        (json!({ "regex": "a", "lark": "start: \"a\"" }), "one of"),
        (json!({ "regex": "a".repeat(3 << 20) }), "over the limit"),
    ] {
        assert_contains(&refusal(&server, constraint), part);
    }
}

#[test]
fn a_constraint_that_would_fill_the_memory_or_the_stack_fails_alone() {
    let server = Setup::endless().start();
    let _bystander = server.begin(CHAT, &ask("forever", json!({})));
    server.wait_for_load(1, 0);

    let mut doubling = json!({ "$defs": { "0": { "type": "object" } }, "$ref": "#/$defs/40" });
    for level in 1..=40 {
        let half = json!({ "type": "object", "$ref": format!("#/$defs/{}", level - 1) });
        doubling["$defs"][level.to_string()] =
            json!({ "type": "object", "properties": { "a": half, "b": half } });
    }
    let chain: String = (0..60_000)
        .map(|at| format!("r{at}: r{}\n", at + 1))
        .collect();
    let chain = format!("start: r0\n{chain}r60000: \"a\"");
    for constraint in [json!({ "json_schema": doubling }), json!({ "lark": chain })] {
        assert_contains(&refusal(&server, constraint), "too large");
    }
    server.wait_for_load(1, 0);
}

#[test]
fn the_schemas_of_hundreds_of_tools_fit() {
    let tool = |index| {
        let field = |at| {
            (
                format!("field_{index}_{at}"),
                json!({ "type": "string", "maxLength": 20 + at }),
            )
        };
        let schema = json!({ "type": "object", "properties": Value::from_iter((0..8).map(field)) });
        format!("t{index}: \"tool_{index}\" %json {schema}\n")
    };
    let names: Vec<_> = (0..300).map(|index| format!("t{index}")).collect();
    let lark = format!(
        "start: {}\n{}",
        names.join(" | "),
        String::from_iter((0..300).map(tool))
    );
    let reply = constrained(
        &unwilling(),
        json!({ "lark": lark }),
        json!({ "max_tokens": 20 }),
    );
    assert!(reply.content().starts_with("tool_7"), "{}", reply.body);
}

#[test]
fn a_refusal_tells_a_tools_schema_from_the_answers_however_long_it_is() {
    let server = Setup::hello().start();
    // The message is cut before it comes to the schema's title.
    let key = "k".repeat(3000);
    let bad = json!({ "type": "object", "properties": { key: { "type": "array", "uniqueItems": true } } });
    let good = json!({ "type": "object" });
    for (of_tool, of_answer, param) in [(&bad, &good, "tools"), (&good, &bad, "response_format")] {
        let function = json!({ "name": "plan", "strict": true, "parameters": of_tool });
        let schema = json!({ "name": "answer", "schema": merged(of_answer.clone(), json!({ "title": "Answer" })) });
        let fields = json!({
            "tools": [{ "type": "function", "function": function }],
            "response_format": { "type": "json_schema", "json_schema": schema },
        });
        let reply = server.chat(&ask("go", fields));
        assert_contains(
            &reply.openai_error(400, "invalid_request"),
            "cannot be used",
        );
        assert_eq!(reply.json()["error"]["param"], param);
    }
}

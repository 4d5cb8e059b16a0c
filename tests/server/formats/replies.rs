//! Replies through the chain of `reasoning`, `tools` and `redact`.

use serde_json::{Value, json};

use super::{ARGUMENTS, Model, calls, planned, serving, tools};
use crate::harness::{Setup, ask, assert_contains};

#[test]
fn a_model_with_no_syntax_of_its_own_completes_a_round_trip() {
    let call =
        format!("<tool_call>\n{{\"name\": \"plan\", \"arguments\": {ARGUMENTS}}}\n</tool_call>");
    let server = Setup::replies(json!([
        { "when": "<tool_response>\nfull\n</tool_response>", "text": "The bus is full." },
        { "when": "\"name\": \"plan_nothing\"", "text": format!("On it.\n{call}\n{call}") },
    ]))
    .start();
    let mut request = ask("Plan it", json!({ "tools": tools(false) }));
    let choice = server.chat(&request).choice();
    let message = &choice["message"];
    assert_eq!(choice["finish_reason"], "tool_calls");
    assert_eq!(message["content"], "On it.");
    assert_eq!(calls(message), [planned(), planned()]);
    let ids = [0, 1].map(|index| &message["tool_calls"][index]["id"]);
    assert_ne!(ids[0], ids[1]);

    let messages = request["messages"].as_array_mut().unwrap();
    messages.push(message.clone());
    messages.extend(ids.map(|id| json!({ "role": "tool", "tool_call_id": id, "content": "full" })));
    assert_eq!(server.chat(&request).content(), "The bus is full.");
}

#[test]
fn however_a_reply_is_cut_the_chain_gives_the_same() {
    const CUTS: u64 = 6;
    let mut state = 7u64;
    let replies = |model: Model| {
        let mut reply = model.thinking("Émile says sk-12.");
        if model.syntax.name != "llama3" {
            reply += &model.answer("Ask Émile 😀.\n");
        }
        if model.has_channels() {
            reply = reply.replace("final", "commentary").replace(".\n", ".")
                + "«<|end|>»«<|start|>»assistant";
        }
        reply += &model.call();
        let cut_up = |odds: u64| {
            let cut = || {
                state = state
                    .wrapping_mul(6_364_136_223_846_793_005)
                    .wrapping_add(1);
                (state >> 33).is_multiple_of(odds * odds)
            };
            json!({ "when": format!("cut {odds}"), "tokens": model.tokens(&reply, cut) })
        };
        (1..=CUTS).map(cut_up).collect()
    };
    let settings = [
        r#"--plugin-config=redact.words=["émile", "bus"]"#,
        r#"--plugin-config=redact.patterns=["sk-\\d+"]"#,
    ];
    let server = serving(replies).args(&settings).start();
    let mut call = planned();
    call.1["by"] = "[redacted]".into();
    for model in Model::all() {
        let thought = if model.thinking("").is_empty() {
            ""
        } else {
            "[redacted] says [redacted]."
        };
        let said = if model.syntax.name == "llama3" {
            ""
        } else {
            "Ask [redacted] 😀."
        };
        for odds in 1..=CUTS {
            let (content, name) = (format!("cut {odds}"), model.name());
            let message = &model.ask(&server, &content, json!({})).choice()["message"];
            let text = |key: &str| message[key].as_str().unwrap_or_default();
            assert_eq!(
                (text("reasoning_content"), text("content")),
                (thought, said),
                "{name}"
            );
            assert_eq!(calls(message), [call.clone()], "{name}");

            let stream = model.ask(&server, &content, json!({ "stream": true }));
            assert_eq!(stream.deltas("content").concat(), said, "{name}");
            let piece = |event: &Value| {
                let function = &event["choices"][0]["delta"]["tool_calls"][0]["function"];
                function["arguments"].as_str().map(str::to_owned)
            };
            let arguments: String = stream.events().iter().filter_map(piece).collect();
            assert_eq!(
                arguments, message["tool_calls"][0]["function"]["arguments"],
                "{name}"
            );
        }
    }
}

#[test]
fn the_operator_may_name_a_models_syntax() {
    let script = json!({ "replies": [{ "text": "[TOOL_CALLS]plan_nothing[ARGS]{}" }] });
    let with = |syntax: &str| {
        Setup::script(script.clone()).args(&["--plugin-config", &format!("tools.syntax={syntax}")])
    };
    let server = with(r#"{"script": "mistral-args"}"#).start();
    let choice = server
        .chat(&ask("Go", json!({ "tools": tools(false) })))
        .choice();
    assert_eq!(
        calls(&choice["message"]),
        [("plan_nothing".into(), json!({}))]
    );
    let refusal = with(r#""hermez""#).refusal();
    assert_contains(&refusal, "must be one of harmony, glm");
}

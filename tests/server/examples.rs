//! What the examples' own cases cannot show: the engine's load, and real connections.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::harness::{Server, Setup, ask, mock, wait_for};

#[test]
fn best_of_runs_its_answers_at_once_and_reads_the_prompt_once() {
    let server = Setup::endless().plugin("example-best-of-api").start();
    let prompt = format!("{} forever", "x".repeat(1000));
    let client = server.begin("/best-of", &ask(&prompt, json!({})));
    server.wait_for_load(8, 0);
    wait_for("tokens", || {
        (server.stat("output_tokens") > 80).then_some(())
    });
    // Each of the others computes only what follows the last whole page.
    let computed = server.stat("prompt_tokens");
    assert!((1000..1030 + 7 * 32).contains(&computed), "{computed}");
    drop(client);
    server.wait_for_load(0, 0);
}

#[test]
fn best_of_cancels_the_answers_that_no_longer_count() {
    // Three answers in four end at once, and the others go on for 2,000 tokens.
    let mut tokens = vec![
        json!("Yes"),
        json!({ "logits": { "<|end|>": 3f64.ln(), "\n": 0 } }),
    ];
    tokens.extend(vec![json!("\n"); 2000]);
    let script = json!({ "step_ms": 5, "replies": [{ "tokens": tokens }] });
    let server = Setup::script(script).plugin("example-best-of-api").start();
    let fields = json!({ "n": 41, "seed": 1, "temperature": 1 });
    let reply = server.post("/best-of", &ask("Well?", fields)).json();
    assert_eq!(reply, json!({ "answer": "Yes", "votes": { "yes": 21 } }));
    server.wait_for_load(0, 0);
    let drawn = server.stat("output_tokens");
    assert!(drawn < 2000, "{drawn}");
}

/// Answers `/echo` with the request's first line and body, and `/endless` with a body that never
/// ends. It hangs up on anything else.
fn tool(mut stream: &TcpStream) -> std::io::Result<()> {
    let (mut reader, mut head, mut body) = (BufReader::new(stream), String::new(), String::new());
    while reader.read_line(&mut head)? > "\r\n".len() {}
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: "));
    let length = length.map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut body)?;

    let ok = "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n";
    match head.lines().next().unwrap_or_default() {
        line if line.contains("/echo") => write!(stream, "{ok}{line} {body}"),
        line if line.contains("/endless") => {
            stream.write_all(ok.as_bytes())?;
            loop {
                stream.write_all(&[b'x'; 1 << 10])?;
            }
        }
        _ => Ok(()),
    }
}

/// A reply that makes these calls if the prompt has `when`.
fn calling(when: &str, calls: &[(&str, Value)]) -> Value {
    let written = |(name, arguments): &(&str, Value)| {
        let call = json!({ "name": name, "arguments": arguments }).to_string();
        [
            json!({ "marker": "<tool_call>" }),
            json!(call),
            json!({ "marker": "</tool_call>" }),
        ]
    };
    json!({ "when": when, "tokens": Value::from_iter(calls.iter().flat_map(written)) })
}

/// The tools `echo`, `endless` and `broken` are on one mock, and `barred` is on another that is not
/// granted. Returns how many connections each mock has had.
fn agent(replies: Value) -> (Server, [Arc<AtomicUsize>; 2]) {
    let [(granted, first), (barred, second)] = [mock::listen(tool), mock::listen(tool)];
    let tools = [
        ("echo", granted),
        ("endless", granted),
        ("broken", granted),
        ("barred", barred),
    ];
    let tools = tools.map(
        |(name, port)| json!({ "name": name, "url": format!("http://127.0.0.1:{port}/{name}") }),
    );
    let markers = ["<|end|>", "<tool_call>", "</tool_call>"];
    let script = json!({ "context_length": 65_536, "markers": markers, "replies": replies });
    let setup = Setup::script(script)
        .plugin("example-tool-loop-api")
        .args(&[
            "--grant",
            &format!("tool-loop=http-private=http://127.0.0.1:{granted}"),
        ])
        .args(&[
            "--plugin-config",
            &format!("tool-loop.tools={}", json!(tools)),
        ]);
    (setup.start(), [first, second])
}

fn results(reply: &Value) -> Vec<&str> {
    let calls = reply["calls"].as_array().expect("a list of calls");
    calls
        .iter()
        .map(|call| call["result"].as_str().unwrap())
        .collect()
}

#[test]
fn the_tool_loop_sends_arguments_as_text_and_survives_its_tools() {
    let arguments = json!({ "q": "\"}/../other?a=b#\r\nhost: elsewhere\r\n\r\né" });
    let calls = [
        ("echo", arguments.clone()),
        ("endless", json!({})),
        ("broken", json!({})),
        ("unknown", json!({})),
    ];
    let (server, [_, barred]) = agent(json!([
        { "when": "no answer", "text": "Done." },
        calling("Try all", &calls),
        calling("Go out", &[("barred", json!({}))]),
    ]));

    let reply = server.post("/agent", &ask("Try all", json!({}))).json();
    let (echoed, cut) = (format!("POST /echo HTTP/1.1 {arguments}"), "x".repeat(4096));
    let failures = ["Error: no answer", "Error: there is no such tool"];
    assert_eq!(results(&reply), [[&*echoed, &*cut], failures].concat());
    assert_eq!(reply["answer"], "Done.");

    let refusal = server.post("/agent", &ask("Go out", json!({})));
    refusal.error("error", 403, "capability_denied");
    assert_eq!(barred.load(SeqCst), 0);
}

#[test]
fn the_tool_loop_ends_although_the_model_would_call_for_ever() {
    // It is told of the tools in every round but the last.
    let (server, [connections, _]) = agent(json!([
        calling("\"endless\"", &vec![("echo", json!({})); 10]),
        { "text": "Enough." },
    ]));
    let reply = server.post("/agent", &ask("Go", json!({}))).json();
    assert_eq!(
        (&reply["answer"], results(&reply).len()),
        (&json!("Enough."), 4 * 10)
    );
    assert_eq!(results(&reply)[8], "Error: too many calls at once");
    assert_eq!(connections.load(SeqCst), 4 * 8);
}

//! The built-in templates and formatters, on scripted models of each syntax.

mod grammars;
mod replies;
mod templates;

use serde_json::{Value, json};

use crate::harness::{Reply, Server, Setup, TEMPLATE, merged};

/// A model's way to call tools. In a reply, what may be a marker stands between « and ».
struct Syntax {
    name: &'static str,
    /// What gives it away in a template.
    signs: &'static str,
    /// A call of `plan` with the [`arguments`].
    call: &'static str,
}

const SYNTAXES: [Syntax; 9] = [
    Syntax {
        name: "hermes",
        signs: "<tool_call>",
        call: "«<tool_call>»\n{\"name\": \"plan\", \"arguments\": JSON}\n«</tool_call>»",
    },
    Syntax {
        name: "smollm2",
        signs: "named SmolLM",
        call: r#"«<tool_call>»[{"name": "plan", "arguments": JSON}]«</tool_call>»"#,
    },
    Syntax {
        name: "granite",
        signs: "<|tool_call|>",
        call: r#"«<|tool_call|>»[{"name": "plan", "arguments": JSON}]"#,
    },
    Syntax {
        name: "mistral",
        signs: "[TOOL_CALLS]",
        call: r#"«[TOOL_CALLS]»[{"name": "plan", "arguments": JSON, "id": "abcdefgh1"}]"#,
    },
    Syntax {
        name: "mistral-args",
        signs: "[TOOL_CALLS] [ARGS]",
        call: "«[TOOL_CALLS]»plan«[ARGS]»JSON",
    },
    Syntax {
        name: "llama3",
        signs: r#"ipython "parameters": "#,
        call: r#"{"name": "plan", "parameters": JSON}"#,
    },
    Syntax {
        name: "qwen-xml",
        signs: "<tool_call> <parameter=",
        call: "«<tool_call>»\n<function=plan>\n<parameter=town>\n12\n</parameter>\n\
               <parameter=stop>\n{\"days\": 2}\n</parameter>\n<parameter=by>\nbus\n</parameter>\n\
               </function>\n«</tool_call>»",
    },
    Syntax {
        name: "glm",
        signs: "<arg_key>",
        call: "«<tool_call>»plan\n«<arg_key>»town«</arg_key>»\n«<arg_value>»12«</arg_value>»\n\
               «<arg_key>»stop«</arg_key>»\n«<arg_value>»{\"days\": 2}«</arg_value>»\n\
               «<arg_key>»by«</arg_key>»\n«<arg_value>»bus«</arg_value>»\n«</tool_call>»",
    },
    Syntax {
        name: "harmony",
        signs: "<|channel|>",
        call: "«<|channel|>»commentary to=functions.plan «<|constrain|>»json«<|message|>»JSON",
    },
];

const ARGUMENTS: &str = r#"{"town": "12", "stop": {"days": 2}, "by": "bus"}"#;

const TAGS: &str = "<|end|> <think> </think> <tool_call> </tool_call> <|tool_call|> [TOOL_CALLS] \
                    [ARGS] <|python_tag|> <arg_key> </arg_key> <arg_value> </arg_value>";
const CHANNELS: &str = "<|return|> <|start|> <|channel|> <|constrain|> <|message|> <|end|>";

/// A syntax in a vocabulary that has its tags as markers, or does not.
#[derive(Clone, Copy)]
struct Model {
    syntax: &'static Syntax,
    is_marked: bool,
}

impl Model {
    fn all() -> impl Iterator<Item = Self> {
        let both = |syntax| [true, false].map(|is_marked| Self { syntax, is_marked });
        let models = SYNTAXES.iter().flat_map(both);
        models.filter(|model| model.is_marked || !model.has_channels())
    }

    fn has_channels(self) -> bool {
        self.syntax.name == "harmony"
    }

    fn name(self) -> String {
        format!("{}-{}", self.syntax.name, self.is_marked)
    }

    fn markers(self) -> Vec<&'static str> {
        let all = if self.has_channels() { CHANNELS } else { TAGS };
        let count = if self.is_marked { usize::MAX } else { 1 };
        all.split_whitespace().take(count).collect()
    }

    fn call(self) -> String {
        self.syntax.call.replace("JSON", ARGUMENTS)
    }

    fn answer(self, text: &str) -> String {
        let header = if self.has_channels() {
            "«<|channel|>»final«<|message|>»"
        } else {
            ""
        };
        format!("{header}{text}")
    }

    /// Empty for SmolLM2, which does not think.
    fn thinking(self, text: &str) -> String {
        match self.syntax.name {
            "smollm2" => String::new(),
            "harmony" => {
                format!("«<|channel|>»analysis«<|message|>»{text}«<|end|>»«<|start|>»assistant")
            }
            _ => format!("«<think>»\n{text}\n«</think>»\n\n"),
        }
    }

    /// A reply as a script's tokens, with a new one wherever `cut` says so.
    fn tokens(self, reply: &str, mut cut: impl FnMut() -> bool) -> Vec<Value> {
        let mut tokens = Vec::new();
        for (index, piece) in reply.split(['«', '»']).enumerate() {
            if index % 2 == 1 && self.markers().contains(&piece) {
                tokens.push(json!({ "marker": piece }));
                continue;
            }
            for byte in piece.bytes() {
                match tokens.last_mut().and_then(|last| last.get_mut("bytes")) {
                    Some(Value::Array(bytes)) if !cut() => bytes.push(byte.into()),
                    _ => tokens.push(json!({ "bytes": [byte] })),
                }
            }
        }
        tokens
    }

    fn script(self, replies: Value) -> Value {
        let thinks = if self.syntax.name == "smollm2" {
            ""
        } else {
            "<think>"
        };
        let template = format!(
            "{{# {} {thinks} #}}{{% if tools %}}{{% endif %}}{TEMPLATE}",
            self.syntax.signs
        );
        json!({
            "name": self.name(),
            "markers": self.markers(),
            "context_length": 100_000,
            "chat_template": template,
            "replies": replies,
        })
    }

    /// Sends a greedy request that offers the [`tools`].
    fn ask(self, server: &Server, content: &str, fields: Value) -> Reply {
        let base = json!({ "model": self.name(), "tools": tools(false), "max_tokens": 2000 });
        server.chat(&crate::harness::ask(content, merged(base, fields)))
    }
}

/// Serves every model, each with its own replies.
fn serving(mut replies: impl FnMut(Model) -> Value) -> Setup {
    let mut setup = Setup::hello().args(&["--kv-memory", "128MiB"]);
    for model in Model::all() {
        let file = format!("{}.json", model.name());
        let script = model.script(replies(model));
        setup = setup
            .args(&[&format!("script:{file}")])
            .file(&file, script.to_string());
    }
    setup
}

fn tools(strict: bool) -> Value {
    let stop = json!({
        "type": "object",
        "properties": { "days": { "type": "integer", "minimum": 1, "maximum": 9 } },
        "required": ["days"],
        "additionalProperties": false,
    });
    let parameters = json!({
        "type": "object",
        "properties": {
            "town": { "type": "string" },
            "stop": { "$ref": "#/$defs/stop" },
            "by": { "enum": ["bus", "boat"] },
            "note": { "type": "string", "maxLength": 3 },
        },
        "required": ["town", "stop", "by"],
        "additionalProperties": false,
        "$defs": { "stop": stop },
    });
    json!([
        { "type": "function", "function": { "name": "plan", "parameters": parameters, "strict": strict } },
        { "type": "function", "function": { "name": "plan_nothing", "strict": strict } },
    ])
}

/// The names and the parsed arguments of a message's calls.
#[track_caller]
fn calls(message: &Value) -> Vec<(String, Value)> {
    let call = |call: &Value| {
        let [name, arguments] =
            ["name", "arguments"].map(|key| call["function"][key].as_str().unwrap());
        (
            name.to_owned(),
            serde_json::from_str(arguments).expect(arguments),
        )
    };
    let calls = message["tool_calls"].as_array();
    calls.into_iter().flatten().map(call).collect()
}

fn planned() -> (String, Value) {
    ("plan".into(), serde_json::from_str(ARGUMENTS).unwrap())
}

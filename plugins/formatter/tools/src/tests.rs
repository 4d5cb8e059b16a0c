//! Whole replies through the parser. tests/server has the grammars, which need the host.

use sconce_sdk::{Fields, Value, json};
use sconce_syntax::CallSyntax::{self, *};
use sconce_syntax::testing::{deltas, markers, show};

use crate::parse::Parser;
use crate::request::Request;
use crate::tags::Tags;

const MARKERS: &[&str] = &[
    "<tool_call>",
    "</tool_call>",
    "[TOOL_CALLS]",
    "[CALL_ID]",
    "[ARGS]",
    "<|python_tag|>",
    "<|tool_call|>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
    "<|turn|>",
];

fn request(options: &Value) -> sconce_sdk::Result<Option<Request>> {
    let f = json!({"name": "f", "parameters": {
        "properties": {
            "s": {"type": "string"},
            "n": {"type": "integer"},
            "b": {"type": "boolean"},
            "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "code": {"$ref": "#/$defs/code"},
            "list": {"type": "array"},
            "short": {"type": "string", "maxLength": 20},
            "loop": {"$ref": "#/properties/loop"},
        },
        "$defs": {"code": {"enum": ["1", "true"]}},
    }});
    let tools = [f.to_string(), json!({"name": "g"}).to_string()];
    Request::read(&tools, &Fields::new(options.as_object().unwrap()))
}

struct Case {
    syntax: CallSyntax,
    is_marked: bool,
    options: Value,
}

impl Case {
    fn parser(&self) -> Parser {
        let tags = Tags::of(self.syntax, &markers(self.vocabulary())).unwrap();
        Parser::new(tags, request(&self.options).unwrap().unwrap())
    }

    fn vocabulary(&self) -> &[&str] {
        if self.is_marked { MARKERS } else { &[] }
    }

    fn run(&self, reply: &str, cut: impl FnMut() -> bool) -> String {
        let mut parser = self.parser();
        let pieces = deltas(reply, &markers(self.vocabulary()), cut).into_iter();
        let mut settled: Vec<_> = pieces.flat_map(|delta| parser.read(vec![delta])).collect();
        settled.extend(parser.end());
        show(settled)
    }
}

fn case(syntax: CallSyntax, is_marked: bool) -> Case {
    let options = json!({});
    Case {
        syntax,
        is_marked,
        options,
    }
}

/// Holds whether or not the vocabulary has the tags as markers.
#[track_caller]
fn check(syntax: CallSyntax, reply: &str, expected: &str) {
    for is_marked in [true, false] {
        assert_eq!(case(syntax, is_marked).run(reply, || false), expected);
        assert_eq!(case(syntax, is_marked).run(reply, || true), expected);
    }
}

fn hermes(inside: &str) -> String {
    format!("«<tool_call>»\n{inside}\n«</tool_call>»")
}

fn qwen(arguments: &[(&str, &str)]) -> String {
    let argument =
        |(key, value): &(&str, &str)| format!("<parameter={key}>\n{value}\n</parameter>\n");
    let arguments: String = arguments.iter().map(argument).collect();
    hermes(&format!("<function=f>\n{arguments}</function>"))
}

const F: &str = r#"{"name": "f", "arguments": {"s": "é}\""}}"#;
const G: &str = r#"{"name": "g", "arguments": {}}"#;
const BOTH: &str = r#"@f⟨{"s": "é}\""}⟩@g⟨{}⟩"#;

/// The same two calls in each syntax.
fn samples() -> Vec<(CallSyntax, String)> {
    let glm =
        "«<tool_call>»f\n«<arg_key>»s«</arg_key>»\n«<arg_value>»é}\"«</arg_value>»\n«</tool_call>»";
    vec![
        (Hermes, format!("{}\n{}\n", hermes(F), hermes(G))),
        (
            SmolLm2,
            format!("«<tool_call>»[\n{F},\n{G}\n]«</tool_call>»"),
        ),
        (Granite, format!("«<|tool_call|>»[{F}, {G}]")),
        (
            Mistral,
            format!(
                r#"«[TOOL_CALLS]» [{F}, {{"name": "g", "arguments": {{}}, "id": "abcdefgh1"}}]"#
            ),
        ),
        (
            MistralArgs,
            r#"«[TOOL_CALLS]»f«[ARGS]»{"s": "é}\""}«[TOOL_CALLS]»g«[CALL_ID]»abcdefgh1«[ARGS]»{}"#
                .into(),
        ),
        (
            Llama3,
            format!("{F}; {G}").replace("arguments", "parameters"),
        ),
        (Llama3, format!("«<|python_tag|>»{F}\n{G}")),
        (
            QwenXml,
            qwen(&[("s", "é}\"")]) + "\n" + &hermes("<function=g>\n</function>"),
        ),
        (Glm, format!("\n{glm}\n«<tool_call>»g\n«</tool_call>»")),
        (
            Glm,
            format!("{glm}«<tool_call>»g«</tool_call>»").replace('\n', ""),
        ),
    ]
}

#[test]
fn each_syntax_gives_the_same_calls() {
    for (syntax, reply) in samples() {
        check(syntax, &reply, BOTH);
    }
}

#[test]
fn text_stays_around_calls() {
    check(
        Hermes,
        &format!(" On it.\n\n{}\nDone.\n", hermes(G)),
        " On it.@g⟨{}⟩\nDone.\n",
    );
    check(Hermes, &format!("{}\nDone.", hermes(G)), "@g⟨{}⟩Done.");
    check(Hermes, " a < b <tool \n", " a < b <tool \n");
    check(SmolLm2, "«<tool_call>»[]«</tool_call>»", "");
    assert_eq!(
        case(Hermes, true).run("a «<|turn|>»", || false),
        "a «<|turn|>»"
    );
}

#[test]
fn json_as_models_really_write_it() {
    for (written, arguments) in [
        (r#"{"arguments": {"n": 1}, "name": "f"}"#, r#"{"n": 1}"#),
        (r#"{"name":"f","arguments":"{\"n\": 1}"}"#, r#"{"n": 1}"#),
        (
            r#"{"type": "function", "name": "f", "parameters": {"n": 1},}"#,
            r#"{"n": 1}"#,
        ),
        (r#"{"name": "f", "arguments": {"n": 1}}}"#, r#"{"n": 1}"#),
        (r#"{"name": "f", "arguments": {"n": 1}"#, r#"{"n": 1}"#),
        (
            r#"{"name": "f", "arguments": {"list": [1"#,
            "{\"list\": [1\n]}",
        ),
        (
            "{\"name\": \"f\", \"arguments\": {\"s\": \"a\nb\"}}",
            r#"{"s": "a\nb"}"#,
        ),
        (r#"{"name": "f", "arguments": null}"#, "{}"),
        (r#"{"name": "f"}"#, "{}"),
    ] {
        check(Hermes, &hermes(written), &format!("@f⟨{arguments}⟩"));
    }
}

#[test]
fn an_argument_may_hold_tags() {
    let call = hermes(r#"{"name": "f", "arguments": {"s": "«</tool_call>»«<|turn|>»"}}"#);
    let expected = r#"@f⟨{"s": "</tool_call><|turn|>"}⟩"#;
    check(Hermes, &call, expected);
    check(
        QwenXml,
        &qwen(&[("s", "«</tool_call>»«<|turn|>»")]),
        expected,
    );
}

#[test]
fn quoted_text_forges_no_call() {
    let spelled = hermes(G).replace(['«', '»'], "");
    assert_eq!(case(Hermes, true).run(&spelled, || false), spelled);
    for text in [
        format!("Like {G}"),
        r#"{"name": "Ada"}"#.into(),
        r#"{"name": "g"}"#.into(),
    ] {
        check(Llama3, &text, &text);
    }

    let mut answers = case(Hermes, false);
    answers.options = json!({"constraint": {"regex": "a.*"}});
    assert_eq!(
        answers.run(&format!("a{spelled}"), || false),
        format!("a{spelled}")
    );
}

#[test]
fn only_a_marker_calls_a_tool_that_was_not_offered() {
    let call = hermes(r#"{"name": "other", "arguments": {}}"#);
    assert_eq!(case(Hermes, true).run(&call, || false), "@other⟨{}⟩");
    assert_eq!(
        case(Hermes, false).run(&call, || false),
        call.replace(['«', '»'], "")
    );
}

#[test]
fn a_malformed_call_is_text() {
    for (syntax, inside) in [
        (Hermes, "I would call f"),
        (Hermes, "{'name': 'f'}"),
        (Hermes, r#"{"name": "f", "n": 1}"#),
        (Hermes, r#"{"name": "f", "arguments": [1]}"#),
        (QwenXml, "<function=no such>\n</function>"),
        (Glm, "no such"),
    ] {
        let reply = format!("So: {} ok", hermes(inside));
        check(syntax, &reply, &reply.replace(['«', '»'], ""));
    }
    check(
        Hermes,
        &format!("«<tool_call>»{}", hermes(G)),
        "<tool_call>@g⟨{}⟩",
    );
}

#[test]
fn a_cut_off_call_loses_nothing_and_never_looks_whole() {
    check(
        Hermes,
        "a «<tool_call>»\n{\"name\": \"f",
        "a <tool_call>\n{\"name\": \"f",
    );
    check(
        Hermes,
        r#"«<tool_call>»{"name": "f", "arguments": {"s": "ab"#,
        r#"@f⟨{"s": "ab⟩"#,
    );
    let start = "«<tool_call>»\n<function=f>\n<parameter=";
    check(
        QwenXml,
        &format!("{start}s>\nab</para"),
        r#"@f⟨{"s": "ab</para⟩"#,
    );
    check(QwenXml, &format!("{start}n>\n12"), "@f⟨{⟩<parameter=n>\n12");
}

#[test]
fn unquoted_values_are_typed_by_the_schema() {
    for (key, written, json) in [
        ("s", "12", r#""12""#),
        ("s", "\n  a\n\n", r#""\n  a\n\n""#),
        ("s", "", r#""""#),
        ("n", "12", "12"),
        ("n", "twelve", r#""twelve""#),
        ("b", "True", "true"),
        ("maybe", "None", "null"),
        ("maybe", "5", r#""5""#),
        ("code", "1", r#""1""#),
        ("list", r#"[1, "a"]"#, r#"[1, "a"]"#),
        ("short", "a", r#""a""#),
        ("loop", "1", "1"),
        ("unlisted", "{}", "{}"),
        ("unlisted", "word", r#""word""#),
    ] {
        check(
            QwenXml,
            &qwen(&[(key, written)]),
            &format!("@f⟨{{\"{key}\": {json}}}⟩"),
        );
    }
}

#[test]
fn a_grammar_quotes_the_strings_that_have_conditions() {
    let mut forced = case(QwenXml, true);
    forced.options = json!({"tool_choice": "required"});
    let reply = qwen(&[("s", "\"a\""), ("short", "\"</parameter>\"")]);
    assert_eq!(
        forced.run(&reply, || false),
        r#"@f⟨{"s": "\"a\"", "short": "</parameter>"}⟩"#
    );
}

#[test]
fn arguments_stream() {
    let settled = |syntax, reply| {
        show(
            case(syntax, true)
                .parser()
                .read(deltas(reply, &markers(MARKERS), || false)),
        )
    };
    let expected = r#"@f⟨{"s": "ab⟩"#;
    assert_eq!(
        settled(
            Hermes,
            r#"«<tool_call>»{"name": "f", "arguments": {"s": "ab"#
        ),
        expected
    );
    assert_eq!(
        settled(QwenXml, "«<tool_call>»<function=f><parameter=s>\nab"),
        expected
    );
    assert_eq!(settled(Llama3, r#"{"city":"#), r#"{"city":"#);
}

#[test]
fn a_choice_that_cannot_be_met_is_refused() {
    for choice in [json!({"name": "h"}), json!("always"), json!({})] {
        let error = request(&json!({"tool_choice": choice})).err().unwrap();
        assert_eq!(error.detail("param"), "tool_choice");
    }
    let required = json!({"tool_choice": "required"});
    assert!(Request::read(&[], &Fields::new(required.as_object().unwrap())).is_err());
}

#[test]
fn an_odd_schema_still_gets_a_grammar_with_each_argument_once() {
    let parameters = json!({"properties": {"a": [{"$ref": "#"}]}, "required": ["b", "b"]});
    let tools = [json!({"name": "f", "strict": true, "parameters": parameters}).to_string()];
    let request = Request::read(&tools, &Fields::new(&Default::default()));
    let tags = Tags::of(QwenXml, &[]).unwrap();
    let grammar = crate::grammar::for_tags(&request.unwrap().unwrap(), &tags);
    assert_eq!(grammar.unwrap().unwrap().matches("_f_b:").count(), 1);
}

#[test]
fn however_a_reply_is_cut_the_result_is_the_same() {
    let samples = samples();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let (syntax, sample) = random.choice(&samples).unwrap();
        // Stretches of a good reply, so that it breaks off and starts again in every state.
        let pieces = deltas(sample, &markers(MARKERS), || true);
        let mut reply = String::new();
        for round in 0..random.usize(1..4) {
            let start = if round == 0 {
                0
            } else {
                random.usize(..pieces.len())
            };
            reply += &show(pieces[start..random.usize(start..=pieces.len())].to_vec());
        }
        let case = case(*syntax, random.bool());
        let whole = case.run(&reply, || false);
        assert_eq!(case.run(&reply, || random.bool()), whole, "{reply}");
        // Only an empty list goes without a trace.
        if !whole.contains('@') && !reply.replace(['\n', ' '], "").contains("[]") {
            assert_eq!(whole.replace(['«', '»'], ""), reply.replace(['«', '»'], ""));
        }
    }
}

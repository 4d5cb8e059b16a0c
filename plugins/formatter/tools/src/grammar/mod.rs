//! The constraint for a reply that may or must have calls.
//!
//! Calls are written just as the model's template would show them, and as `parse` reads them.

mod xml;

use sconce_sdk::{Error, Result, Value, json};
use sconce_syntax::lark::{self, Rules, TEXT, literal};
use sconce_syntax::{CallSyntax, Channels, escape};

use crate::request::{Choice, Request, Tool};
use crate::schema;
use crate::tags::{Role, Tags};

/// The host takes no larger constraint.
const MAX_GRAMMAR_BYTES: usize = 2 << 20;

/// Mistral's models write an id for each call, if they were trained to.
const CALL_ID: &str = "/[a-zA-Z0-9]{9}/";

/// The constraint for a syntax with tags, if the request needs one.
pub fn for_tags(request: &Request, tags: &Tags) -> Result<Option<String>> {
    if !request.needs_grammar() {
        return Ok(None);
    }
    let mut rules = Rules::default();
    if request.choice == Choice::None {
        let text = text_without_calls(&mut rules, tags);
        return Ok(Some(rules.constraint(&format!("{text}?"))));
    }

    let calls = calls(&mut rules, request, tags)?;
    let is_bare = tags.syntax == CallSyntax::Llama3;
    let open = tags.lark(Role::Open) + if is_bare { "?" } else { "" };
    let start = match (request.choice, &request.answer) {
        (Choice::Required, _) => format!("{open} {calls}"),
        (_, Some(answer)) => format!("{} | {open} {calls}", rules.rule("answer", answer)),
        _ if is_bare => format!("{}? | {open} {calls}", text_without_calls(&mut rules, tags)),
        _ => format!("{TEXT}? | {} {calls}", rules.until(tags.get(Role::Open))),
    };
    Ok(Some(rules.constraint(&start)))
}

/// The constraint for a reply on channels, with the header of its message.
pub fn for_channels(request: &Request, channels: Option<Channels>) -> Result<Option<String>> {
    let channels = channels.ok_or_else(|| {
        Error::internal(
            "the tool syntax is harmony, but the model's vocabulary lacks its markers; \
             the setting `tools.syntax` picks another",
        )
    })?;
    if !request.needs_grammar() {
        return Ok(None);
    }
    let mut rules = Rules::default();
    let mut ways = Vec::new();
    if request.choice != Choice::Required {
        let answer = rules.rule("answer", request.answer.as_deref().unwrap_or(TEXT));
        ways.push(channels.lark("final", &answer));
    }
    if request.choice != Choice::None {
        let constrain = channels.constrain.map(|token| lark::token(token) + "?");
        let constrain = constrain.unwrap_or_default();
        let message = lark::token(channels.message);
        let body = rules.rule("body", &format!(r#"(" " {constrain} "json")? {message}"#));
        let call = any_tool(&mut rules, request, |_, tool| {
            Ok(format!(
                "{} {body} {}",
                literal(&tool.name),
                arguments(tool)
            ))
        })?;
        let header = literal(&format!("commentary to={}", Channels::FUNCTIONS));
        ways.push(format!("{} {header} {call}", lark::token(channels.channel)));
    }
    Ok(Some(rules.constraint(&ways.join(" | "))))
}

/// Everything after the tag that opens the first call.
fn calls(rules: &mut Rules, request: &Request, tags: &Tags) -> Result<String> {
    let series = |one: &str, between: &str| match request.allows_several {
        true => format!("{one} ({between} {one})*"),
        false => one.to_owned(),
    };
    let open = tags.lark(Role::Open);
    // A model may end its last call with a new line, which must not force another upon it.
    let blocks = |rules: &mut Rules, inside: &str| {
        let block = rules.rule(
            "block",
            &format!(r#"{inside} {} "\n"?"#, tags.lark(Role::Close)),
        );
        series(&block, &open)
    };
    let list = |item: &str| format!(r#""[" {} "]""#, series(item, r#""," " "?"#));
    Ok(match tags.syntax {
        CallSyntax::Hermes => {
            let object = object(rules, request, "arguments")?;
            blocks(rules, &format!(r#""\n" {object} "}}" "\n""#))
        }
        CallSyntax::QwenXml | CallSyntax::Glm => {
            let call = xml::call(rules, request, tags)?;
            blocks(rules, &call)
        }
        CallSyntax::SmolLm2 => {
            let object = object(rules, request, "arguments")?;
            let list = list(&format!(r#""\n"? {object} "}}" "\n"?"#));
            format!("{list} {}", tags.lark(Role::Close))
        }
        CallSyntax::Granite | CallSyntax::Mistral => {
            let object = object(rules, request, "arguments")?;
            let id = match tags.syntax {
                CallSyntax::Mistral => format!(r#"({} {CALL_ID} "\"")?"#, literal(r#", "id": ""#)),
                _ => String::new(),
            };
            format!(r#"" "? {}"#, list(&format!(r#"{object} {id} "}}""#)))
        }
        CallSyntax::MistralArgs => {
            let (id, start) = (tags.lark(Role::CallId), tags.lark(Role::Arguments));
            let between = rules.rule("between", &format!("({id} {CALL_ID})? {start}"));
            let call = any_tool(rules, request, |_, tool| {
                Ok(format!(
                    "{} {between} {}",
                    literal(&tool.name),
                    arguments(tool)
                ))
            })?;
            series(&call, &open)
        }
        // Its template takes one call a turn.
        CallSyntax::Llama3 if request.choice == Choice::Auto && request.answer.is_some() => {
            any_tool(rules, request, |_, tool| Ok(call_beside_answer(tool)))?
        }
        CallSyntax::Llama3 => format!(r#"{} "}}""#, object(rules, request, "parameters")?),
        CallSyntax::Harmony => unreachable!("it has no tags"),
    })
}

/// `{"name": "…", "KEY": {…}`, short of its last brace.
fn object(rules: &mut Rules, request: &Request, key: &str) -> Result<String> {
    let call = any_tool(rules, request, |_, tool| {
        let head = format!(r#"{}", "{key}": "#, escape(&tool.name));
        Ok(format!("{} {}", literal(&head), arguments(tool)))
    })?;
    Ok(format!("{} {call}", literal(r#"{"name": ""#)))
}

/// A bare call as one schema, which the lexer can tell from an answer that starts the same way.
fn call_beside_answer(tool: &Tool) -> String {
    let mut parameters = arguments_schema(tool);
    schema::rebase(&mut parameters, "/properties/parameters");
    let call = json!({
        "type": "object",
        "properties": {"name": {"const": tool.name}, "parameters": parameters},
        "required": ["name", "parameters"],
        "additionalProperties": false,
    });
    fitting(call, tool)
}

/// A rule with one alternative for each tool.
fn any_tool(
    rules: &mut Rules,
    request: &Request,
    write: impl Fn(&mut Rules, &Tool) -> Result<String>,
) -> Result<String> {
    let mut names = Vec::new();
    for tool in &request.tools {
        let body = write(rules, tool)?;
        names.push(rules.rule(&tool.name, &body));
        check_size(rules)?;
    }
    Ok(rules.rule("call", &names.join(" | ")))
}

fn check_size(rules: &Rules) -> Result<()> {
    if rules.size() <= MAX_GRAMMAR_BYTES {
        return Ok(());
    }
    let complaint = format!(
        "need a grammar of more than {MAX_GRAMMAR_BYTES} bytes; send fewer, or name one in \
         `tool_choice`"
    );
    Err(Error::invalid_param("tools", &complaint))
}

fn arguments(tool: &Tool) -> String {
    fitting(arguments_schema(tool), tool)
}

fn arguments_schema(tool: &Tool) -> Value {
    match tool.is_enforced {
        true => schema::enforced(tool),
        false => json!({"type": "object"}),
    }
}

/// JSON that fits a schema. Keywords that no grammar can express are an error only in a strict tool.
fn fitting(mut schema: Value, tool: &Tool) -> String {
    if let Value::Object(schema) = &mut schema {
        // The host's refusal quotes it.
        schema.insert("title".into(), tool.name.as_str().into());
        if !tool.is_strict {
            schema.insert("x-guidance".into(), json!({"lenient": true}));
        }
    }
    lark::json(&schema)
}

fn text_without_calls(rules: &mut Rules, tags: &Tags) -> String {
    let mut body = TEXT.to_owned();
    let mut forbid = |start: String| body += &format!(" & ~({start} {TEXT}?)");
    if let Some(open) = tags.get(Role::Open).spelling() {
        forbid(format!("{TEXT}? {}", literal(open)));
        // A model that is set on a call would only misspell the tag.
        forbid(format!(r"/\s*/ {}", literal(&open[..1])));
    }
    if tags.syntax == CallSyntax::Llama3 {
        // Text that began with the white space after thinking would be all that the lexer knew of.
        forbid(r#"/\s|\{\s*"(name|type)"/"#.to_owned());
    }
    rules.terminal(&body)
}

//! The ways in which clients ask for structured output, as the one option `constraint`.

use sconce_sdk::{Error, Fields, Result, Value, json};

use crate::gbnf;

/// vLLM's fields, new and old, and then llama.cpp's.
pub const FIELDS: &[&str] = &[
    "structured_outputs",
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "json_schema",
    "grammar",
];

const STRUCTURED_OUTPUTS: [&str; 6] = [
    "json",
    "json_object",
    "regex",
    "choice",
    "grammar",
    "structural_tag",
];

/// The field that asks for a constraint, if one does, and the option's value.
pub fn read(body: &Fields, format: Option<Fields>) -> Result<Option<(String, Value)>> {
    let mut asked = Vec::new();
    if let Some(format) = &format {
        asked.extend(response_format(format)?.map(|value| (format.path().to_owned(), value)));
    }
    let nested = body.object(FIELDS[0])?;
    let nested = nested
        .iter()
        .flat_map(|fields| STRUCTURED_OUTPUTS.map(|key| (fields, key)));
    for (fields, key) in nested.chain(FIELDS[1..].iter().map(|&key| (body, key))) {
        asked.extend(extra(fields, key)?.map(|value| (fields.name(key), value)));
    }
    if let [(first, _), (second, _), ..] = &asked[..] {
        let complaint = format!("cannot be used together with `{first}`: keep one of them");
        return Err(Error::invalid_param(second, &complaint));
    }
    Ok(asked.pop())
}

fn response_format(format: &Fields) -> Result<Option<Value>> {
    match format.string("type")? {
        None | Some("text") => Ok(None),
        Some("json_object" | "json_schema") => {
            // Chat completions nest the schema. Responses and llama.cpp put it beside the type.
            let nested = format.object("json_schema")?;
            let holder = nested.as_ref().unwrap_or(format);
            match schema(holder, "schema")? {
                None if format.string("type")? == Some("json_schema") => {
                    Err(holder.error("schema", "is required for the type \"json_schema\""))
                }
                given => Ok(Some(given.unwrap_or_else(any_object))),
            }
        }
        Some(_) => Err(format.error(
            "type",
            "must be \"text\", \"json_object\" or \"json_schema\"",
        )),
    }
}

fn extra(fields: &Fields, key: &str) -> Result<Option<Value>> {
    // llama.cpp's clients send an empty grammar for none.
    if fields.get(key).is_none_or(|value| value == "") {
        return Ok(None);
    }
    Ok(match key.trim_start_matches("guided_") {
        "json" | "json_schema" => schema(fields, key)?,
        "json_object" => fields.require(key, Fields::boolean)?.then(any_object),
        "regex" => Some(json!({"regex": fields.string(key)?})),
        "choice" => match &fields.require(key, Fields::strings)?[..] {
            [] => return Err(fields.error(key, "must hold at least one string")),
            choices => Some(json!({"regex": any_of(choices)})),
        },
        "grammar" => match fields
            .require(key, Fields::string)?
            .trim_start_matches('\u{feff}')
        {
            text if gbnf::is_gbnf(text) => {
                let unreadable = |cause| fields.error(key, &format!("is not valid GBNF: {cause}"));
                Some(json!({"lark": gbnf::to_lark(text).map_err(unreadable)?}))
            }
            lark => Some(json!({"lark": lark})),
        },
        _ => return Err(fields.error(key, "is not supported: use a grammar")),
    })
}

/// vLLM also takes a schema as a string of JSON.
fn schema(fields: &Fields, key: &str) -> Result<Option<Value>> {
    let schema = fields.read(key, "a JSON schema", |value| match value {
        Value::String(text) => json::from_client(text.as_bytes(), "")
            .ok()
            .map(Value::Object),
        Value::Object(_) => Some(value.clone()),
        Value::Bool(true) => Some(json!({})),
        _ => None,
    })?;
    Ok(schema.map(|schema| json!({"json_schema": schema})))
}

fn any_object() -> Value {
    json!({"json_schema": {"type": "object"}})
}

fn any_of(choices: &[&str]) -> String {
    let escaped = |choice: &&str| choice.chars().map(gbnf::regex_char).collect::<String>();
    choices.iter().map(escaped).collect::<Vec<_>>().join("|")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(body: Value) -> Result<Option<Value>> {
        let body = Fields::new(body.as_object().unwrap());
        Ok(read(&body, body.object("response_format")?)?.map(|(_, constraint)| constraint))
    }

    #[test]
    fn every_spelling_of_a_schema_is_the_same() {
        let schema = json!({"type": "integer"});
        for body in [
            json!({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}}),
            json!({"response_format": {"type": "json_object", "schema": schema}}),
            json!({"structured_outputs": {"json": schema, "json_object": false}}),
            json!({"guided_json": schema.to_string(), "response_format": {"type": "text"}}),
            json!({"json_schema": schema, "grammar": ""}),
        ] {
            assert_eq!(asked(body), Ok(Some(json!({"json_schema": schema}))));
        }
    }

    #[test]
    fn choices_are_taken_literally_and_lark_as_it_is() {
        let choices = asked(json!({"guided_choice": ["a.b", "c|é"]}));
        assert_eq!(
            choices,
            Ok(Some(json!({"regex": r"a\x{2e}b|c\x{7c}\x{e9}"})))
        );
        let lark = r#"start: "a ::= b""#;
        assert_eq!(
            asked(json!({"grammar": lark})),
            Ok(Some(json!({"lark": lark})))
        );
    }

    #[test]
    fn a_bad_one_is_named() {
        for (body, param) in [
            (
                json!({"response_format": {"type": "yaml"}}),
                "response_format.type",
            ),
            (
                json!({"response_format": {"type": "json_schema", "json_schema": {"type": "object"}}}),
                "response_format.json_schema.schema",
            ),
            (
                json!({"guided_regex": "a", "grammar": "start: /a/"}),
                "grammar",
            ),
            (
                json!({"structured_outputs": {"choice": []}}),
                "structured_outputs.choice",
            ),
            (json!({"grammar": "root ::= absent"}), "grammar"),
            (json!({"guided_json": "{"}), "guided_json"),
        ] {
            assert_eq!(asked(body).unwrap_err().detail("param"), param);
        }
    }
}

//! Calls with a tag around each argument.

use std::collections::BTreeSet;

use sconce_sdk::{Error, Result, Value, json};
use sconce_syntax::CallSyntax;
use sconce_syntax::lark::{Rules, literal};

use super::{any_tool, check_size, fitting};
use crate::request::{Request, Tool};
use crate::schema;
use crate::shape::{Shape, arguments, is_listed};
use crate::tags::{Role, Tags};

/// What is between the tags of one call.
pub fn call(rules: &mut Rules, request: &Request, tags: &Tags) -> Result<String> {
    let writer = Writer {
        tags,
        any_value: rules.until(tags.get(Role::ValueEnd)),
        is_qwen: tags.syntax == CallSyntax::QwenXml,
    };
    let any_argument = writer.argument(r"/[^<>\s]+/", &writer.any_value);
    let any_arguments = rules.rule("arguments", &format!("({any_argument})*"));
    let call = any_tool(rules, request, |rules, tool| {
        let arguments = writer.arguments(rules, tool)?;
        let arguments = arguments.as_ref().unwrap_or(&any_arguments);
        let after_name = if writer.is_qwen {
            r#"">\n""#
        } else {
            r#""\n"?"#
        };
        Ok(format!("{} {after_name} {arguments}", literal(&tool.name)))
    })?;
    if !writer.is_qwen {
        return Ok(call);
    }
    let (start, end) = (tags.lark(Role::Function), tags.lark(Role::FunctionEnd));
    Ok(format!(r#""\n" {start} {call} {end} "\n""#))
}

struct Writer<'a> {
    tags: &'a Tags,
    /// With the tag that ends it.
    any_value: String,
    is_qwen: bool,
}

impl Writer<'_> {
    /// A tool's arguments in the order of its schema, or `None` if it may have any.
    fn arguments(&self, rules: &mut Rules, tool: &Tool) -> Result<Option<String>> {
        if !is_listed(tool) {
            return Ok(None);
        }
        let root = schema::enforced(tool);
        let object = arguments(&root);
        if let Some(keyword) = schema::beyond_properties(object).filter(|_| tool.is_strict) {
            let complaint = format!(
                "has a strict tool, `{}`, with `{keyword}` at the top of its parameters, which \
                 this model's syntax cannot enforce; move it into a property",
                tool.name
            );
            return Err(Error::invalid_param("tools", &complaint));
        }
        let required = object["required"].as_array().into_iter().flatten();
        let required: BTreeSet<&str> = required.filter_map(Value::as_str).collect();
        let properties = object["properties"].as_object();

        let listed = properties
            .into_iter()
            .flatten()
            .map(|(key, schema)| (key.as_str(), schema));
        let unlisted = required
            .iter()
            .filter(|&&key| object["properties"].get(key).is_none());
        let unlisted = unlisted.map(|&key| (key, &object["additionalProperties"]));
        let mut written = String::new();
        for (key, schema) in listed.chain(unlisted) {
            let value = self.value(tool, &root, key, schema);
            let about = format!("{}_{key}", tool.name);
            written += &rules.rule(&about, &self.argument(&literal(key), &value));
            written += if required.contains(key) { " " } else { "? " };
            check_size(rules)?;
        }
        Ok(Some(written))
    }

    fn argument(&self, key: &str, value: &str) -> String {
        let start = self.tags.lark(Role::Key);
        if self.is_qwen {
            return format!(r#"{start} {key} ">\n" {value} "\n""#);
        }
        let (end, next) = (self.tags.lark(Role::KeyEnd), self.tags.lark(Role::Value));
        format!(r#"{start} {key} {end} "\n"? {next} {value} "\n"?"#)
    }

    /// A value with the tag that ends it.
    fn value(&self, tool: &Tool, root: &Value, key: &str, schema: &Value) -> String {
        let shape = Shape::of(&tool.schema, key);
        let padding = if self.is_qwen { "\n" } else { "" };
        let tag = self.tags.get(Role::ValueEnd);
        if !shape.is_plain_text() {
            let json = fitting(standalone(root, schema), tool);
            return format!("{json} {} {}", literal(padding), tag.lark());
        }
        if shape.is_open {
            return self.any_value.clone();
        }
        let choices = shape.choices.iter().map(String::as_str);
        let choices = choices.chain(shape.has("null").then_some("null"));
        let choices: Vec<_> = choices
            .map(|text| literal(&format!("{text}{padding}")))
            .collect();
        format!("({}) {}", choices.join(" | "), tag.lark())
    }
}

/// A part of a tool's schema, with the whole beside it if it refers to any of that.
fn standalone(root: &Value, part: &Value) -> Value {
    const PLACE: &str = "/$defs/tool";

    let mut part = if part.is_null() {
        json!({})
    } else {
        part.clone()
    };
    // The host refuses what is no schema.
    if !part.is_object() || !schema::rebase(&mut part, PLACE) {
        return part;
    }
    let mut root = root.clone();
    schema::rebase(&mut root, PLACE);
    part["$defs"] = json!({"tool": root});
    part
}

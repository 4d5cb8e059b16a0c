//! Tools. A model knows only functions with plain names, so the other kinds are given as such.

use std::collections::HashMap;

use sconce_sdk::{Fields, Object, Result, json};

/// The one parameter of the function that stands for a `custom` tool.
pub const CUSTOM_INPUT: &str = "input";

/// OpenAI's own tools that coding agents offer unasked, and can do without.
const LEFT_OUT: [&str; 4] = [
    "image_generation",
    "local_shell",
    "tool_search",
    "web_search",
];

/// A tool as the client knows it.
#[derive(Clone)]
pub struct Tool {
    pub name: String,
    pub namespace: Option<String>,
    pub is_custom: bool,
}

/// The request's tools, by the names that the model sees.
#[derive(Default)]
pub struct Toolbox(HashMap<String, Tool>);

impl Toolbox {
    /// Also returns the functions for the conversation.
    pub fn read(body: &Fields, items: &[Fields]) -> Result<(Self, Vec<Object>)> {
        let adds_tools = |item: &&Fields| {
            item.get("type")
                .is_some_and(|kind| kind == "additional_tools")
        };
        let (mut toolbox, mut functions) = (Self::default(), Vec::new());
        for holder in [body].into_iter().chain(items.iter().filter(adds_tools)) {
            for tool in holder.objects("tools")?.unwrap_or_default() {
                match tool.string("type")?.unwrap_or_default() {
                    "namespace" => {
                        let namespace = tool.require("name", Fields::string)?;
                        for tool in tool.require("tools", Fields::objects)? {
                            functions.push(toolbox.add(Some(namespace), &tool)?);
                        }
                    }
                    kind if LEFT_OUT.iter().any(|hosted| kind.starts_with(hosted)) => {}
                    _ => functions.push(toolbox.add(None, &tool)?),
                }
            }
        }
        Ok((toolbox, functions))
    }

    /// What the model calls the tool that a call or a choice refers to.
    pub fn name_of(reference: &Fields) -> Result<String> {
        Ok(qualified(
            reference.string("namespace")?,
            reference.require("name", Fields::string)?,
        ))
    }

    /// The tool that the model called. One that it made up passes as a function.
    pub fn find(&self, name: &str) -> Tool {
        self.0.get(name).cloned().unwrap_or_else(|| Tool {
            name: name.to_owned(),
            namespace: None,
            is_custom: false,
        })
    }

    fn add(&mut self, namespace: Option<&str>, tool: &Fields) -> Result<Object> {
        let is_custom = match tool.string("type")? {
            None | Some("function") => false,
            Some("custom") => true,
            Some(_) => {
                let fix =
                    "must be \"function\", \"custom\" or \"namespace\": this server runs no tools";
                return Err(tool.error("type", fix));
            }
        };
        let name = tool.require("name", Fields::string)?;
        let seen_as = qualified(namespace, name);
        let mut function = tool.except(&[]);
        function
            .retain(|key, _| matches!(&**key, "name" | "description" | "parameters" | "strict"));
        function["name"] = seen_as.as_str().into();
        if is_custom {
            let schema = json!({
                "type": "object",
                "properties": {CUSTOM_INPUT: {"type": "string", "description": custom_format(tool)?}},
                "required": [CUSTOM_INPUT],
            });
            function.insert("parameters".into(), schema);
        }
        let (name, namespace) = (name.to_owned(), namespace.map(str::to_owned));
        self.0.insert(
            seen_as,
            Tool {
                name,
                namespace,
                is_custom,
            },
        );
        Ok(function)
    }
}

fn qualified(namespace: Option<&str>, name: &str) -> String {
    match namespace {
        Some(namespace) => format!("{}__{name}", namespace.trim_end_matches('_')),
        None => name.to_owned(),
    }
}

/// What the model is told of a custom tool's input.
fn custom_format(tool: &Fields) -> Result<String> {
    let grammar = tool
        .object("format")?
        .map(|format| format.string("definition"))
        .transpose()?;
    Ok(match grammar.flatten() {
        Some(grammar) => format!("The tool's whole input, as text in this grammar:\n{grammar}"),
        None => "The tool's whole input, as text.".to_owned(),
    })
}

//! The tools that the model may call, as `tools` declares them and the messages change them.

use std::collections::{HashMap, HashSet};

use sconce_sdk::{Fields, Object, Result, Value, json};

struct Tool {
    /// In the contract's form.
    definition: String,
    is_offered: bool,
}

/// A request's tools, in the order given.
#[derive(Default)]
pub struct Tools {
    all: Vec<Tool>,
    places: HashMap<String, usize>,
    /// Those whose input is streamed as the model writes it.
    pub eager: HashSet<String>,
}

impl Tools {
    pub fn read(body: &Fields) -> Result<Self> {
        let (searches, declared): (Vec<_>, Vec<_>) = (body.objects("tools")?.into_iter())
            .flatten()
            .partition(is_search);
        let mut tools = Self::default();
        for tool in declared {
            let name = tool.require("name", Fields::string)?;
            if tools.places.contains_key(name) {
                return Err(tool.error("name", "is that of an earlier tool"));
            }
            // With no search here to find the deferred tools, the model is shown them all.
            let waits = tool.boolean("defer_loading")? == Some(true) && searches.is_empty();
            tools.define(&tool, !waits)?;
        }
        Ok(tools)
    }

    /// Offers a declared tool to the model, or withdraws it.
    pub fn offer(&mut self, name: &str, is_offered: bool) {
        if let Some(&place) = self.places.get(name) {
            self.all[place].is_offered = is_offered;
        }
    }

    /// Follows a `tool_addition` or a `tool_removal` block.
    pub fn change(&mut self, block: &Fields, is_added: bool) -> Result<()> {
        let tool = block.require("tool", Fields::object)?;
        match tool.require("type", Fields::string)? {
            "tool_reference" => self.offer(tool.require("name", Fields::string)?, is_added),
            "tool_definition" => {
                self.define(&tool.require("definition", Fields::object)?, is_added)?;
            }
            _ => {
                return Err(tool.error("type", "must be \"tool_reference\" or \"tool_definition\""));
            }
        }
        Ok(())
    }

    /// Reads `tool_choice` into the tool formatter's options.
    pub fn choose(&mut self, body: &Fields, options: &mut Object) -> Result<()> {
        let Some(choice) = body.object("tool_choice")? else {
            return Ok(());
        };
        let chosen = match choice.require("type", Fields::string)? {
            kind @ ("auto" | "none") => json!(kind),
            "any" => json!("required"),
            "tool" => {
                let name = choice.require("name", Fields::string)?;
                self.offer(name, true);
                json!({ "name": name })
            }
            _ => {
                return Err(choice.error("type", "must be \"auto\", \"any\", \"tool\" or \"none\""));
            }
        };
        if chosen != "auto" && chosen != "none" {
            options.insert("required_options".into(), json!(["tool_choice"]));
        }
        options.insert("tool_choice".into(), chosen);
        if choice.boolean("disable_parallel_tool_use")? == Some(true) {
            options.insert("parallel_tool_calls".into(), false.into());
        }
        Ok(())
    }

    /// The conversation's `tools`.
    pub fn offered(&self) -> Vec<String> {
        let offered = self.all.iter().filter(|tool| tool.is_offered);
        offered.map(|tool| tool.definition.clone()).collect()
    }

    fn define(&mut self, tool: &Fields, is_offered: bool) -> Result<()> {
        let definition = definition(tool)?;
        let name = tool.require("name", Fields::string)?;
        if tool.boolean("eager_input_streaming")? == Some(true) {
            self.eager.insert(name.to_owned());
        }
        let tool = Tool {
            definition,
            is_offered,
        };
        match self.places.get(name) {
            Some(&place) => self.all[place] = tool,
            None => {
                self.places.insert(name.to_owned(), self.all.len());
                self.all.push(tool);
            }
        }
        Ok(())
    }
}

fn is_search(tool: &Fields) -> bool {
    let kind = tool.get("type").and_then(Value::as_str);
    kind.is_some_and(|kind| kind.starts_with("tool_search_tool"))
}

fn definition(tool: &Fields) -> Result<String> {
    if tool.string("type")?.is_some_and(|kind| kind != "custom") {
        let complaint = "is one of Anthropic's own tools, which this server lacks: \
                         give the tool an `input_schema` and no `type`, and run it in the client";
        return Err(tool.error("type", complaint));
    }
    let mut description = tool.string("description")?.unwrap_or_default().to_owned();
    for example in tool.list("input_examples")?.unwrap_or_default() {
        description += &format!("\nExample input: {example}");
    }
    tool.require("input_schema", Fields::object)?;
    // Some templates fail on a tool with no description.
    let mut definition = json!({
        "name": tool.require("name", Fields::string)?,
        "description": description,
        "parameters": tool.get("input_schema"),
    });
    if tool.boolean("strict")? == Some(true) {
        definition["strict"] = true.into();
    }
    Ok(definition.to_string())
}

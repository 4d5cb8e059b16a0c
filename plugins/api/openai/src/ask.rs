//! What chat completions and responses both ask of a model: a conversation, with tools to call.

use std::collections::HashSet;

use sconce_sdk::{Conversation, Fields, Message, Model, Object, Result, Value, agents, json};

use crate::options::Options;

/// `effort` is the reasoning effort, wherever the endpoint keeps it.
pub fn conversation(
    body: &Fields,
    messages: Vec<Message>,
    tools: Vec<Object>,
    effort: Option<&str>,
    options: &Options,
) -> Result<Conversation> {
    let mut variables = Object::new();
    if let Some(effort) = effort {
        variables.insert("reasoning_effort".into(), effort.into());
        variables.insert("enable_thinking".into(), (effort != "none").into());
    }
    for key in ["add_generation_prompt", "continue_final_message"] {
        variables.extend(
            body.boolean(key)?
                .map(|value| (key.to_owned(), value.into())),
        );
    }
    let variables = Conversation::variables_for(variables, options.values(), body)?;
    Ok(Conversation {
        messages: agents::steady(messages),
        tools: tools
            .into_iter()
            .map(|tool| Value::Object(tool).to_string())
            .collect(),
        variables: Value::Object(variables).to_string(),
    })
}

/// With the effort `none`, closes the thinking of a model whose template cannot turn it off.
pub fn forbid_thinking(model: &Model, conversation: &Conversation, options: &mut Options) {
    let variable = |name| json::key(&conversation.variables, name);
    let is_off = variable("reasoning_effort") == "none" && variable("enable_thinking") == false;
    if is_off && !options.has("thinking_budget") && !model.has_thinking_switch() {
        options.set("thinking_budget", 0);
    }
}

/// Sets the options that say which tools may be called, from the field `key`. `name_of` reads the
/// name of a tool that the field refers to.
///
/// Tools that may not be called stay in `tools` where they can, which keeps the prompt the same.
pub fn choose_tools(
    body: &Fields,
    key: &str,
    tools: &mut Vec<Object>,
    options: &mut Options,
    name_of: impl Fn(&Fields) -> Result<String>,
) -> Result<()> {
    let mode = |fields: &Fields, key| match fields.string(key)?.unwrap_or("auto") {
        mode @ ("auto" | "none" | "required") => Ok(json!(mode)),
        _ => Err(fields.error(key, "must be \"auto\", \"none\", \"required\" or a tool")),
    };
    let name = |tool: &Object| tool["name"].as_str().unwrap_or_default().to_owned();
    let offered: HashSet<String> = tools.iter().map(name).collect();
    let known = |tool: &Fields| match name_of(tool)? {
        name if offered.contains(&name) => Ok(name),
        _ => Err(body.error(key, "names a tool that the request does not have")),
    };
    let choice = if body.get(key).is_some_and(Value::is_object) {
        let choice = body.require(key, Fields::object)?;
        if choice.string("type")? == Some("allowed_tools") {
            let allowed = choice.object("allowed_tools")?.unwrap_or(choice);
            let listed = allowed.require("tools", Fields::objects)?;
            let names = listed.iter().map(known).collect::<Result<HashSet<_>>>()?;
            let mode = mode(&allowed, "mode")?;
            if mode == "required" && names.len() == 1 {
                json!({"name": names.iter().next()})
            } else {
                tools.retain(|tool| names.contains(&name(tool)));
                mode
            }
        } else {
            json!({"name": known(&choice)?})
        }
    } else {
        mode(body, key)?
    };
    let parallel = body.boolean("parallel_tool_calls")?;
    if !tools.is_empty() {
        if choice != "auto" && choice != "none" {
            options.set("required_options", ["tool_choice"]);
        }
        options.set_from(key, "tool_choice", choice);
        options.set("parallel_tool_calls", parallel.unwrap_or(true));
    } else if choice == "required" {
        return Err(body.error(key, "requires a call, but there is no tool to call"));
    }
    Ok(())
}

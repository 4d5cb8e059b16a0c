//! A tool loop. `POST /agent` lets the model call the operator's tools until it has an answer.
//!
//! Each of the setting `tools` has a `name`, a `description`, `parameters`, and the `url` to which
//! its arguments are posted.

use sconce_sdk::reply::Block;
use sconce_sdk::{
    Api, Conversation, Fields, Message, Reply, Request, Response, Result, Value, context,
    inference, json, outbound,
};

const MAX_CALLS_A_ROUND: usize = 8;
const MAX_RESULT_BYTES: u32 = 4096;

struct Tool {
    name: String,
    url: String,
    /// What the model is told, which leaves out the URL.
    offer: String,
}

struct ToolLoop;

impl Api for ToolLoop {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let (tools, max_rounds) = context::config(settings)?;
        let body = request.json()?;
        let body = Fields::new(&body);
        let model = inference::open(body.string("model")?)?;
        let mut conversation = Conversation::new(body.require("messages", Fields::messages)?);
        conversation.tools = tools.iter().map(|tool| tool.offer.clone()).collect();
        let mut options = json!(body.except(&["messages", "model"]));

        let (mut calls, mut round) = (Vec::new(), 0);
        loop {
            if round == max_rounds {
                // The template reads the variable, and the formatter the option.
                conversation.variables = json!({ "tool_choice": "none" }).to_string();
                options["tool_choice"] = "none".into();
            }
            let mut reply = Reply::new(format!("call_{round}_"));
            let generation = inference::chat(&model, &conversation, &options.to_string())?;
            reply.follow(&generation, |_, _| Ok(()))?;
            if round == max_rounds || reply.calls().next().is_none() {
                return response.send_json(200, &json!({ "answer": reply.text(), "calls": calls }));
            }

            conversation.messages.push(reply.message());
            for (index, (id, name, call)) in reply.calls().enumerate() {
                let result = match tools.iter().find(|tool| tool.name == name) {
                    _ if index >= MAX_CALLS_A_ROUND => "Error: too many calls at once".into(),
                    None => "Error: there is no such tool".into(),
                    Some(tool) => run(tool, call)?,
                };
                let message = Message::text("tool", &result).with("tool_call_id", id);
                conversation.messages.push(message.with("name", name));
                calls
                    .push(json!({ "name": name, "arguments": call.arguments(), "result": result }));
            }
            // A client's `tool_choice` may force the first call, but not every one.
            options["tool_choice"] = "auto".into();
            round += 1;
        }
    }
}

/// A tool's failure is a result too, since the model may find another way.
fn run(tool: &Tool, call: &Block) -> Result<String> {
    let Some(arguments) = call.arguments() else {
        return Ok("Error: the arguments are not a JSON object".into());
    };
    // What the model wrote goes only into a JSON body, so it cannot choose the URL or a header.
    let outcome = outbound::post_json(&tool.url, &Value::Object(arguments))
        .and_then(|reply| Ok((reply.status(), reply.text(MAX_RESULT_BYTES)?)));
    match outcome {
        Ok((200..300, text)) => Ok(text),
        Ok((status, text)) => Ok(format!("Error {status}: {text}")),
        Err(error) if error.code.starts_with("upstream_") => Ok("Error: no answer".into()),
        Err(error) => Err(error),
    }
}

fn settings(config: &Fields) -> Result<(Vec<Tool>, u32)> {
    let mut tools = Vec::new();
    for tool in config.require("tools", Fields::objects)? {
        tools.push(Tool {
            name: tool.require("name", Fields::string)?.into(),
            url: tool.require("url", Fields::string)?.into(),
            offer: json!(tool.except(&["url"])).to_string(),
        });
    }
    Ok((tools, config.integer("max_rounds", 0..=32)?.unwrap_or(0)))
}

sconce_sdk::export_api!(ToolLoop);

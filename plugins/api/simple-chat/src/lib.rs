//! The least of OpenAI's chat: the last message in, and one unstreamed reply out.

use sconce_sdk::inference::{self, Generation};
use sconce_sdk::{
    Api, Conversation, Error, Fields, Message, Model, Reply, Request, Response, Result, Segment,
    context, fastapi, json,
};

/// The settings that are not options for the generation.
const OWN: [&str; 6] = [
    "model",
    "label",
    "name",
    "window",
    "full_history",
    "prompt_format",
];

struct SimpleChat;
sconce_sdk::export_api!(SimpleChat);

struct Settings {
    label: Option<String>,
    name: String,
    window: usize,
    full_history: bool,
    /// What comes before and after `{content}`, in the place of the model's template.
    format: Option<(String, String)>,
}

impl Api for SimpleChat {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let settings = context::config(settings)?;
        if fastapi::route(request).is("GET /health") {
            let model = inference::open_configured("generate")?;
            let label = settings.label.unwrap_or_else(|| model.name());
            return response.send_json(200, &json!({ "status": "ok", "model": label }));
        }
        let (messages, name, asked) = fastapi::read(request, |body| {
            let messages = body.list("messages", |one| (one.need("role"), one.need("content")));
            let name: Option<String> = body.get("model");
            let asked = json!({
                "temperature": body.get::<f64>("temperature"),
                "top_p": body.get::<f64>("top_p"),
                "max_tokens": body.get::<i64>("max_tokens"),
            });
            (messages, name, asked)
        })?;
        let model = inference::open_configured("generate")?;
        let options = context::over_config(asked, &OWN)?.to_string();
        let reply = Reply::whole(&start(&model, &messages, &settings, &options)?)?;

        let counts = reply.summary.as_ref();
        let (read, drawn) = counts.map_or((0, 0), |all| (all.prompt_tokens, all.output_tokens));
        let is_cut = reply.reason() == Some("length");
        let body = json!({
            "id": context::random_id("chatcmpl-"),
            "object": "chat.completion",
            "created": context::now_ms() / 1000,
            "model": name.unwrap_or(settings.name),
            "choices": [{
                "index": 0,
                "message": { "role": "assistant", "content": reply.text().trim() },
                "finish_reason": if is_cut { "length" } else { "stop" },
            }],
            "usage": { "prompt_tokens": read, "completion_tokens": drawn, "total_tokens": read + drawn },
        });
        response.send_json(200, &body)
    }

    fn fail(_: &Request, error: &Error, response: &Response) -> Result<()> {
        fastapi::fail(error, response)
    }
}

fn start(
    model: &Model,
    messages: &[(String, String)],
    settings: &Settings,
    options: &str,
) -> Result<Generation> {
    let Some((_, last)) = messages.last() else {
        return Err(Error::invalid_param(
            "messages",
            "must have at least one message",
        ));
    };
    let tokens = if let Some((before, after)) = &settings.format {
        let [before, after] = [before, after].map(|markup| Segment::Markup(markup.clone()));
        model.tokenize(&[before, Segment::Text(last.clone()), after])?
    } else {
        let turn = |(role, content): &(String, String)| Message::text(role, content);
        let conversation = Conversation::new(match settings.full_history {
            true => messages.iter().map(turn).collect(),
            false => vec![Message::text("user", last)],
        });
        let tokens = model.prompt_tokens(&conversation)?;
        if tokens.len() <= settings.window {
            return inference::chat(model, &conversation, options);
        }
        tokens
    };
    let seen = &tokens[tokens.len().saturating_sub(settings.window)..];
    inference::complete(model, &[Segment::Tokens(seen.to_vec())], options)
}

fn settings(config: &Fields) -> Result<Settings> {
    let full_history = config.boolean("full_history")?.unwrap_or(false);
    let split = |format: &str| match format.split_once("{content}") {
        Some((before, after)) if !full_history => Ok((before.to_owned(), after.to_owned())),
        _ => Err(config.error("prompt_format", "needs `{content}`, and `full_history` off")),
    };
    Ok(Settings {
        label: config.string("label")?.map(str::to_owned),
        name: config.require("name", Fields::string)?.to_owned(),
        window: config
            .integer("window", 1..=usize::MAX)?
            .unwrap_or(usize::MAX),
        full_history,
        format: config.string("prompt_format")?.map(split).transpose()?,
    })
}

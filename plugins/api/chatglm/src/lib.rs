//! A chat that only streams, and whose every event has all the text so far.

use sconce_sdk::reply::Change;
use sconce_sdk::{
    Api, Conversation, Error, Fields, Message, Reply, Request, Response, Result, context, fastapi,
    inference, json, sse,
};

const KEEP_ALIVE_MS: u32 = 15_000;

struct ChatGlm;
sconce_sdk::export_api!(ChatGlm);

impl Api for ChatGlm {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        if fastapi::route(request).is("GET /") {
            return response.send_json(200, &json!({ "Hello": "World!" }));
        }
        let (messages, name, stream, max_tokens): (_, String, bool, i64) =
            fastapi::read(request, |body| {
                let messages = body.list("messages", |one| (one.need("role"), one.need("content")));
                (
                    messages,
                    body.need("model"),
                    body.need("stream"),
                    body.need("max_tokens"),
                )
            })?;
        let (is_served, min_length) = context::config(|config| {
            let min_length = config.require("min_length", |c, key| c.integer(key, 0..=i64::MAX));
            Ok((name == config.require("name", Fields::string)?, min_length?))
        })?;
        if !stream || !is_served {
            return Err(Error::invalid("Not Implemented"));
        }
        let conversation = in_pairs(&messages)?;

        let model = inference::open_configured("generate")?;
        let length = max_tokens.max(min_length);
        let prompt = model.prompt_tokens(&conversation)?.len() as i64;
        if prompt >= length {
            return Err(Error::invalid(format!(
                "the prompt has {prompt} tokens, and with its reply it may have {length}; raise \
                 `max_tokens`, or send less history"
            )));
        }
        let options = json!({ "max_tokens": (length - prompt).min(u32::MAX.into()) });
        let options = context::over_config(options, &["model", "name", "min_length"])?;
        let generation = inference::chat(&model, &conversation, &options.to_string())?;

        let failure = |error: &Error| event("detail", &error.message);
        response.stream(sse::CONTENT_TYPE, failure, || {
            response.keep_alive(b": ping\r\n\r\n", KEEP_ALIVE_MS);
            let mut text = String::new();
            Reply::default().follow(&generation, |reply, change| match change {
                Change::Grew(index, more) if reply.blocks[index].is_text() => {
                    text += &more;
                    response.write(event("response", &text).as_bytes())
                }
                _ => Ok(()),
            })?;
            response.finish(b"data: [DONE]\r\n\r\n")
        })
    }

    fn fail(_: &Request, error: &Error, response: &Response) -> Result<()> {
        fastapi::fail(error, response)
    }
}

/// Each assistant's or system message answers the latest question before it, or an empty one.
fn in_pairs(messages: &[(String, String)]) -> Result<Conversation> {
    if messages.last().is_none_or(|(role, _)| role != "user") {
        return Err(Error::invalid("No Question Found"));
    }
    let (mut turns, mut question, mut bytes) = (Vec::new(), "", 0);
    for (role, content) in messages {
        match role.as_str() {
            "user" => question = content,
            "assistant" | "system" => {
                // One long question with many answers would fill the memory before it is counted.
                bytes += question.len();
                if bytes > 16 << 20 {
                    return Err(Error::invalid(
                        "the history is over 16 MiB; send less of it",
                    ));
                }
                turns.extend([
                    Message::text("user", question),
                    Message::text("assistant", content),
                ]);
            }
            _ => {}
        }
    }
    turns.push(Message::text("user", question));
    Ok(Conversation::new(turns))
}

fn event(key: &str, text: &str) -> String {
    format!("data: {{\"{key}\": {}}}\r\n\r\n", json!(text))
}

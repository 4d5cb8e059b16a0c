//! A streaming chat adapter. `POST /ask` takes a `question`, and any `history` of messages before it.

use sconce_sdk::inference::{self, Event};
use sconce_sdk::sse::{self, EventStream};
use sconce_sdk::{Api, Conversation, Delta, Fields, Message, Request, Response, Result, json};

struct Ask;

impl Api for Ask {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let body = request.json()?;
        let body = Fields::new(&body);
        let question = body.require("question", Fields::string)?;
        let mut messages = body.messages("history")?.unwrap_or_default();
        messages.push(Message::text("user", question));
        let model = inference::open(body.string("model")?)?;
        // The other fields go on as options, so `max_tokens` and those of every sampler just work.
        let options = json!(body.except(&["question", "history", "model"])).to_string();
        let generation = inference::chat(&model, &Conversation::new(messages), &options)?;

        EventStream::default().send(response, || {
            generation.for_each(|event| match event {
                Event::Delta(Delta::Text(text)) => response.write(sse::data(&text).as_bytes()),
                Event::Finished(end) => response.finish(sse::named("done", &end.reason).as_bytes()),
                _ => Ok(()),
            })
        })
    }
}

sconce_sdk::export_api!(Ask);

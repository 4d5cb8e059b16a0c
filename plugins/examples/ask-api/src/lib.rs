//! A streaming chat adapter: `POST /ask` with `{"question": "..."}` answers in server-sent events.

use sconce_sdk::inference::{self, Event};
use sconce_sdk::sse::{self, EventStream};
use sconce_sdk::{Api, Conversation, Delta, Fields, Message, Request, Response, Result, json};

struct Ask;

impl Api for Ask {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let body = request.json()?;
        let fields = Fields::new(&body);
        let question = Message::text("user", fields.require("question", Fields::string)?);
        let model = inference::open(fields.string("model")?)?;
        // The whole body goes on as options, so `max_tokens` and every sampler's options just work.
        let options = json!(body).to_string();
        let generation = inference::chat(&model, &Conversation::new(vec![question]), &options)?;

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

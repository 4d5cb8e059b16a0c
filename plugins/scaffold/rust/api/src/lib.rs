//! Answers `{"question": "..."}` in server-sent events.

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
        // The rest goes on as options, so `max_tokens` and every sampler's options just work.
        let options = json!(fields.except(&["question", "model"])).to_string();
        let generation = inference::chat(&model, &Conversation::new(vec![question]), &options)?;

        EventStream::default().send(response, || {
            generation.for_each(|event| match event {
                Event::Delta(Delta::Text(text)) => {
                    let data = json!({ "text": text }).to_string();
                    response.write(sse::data(&data).as_bytes())
                }
                Event::Finished(end) => {
                    let data = json!({ "reason": end.reason }).to_string();
                    response.finish(sse::named("done", &data).as_bytes())
                }
                _ => Ok(()),
            })
        })
    }
}

sconce_sdk::export_api!(Ask);

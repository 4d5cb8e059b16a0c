//! Answers a `question`, whole or as a `stream`, with the mistake that the setting `flaw` names.

use faulty_faults::flaws::Flaw;
use sconce_sdk::inference::{self, Event};
use sconce_sdk::sse::{self, EventStream};
use sconce_sdk::{Conversation, Delta, Error, Fields, Message, Request, Response, Result, json};

pub fn answer(request: &Request, response: &Response) -> Result<()> {
    let body = match request.json() {
        Err(error) if Flaw::new(&json!({}))?.is("blaming-itself") => {
            Err(Error::internal(error.message))
        }
        body => body,
    }?;
    let mut flaw = Flaw::new(&json!(body))?;
    let fields = Fields::new(&body);
    let question = fields.require("question", Fields::string)?;
    let is_streamed = fields.boolean("stream")? == Some(true);
    if flaw.is("copying") {
        std::hint::black_box(question.repeat(40));
    }
    let conversation = Conversation::new(vec![Message::text("user", question)]);
    let generation = inference::chat(&inference::open(None)?, &conversation, "")?;
    flaw.lock()?;
    if flaw.is("lingering") {
        response.send_json(202, &json!({}))?;
        return generation.for_each(|_| Ok(()));
    }

    let (trims, drops) = (flaw.is("trimming"), flaw.is("dropping"));
    let mut follow = |each: &mut dyn FnMut(&str) -> Result<()>| {
        generation.for_each(|event| match event {
            Event::Delta(Delta::Text(text)) => {
                flaw.see(&text);
                each(if trims { text.trim() } else { &text })
            }
            _ => Ok(()),
        })?;
        flaw.unlock()
    };
    if is_streamed {
        return EventStream::default().send(response, || {
            follow(&mut |text| {
                let text = text.replace(|c: char| drops && !c.is_ascii(), "");
                response.write(sse::data(&json!({ "text": text }).to_string()).as_bytes())
            })
        });
    }
    let mut answer = String::new();
    follow(&mut |text| {
        answer += text;
        Ok(())
    })?;
    response.send_json(200, &json!({ "answer": answer }))
}

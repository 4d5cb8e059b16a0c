//! `POST /v1/chat/completions`.

mod choice;
mod messages;
mod reply;
mod request;

use sconce_sdk::inference::{self, Event, Generation};
use sconce_sdk::sse::EventStream;
use sconce_sdk::{Fields, Request, Response, Result, context, json};

use reply::Reply;
use request::ChatRequest;

/// Serves one chat completion, streamed or whole.
pub fn complete(request: &Request, response: &Response) -> Result<()> {
    let chat = ChatRequest::read(&Fields::new(&request.json()?))?;
    let model = inference::open(chat.model.as_deref())?;
    let generations = (0..chat.choices)
        .map(|index| inference::chat(&model, &chat.conversation, &chat.options_for(index)))
        .collect::<Result<Vec<_>>>()?;

    let description = json::object(&model.describe())?;
    let name = Fields::new(&description).require("name", Fields::string)?;
    let mut reply = Reply::new(
        &chat,
        &context::random_id(""),
        context::now_ms() / 1000,
        name,
    );

    if !chat.stream {
        drain(&generations, |index, events| reply.gather(index, events))?;
        return response.send_json_text(200, &reply.whole());
    }
    let keep_alive = context::config(|config| config.integer("keep_alive_ms", 0..=u32::MAX))?;
    let stream = EventStream {
        keep_alive_ms: keep_alive.unwrap_or(0),
        failure: crate::error::event,
    };
    stream.send(response, || {
        drain(&generations, |index, events| {
            match reply.chunks(index, events)? {
                chunks if chunks.is_empty() => Ok(()),
                chunks => response.write(chunks.as_bytes()),
            }
        })?;
        response.finish(reply.last_chunks().as_bytes())
    })
}

/// Hands each generation's events to `each` as they come, until all have ended.
fn drain(
    generations: &[Generation],
    mut each: impl FnMut(usize, Vec<Event>) -> Result<()>,
) -> Result<()> {
    let generations: Vec<&Generation> = generations.iter().collect();
    while let Some(index) = inference::ready(&generations) {
        each(index as usize, generations[index as usize].next()?)?;
    }
    Ok(())
}

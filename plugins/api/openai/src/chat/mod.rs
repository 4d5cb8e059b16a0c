//! `POST /v1/chat/completions`.

mod choice;
mod messages;
mod reply;
mod request;

use sconce_sdk::inference::{self, Event};
use sconce_sdk::{Fields, Model, Response, Result, context};

use crate::wire::{self, Envelope};
use crate::{ask, generations};
use reply::Reply;
pub use request::ChatRequest;

pub fn answer(body: &Fields) -> Result<String> {
    let (model, chat, mut reply) = begin(body, "chat.completion")?;
    run(&model, &chat, |index, events| reply.gather(index, events))?;
    Ok(reply.whole())
}

pub fn stream(body: &Fields, response: &Response) -> Result<()> {
    let (model, chat, mut reply) = begin(body, "chat.completion.chunk")?;
    wire::stream(response, || {
        run(&model, &chat, |index, events| {
            wire::write(response, &reply.chunks(index, events)?)
        })?;
        response.finish(reply.last_chunks().as_bytes())
    })
}

fn begin(body: &Fields, object: &str) -> Result<(Model, ChatRequest, Reply)> {
    let model = inference::open_for("generate", body.string("model")?)?;
    let mut chat = ChatRequest::read(body)?;
    ask::forbid_thinking(&model, &chat.conversation, &mut chat.options);
    let (id, now) = (context::random_id(""), context::now_ms() / 1000);
    let envelope = Envelope::new(body, &format!("chatcmpl-{id}"), object, now, &model.name())?;
    let reply = Reply::new(&chat, envelope, &id);
    Ok((model, chat, reply))
}

fn run(
    model: &Model,
    chat: &ChatRequest,
    each: impl FnMut(usize, Vec<Event>) -> Result<()>,
) -> Result<()> {
    let start = |index| inference::chat(model, &chat.conversation, &chat.options.for_choice(index));
    generations::run(chat.choices, start, each).map_err(|error| {
        let error = chat.options.reword(error, &chat.conversation.tools);
        match chat.uses_functions {
            true => error.rename_param("tools", "functions"),
            false => error,
        }
    })
}

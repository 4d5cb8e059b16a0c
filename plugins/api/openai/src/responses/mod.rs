//! `POST /v1/responses`, and the routes of stored responses.

mod events;
mod input;
mod messages;
mod output;
mod request;
mod store;
mod stored;
mod tools;

use sconce_sdk::inference::{self, Generation};
use sconce_sdk::{Error, Fields, Message, Model, Response, Result, Segment, context, json, sse};

use crate::{ask, pieces, wire};
use events::Events;
use output::Output;
use request::ResponseRequest;
pub use stored::{delete, input_items, retrieve};

pub fn answer(body: &Fields) -> Result<String> {
    let (model, mut request) = begin(body)?;
    let generation = start(&model, &mut request)?;
    let mut output = Output::new(&request, None);
    generation.for_each(|event| output.accept(event))?;
    finish(&model, &request, &output)
}

pub fn stream(body: &Fields, response: &Response) -> Result<()> {
    let (model, mut request) = begin(body)?;
    let generation = start(&model, &mut request)?;
    let events = Events::new(&request.head);
    response.stream(
        sse::CONTENT_TYPE,
        |error| events.failure(error),
        || {
            response.keep_alive(sse::KEEP_ALIVE, context::keep_alive_ms()?);
            let mut output = Output::new(&request, Some(&events));
            generation.for_each(|event| {
                output.accept(event)?;
                wire::write(response, &events.take())?;
                // Its sequence numbers go on from the last that were sent.
                response.on_abort(events.failure(&Error::stopped()).as_bytes());
                Ok(())
            })?;
            events.add_response(output.status(), &finish(&model, &request, &output)?);
            response.finish(events.take().as_bytes())
        },
    )
}

/// `POST /v1/responses/input_tokens`.
pub fn count(body: &Fields) -> Result<String> {
    let (model, request) = begin(body)?;
    let tokens = model.prompt_tokens(&request.conversation)?;
    Ok(json!({"object": "response.input_tokens", "input_tokens": tokens.len()}).to_string())
}

fn begin(body: &Fields) -> Result<(Model, ResponseRequest)> {
    let model = inference::open_for("generate", body.string("model")?)?;
    let now = context::now_ms();
    let mut request = ResponseRequest::read(body, pieces::new_key(now), now / 1000, &model.name())?;
    ask::forbid_thinking(&model, &request.conversation, &mut request.options);
    if store::lifetime_ms()? == 0 {
        request.head["store"] = false.into();
    }
    Ok((model, request))
}

fn start(model: &Model, request: &mut ResponseRequest) -> Result<Generation> {
    loop {
        match inference::chat(model, &request.conversation, &request.options.for_choice(0)) {
            Err(error)
                if error.code == "context_length_exceeded"
                    && request.head["truncation"] == "auto"
                    && drop_oldest_turns(&mut request.conversation.messages) => {}
            Err(error) => return Err(request.options.reword(error, &request.conversation.tools)),
            started => return started,
        }
    }
}

/// Drops a quarter of the turns that a user began, so that few tries are needed. The instructions
/// and the last turn stay. False if there is nothing to drop.
fn drop_oldest_turns(messages: &mut Vec<Message>) -> bool {
    let users = (0..)
        .zip(&*messages)
        .filter(|(_, message)| message.role == "user");
    let starts: Vec<usize> = users.map(|(index, _)| index).collect();
    let kept = starts.get(starts.len().div_ceil(4));
    kept.map(|&kept| drop(messages.drain(starts[0]..kept)))
        .is_some()
}

/// Stores the response if it is to be, and returns it.
fn finish(model: &Model, request: &ResponseRequest, output: &Output) -> Result<String> {
    let thinking = match output.reply.reasoning() {
        text if text.is_empty() => 0,
        text => model.tokenize(&[Segment::Text(text)])?.len(),
    };
    let mut head = output.head(thinking, context::now_ms() / 1000);
    let whole = wire::with(&head, "output", &output.written);
    if head["store"] == false || store::save(&request.key, &whole, &output.items, &request.input) {
        return Ok(whole);
    }
    // The reply is worth having all the same.
    head["store"] = false.into();
    Ok(wire::with(&head, "output", &output.written))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_turns_go_until_one_is_left() {
        let roles = [
            "system",
            "user",
            "assistant",
            "tool",
            "user",
            "assistant",
            "user",
        ];
        let mut messages = roles.map(|role| Message::text(role, "")).to_vec();
        let mut left = Vec::new();
        while drop_oldest_turns(&mut messages) {
            left.push(
                messages
                    .iter()
                    .map(|message| &message.role[..1])
                    .collect::<String>(),
            );
        }
        assert_eq!(left, ["suau", "su"]);
    }
}

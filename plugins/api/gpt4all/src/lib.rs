//! GPT4All's completions: no chat template, and its own fixed sampling.

use sconce_sdk::inference::{self, Event, Generation};
use sconce_sdk::sse::{self, EventStream};
use sconce_sdk::{
    Api, Delta, Error, Reply, Request, Response, Result, Segment, Value, context, fastapi, json,
};

const MAX_CHOICES: i64 = 128;

struct Gpt4All;
sconce_sdk::export_api!(Gpt4All);

impl Api for Gpt4All {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let (name, prompt, asked, count, stream) = fastapi::read(request, |body| {
            let (name, prompt): (String, String) = (body.need("model"), body.need("prompt"));
            let asked = json!({
                "max_tokens": body.get::<i64>("max_tokens"),
                "temperature": body.get::<f64>("temperature"),
                "top_p": body.get::<f64>("top_p"),
            });
            (
                name,
                prompt,
                asked,
                body.get("n").unwrap_or(1),
                body.get("stream"),
            )
        })?;
        if !(1..=MAX_CHOICES).contains(&count) {
            return Err(Error::invalid_param(
                "n",
                &format!("must be from 1 to {MAX_CHOICES}"),
            ));
        }
        let options = context::over_config(asked, &["model"])?.to_string();
        let model = inference::open_configured("generate")?;
        let prompt = [Segment::Tokens(model.start_tokens()), Segment::Text(prompt)];
        let start = |_| inference::complete(&model, &prompt, &options);
        let generations: Vec<_> = (0..count).map(start).collect::<Result<_>>()?;

        let head = json!({
            "id": uuid(), "object": "text_completion", "created": context::now_ms() / 1000,
            "model": name,
        });
        match stream {
            Some(true) => send_stream(response, head, &generations),
            _ => send_whole(response, head, &generations),
        }
    }

    fn fail(_: &Request, error: &Error, response: &Response) -> Result<()> {
        fastapi::fail(error, response)
    }
}

fn choice(text: &str, index: usize, finish_reason: &str) -> Value {
    json!({ "text": text, "index": index, "logprobs": -1.0, "finish_reason": finish_reason })
}

fn send_whole(response: &Response, mut body: Value, generations: &[Generation]) -> Result<()> {
    let (mut choices, mut read, mut drawn) = (Vec::new(), 0, 0);
    for (index, generation) in generations.iter().enumerate() {
        let reply = Reply::whole(generation)?;
        choices.push(choice(&reply.text(), index, "stop"));
        if let Some(summary) = reply.summary {
            (read, drawn) = (summary.prompt_tokens, drawn + summary.output_tokens);
        }
    }
    body["choices"] = choices.into();
    body["usage"] =
        json!({ "prompt_tokens": read, "completion_tokens": drawn, "total_tokens": read + drawn });
    response.send_json(200, &body)
}

fn send_stream(response: &Response, mut body: Value, generations: &[Generation]) -> Result<()> {
    let stream = EventStream {
        // The original sent no comments, so its clients may not skip them.
        keep_alive_ms: 0,
        failure: |error| sse::data(&json!({ "detail": error.message }).to_string()),
    };
    stream.send(response, || {
        while let Some((index, events)) = inference::next_of(generations)? {
            for event in events {
                if let Event::Delta(Delta::Text(text)) = event {
                    body["choices"] = json!([choice(&text, index, "")]);
                    response.write(sse::data(&body.to_string()).as_bytes())?;
                }
            }
        }
        Ok(())
    })
}

/// A random one, of version 4.
fn uuid() -> String {
    let high = context::random() & !0xf000 | 0x4000;
    let low = context::random() >> 2 | 1 << 63;
    let hex = format!("{high:016x}{low:016x}");
    [
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..],
    ]
    .join("-")
}

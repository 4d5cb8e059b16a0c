//! A cascade. `POST /cascade` asks a small model, and a large one only if the small one is unsure.

use sconce_sdk::inference::{self, Generation};
use sconce_sdk::reply::Change;
use sconce_sdk::{Api, Conversation, Fields, Reply, Request, Response, Result, context, json};

struct Cascade;

impl Api for Cascade {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let (small, large, enough) = context::config(|config| {
            let open = |key| inference::open(Some(config.require(key, Fields::string)?));
            let enough = config.number("min_confidence", 0.0..=1.0)?;
            Ok((open("small")?, open("large")?, enough.unwrap_or(0.0)))
        })?;
        let body = request.json()?;
        let body = Fields::new(&body);
        let conversation = Conversation::new(body.require("messages", Fields::messages)?);
        let options = json!(body.except(&["messages", "prompt_logprobs"]));

        // This asks for the probability of each drawn token, with no alternatives.
        let mut scored = options.clone();
        scored["logprobs"] = 0.into();
        let (draft, confidence) = match inference::chat(&small, &conversation, &scored.to_string())
        {
            Err(error) if error.code == "context_length_exceeded" => (None, 0.0),
            generation => read(&generation?).map(|(text, sure)| (Some(text), sure))?,
        };

        let (model, answer) = match draft.filter(|_| confidence >= enough) {
            Some(draft) => (small.name(), draft),
            None => {
                let generation = inference::chat(&large, &conversation, &options.to_string())?;
                (large.name(), Reply::whole(&generation)?.text())
            }
        };
        let body = json!({ "answer": answer, "model": model, "confidence": confidence });
        response.send_json(200, &body)
    }
}

/// The answer, and the geometric mean of its tokens' probabilities. Silence has no confidence.
fn read(generation: &Generation) -> Result<(String, f64)> {
    let (mut reply, mut logprobs) = (Reply::default(), Vec::new());
    reply.follow(generation, |_, change| {
        if let Change::Scored(score) = change {
            logprobs.extend(score.logprob.map(f64::from));
        }
        Ok(())
    })?;
    let confidence = match logprobs.len() {
        0 => 0.0,
        count => (logprobs.iter().sum::<f64>() / count as f64).exp(),
    };
    Ok((reply.text(), confidence))
}

sconce_sdk::export_api!(Cascade);

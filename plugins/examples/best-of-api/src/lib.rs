//! Best of n. `POST /best-of` answers `messages` in `n` ways at once, and the answers vote.

use std::collections::BTreeMap;

use sconce_sdk::{
    Api, Conversation, Fields, Reply, Request, Response, Result, context, inference, json,
};

struct BestOf;

impl Api for BestOf {
    fn handle(request: &Request, response: &Response) -> Result<()> {
        let body = request.json()?;
        let body = Fields::new(&body);
        let conversation = Conversation::new(body.require("messages", Fields::messages)?);
        let model = inference::open(body.string("model")?)?;
        let n = body.integer("n", 1..=64)?.unwrap_or(8);
        let seed = body.integer("seed", 0..=u64::MAX)?;
        let seed = seed.unwrap_or_else(context::random);

        // `chat` does not wait for tokens. The engine reads the prompt once, and batches all n.
        let mut options = json!(body.except(&["messages", "model", "n"]));
        let (mut generations, mut replies) = (Vec::new(), Vec::new());
        for index in 0..n {
            options["seed"] = seed.wrapping_add(index).into();
            let options = options.to_string();
            generations.push(inference::chat(&model, &conversation, &options)?);
            replies.push(Reply::default());
        }

        let mut votes = BTreeMap::<String, u64>::new();
        while let Some((index, events)) = inference::next_of(&generations)? {
            for event in events {
                replies[index].accept(event)?;
            }
            if let Some(ballot) = ballot(&replies[index]) {
                *votes.entry(ballot).or_default() += 1;
            }
            if votes.values().any(|&count| 2 * count > n) {
                // The rest cannot change the outcome, and dropping a generation cancels it.
                generations.clear();
            }
        }

        // Of equals, the first wins.
        let support = |reply: &&Reply| ballot(reply).map(|ballot| votes[&ballot]);
        let answer = replies.iter().rev().max_by_key(support).map(Reply::text);
        response.send_json(200, &json!({ "answer": answer, "votes": votes }))
    }
}

/// A finished reply votes with its last line, so the model may work towards it in any way.
fn ballot(reply: &Reply) -> Option<String> {
    reply.summary.as_ref()?;
    let text = reply.text().to_lowercase();
    let line = text.trim().lines().last()?.trim_start_matches([' ', '*']);
    Some(line.trim_end_matches(['*', '.', '!']).to_owned())
}

sconce_sdk::export_api!(BestOf);

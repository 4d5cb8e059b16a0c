//! With the option `ban`, never draws a token of that text.

use sconce_sdk::{Fields, Plan, Result, Sampler, Segment, Turn, json};

struct Ban;

impl Sampler for Ban {
    fn begin(turn: &Turn, plan: &Plan) -> Result<Option<Self>> {
        let options = json::object(&turn.options())?;
        if let Some(text) = Fields::new(&options).string("ban")? {
            let tokens = turn.model().tokenize(&[Segment::Text(text.into())])?;
            let biases: Vec<_> = tokens.iter().map(|&id| (id, f32::NEG_INFINITY)).collect();
            // The host runs the plan by itself, so this costs no call at each token.
            plan.bias(&biases)?;
        }
        // `Some(Ban)` would have its `adjust` called with the logits before every token.
        Ok(None)
    }
}

sconce_sdk::export_sampler!(Ban);

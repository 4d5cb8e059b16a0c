//! Favours the tokens that a key makes green, so that `watermark-detector` can recognize the reply.

use sconce_green_list::GreenList;
use sconce_sdk::{Fields, Logits, Plan, Result, Sampler, Token, Turn, context, json};

/// Only the likeliest tokens are looked at. The rest are too seldom drawn to carry the mark.
const CANDIDATES: u32 = 128;

struct Watermark {
    list: GreenList,
    strength: f32,
    /// Of the reply alone, since the detector will not have the prompt.
    recent: Vec<Token>,
}

impl Sampler for Watermark {
    fn begin(turn: &Turn, _plan: &Plan) -> Result<Option<Self>> {
        let (list, strength, is_optional) = context::config(|config| {
            let strength = config.require("strength", |all, key| all.number(key, 0.0..=20.0))?;
            let is_optional = config.boolean("optional")? == Some(true);
            Ok((GreenList::from_config(config)?, strength, is_optional))
        })?;
        let options = json::object(&turn.options())?;
        let options = Fields::new(&options);
        let refuse = |complaint| Err(options.error("watermark", complaint));
        match (list, options.boolean("watermark")?) {
            (None, Some(true)) => refuse("needs a key, which this server's operator has not set"),
            (Some(_), Some(false)) if !is_optional => refuse("cannot be turned off on this server"),
            (None, _) | (_, Some(false)) => Ok(None),
            (Some(list), _) => Ok(Some(Self {
                list,
                strength: strength as f32,
                recent: Vec::new(),
            })),
        }
    }

    fn adjust(&mut self, _turn: &Turn, logits: &Logits) -> Result<bool> {
        self.recent.extend(logits.accepted());
        if let Some(&context) = self.recent.last_chunk() {
            self.recent = Vec::from(context);
            let candidates = logits.top(CANDIDATES).into_iter().map(|(token, _)| token);
            let green = candidates.filter(|&token| self.list.is_green(context, token));
            logits.bias(&Vec::from_iter(green.map(|token| (token, self.strength))))?;
        }
        Ok(true)
    }
}

sconce_sdk::export_sampler!(Watermark);

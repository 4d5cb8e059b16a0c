//! The `thinking` field, and the signatures of thinking blocks.
//!
//! A signature proves nothing here, since a client may write any history. It carries the thinking
//! that the client asked not to see, so that the model has it at the next turn.

use base64::prelude::{BASE64_STANDARD, Engine};
use sconce_sdk::{Fields, Model, Result};

/// Tells this plugin's signatures from Anthropic's, which a moved conversation may hold.
const OURS: &str = "sconce:";

/// What a reply shows of the model's thinking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shown {
    Text,
    Signature,
    Nothing,
}

/// What a request asks of the model's thinking.
#[derive(Debug, PartialEq)]
pub struct Thinking {
    pub enabled: bool,
    pub budget: Option<u32>,
    pub shown: Shown,
}

impl Thinking {
    pub fn read(body: &Fields, model: &Model) -> Result<Self> {
        let new = |enabled, budget, shown| {
            Ok(Self {
                enabled,
                budget,
                shown,
            })
        };
        // Applications that say nothing of thinking expect the first block to be text.
        let Some(thinking) = body.object("thinking")? else {
            return new(false, None, Shown::Text);
        };
        let shown = match thinking.string("display")? {
            Some("omitted") => Shown::Signature,
            _ => Shown::Text,
        };
        let budget = thinking.integer("budget_tokens", 0..=i32::MAX as u32)?;
        match thinking.require("type", Fields::string)? {
            "enabled" | "adaptive" | "between_tools" => new(true, budget, shown),
            "disabled" if model.has_thinking_switch() => new(false, None, Shown::Nothing),
            "disabled" => new(false, Some(0), Shown::Nothing),
            _ => Err(thinking.error("type", "must be \"enabled\", \"adaptive\" or \"disabled\"")),
        }
    }
}

impl Shown {
    /// The `thinking` and the `signature` of a block.
    pub fn split(self, thinking: &str) -> (&str, String) {
        let (shown, carried) = match self {
            Self::Text => (thinking, ""),
            _ => ("", thinking),
        };
        (shown, BASE64_STANDARD.encode(format!("{OURS}{carried}")))
    }
}

/// The thinking of a block in the history.
pub fn recall(block: &Fields) -> Result<String> {
    let carried = block.string("signature")?.and_then(|signature| {
        let text = String::from_utf8(BASE64_STANDARD.decode(signature).ok()?).ok()?;
        Some(text.strip_prefix(OURS)?.to_owned())
    });
    Ok(match block.string("thinking")? {
        None | Some("") => carried.unwrap_or_default(),
        Some(shown) => shown.to_owned(),
    })
}

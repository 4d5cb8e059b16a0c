//! Reading a request's body.

use std::collections::HashSet;

use sconce_sdk::logprobs::MAX_ALTERNATIVES;
use sconce_sdk::{Fields, Model, Result, Segment, Token, Value};

use super::scores::characters;
use crate::generations;
use crate::options::{self, Options};
use crate::prompts::{self, Prompt};

/// OpenAI's default, for this endpoint alone.
const DEFAULT_MAX_TOKENS: u32 = 16;

/// Over all prompts.
const MAX_CHOICES: usize = 4096;

/// The fields of this endpoint alone that are no options.
const OWN: &[&str] = &[
    "add_special_tokens",
    "best_of",
    "echo",
    "prompt",
    "skip_special_tokens",
    "suffix",
    "truncate_prompt_tokens",
];

/// What a client asked for.
pub struct CompletionRequest {
    pub prompts: Vec<Prepared>,
    pub options: Options,
    /// The choices for each prompt.
    pub n: usize,
    pub echo: bool,
    pub logprobs: Option<usize>,
    /// vLLM's way to the prompt's scores, apart from the reply's.
    pub prompt_logprobs: Option<usize>,
    /// The markers that are left out of the text.
    pub hidden: HashSet<Token>,
    /// The end tokens, if it is left to this plugin to stop at them.
    pub ends: Vec<Token>,
}

/// A prompt, with what its echo and its scores need.
#[derive(Default)]
pub struct Prepared {
    pub segments: Vec<Segment>,
    pub text: String,
    pub tokens: usize,
    /// The characters that its tokens spell before `text` begins, such as a start token's.
    pub lead: usize,
}

impl CompletionRequest {
    pub fn read(body: &Fields, model: &Model) -> Result<Self> {
        options::refuse(body, &["suffix"])?;
        let n = body.integer("n", 1..=generations::AT_ONCE)?.unwrap_or(1);
        if body
            .integer("best_of", 0..=usize::MAX)?
            .is_some_and(|best_of| best_of > n)
        {
            return Err(body.error("best_of", "must not be more than `n`"));
        }
        let given = prompts::read(body, "prompt", model.vocab_size())?;
        if given.len() * n > MAX_CHOICES {
            let complaint = format!("times the number of prompts may be at most {MAX_CHOICES}");
            return Err(body.error("n", &complaint));
        }

        let mut options = Options::read(body, OWN, body.object("response_format")?)?;
        let max_tokens = options::max_tokens(body)?;
        if max_tokens.is_none() {
            options.set("max_tokens", DEFAULT_MAX_TOKENS);
        }
        let echo = body.boolean("echo")?.unwrap_or(false);
        let logprobs = alternatives(body, "logprobs")?;
        let prompt_logprobs = alternatives(body, "prompt_logprobs")?;
        if let Some(count) = logprobs {
            options.set("logprobs", count);
        }
        if let Some(count) = prompt_logprobs.max(logprobs.filter(|_| echo)) {
            options.set("prompt_logprobs", count);
        }

        let mut ends = model.end_tokens();
        let mut hidden = HashSet::from_iter(ends.iter().copied());
        if body.boolean("skip_special_tokens")? == Some(true) {
            hidden.extend(model.markers().iter().map(|marker| marker.token));
        }
        // Evaluation harnesses draw one token and cut the last score off. The host does not score
        // the token that ends a reply, so they would then lose the last one of the prompt.
        let is_scoring = echo && logprobs.is_some() && max_tokens == Some(1);
        if is_scoring && body.boolean("ignore_eos")? != Some(true) {
            options.set("ignore_eos", true);
        } else {
            ends.clear();
        }

        let preparer = Preparer {
            model,
            adds_start: body.boolean("add_special_tokens")?.unwrap_or(true),
            keep: keep(body, model)?,
            is_shown: echo || logprobs.or(prompt_logprobs).is_some(),
        };
        let prompts = given.into_iter().map(|prompt| preparer.prepare(prompt));
        Ok(Self {
            prompts: prompts.collect::<Result<_>>()?,
            options,
            n,
            echo,
            logprobs,
            prompt_logprobs,
            hidden,
            ends,
        })
    }
}

/// Clients that are used to chat completions send true or false.
fn alternatives(body: &Fields, key: &str) -> Result<Option<usize>> {
    match body.get(key) {
        Some(&Value::Bool(wanted)) => Ok(wanted.then_some(0)),
        _ => body.integer(key, 0..=MAX_ALTERNATIVES),
    }
}

/// How many of a prompt's last tokens to keep. -1 is as many as leave room for the reply.
fn keep(body: &Fields, model: &Model) -> Result<Option<usize>> {
    const KEY: &str = "truncate_prompt_tokens";
    let (keep, complaint) = match body.integer(KEY, -1..=i64::from(u32::MAX))? {
        None => return Ok(None),
        Some(-1) => {
            let reply = options::max_tokens(body)?.unwrap_or(DEFAULT_MAX_TOKENS.into());
            let room = model.context_length() as i64 - reply.abs();
            (
                room,
                "would keep nothing, since `max_tokens` fills the context: lower that",
            )
        }
        Some(keep) => (keep, "must be -1, or at least 1"),
    };
    match keep {
        1.. => Ok(Some(keep as usize)),
        _ => Err(body.error(KEY, complaint)),
    }
}

struct Preparer<'a> {
    model: &'a Model,
    adds_start: bool,
    keep: Option<usize>,
    /// Whether the reply needs the prompt's text or its length.
    is_shown: bool,
}

impl Preparer<'_> {
    fn prepare(&self, prompt: Prompt) -> Result<Prepared> {
        let (segments, mut text) = match prompt {
            Prompt::Text(text) if self.adds_start => (self.model.raw_prompt(text)?, Some(text)),
            Prompt::Text(text) => (vec![Segment::Markup(text.to_owned())], Some(text)),
            Prompt::Tokens(tokens) => (vec![Segment::Tokens(tokens)], None),
        };
        if !self.is_shown && self.keep.is_none() {
            return Ok(Prepared {
                segments,
                ..Prepared::default()
            });
        }
        let mut tokens = self.model.tokenize(&segments)?;
        if let Some(keep) = self.keep.filter(|&keep| keep < tokens.len()) {
            tokens.drain(..tokens.len() - keep);
            text = None;
        }
        let text = text.map_or_else(
            || self.model.detokenize(&tokens),
            |text| Ok(text.to_owned()),
        )?;
        // One that does not fit is about to be refused, however long it is.
        let fitting = &tokens[..tokens.len().min(self.model.context_length() as usize)];
        let spelled = characters(&self.model.token_bytes(fitting)?.concat());
        Ok(Prepared {
            lead: spelled.saturating_sub(text.chars().count()),
            text,
            tokens: tokens.len(),
            segments: vec![Segment::Tokens(tokens)],
        })
    }
}

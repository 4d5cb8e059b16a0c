//! One choice of a completion. A chunk and a whole choice have the same shape.

use std::mem::take;

use sconce_sdk::inference::{Event, Score, Summary};
use sconce_sdk::{Delta, json};

use super::request::{CompletionRequest, Prepared};
use super::scores::{self, Scores};
use crate::wire::{self, List};

pub struct Choice<'a> {
    request: &'a CompletionRequest,
    prompt: &'a Prepared,
    index: usize,
    /// What has not been sent.
    text: String,
    scores: Scores,
    prompt_scores: List,
    /// The characters that the scored tokens have spelled, of the prompt and of the reply.
    spelled: (usize, usize),
    prompt_characters: usize,
    is_begun: bool,
    drew_end: bool,
    pub summary: Option<Summary>,
}

impl<'a> Choice<'a> {
    pub fn new(request: &'a CompletionRequest, index: usize) -> Self {
        let prompt = &request.prompts[index / request.n];
        Self {
            request,
            prompt,
            index,
            text: String::new(),
            scores: Scores::default(),
            prompt_scores: List::default(),
            spelled: (0, 0),
            prompt_characters: prompt.text.chars().count(),
            is_begun: false,
            drew_end: false,
            summary: None,
        }
    }

    pub fn accept(&mut self, event: Event) {
        match event {
            Event::Delta(Delta::Text(text)) if !self.drew_end => self.text += &text,
            // Whoever writes a raw prompt reads the model's syntax too, such as its thinking tags.
            Event::Delta(Delta::Marker(marker)) if !self.request.hidden.contains(&marker.token) => {
                self.text += &marker.text;
            }
            Event::Score(score) => self.add_score(&score),
            Event::Finished(summary) => self.summary = Some(summary),
            Event::Delta(_) | Event::Other(_) => {}
        }
    }

    fn add_score(&mut self, score: &Score) {
        let (request, length) = (self.request, scores::characters(&score.bytes));
        let offset;
        if (score.position as usize) < self.prompt.tokens {
            if let Some(count) = request.prompt_logprobs {
                self.prompt_scores.push(scores::ranked(score, count));
            }
            if !request.echo {
                return;
            }
            offset = self.spelled.0.saturating_sub(self.prompt.lead);
            self.spelled.0 += length;
        } else {
            self.drew_end = request.ends.contains(&score.token);
            offset = self.prompt_characters + self.spelled.1;
            if !request.hidden.contains(&score.token) {
                self.spelled.1 += length;
            }
        }
        if let Some(count) = request.logprobs {
            self.scores.push(score, count, offset);
        }
    }

    /// Whether a stream has a chunk to send. Scores wait for their text, and an echo for the reply.
    pub fn has_news(&self) -> bool {
        !self.text.is_empty() || self.summary.is_some()
    }

    /// All that is new since the last call, as JSON text.
    pub fn take(&mut self) -> String {
        let is_first = !std::mem::replace(&mut self.is_begun, true);
        let mut text = take(&mut self.text);
        if is_first && self.request.echo {
            text.insert_str(0, &self.prompt.text);
        }
        let reason = self.summary.as_ref().map(|summary| match self.drew_end {
            true => "stop",
            false => wire::finish_reason(&summary.reason),
        });
        let mut choice =
            json!({"index": self.index, "text": text, "finish_reason": reason}).to_string();
        if is_first && self.request.prompt_logprobs.is_some() {
            choice = wire::with(choice, "prompt_logprobs", take(&mut self.prompt_scores));
        }
        match self.request.logprobs {
            Some(_) => wire::with(choice, "logprobs", take(&mut self.scores)),
            None => wire::with(choice, "logprobs", "null"),
        }
    }
}

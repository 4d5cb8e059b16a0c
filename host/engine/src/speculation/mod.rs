//! Guessing a sequence's next tokens, so that one pass over the weights can confirm several.
//!
//! A guess only decides which rows are computed. Every token is still drawn from its own logits
//! with its own randomness, so the reply is the same with guesses as without.

mod lookup;
mod pacing;

use sconce_models::{Chunk, PAGE_TOKENS};

use self::{lookup::Lookup, pacing::Pacing};
use crate::{
    pages::Pages,
    runner::{Rows, Runner},
    sampling::Row,
    sequence::Sequence,
};

/// The most rows in a step with guesses. Up to about here a step is bound by reading the weights,
/// and further rows are cheap. Past it, a guess costs as much as the token that it might save.
const MAX_ROWS: usize = 8;

/// One sequence's state for guessing.
#[derive(Default)]
pub(crate) struct Guesses {
    lookup: Lookup,
    lookup_pacing: Pacing,
    model_pacing: Pacing,
    from_model: bool,
    /// How many tokens the draft model has keys and values for.
    pub computed: usize,
}

impl Guesses {
    pub fn record(&mut self, drafted: usize, accepted: usize) {
        let pacing = if self.from_model {
            &mut self.model_pacing
        } else {
            &mut self.lookup_pacing
        };
        pacing.record(drafted, accepted);
    }
}

pub(crate) struct Speculator {
    prompt_lookup: bool,
    /// It has pages of its own under the same numbers, so it shares the prefix cache too.
    draft: Option<Runner>,
}

impl Speculator {
    pub fn new(prompt_lookup: bool, draft: Option<Runner>) -> Self {
        Self {
            prompt_lookup,
            draft,
        }
    }

    /// Appends guesses to the sequences of a small batch, and schedules them.
    pub fn guess(&mut self, batch: &mut [&mut Sequence], pages: &mut Pages) {
        let rows: usize = batch.iter().map(|sequence| sequence.scheduled).sum();
        let share = MAX_ROWS.saturating_sub(rows) / batch.len();
        let mut wanted = Vec::new();
        for sequence in batch.iter_mut() {
            let most = share.min(sequence.room_for_guesses());
            let Sequence {
                guesses, tokens, ..
            } = &mut **sequence;
            let mut found = Vec::new();
            if self.prompt_lookup && most > 0 {
                found.extend(guesses.lookup.continuation(tokens).take(most));
                if !found.is_empty() {
                    found.truncate(guesses.lookup_pacing.length(pacing::LOOKUP_COST, most));
                }
            }
            guesses.from_model = found.is_empty();
            let count = match &self.draft {
                Some(draft)
                    if guesses.from_model
                        && most > 0
                        && tokens.len() + most < draft.model.context_length() =>
                {
                    guesses.model_pacing.length(pacing::MODEL_COST, most)
                }
                _ => found.len(),
            };
            if count == 0 || !sequence.grow(sequence.tokens.len() + count, pages) {
                continue;
            }
            found
                .into_iter()
                .for_each(|token| add_guess(sequence, token));
            wanted.push((&mut **sequence, count));
        }

        loop {
            wanted.retain(|(sequence, count)| sequence.drafted < *count);
            let chunks = wanted
                .iter()
                .map(|(sequence, _)| draft_chunk(sequence, sequence.tokens.len(), 1));
            let Some(mut rows) = self.run_draft(&chunks.collect::<Vec<_>>()) else {
                return;
            };
            for (index, (sequence, count)) in wanted.iter_mut().enumerate() {
                sequence.guesses.computed = sequence.tokens.len();
                match rows.take(index) {
                    Ok(row) => add_guess(sequence, row.likeliest()),
                    Err(_) => *count = 0,
                }
            }
        }
    }

    /// After a step, brings the draft model past every full page, before others can share it.
    pub fn keep_up(&mut self, batch: &mut [&mut Sequence]) {
        let Some(context) = self
            .draft
            .as_ref()
            .map(|draft| draft.model.context_length())
        else {
            return;
        };
        let mut behind = Vec::new();
        for sequence in batch {
            sequence.guesses.computed = sequence.guesses.computed.min(sequence.computed);
            if sequence.guesses.computed / PAGE_TOKENS < sequence.computed / PAGE_TOKENS
                && sequence.computed <= context
            {
                behind.push(sequence);
            }
        }
        let chunks = behind
            .iter()
            .map(|sequence| draft_chunk(sequence, sequence.computed, 0));
        self.run_draft(&chunks.collect::<Vec<_>>());
        behind
            .into_iter()
            .for_each(|sequence| sequence.guesses.computed = sequence.computed);
    }

    /// A draft model that fails is dropped, and the requests go on without it.
    fn run_draft(&mut self, chunks: &[Chunk<'_>]) -> Option<Rows> {
        let draft = self.draft.as_mut().filter(|_| !chunks.is_empty())?;
        let outputs = chunks.iter().map(|chunk| chunk.outputs).sum();
        let rows = draft.run(chunks, || vec![Row::likeliest_job(); outputs]);
        if let Err(error) = &rows {
            tracing::warn!(%error, "going on without the draft model");
            self.draft = None;
        }
        rows.ok()
    }
}

fn add_guess(sequence: &mut Sequence, token: u32) {
    sequence.tokens.push(token);
    sequence.drafted += 1;
    sequence.scheduled += 1;
}

fn draft_chunk(sequence: &Sequence, end: usize, outputs: usize) -> Chunk<'_> {
    Chunk {
        tokens: &sequence.tokens[..end],
        start: sequence.guesses.computed,
        prompt_len: sequence.prompt_len,
        pages: &sequence.pages,
        outputs,
        // It guesses without seeing the images.
        embeddings: &[],
    }
}

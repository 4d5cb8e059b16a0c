//! One request's tokens, pages and progress.

use std::{
    collections::HashSet,
    sync::mpsc,
    time::{Duration, Instant},
};

use sconce_kernels::draw::Op;
use sconce_models::{Chunk, PAGE_TOKENS};
use tokio::sync::mpsc::UnboundedSender;

use crate::{
    Error, Event, Finish, Owner, Pause, Request, Score,
    config::Capacity,
    engine::Ticket,
    grammar::Guide,
    pages::{Pages, PrefixKey},
    sampling::{Progress, Row, Sampler},
    speculation::Guesses,
    tiles::Tiles,
    worker::Command,
};

/// The most prompt tokens that one sequence scores in a step, since each takes a row of logits.
const SCORED_PER_STEP: usize = 64;

pub(crate) struct Sequence {
    pub id: u64,
    pub owner: Owner,
    /// The most pages that its owner may hold.
    pub max_pages: usize,
    /// How often a later sequence took pages that this one was waiting for.
    pub overtaken: usize,
    /// How often it gave up its place as the last of the background work.
    pub yielded: usize,
    /// The prompt and the reply so far. During a step, `drafted` guesses follow them.
    pub tokens: Vec<u32>,
    pub drafted: usize,
    pub prompt_len: usize,
    pub tiles: Tiles,
    /// The length at which the reply ends.
    max_len: usize,
    stop_tokens: HashSet<u32>,

    pub pages: Vec<u32>,
    /// How many tokens have their keys and values in the pages.
    pub computed: usize,
    /// How many more this step computes.
    pub scheduled: usize,
    /// The key of each prefix of whole pages, from the empty one on, as far as it was needed.
    keys: Vec<PrefixKey>,
    published: usize,

    /// `None` while it is out with a policy.
    sampler: Option<Sampler>,
    guide: Option<Guide>,
    pub guesses: Guesses,
    logprobs: Option<usize>,
    /// The model's own logits for the token being drawn, if it will be scored.
    unsampled: Option<Row>,
    prompt_logprobs: usize,
    /// How many tokens of the prompt have their score, or need none.
    scored: usize,

    events: UnboundedSender<Event>,
    /// `None` once it has started.
    queued_at: Option<Instant>,
    ending: Option<Result<Finish, Error>>,
    ticket: Ticket,
}

impl Sequence {
    pub fn new(
        id: u64,
        request: Request,
        capacity: Capacity,
        events: UnboundedSender<Event>,
        ticket: Ticket,
    ) -> Self {
        let prompt_len = request.prompt.len();
        let strips_space = request.strips_leading_space;
        let guide = |grammar| Guide::new(grammar, request.stop_tokens.clone(), strips_space);
        Self {
            id,
            guide: request.grammar.map(guide),
            sampler: Some(Sampler::new(request.plan, request.prompt.clone())),
            tokens: request.prompt,
            drafted: 0,
            prompt_len,
            tiles: Tiles::new(request.tiles),
            max_len: capacity
                .context_length
                .min(prompt_len.saturating_add(request.max_tokens.unwrap_or(usize::MAX))),
            stop_tokens: request.stop_tokens.into_iter().collect(),
            pages: Vec::new(),
            computed: 0,
            scheduled: 0,
            keys: vec![PrefixKey::root(&request.owner.name)],
            owner: request.owner,
            max_pages: capacity.pages,
            overtaken: 0,
            yielded: 0,
            published: 0,
            guesses: Guesses::default(),
            logprobs: request.logprobs,
            unsampled: None,
            prompt_logprobs: request.prompt_logprobs.unwrap_or(0),
            scored: if request.prompt_logprobs.is_some() {
                0
            } else {
                prompt_len
            },
            events,
            queued_at: Some(Instant::now()),
            ending: None,
            ticket,
        }
    }

    /// How many tokens one step could compute.
    pub fn pending(&self) -> usize {
        let left = self.tokens.len() - self.computed;
        match self.is_paused() {
            true => 0,
            false if self.scored < self.prompt_len => left.min(SCORED_PER_STEP),
            false => left,
        }
    }

    /// Whether the newest token of its reply is all there is to compute.
    pub fn is_decoding(&self) -> bool {
        self.pending() == 1 && self.computed >= self.prompt_len
    }

    pub fn is_paused(&self) -> bool {
        self.is_with_policy() || self.awaits_masks()
    }

    pub fn is_with_policy(&self) -> bool {
        self.sampler.is_none()
    }

    pub fn awaits_masks(&self) -> bool {
        self.guide.as_ref().is_some_and(Guide::is_waiting)
    }

    /// Sends out the job for this step's masks, if it will draw under a grammar.
    pub fn ask_for_masks(&mut self, commands: &mpsc::Sender<Command>) {
        let (known, guesses) = self.tokens.split_at(self.tokens.len() - self.drafted);
        let will_draw =
            self.computed + self.scheduled == self.tokens.len() && known.len() < self.max_len;
        if let Some(guide) = self.guide.as_mut().filter(|_| will_draw)
            && let Some(job) = guide.ask(&known[self.prompt_len..], guesses, commands)
        {
            self.send(Event::Mask(job));
        }
    }

    /// Takes its masks if they come within this time.
    pub fn collect_masks(&self, patience: Duration) {
        self.guide.iter().for_each(|guide| guide.collect(patience));
    }

    pub fn is_over(&self) -> bool {
        self.ending.is_some() || self.events.is_closed()
    }

    /// How many tokens may be guessed. None while a policy is active, which cannot take one back,
    /// or when the step's masks were made before.
    pub fn room_for_guesses(&self) -> usize {
        let has_masks = self.guide.as_ref().is_some_and(|guide| !guide.can_ask());
        match &self.sampler {
            Some(sampler) if self.is_decoding() && !sampler.has_policy() && !has_masks => {
                self.max_len - self.tokens.len() - 1
            }
            _ => 0,
        }
    }

    pub fn missing_pages(&self) -> usize {
        self.tokens
            .len()
            .div_ceil(PAGE_TOKENS)
            .saturating_sub(self.pages.len())
    }

    /// Takes the pages for the first `len` tokens. False if there are too few.
    pub fn grow(&mut self, len: usize, pages: &mut Pages) -> bool {
        let missing = len.div_ceil(PAGE_TOKENS).saturating_sub(self.pages.len());
        self.pages
            .extend((0..missing).map_while(|_| pages.allocate()));
        self.pages.len() * PAGE_TOKENS >= len
    }

    /// Gives up its pages. Their contents are found again, or computed again.
    pub fn release(&mut self, pages: &mut Pages) {
        pages.release(&mut self.pages);
        self.tiles.forget_progress();
        (
            self.computed,
            self.published,
            self.scheduled,
            self.guesses.computed,
        ) = (0, 0, 0, 0);
    }

    /// The key of the page that it is working on, if it has all of that page's tokens.
    pub fn current_key(&mut self) -> Option<PrefixKey> {
        let index = self.computed / PAGE_TOKENS;
        ((index + 1) * PAGE_TOKENS <= self.tokens.len()).then(|| self.key(index))
    }

    /// The key of its next page, if another sequence's copy would do. A token whose logits are
    /// needed must be computed here.
    pub fn wanted_key(&mut self) -> Option<PrefixKey> {
        let first_with_logits = if self.scored < self.prompt_len {
            self.scored.saturating_sub(1)
        } else {
            self.tokens.len() - 1
        };
        let fits = self.computed == self.pages.len() * PAGE_TOKENS
            && self.computed + PAGE_TOKENS <= first_with_logits;
        fits.then(|| self.key(self.pages.len()))
    }

    /// Skips over the pages that the prefix cache has.
    pub fn adopt_cached(&mut self, pages: &mut Pages) {
        while let Some(page) = self.wanted_key().and_then(|key| pages.share(key)) {
            self.pages.push(page);
            self.computed += PAGE_TOKENS;
            (self.published, self.guesses.computed) = (self.pages.len(), self.computed);
        }
    }

    /// Offers its newly filled pages to the prefix cache.
    pub fn publish(&mut self, pages: &mut Pages) {
        while self.published < self.computed / PAGE_TOKENS {
            let key = self.key(self.published);
            pages.publish(self.pages[self.published], key);
            self.published += 1;
        }
    }

    fn key(&mut self, page: usize) -> PrefixKey {
        for index in self.keys.len() - 1..=page {
            let (start, end) = (index * PAGE_TOKENS, (index + 1) * PAGE_TOKENS);
            let key = self.keys[index].then(&self.tokens[start..end]);
            let tiles = self
                .tiles
                .from(start)
                .iter()
                .take_while(|tile| tile.start < end);
            self.keys.push(tiles.fold(key, PrefixKey::with_tile));
        }
        self.keys[page + 1]
    }

    /// Announces the start, the first time only, and returns the tokens found in the cache.
    pub fn start(&mut self) -> usize {
        let Some(queued_at) = self.queued_at.take() else {
            return 0;
        };
        self.send(Event::Started {
            cached_tokens: self.computed,
            queued: queued_at.elapsed(),
        });
        if self.scored == 0 {
            self.scored = 1;
            self.send(Event::PromptScore(Score {
                position: 0,
                token: self.tokens[0],
                logprob: None,
                top: Vec::new(),
            }));
        }
        self.computed
    }

    /// Its share of this step.
    pub fn chunk(&self) -> Chunk<'_> {
        let end = self.computed + self.scheduled;
        let first_output = if self.scored < self.prompt_len {
            self.scored - 1
        } else {
            self.tokens.len() - self.drafted - 1
        };
        Chunk {
            tokens: &self.tokens[..end],
            start: self.computed,
            prompt_len: self.prompt_len,
            pages: &self.pages,
            outputs: end.saturating_sub(first_output).min(self.scheduled),
            embeddings: self.tiles.from(self.computed),
        }
    }

    /// What [`Self::advance`] will want of each row of its chunk, for a device to work out.
    pub fn jobs(&self) -> impl Iterator<Item = Vec<Op<'_>>> {
        let unscored = self.tokens[self.scored..self.prompt_len].iter();
        let scores = unscored.map(|token| Row::score_job(token, self.prompt_logprobs));
        let guesses = &self.tokens[self.tokens.len() - self.drafted..];
        let draws = self.sampler.iter().flat_map(move |sampler| {
            (0..=guesses.len()).map(move |right| {
                let mask = match self.guide.as_ref().map(|guide| guide.mask(right)) {
                    None => None,
                    Some(Ok(Some(mask))) if !allows_nothing(mask) => Some(mask),
                    // No token will be drawn from this row.
                    Some(_) => return Vec::new(),
                };
                Row::sample_job(sampler, mask, &guesses[..right], self.logprobs)
            })
        });
        scores.chain(draws).take(self.chunk().outputs)
    }

    /// Takes the logits of its chunk: scores the prompt, or draws for as long as the guesses hold.
    /// Returns how many guesses were right.
    pub fn advance(
        &mut self,
        rows: impl Iterator<Item = Result<Row, Error>>,
        commands: &mpsc::Sender<Command>,
    ) -> usize {
        let guesses = self.tokens.split_off(self.tokens.len() - self.drafted);
        self.computed += self.scheduled - self.drafted;
        (self.scheduled, self.drafted) = (0, 0);
        let (mut accepted, known) = (0, self.tokens.len());
        for row in rows {
            let scoring = self.scored < self.prompt_len;
            if !scoring && self.awaits_masks() {
                // It sits out, and this row is computed again when its mask has come.
                self.computed -= 1;
                break;
            }
            match row {
                Ok(row) if scoring => self.score_prompt(row),
                Ok(row) => self.draw(row, accepted, commands),
                Err(error) => self.fail(error),
            }
            if scoring && self.ending.is_none() {
                continue;
            }
            if self.ending.is_some() || guesses.get(accepted) != self.tokens.last() {
                break;
            }
            accepted += 1;
            self.computed += 1;
        }
        // One that is computed again after losing its pages may have its masks for some steps.
        if self.tokens.len() > known || self.is_with_policy() {
            self.guide.iter_mut().for_each(Guide::spend);
        }
        accepted
    }

    fn score_prompt(&mut self, row: Row) {
        match row.score(self.scored, self.tokens[self.scored], self.prompt_logprobs) {
            Ok(score) => self.send(Event::PromptScore(score)),
            Err(error) => self.fail(error),
        }
        self.scored += 1;
    }

    /// Draws the token that follows so many right guesses.
    fn draw(&mut self, row: Row, right: usize, commands: &mpsc::Sender<Command>) {
        let mask = match self.guide.as_ref().map(|guide| guide.mask(right)) {
            Some(Err(error)) => return self.fail(error),
            Some(Ok(None)) if self.tokens.len() < self.max_len => {
                return self.fail(Error::model("a token was due with no mask"));
            }
            Some(Ok(mask)) => mask,
            None => None,
        };
        if self.tokens.len() == self.max_len {
            self.ending = Some(Ok(Finish::Length));
        } else if mask.is_some_and(allows_nothing) {
            self.ending = Some(Ok(Finish::End));
        } else if let Some(sampler) = self.sampler.take() {
            let progress;
            (progress, self.unsampled) = match row.sample(sampler, mask, self.logprobs.is_some()) {
                Ok(sampled) => sampled,
                Err(error) => return self.fail(error),
            };
            match progress {
                Progress::Drawn(sampler, token) => self.accept(sampler, token),
                Progress::Due(draw) => {
                    self.send(Event::Adjust(Pause::new(self.id, draw, commands.clone())))
                }
            }
        }
    }

    /// Takes a drawn token, and the sampler back.
    pub fn accept(&mut self, sampler: Sampler, token: u32) {
        self.sampler = Some(sampler);
        let position = self.tokens.len();
        self.tokens.push(token);
        if self.stop_tokens.contains(&token) {
            self.ending = Some(Ok(Finish::End));
            return;
        }
        let score = self.unsampled.take().zip(self.logprobs);
        let score = score.map(|(row, top)| row.score(position, token, top));
        match score.transpose() {
            Ok(score) => self.send(Event::Token { token, score }),
            Err(error) => return self.fail(error),
        }
        if self.tokens.len() == self.max_len {
            self.ending = Some(Ok(Finish::Length));
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.ending = Some(Err(error));
    }

    /// Sends the last event, after making room for the request that its client may send next.
    pub fn end(self) {
        drop(self.ticket);
        let output_tokens = self.tokens.len() - self.prompt_len;
        let _ = self.events.send(match self.ending {
            Some(Ok(reason)) => Event::Finished {
                reason,
                output_tokens,
            },
            Some(Err(error)) => Event::Failed(error),
            None => return,
        });
    }

    fn send(&self, event: Event) {
        // If the client has left, the next step notices.
        let _ = self.events.send(event);
    }
}

fn allows_nothing(mask: &[u32]) -> bool {
    mask.iter().all(|&bits| bits == 0)
}

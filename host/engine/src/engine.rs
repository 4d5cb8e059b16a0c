//! The handle through which other threads use an engine.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sconce_models::{Input, Model, PAGE_TOKENS};

use crate::{
    Encoding, EngineConfig, Error, Generation, MAX_TOP_LOGPROBS, Owner, Request,
    config::Capacity,
    encoding::{Job, Jobs},
    error::check_tokens,
    runner::Runner,
    scheduler::Scheduler,
    sequence::Sequence,
    speculation::Speculator,
    tiles::Tiles,
    worker::{Command, Worker},
};

/// What an engine is doing, and what it has done since it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct Stats {
    /// Requests that wait for a place in the batch.
    pub queued: usize,
    /// Requests that have one.
    pub running: usize,
    /// KV pages that running requests hold.
    pub pages_used: usize,
    /// KV pages in all.
    pub pages_total: usize,
    /// Prompt tokens computed, those of paused requests again.
    pub prompt_tokens: u64,
    /// Prompt tokens found in the prefix cache.
    pub cached_tokens: u64,
    /// Tiles of images that went through the tower.
    pub image_tiles: u64,
    /// Tokens drawn.
    pub output_tokens: u64,
    /// Tokens guessed by speculation.
    pub drafted_tokens: u64,
    /// Guesses that were right.
    pub accepted_tokens: u64,
    /// Times that a request gave up its place and pages to another.
    pub preemptions: u64,
}

/// What the engine's thread tells the others.
#[derive(Default)]
pub(crate) struct Status {
    pub stats: Mutex<Stats>,
    pub step_began: Mutex<Option<Instant>>,
    /// By owner, for those that have any.
    live_requests: Mutex<HashMap<(String, bool), usize>>,
}

/// A request's place among those that an engine holds, given back when it is dropped.
pub(crate) struct Ticket {
    status: Arc<Status>,
    /// With whether it is in the background, so that such work never fills its owner's queue.
    owner: (String, bool),
}

impl Ticket {
    /// `None` if the owner has `most` already.
    fn take(status: &Arc<Status>, owner: &Owner, most: usize) -> Option<Self> {
        let owner = (owner.name.clone(), owner.background);
        let mut live = status.live_requests.lock();
        let held = live.entry(owner.clone()).or_default();
        (*held < most).then(|| {
            *held += 1;
            Self {
                status: Arc::clone(status),
                owner,
            }
        })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut live = self.status.live_requests.lock();
        match live.get_mut(&self.owner) {
            Some(held @ 2..) => *held -= 1,
            _ => _ = live.remove(&self.owner),
        }
    }
}

/// A model at work on a thread of its own, which ends when this is dropped.
pub struct Engine {
    config: EngineConfig,
    vocab_size: usize,
    window: Option<usize>,
    page_bytes: usize,
    whole_prompts: bool,
    capacity: Capacity,
    commands: mpsc::Sender<Command>,
    status: Arc<Status>,
    next_id: AtomicU64,
    thread: Arc<JoinHandle<()>>,
}

impl Engine {
    /// Sizes the model's KV cache and starts the thread.
    pub fn start(model: Box<dyn Model>, config: EngineConfig) -> Result<Self, Error> {
        Self::start_with_draft(model, None, config)
    }

    /// As [`Engine::start`], with a smaller model of the same vocabulary to guess ahead.
    pub fn start_with_draft(
        mut model: Box<dyn Model>,
        mut draft: Option<Box<dyn Model>>,
        mut config: EngineConfig,
    ) -> Result<Self, Error> {
        let (vocab_size, window) = (model.vocab_size(), model.window());
        if model.has_own_state() {
            (config.prefix_cache, config.prompt_lookup) = (false, false);
        }
        if draft
            .as_ref()
            .is_some_and(|draft| draft.has_own_state() || model.has_own_state())
        {
            return Err(Error::Config(
                "a model with state of its own, such as an ONNX graph, can neither have a draft \
                 model nor be one: leave the draft out"
                    .into(),
            ));
        }
        if let Some(found) = draft
            .as_ref()
            .map(|draft| draft.vocab_size())
            .filter(|&size| size != vocab_size)
        {
            return Err(Error::Config(format!(
                "the draft model has {found} tokens in its vocabulary and the model has \
                 {vocab_size}: choose a draft from the same family"
            )));
        }
        let page_bytes = model.page_bytes() + draft.as_ref().map_or(0, |draft| draft.page_bytes());
        let capacity = config.capacity(model.context_length(), page_bytes)?;
        for model in draft.iter_mut().chain([&mut model]) {
            model
                .limit_context(capacity.context_length)
                .map_err(Error::model)?;
            model.reserve_pages(capacity.pages).map_err(|error| {
                Error::Config(format!(
                    "cannot reserve the KV memory, so give it less: {error}"
                ))
            })?;
        }

        let whole_prompts = model.needs_whole_prompt();
        config.prefix_cache &= !whole_prompts;
        let (commands, inbox) = mpsc::channel();
        let status = Arc::new(Status::default());
        status.stats.lock().pages_total = capacity.pages;
        let worker = Worker {
            runner: Runner::new(model),
            scheduler: Scheduler::new(&config, capacity.pages, whole_prompts),
            speculator: Speculator::new(config.prompt_lookup, draft.map(Runner::new)),
            jobs: Jobs::new(&config),
            inbox,
            commands: commands.clone(),
            status: Arc::clone(&status),
        };
        let thread = thread::Builder::new()
            .name("engine".into())
            .spawn(|| worker.run());
        Ok(Self {
            config,
            vocab_size,
            window,
            page_bytes,
            whole_prompts,
            capacity,
            commands,
            status,
            next_id: AtomicU64::new(0),
            thread: thread
                .map(Arc::new)
                .map_err(|error| Error::Config(format!("cannot start a thread: {error}")))?,
        })
    }

    /// Queues a request, or refuses it at once.
    pub fn submit(&self, request: Request) -> Result<Generation, Error> {
        let capacity = self.capacity_for(&request.owner);
        self.check(&request, capacity.context_length)?;
        let ticket = self.ticket_for(&request.owner)?;
        let (sender, events) = tokio::sync::mpsc::unbounded_channel();
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let sequence = Sequence::new(id, request, capacity, sender, ticket);
        self.commands
            .send(Command::Submit(Box::new(sequence)))
            .map_err(|_| Error::Stopped)?;
        Ok(Generation {
            events,
            commands: self.commands.clone(),
            ended: false,
        })
    }

    /// Queues inputs to embed or rank as one request, or refuses them at once.
    pub fn encode(&self, inputs: Vec<Input>, owner: Owner) -> Result<Encoding, Error> {
        let most = self.capacity.context_length;
        let fits = |input: &Input| {
            (1..=most).contains(&input.tokens.len()) && input.types.len() == input.tokens.len()
        };
        if inputs.is_empty() || !inputs.iter().all(fits) {
            return Err(Error::Invalid(format!(
                "expected one or more inputs, each of 1 to {most} tokens with their types"
            )));
        }
        let tokens = inputs.iter().flat_map(|input| &input.tokens);
        check_tokens(tokens, self.vocab_size)?;
        let ticket = self.ticket_for(&owner)?;
        let (job, encoding) = Job::new(inputs, owner, ticket);
        let sent = self.commands.send(Command::Encode(job));
        sent.map(|()| encoding).map_err(|_| Error::Stopped)
    }

    fn ticket_for(&self, owner: &Owner) -> Result<Ticket, Error> {
        let limit = self.config.max_queued;
        let most = self.config.max_running.saturating_add(limit);
        Ticket::take(&self.status, owner, most).ok_or(Error::QueueFull { limit })
    }

    /// What is open to one owner.
    fn capacity_for(&self, owner: &Owner) -> Capacity {
        let own = owner
            .kv_bytes
            .and_then(|bytes| bytes.checked_div(self.page_bytes));
        let pages = own.unwrap_or(usize::MAX).min(self.capacity.pages);
        Capacity {
            pages,
            context_length: self.capacity.context_length.min(pages * PAGE_TOKENS),
        }
    }

    fn check(&self, request: &Request, context_length: usize) -> Result<(), Error> {
        if self.whole_prompts && request.prompt_logprobs.is_some() {
            return Err(Error::Invalid(
                "this model reads its prompt both ways, so the prompt has no logprobs".into(),
            ));
        }
        let prompt_tokens = request.prompt.len();
        if prompt_tokens == 0 {
            return Err(Error::Invalid(
                "the prompt is empty: give it at least one token".into(),
            ));
        }
        if prompt_tokens + usize::from(request.max_tokens != Some(0)) > context_length {
            return Err(Error::ContextLength {
                prompt_tokens,
                context_length,
            });
        }
        if let Some(window) = self.window.filter(|&window| prompt_tokens > window)
            && request.prompt_logprobs.is_some()
        {
            return Err(Error::Invalid(format!(
                "this model scores a prompt of at most its window of {window} tokens, and the \
                 prompt has {prompt_tokens}"
            )));
        }
        if let Some(count) = request
            .logprobs
            .max(request.prompt_logprobs)
            .filter(|&count| count > MAX_TOP_LOGPROBS)
        {
            return Err(Error::Invalid(format!(
                "expected at most {MAX_TOP_LOGPROBS} alternatives for each logprob, found {count}"
            )));
        }
        Tiles::check(&request.tiles, prompt_tokens)?;
        check_tokens(
            request.prompt.iter().chain(&request.stop_tokens),
            self.vocab_size,
        )
    }

    /// The most tokens that prompt and reply may have together.
    pub fn context_length(&self) -> usize {
        self.capacity.context_length
    }

    /// Whether an owner's requests may reuse each other's work.
    pub fn has_prefix_cache(&self) -> bool {
        self.config.prefix_cache
    }

    /// The memory that the KV cache takes when it is full.
    pub fn kv_bytes(&self) -> usize {
        self.capacity.pages * self.page_bytes
    }

    /// False once the thread has died, and while it is stuck in one step.
    pub fn is_ready(&self) -> bool {
        let began = *self.status.step_began.lock();
        !self.thread.is_finished()
            && began.is_none_or(|began| began.elapsed() < self.config.stall_timeout)
    }

    /// The figures as of the last step.
    pub fn stats(&self) -> Stats {
        let stats = *self.status.stats.lock();
        // Requests that arrived during the step are waiting too.
        let live: usize = self.status.live_requests.lock().values().sum();
        Stats {
            queued: live.saturating_sub(stats.running),
            ..stats
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Stop);
        STOPPING.lock().push(Arc::clone(&self.thread));
    }
}

/// The threads of the engines that were dropped.
static STOPPING: Mutex<Vec<Arc<JoinHandle<()>>>> = Mutex::new(Vec::new());

/// Waits until the engines that were dropped have freed their models, or for half a minute if one is
/// stuck. Until then their memory reads as taken, and a GPU's libraries are not safe to exit under.
pub fn wait_for_dropped_engines() {
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(30) {
        let mut stopping = STOPPING.lock();
        stopping.retain(|thread| !thread.is_finished());
        if stopping.is_empty() {
            return;
        }
        drop(stopping);
        thread::sleep(Duration::from_millis(5));
    }
}

//! A generation, from a conversation to the events that an API plugin reads.
//!
//! Each runs in a task of its own, so its policies are served whatever the API plugin is doing.

mod formatters;
mod options;
mod pipeline;
mod samplers;
mod seal;
mod sequence;
mod template;
mod text;
mod turn;

use std::sync::Arc;
use std::task::{Context, Poll};

use sconce_models::Task;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use pipeline::Pipeline;
pub(crate) use pipeline::rehearse;
pub use samplers::{PausedLogits, PlanDraft};
pub(crate) use template::render;
pub use turn::SharedTurn;

use crate::account::{HeapSize, MemoryLease};
use crate::bindings::inference::Event;
use crate::bindings::types::{Conversation, Segment};
use crate::trace::GenerationTrace;
use crate::{Error, GenerationKind, Scope, ServedModel};

/// What a generation continues.
pub(crate) enum Input {
    /// Through a template on the way in, and the formatters on the way out.
    Chat(Conversation),
    /// As it is.
    Prompt(Vec<Segment>),
}

impl Input {
    /// Begins its generation's part of the request's trace.
    pub(crate) fn trace(&self, scope: &Scope, model: &ServedModel) -> GenerationTrace {
        let kind = match self {
            Self::Chat(_) => GenerationKind::Chat,
            Self::Prompt(_) => GenerationKind::Completion,
        };
        let trace = GenerationTrace::begin(scope, kind, model);
        match self {
            Self::Chat(conversation) => trace.conversation(conversation),
            Self::Prompt(segments) => trace.segments(None, segments),
        }
        trace
    }

    /// A reply is a text of its own, but a completion or a continued message goes on from its prompt.
    fn starts_a_text(&self) -> bool {
        let Self::Chat(chat) = self else { return false };
        let variables: serde_json::Value =
            serde_json::from_str(&chat.variables).unwrap_or_default();
        variables["continue_final_message"] != true
    }
}

/// Events that were ready together, which the tenant pays for until the API plugin reads them.
/// `finished` or an error is the last.
type Batch = Result<(Vec<Event>, MemoryLease), Error>;

/// What a `generation` handle holds. Dropping it cancels the work.
pub struct Generation {
    /// Bounded by the tenant's memory.
    batches: mpsc::UnboundedReceiver<Batch>,
    /// Received, but not yet given to the plugin.
    held: Option<Batch>,
    ended: bool,
    _task: JoinSet<()>,
}

impl Generation {
    /// Returns once the engine has taken the request, so that every refusal comes from here.
    pub(crate) async fn start(
        scope: Arc<Scope>,
        model: Arc<ServedModel>,
        input: Input,
        options: String,
        trace: GenerationTrace,
    ) -> Result<Self, Error> {
        model.check_task(Task::Generate)?;
        let input_bytes = match &input {
            Input::Chat(conversation) => conversation.heap_size(),
            Input::Prompt(segments) => segments.heap_size(),
        };
        let _input_memory = MemoryLease::of(scope.account(), input_bytes)?;
        let (admit, admitted) = oneshot::channel();
        let (sender, batches) = mpsc::unbounded_channel();
        let mut task = JoinSet::new();
        let account = scope.account().clone();
        let work = async move {
            // A send fails only if the handle was dropped, which ends this task too.
            match Pipeline::begin(scope, model, input, &options, trace).await {
                Ok(pipeline) => {
                    let _ = admit.send(Ok(()));
                    pipeline.run(|batch| drop(sender.send(batch))).await;
                }
                Err(error) => drop(admit.send(Err(error))),
            }
        };
        task.spawn(async move { account.throttle.run(work).await });
        admitted.await.map_err(|_| Error::interrupted())??;
        Ok(Self {
            batches,
            held: None,
            ended: false,
            _task: task,
        })
    }

    /// Ready with `true` when [`Generation::next`] has something, and `false` once it never will.
    pub(crate) fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        if !self.ended && self.held.is_none() {
            let batch = std::task::ready!(self.batches.poll_recv(context));
            self.held = Some(batch.unwrap_or_else(|| Err(Error::interrupted())));
        }
        Poll::Ready(!self.ended)
    }

    /// Waits for events, and returns all that are ready. An error comes after those before it.
    pub(crate) async fn next(&mut self) -> Result<Vec<Event>, Error> {
        std::future::poll_fn(|context| self.poll_ready(context)).await;
        let Some(batch) = self.held.take() else {
            return Ok(Vec::new());
        };
        let (mut events, _memory) = batch.inspect_err(|_| self.ended = true)?;
        while let Ok(batch) = self.batches.try_recv() {
            match batch {
                Ok((more, _memory)) => events.extend(more),
                Err(error) => self.held = Some(Err(error)),
            }
        }
        self.ended = matches!(events.last(), Some(Event::Finished(_)));
        Ok(events)
    }
}

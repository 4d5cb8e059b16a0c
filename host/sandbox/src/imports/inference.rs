//! The `inference` interface.

use std::task::Poll;

use sconce_models::Task;
use tokio::task::JoinSet;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::Fallible;
use crate::account::{HeapSize, MemoryLease};
use crate::bindings::inference::{Embedding, Event, Host, HostGeneration, Relevance};
use crate::bindings::types::{Conversation, Segment};
use crate::generation::{self, Generation, Input};
use crate::images;
use crate::instance::Guest;
use crate::model::SharedModel;
use crate::plugin::Pick;
use crate::trace::GenerationTrace;
use crate::{Error, GenerationKind, Guard, encoding};

/// How much of an unknown name an error repeats.
const MAX_QUOTED_CHARS: usize = 200;

type Model = Resource<SharedModel>;

impl Host for Guest {
    fn models(&mut self) -> Result<Vec<String>> {
        Ok(self.scope().models.descriptions())
    }

    fn open(&mut self, name: Option<String>) -> Fallible<Model> {
        let models = &self.scope().models;
        let found = match &name {
            Some(name) => models.find(name),
            None => models.iter().next(),
        };
        let found = found.cloned().ok_or_else(|| {
            let served = models.names().collect::<Vec<_>>().join(", ");
            let name: String = name
                .unwrap_or_default()
                .chars()
                .take(MAX_QUOTED_CHARS)
                .collect();
            let message = match served.as_str() {
                "" => "no model is loaded that this tenant may use".to_owned(),
                _ => format!("there is no model named `{name}`; this server has: {served}"),
            };
            Error::new(404, "model_not_found", message)
        });
        self.hand_over_handle(found)
    }

    async fn render(&mut self, model: Model, conversation: Conversation) -> Fallible<Vec<Segment>> {
        let (scope, model) = (self.scope().clone(), self.table.get(&model)?.clone());
        let _memory = match MemoryLease::of(scope.account(), conversation.heap_size()) {
            Ok(lease) => lease,
            Err(full) => return self.hand_over(Err(full.into())),
        };
        // In a task of its own, the template's time is not counted as this plugin's.
        let mut task = JoinSet::new();
        let trace = GenerationTrace::begin(&scope, GenerationKind::Render, &model);
        trace.conversation(&conversation);
        let in_task = trace.clone();
        task.spawn(async move {
            model.check_task(Task::Generate)?;
            let chain = scope.plugins.chain(model.name(), &Pick::default())?;
            in_task.chain(&chain);
            let templates = &chain.templates;
            let render = generation::render(&scope, &model, templates, &conversation, &in_task);
            scope.account().throttle.run(render).await
        });
        let rendered = task.join_next().await.and_then(|joined| joined.ok());
        let rendered = rendered.unwrap_or_else(|| Err(Error::interrupted()));
        trace.returned(&rendered);
        self.hand_over(rendered)
    }

    async fn chat(
        &mut self,
        model: Model,
        conversation: Conversation,
        options: String,
    ) -> Fallible<Resource<Generation>> {
        self.generate(model, Input::Chat(conversation), options)
            .await
    }

    async fn complete(
        &mut self,
        model: Model,
        prompt: Vec<Segment>,
        options: String,
    ) -> Fallible<Resource<Generation>> {
        self.generate(model, Input::Prompt(prompt), options).await
    }

    async fn attach(&mut self, bytes: Vec<u8>) -> Fallible<u32> {
        let scope = self.scope().clone();
        let attached = images::attach(&scope, bytes).await;
        self.hand_over(attached)
    }

    async fn attach_url(&mut self, url: String) -> Fallible<u32> {
        let scope = self.scope().clone();
        let attached = images::attach_url(&scope, url).await;
        self.hand_over(attached)
    }

    async fn ready(&mut self, generations: Vec<Resource<Generation>>) -> Result<Option<u32>> {
        std::future::poll_fn(|context| {
            let mut outcome = Poll::Ready(Ok(None));
            for (index, generation) in (0..).zip(&generations) {
                match self.table.get_mut(generation)?.poll_ready(context) {
                    Poll::Ready(true) => return Poll::Ready(Ok(Some(index))),
                    Poll::Ready(false) => {}
                    Poll::Pending => outcome = Poll::Pending,
                }
            }
            outcome
        })
        .await
    }

    async fn embed(
        &mut self,
        model: Model,
        inputs: Vec<Vec<Segment>>,
        options: String,
    ) -> Fallible<Vec<Embedding>> {
        let (scope, model) = (self.scope().clone(), self.table.get(&model)?.clone());
        let trace = GenerationTrace::begin(&scope, GenerationKind::Embed, &model);
        trace.options(&options);
        let embeddings = encoding::embed(&scope, &model, inputs, &options, &trace).await;
        trace.returned(&embeddings);
        self.hand_over_outputs(embeddings)
    }

    async fn rank(
        &mut self,
        model: Model,
        query: String,
        documents: Vec<String>,
        options: String,
    ) -> Fallible<Vec<Relevance>> {
        let (scope, model) = (self.scope().clone(), self.table.get(&model)?.clone());
        let trace = GenerationTrace::begin(&scope, GenerationKind::Rank, &model);
        trace.options(&options);
        let scores = encoding::rank(&scope, &model, query, documents, &options, &trace).await;
        trace.returned(&scores);
        self.hand_over_outputs(scores)
    }
}

impl Guest {
    /// Each earns back computing time, as a token does.
    fn hand_over_outputs<T>(&self, outputs: Result<Vec<T>, Error>) -> Fallible<Vec<T>> {
        let count = outputs.as_ref().map_or(0, Vec::len);
        self.warden.meter.credit_tokens(count);
        self.hand_over(outputs)
    }

    async fn generate(
        &mut self,
        model: Model,
        input: Input,
        options: String,
    ) -> Fallible<Resource<Generation>> {
        let limit = self.scope().sandbox.limits.generations;
        if self.generations >= limit {
            self.warden.note(Guard::Generations);
            return Ok(Err(Error::invalid(format!(
                "a request may run at most {limit} generations at once"
            ))));
        }
        let model = self.table.get(&model)?.clone();
        let trace = input.trace(self.scope(), &model);
        trace.options(&options);
        let starting =
            Generation::start(self.scope().clone(), model, input, options, trace.clone());
        let started = starting.await.inspect_err(|error| trace.failed(error));
        self.generations += usize::from(started.is_ok());
        self.hand_over_handle(started)
    }
}

impl HostGeneration for Guest {
    async fn next(&mut self, generation: Resource<Generation>) -> Fallible<Vec<Event>> {
        let events = self.table.get_mut(&generation)?.next().await;
        self.warden
            .meter
            .credit_tokens(events.as_ref().map_or(0, Vec::len));
        self.hand_over(events)
    }

    fn drop(&mut self, generation: Resource<Generation>) -> Result<()> {
        self.table.delete(generation)?;
        self.generations -= 1;
        Ok(())
    }
}

//! The `inference` interface.

use std::task::Poll;

use tokio::task::JoinSet;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::Fallible;
use crate::Error;
use crate::bindings::inference::{Event, Host, HostGeneration};
use crate::bindings::types::{Conversation, Segment};
use crate::generation::{self, Generation, Input};
use crate::instance::Guest;
use crate::model::SharedModel;

/// How much of an unknown name an error repeats.
const MAX_QUOTED_CHARS: usize = 200;

type Model = Resource<SharedModel>;

impl Host for Guest {
    fn models(&mut self) -> Result<Vec<String>> {
        let models = self.scope.models.iter();
        Ok(models.map(|model| model.description.clone()).collect())
    }

    fn open(&mut self, name: Option<String>) -> Fallible<Model> {
        let models = &self.scope.models;
        let wanted = |model: &&SharedModel| name.as_ref().is_none_or(|name| name == model.name());
        if let Some(model) = models.iter().find(wanted) {
            return Ok(Ok(self.table.push(model.clone())?));
        }
        let name: String = name
            .unwrap_or_default()
            .chars()
            .take(MAX_QUOTED_CHARS)
            .collect();
        let served: Vec<_> = models.iter().map(|model| model.name()).collect();
        let message = format!(
            "there is no model named `{name}`; this server has: {}",
            served.join(", ")
        );
        Ok(Err(Error::new(404, "model_not_found", message)))
    }

    async fn render(&mut self, model: Model, conversation: Conversation) -> Fallible<Vec<Segment>> {
        let (scope, model) = (self.scope.clone(), self.table.get(&model)?.clone());
        // In a task of its own, the template's time is not counted as this plugin's.
        let mut task = JoinSet::new();
        task.spawn(async move { generation::render(&scope, &model, &conversation).await });
        let rendered = task.join_next().await.and_then(|joined| joined.ok());
        Ok(rendered.unwrap_or_else(|| Err(Error::interrupted())))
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
}

impl Guest {
    async fn generate(
        &mut self,
        model: Model,
        input: Input,
        options: String,
    ) -> Fallible<Resource<Generation>> {
        let limit = self.scope.sandbox.limits.generations;
        if self.generations >= limit {
            return Ok(Err(Error::invalid(format!(
                "a request may run at most {limit} generations at once"
            ))));
        }
        let model = self.table.get(&model)?.clone();
        match Generation::start(self.scope.clone(), model, input, options).await {
            Ok(generation) => {
                self.generations += 1;
                Ok(Ok(self.table.push(generation)?))
            }
            Err(error) => Ok(Err(error)),
        }
    }
}

impl HostGeneration for Guest {
    async fn next(&mut self, generation: Resource<Generation>) -> Fallible<Vec<Event>> {
        let events = self.table.get_mut(&generation)?.next().await;
        self.meter
            .credit_tokens(events.as_ref().map_or(0, Vec::len));
        Ok(events)
    }

    fn drop(&mut self, generation: Resource<Generation>) -> Result<()> {
        self.table.delete(generation)?;
        self.generations -= 1;
        Ok(())
    }
}

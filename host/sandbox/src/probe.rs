//! Finds at load time the faults that would otherwise fail every request.

use std::slice;
use std::sync::Arc;
use std::time::Duration;

use sconce_models::Task;

use crate::bindings::types::{Conversation, Message, Part};
use crate::bindings::{filters, handler, policies, renderer};
use crate::instance::Instance;
use crate::plugin::{Chain, Pick};
use crate::trace::GenerationTrace;
use crate::{Error, Guard, Kind, LoadError, Plugin, Scope, ServedModel, generation};

/// The CPU limit stops a plugin that loops, and this one that sleeps.
const PROBE_TIME: Duration = Duration::from_secs(60);

/// Renders a short conversation for one model, with the scope's templates.
pub async fn probe_model(scope: &Arc<Scope>, model: &Arc<ServedModel>) -> Result<(), LoadError> {
    if !model.can(Task::Generate) {
        return Ok(());
    }
    within_limits(scope, render_as_bound(scope, model)).await
}

/// Starts a plugin that need not be in the scope's set. A template then renders a short
/// conversation for each model, and a sampler or a formatter begins a turn.
pub async fn trial(scope: &Arc<Scope>, candidate: &Arc<Plugin>) -> Result<(), LoadError> {
    within_limits(scope, async {
        start(scope, candidate).await?;
        let alone = slice::from_ref(candidate);
        let generates = |model: &&Arc<ServedModel>| model.can(Task::Generate);
        for model in scope.models.iter().filter(generates) {
            let mut chain = Chain::default();
            match candidate.manifest().kind {
                Kind::Api => break,
                Kind::Template => render(scope, model, alone).await?,
                Kind::Sampler => chain.samplers = alone.to_vec(),
                Kind::Formatter => chain.formatters = alone.to_vec(),
            }
            let begun = generation::rehearse(scope, model, &chain).await;
            if let Some(error) = begun.err().filter(|error| error.status >= 500) {
                return Err(failure("in a trial run,", &error));
            }
        }
        Ok(())
    })
    .await
}

async fn within_limits(
    scope: &Scope,
    checks: impl Future<Output = Result<(), LoadError>>,
) -> Result<(), LoadError> {
    let checks = scope.account().throttle.run(checks);
    let outcome = tokio::time::timeout(PROBE_TIME, checks).await;
    outcome.map_err(|_| {
        LoadError::new(format!(
            "the plugins did not finish their trial run in {PROBE_TIME:?}"
        ))
        .stopped_by(Some(Guard::Timeout))
    })?
}

async fn start(scope: &Arc<Scope>, plugin: &Arc<Plugin>) -> Result<(), LoadError> {
    let error = match plugin.manifest().kind {
        Kind::Api => Instance::<handler::Guest>::start(scope, plugin).await.err(),
        Kind::Template => Instance::<renderer::Guest>::start(scope, plugin)
            .await
            .err(),
        Kind::Sampler => Instance::<policies::Guest>::start(scope, plugin)
            .await
            .err(),
        Kind::Formatter => Instance::<filters::Guest>::start(scope, plugin).await.err(),
    };
    error.map_or(Ok(()), |error| Err(failure("at start-up,", &error)))
}

async fn render_as_bound(scope: &Arc<Scope>, model: &Arc<ServedModel>) -> Result<(), LoadError> {
    match scope.plugins.chain(model.name(), &Pick::default()) {
        Ok(chain) => render(scope, model, &chain.templates).await,
        // A required plugin is missing. Requests say so, and the server must run for it to be added.
        Err(_) => Ok(()),
    }
}

async fn render(
    scope: &Arc<Scope>,
    model: &Arc<ServedModel>,
    templates: &[Arc<Plugin>],
) -> Result<(), LoadError> {
    let conversation = Conversation {
        messages: vec![Message {
            role: "user".to_owned(),
            parts: vec![Part::Text("Hello".to_owned())],
            extra: "{}".to_owned(),
        }],
        tools: Vec::new(),
        variables: "{}".to_owned(),
    };
    let untraced = GenerationTrace::default();
    let rendered = generation::render(scope, model, templates, &conversation, &untraced);
    let Err(error) = rendered.await else {
        return Ok(());
    };
    if error.status >= 500 {
        let context = format!("the chat template of {} is broken:", model.name());
        return Err(failure(&context, &error));
    }
    // The conversation is our own, so the message holds nothing of a user's.
    let cause = error.message.as_str();
    tracing::warn!(model = model.name(), cause, "a trial chat was refused");
    Ok(())
}

fn failure(context: &str, error: &Error) -> LoadError {
    LoadError::new(format!("{context} {}", error.message)).stopped_by(error.guard())
}

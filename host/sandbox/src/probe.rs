//! Finds at load time the faults that would otherwise fail every request.

use std::sync::Arc;
use std::time::Duration;

use crate::bindings::types::{Conversation, Message, Part};
use crate::instance::Instance;
use crate::{LoadError, Scope, generation};

/// The CPU limit stops a plugin that loops, and this one that sleeps.
const PROBE_TIME: Duration = Duration::from_secs(60);

/// Starts each of the scope's plugins once, and renders a short conversation for each model.
pub async fn probe(scope: &Arc<Scope>) -> Result<(), LoadError> {
    let checks = async {
        check_plugins(scope).await?;
        check_templates(scope).await
    };
    tokio::time::timeout(PROBE_TIME, checks)
        .await
        .map_err(|_| {
            LoadError(format!(
                "the plugins did not finish their trial run in {PROBE_TIME:?}"
            ))
        })?
}

async fn check_plugins(scope: &Arc<Scope>) -> Result<(), LoadError> {
    let plugins = &scope.plugins;
    let trials = async {
        for plugin in &plugins.apis {
            Instance::start(scope, plugin).await?;
        }
        for plugin in &plugins.templates {
            Instance::start(scope, plugin).await?;
        }
        for plugin in &plugins.samplers {
            Instance::start(scope, plugin).await?;
        }
        for plugin in &plugins.formatters {
            Instance::start(scope, plugin).await?;
        }
        Ok(())
    };
    let outcome: Result<(), crate::Error> = trials.await;
    outcome.map_err(|error| LoadError(format!("at start-up, {}", error.message)))
}

async fn check_templates(scope: &Arc<Scope>) -> Result<(), LoadError> {
    let conversation = Conversation {
        messages: vec![Message {
            role: "user".to_owned(),
            parts: vec![Part::Text("Hello".to_owned())],
            extra: "{}".to_owned(),
        }],
        tools: Vec::new(),
        variables: "{}".to_owned(),
    };
    for model in scope.models.iter() {
        let Err(error) = generation::render(scope, model, &conversation).await else {
            continue;
        };
        if error.status >= 500 {
            return Err(LoadError(format!(
                "the chat template of {} is broken: {}",
                model.name(),
                error.message
            )));
        }
        // The conversation is our own, so the message holds nothing of a user's.
        let cause = error.message.as_str();
        tracing::warn!(model = model.name(), cause, "a trial chat was refused");
    }
    Ok(())
}

//! From a conversation to a prompt.

use std::sync::Arc;

use crate::bindings::renderer;
use crate::bindings::types::{Conversation, Part, Segment};
use crate::images::check_readable;
use crate::instance::{Instance, borrow};
use crate::trace::GenerationTrace;
use crate::{Error, Guard, Plugin, Scope, ServedModel};

/// Asks each template in turn, until one serves the model.
pub(crate) async fn render(
    scope: &Arc<Scope>,
    model: &Arc<ServedModel>,
    templates: &[Arc<Plugin>],
    conversation: &Conversation,
    trace: &GenerationTrace,
) -> Result<Vec<Segment>, Error> {
    for part in conversation
        .messages
        .iter()
        .flat_map(|message| &message.parts)
    {
        if let Part::Media(media) = part {
            check_readable(scope, model, *media)?;
        }
    }
    for template in templates {
        let mut instance = Instance::<renderer::Guest>::start_for(scope, template, trace).await?;
        let handle = instance.keep(model.clone())?;
        let (store, warden) = (&mut instance.store, &instance.warden);
        let call = instance
            .functions
            .call_render(store, borrow(&handle), conversation);
        if let Some(prompt) = warden.run_fallible(call).await? {
            trace.segments(Some(template), &prompt);
            check(scope, model, &prompt)
                .map_err(|error| warden.blame(Guard::Contract, &error.message))?;
            return Ok(prompt);
        }
    }
    let message = format!(
        "no template plugin serves the model {}, so it cannot chat; \
         use a model that has a chat template, or add a template plugin",
        model.name()
    );
    Err(Error::new(400, "no_template", message))
}

/// What is wrong here is the template's fault, and would look like the client's later.
fn check(scope: &Scope, model: &ServedModel, prompt: &[Segment]) -> Result<(), Error> {
    prompt.iter().try_for_each(|segment| match segment {
        Segment::Tokens(tokens) => tokens
            .iter()
            .try_for_each(|&token| model.token_bytes(token).map(drop)),
        Segment::Media(media) => check_readable(scope, model, *media),
        Segment::Markup(_) | Segment::Text(_) => Ok(()),
    })
}

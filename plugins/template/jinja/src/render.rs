//! From a conversation to segments.

use std::cell::LazyCell;
use std::ops::Range;

use minijinja::ErrorKind;
use sconce_sdk::{Conversation, Error, Object, Result, Segment, Value};

use crate::context::{self, ROLES};
use crate::disguise::Words;
use crate::environment;
use crate::markers::{Markers, Taken};

/// Put after the last message to find its end. The space shows whether the template trims.
const CONTINUE_HERE: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// A template, with what it needs to know of its model.
pub struct ChatTemplate {
    pub source: String,
    /// Variables such as `bos_token`.
    pub special_tokens: Object,
    pub markers: Vec<String>,
    /// The markers that count as such in an assistant's messages, since templates split on them.
    pub reasoning_markers: Vec<String>,
    pub now_ms: u64,
}

impl ChatTemplate {
    /// The prompt. Its `markup` segments are the template's own markers, and all else is `text`.
    pub fn render(&self, conversation: Conversation) -> Result<Vec<Segment>> {
        let words = Words::of(&self.source);
        let mut context = context::build(conversation, words.has("developer"))?;
        let continues = tag_last_message(&mut context);

        let mut markers = self.markers_beside(&context)?;
        let source = markers.sign(&environment::prepare(&self.source), cannot_be_code)?;
        self.sign_reasoning(&mut context, &mut markers)?;
        for (name, token) in &self.special_tokens {
            let signed = token
                .as_str()
                .map(|token| markers.sign(token, |_| true))
                .transpose()?;
            context.insert(name.clone(), signed.into());
        }

        let environment = environment::new(self.now_ms, markers.sentinels());
        let template = environment
            .template_from_str(&source)
            .map_err(|e| reword(&e, &markers))?;
        let render = |convert: &dyn Fn(&str) -> minijinja::Value| {
            let variables = context.iter().map(|(name, value)| {
                let convert = if self.special_tokens.contains_key(name) {
                    &|text: &str| text.into()
                } else {
                    convert
                };
                (name.as_str(), context::to_jinja(value, convert))
            });
            template.render(minijinja::Value::from_pairs(variables))
        };

        let signed = render(&|text| text.into()).map_err(|error| reword(&error, &markers))?;
        let (mut prompt, mut places) = markers.unsign(&signed);
        if markers.find(&signed).next().is_some()
            && let Ok(disguised) = render(&|text| words.disguise(text, &markers).into())
        {
            let (disguised, _) = markers.unsign(&disguised);
            let built = markers
                .find(&disguised)
                .filter(|(at, marker)| prompt.get(at.clone()) == Some(marker));
            places.extend(built.map(|(at, _)| at));
        }

        refuse_dropped_roles(&mut context, &words, &prompt)?;
        if continues {
            prompt.truncate(end_of_last_message(&prompt)?);
        }
        Ok(segments(&prompt, places))
    }

    fn markers_beside(&self, context: &Object) -> Result<Markers<'_>> {
        let mut taken = Taken::default();
        taken.note(&self.source);
        self.markers.iter().for_each(|marker| taken.note(marker));
        for value in context.values().chain(self.special_tokens.values()) {
            context::each_string(value, &mut |text| taken.note(text));
        }
        Markers::new(&self.markers, taken)
    }

    fn sign_reasoning(&self, context: &mut Object, markers: &mut Markers) -> Result<()> {
        let is_reasoning =
            |marker: &str| self.reasoning_markers.iter().any(|known| known == marker);
        for message in context::messages(context).filter(|message| message["role"] == "assistant") {
            if let Value::String(content) = &mut message["content"] {
                *content = markers.sign(content, is_reasoning)?;
            }
        }
        Ok(())
    }
}

/// Whether a marker can be signed in a template's source. The few that could be Jinja's own syntax,
/// such as a run of spaces, are found afterwards like those that the template builds.
fn cannot_be_code(marker: &str) -> bool {
    marker.starts_with(|first: char| matches!(first, '<' | '[') || !first.is_ascii())
        && marker.contains(char::is_alphabetic)
}

/// Many templates skip a role that they do not know, and the model would never see the message.
fn refuse_dropped_roles(context: &mut Object, words: &Words, prompt: &str) -> Result<()> {
    // Each search reads the whole prompt, so their number is limited.
    const MAX_OTHER_ROLES: usize = 64;
    let mut seen = Vec::new();
    // A template may change the case of a role.
    let prompt = LazyCell::new(|| prompt.to_lowercase());
    for (index, message) in context::messages(context).enumerate() {
        let role = message["role"].as_str().unwrap_or_default();
        if ROLES.contains(&role) || words.has(role) || seen.contains(&role) {
            continue;
        }
        seen.push(role);
        let complaint = if seen.len() > MAX_OTHER_ROLES {
            format!("is past the limit of {MAX_OTHER_ROLES} different roles")
        } else if !prompt.contains(&role.trim().to_lowercase()) {
            "is not a role that the model's chat template has".to_owned()
        } else {
            continue;
        };
        return Err(Error::invalid_param(
            &format!("messages[{index}].role"),
            &complaint,
        ));
    }
    Ok(())
}

/// Returns whether the last message is to be continued, and if so tags its end.
fn tag_last_message(context: &mut Object) -> bool {
    let continues = context.get("continue_final_message") == Some(&Value::Bool(true));
    if continues
        && let Some(last) = context::messages(context).next_back()
        && let Value::String(content) = &mut last["content"]
    {
        content.push_str(CONTINUE_HERE);
    }
    continues
}

fn end_of_last_message(prompt: &str) -> Result<usize> {
    let Some(end) = prompt.rfind(CONTINUE_HERE.trim_end()) else {
        let complaint = "cannot be honoured: the model's chat template leaves that message out";
        return Err(Error::invalid_param("continue_final_message", complaint));
    };
    Ok(if prompt[end..].starts_with(CONTINUE_HERE) {
        end
    } else {
        prompt[..end].trim_end().len()
    })
}

fn segments(prompt: &str, mut markers: Vec<Range<usize>>) -> Vec<Segment> {
    markers.sort_by_key(|marker| marker.start);
    let (mut segments, mut done) = (Vec::new(), 0);
    for marker in markers {
        if marker.start < done || marker.end > prompt.len() {
            continue;
        }
        if marker.start > done {
            segments.push(Segment::Text(prompt[done..marker.start].to_owned()));
        }
        done = marker.end;
        segments.push(Segment::Markup(prompt[marker].to_owned()));
    }
    if done < prompt.len() {
        segments.push(Segment::Text(prompt[done..].to_owned()));
    }
    segments
}

/// A template that no conversation could get through is a 500. One that fails on this one is a 400.
fn reword(error: &minijinja::Error, markers: &Markers) -> Error {
    use ErrorKind::{BadEscape, SyntaxError, UnknownFilter, UnknownFunction, UnknownTest};

    let (detail, _) = markers.unsign(error.detail().unwrap_or_default());
    if environment::was_raised(error) {
        return Error::invalid(format!(
            "the model's chat template refused the conversation: {detail}"
        ));
    }
    let detail = if detail.is_empty() {
        detail
    } else {
        format!(": {detail}")
    };
    let cause = format!(
        "{}{detail} (line {})",
        error.kind(),
        error.line().unwrap_or(1)
    );
    match error.kind() {
        SyntaxError | BadEscape | UnknownFilter | UnknownFunction | UnknownTest => {
            Error::internal(format!(
                "the template cannot be read: {cause}; the setting `jinja.template` replaces it"
            ))
        }
        _ => Error::invalid(format!(
            "the model's chat template cannot render the conversation: {cause}"
        )),
    }
}

//! From a conversation to segments.

use std::cell::LazyCell;
use std::ops::Range;

use minijinja::ErrorKind;
use sconce_sdk::{Conversation, Error, Object, Result, Segment, Value};

use crate::context::{self, ROLES};
use crate::disguise::Words;
use crate::environment;
use crate::history::{self, ToolUse};
use crate::images::{self, Images};
use crate::markers::{Markers, Taken};
use crate::repairs::{self, REPAIRS};

/// Put after the last message to find its end. The space shows whether the template trims.
const CONTINUE_HERE: &str = "CONTINUE_FINAL_MESSAGE_TAG ";

/// How a client's strings reach the template.
type Convert<'a> = &'a dyn Fn(&str) -> minijinja::Value;

/// A template, with what it needs to know of its model.
pub struct ChatTemplate {
    pub source: String,
    /// Variables such as `bos_token`.
    pub special_tokens: Object,
    pub markers: Vec<String>,
    /// The markers that count as such in an assistant's messages, since templates split on them.
    pub reasoning_markers: Vec<String>,
    pub tool_use: ToolUse,
    /// What stands for an image in a prompt, if the model reads them.
    pub image_placeholder: Option<String>,
    pub now_ms: u64,
}

impl ChatTemplate {
    /// The prompt. Its `markup` segments are the template's own markers, and all else is `text`.
    pub fn render(&self, conversation: Conversation) -> Result<Vec<Segment>> {
        let words = Words::of(&self.source);
        let images = Images::of(&conversation, self.image_placeholder.as_ref())?;
        let mut context = context::build(conversation, words.has("developer"))?;

        let mut markers = self.markers_beside(&context, images.placeholder)?;
        let is_placeholder = |marker: &str| images.placeholder.is_some_and(|known| known == marker);
        let source = markers.sign(&environment::prepare(&self.source), |marker| {
            cannot_be_code(marker) || is_placeholder(marker)
        })?;
        let placeholder = images.placeholder.map(|text| markers.sign(text, |_| true));
        let placeholder = placeholder.transpose()?;
        images::join(&mut context, placeholder.as_deref());
        self.sign_reasoning(&mut context, &mut markers)?;
        let is_taught = history::adapt(&mut context, self.tool_use, &words, &mut markers)?;
        let continues = tag_last_message(&mut context);
        let mut special_tokens = Object::new();
        for (name, token) in &self.special_tokens {
            let signed = token
                .as_str()
                .map(|token| markers.sign(token, |_| true))
                .transpose()?;
            special_tokens.insert(name.clone(), signed.into());
        }

        let environment = environment::new(self.now_ms, markers.sentinels());
        let template = environment
            .template_from_str(&source)
            .map_err(|e| reword(&e, &markers))?;
        let render_as_given = |context: &Object, convert: Convert| {
            let given = context.iter().map(|(name, value)| (name, value, convert));
            let as_it_is: Convert = &|text| text.into();
            let own = special_tokens
                .iter()
                .map(|(name, value)| (name, value, as_it_is));
            let variables = given
                .chain(own)
                .map(|(name, value, convert)| (name.as_str(), context::to_jinja(value, convert)));
            template.render(minijinja::Value::from_pairs(variables))
        };
        let form = images::Form::find(placeholder, &words, |probe| {
            render_as_given(probe, &|text| text.into()).unwrap_or_default()
        });
        let render =
            |context: &Object, convert: Convert| render_as_given(&form.apply(context), convert);

        let mut outcome = render(&context, &|text| text.into());
        let is_whole = |outcome: &Result<String, _>, context: &mut Object| matches!(outcome, Ok(prompt) if repairs::shows_system(prompt, context, is_taught));
        if self.tool_use != ToolUse::AsGiven && !is_whole(&outcome, &mut context) {
            let mut repaired = context.clone();
            for repair in REPAIRS {
                if !repair(&mut repaired) {
                    continue;
                }
                let second = render(&repaired, &|text| text.into());
                if is_whole(&second, &mut repaired) {
                    (outcome, context) = (second, repaired);
                    break;
                }
            }
        }
        let signed = outcome.map_err(|error| reword(&error, &markers))?;

        let (mut prompt, mut places) = markers.unsign(&signed);
        if markers.find(&signed).next().is_some()
            && let Ok(disguised) = render(&context, &|text| words.disguise(text, &markers).into())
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
        images.place(segments(&prompt, places))
    }

    /// The model's markers, and the placeholder for images, which need not be one.
    fn markers_beside<'a>(
        &'a self,
        context: &Object,
        placeholder: Option<&'a String>,
    ) -> Result<Markers<'a>> {
        let mut taken = Taken::default();
        taken.note(&self.source);
        self.markers.iter().for_each(|marker| taken.note(marker));
        for value in context.values().chain(self.special_tokens.values()) {
            context::each_string(value, &mut |text| taken.note(text));
        }
        Markers::new(self.markers.iter().chain(placeholder), taken)
    }

    fn sign_reasoning(&self, context: &mut Object, markers: &mut Markers) -> Result<()> {
        let is_reasoning =
            |marker: &str| self.reasoning_markers.iter().any(|known| known == marker);
        for message in context::messages(context)
            .iter_mut()
            .filter(|message| message["role"] == "assistant")
        {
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
    for (index, message) in context::messages(context).iter().enumerate() {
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
        && let Some(last) = context::messages(context).last_mut()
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
        SyntaxError | BadEscape | UnknownFilter | UnknownFunction | UnknownTest => Error::internal(
            format!("the template cannot be read: {cause}; `--chat-template` replaces it"),
        ),
        _ => Error::invalid(format!(
            "the model's chat template cannot render the conversation: {cause}"
        )),
    }
}

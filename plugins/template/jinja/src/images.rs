//! Images, and content as a list of parts.
//!
//! While the messages are worked on, an image is its signed placeholder in a string. The template
//! gets them in the form that it reads, and each placeholder that it writes becomes the next image.

use std::borrow::Cow;

use sconce_sdk::{Conversation, Error, Media, Object, Part, Result, Segment, Value, json};

use crate::context;
use crate::disguise::Words;

/// A conversation's images.
pub struct Images<'a> {
    media: Vec<Media>,
    /// `None` if there are no images.
    pub placeholder: Option<&'a String>,
}

impl<'a> Images<'a> {
    pub fn of(conversation: &Conversation, placeholder: Option<&'a String>) -> Result<Self> {
        let parts = conversation
            .messages
            .iter()
            .flat_map(|message| &message.parts);
        let image = |part: &Part| match part {
            Part::Media(media) => Some(*media),
            _ => None,
        };
        let media: Vec<Media> = parts.filter_map(image).collect();
        let placeholder = placeholder.filter(|text| !media.is_empty() && !text.is_empty());
        if placeholder.is_none() && !media.is_empty() {
            return Err(Error::invalid(
                "the model reads no images; leave them out, or use a vision model",
            ));
        }
        Ok(Self { media, placeholder })
    }

    /// Puts the images where the template wrote their placeholders.
    pub fn place(&self, mut prompt: Vec<Segment>) -> Result<Vec<Segment>> {
        let is_place = |segment: &&mut Segment| matches!(segment, Segment::Markup(markup) if Some(markup) == self.placeholder);
        let places: Vec<_> = prompt.iter_mut().filter(is_place).collect();
        if places.len() != self.media.len() {
            return Err(Error::invalid(format!(
                "the model's chat template shows {} images where the conversation has {}; \
                 put each in a user's message",
                places.len(),
                self.media.len()
            )));
        }
        for (place, &media) in places.into_iter().zip(&self.media) {
            *place = Segment::Media(media);
        }
        Ok(prompt)
    }
}

/// Joins the texts that images stand between.
pub fn join(context: &mut Object, placeholder: Option<&str>) {
    for message in context::messages(context) {
        if let (Value::Array(texts), Some(placeholder)) = (&message["content"], placeholder) {
            let texts: Vec<&str> = texts.iter().filter_map(Value::as_str).collect();
            message["content"] = texts.join(placeholder).into();
        }
    }
}

/// How a template reads a message's content.
pub struct Form {
    /// Signed.
    placeholder: Option<String>,
    text_needs_parts: bool,
    images_are_parts: bool,
}

impl Form {
    /// Finds out by trying. `render` gives nothing where the template fails.
    pub fn find(
        placeholder: Option<String>,
        words: &Words,
        render: impl Fn(&Object) -> String,
    ) -> Self {
        const PROBE: &str = "424242";

        let shows = |content: Value, wanted: &str| {
            let messages = json!([{"role": "user", "content": content}]);
            render(&Object::from_iter([("messages".to_owned(), messages)])).contains(wanted)
        };
        let text = json!({"type": "text", "text": PROBE});
        let shows_image =
            |placeholder: &String| shows(json!([{"type": "image"}, text]), placeholder);
        Self {
            text_needs_parts: words.has("text")
                && !shows(PROBE.into(), PROBE)
                && shows(json!([text]), PROBE),
            images_are_parts: placeholder.as_ref().is_some_and(shows_image),
            placeholder,
        }
    }

    /// A context with its content in this form.
    pub fn apply<'a>(&self, context: &'a Object) -> Cow<'a, Object> {
        if self.placeholder.is_none() && !self.text_needs_parts {
            return Cow::Borrowed(context);
        }
        let mut context = context.clone();
        for message in context::messages(&mut context) {
            message["content"] = self.content(context::content(message));
        }
        Cow::Owned(context)
    }

    fn content(&self, content: &str) -> Value {
        let text = |text: &str| json!({"type": "text", "text": text});
        let whole = |content: &str| match self.text_needs_parts {
            true => json!([text(content)]),
            false => content.into(),
        };
        let Some(placeholder) = self
            .placeholder
            .as_deref()
            .filter(|&known| content.contains(known))
        else {
            return whole(content);
        };
        let parts = content
            .split(placeholder)
            .flat_map(|text| [placeholder, text]);
        let parts = parts.skip(1).filter(|part| !part.is_empty());
        if !self.images_are_parts {
            // As the publishers of such models join them.
            return whole(&parts.collect::<Vec<_>>().join("\n"));
        }
        let part = |part| match part == placeholder {
            true => json!({"type": "image"}),
            false => text(part),
        };
        parts.map(part).collect()
    }
}

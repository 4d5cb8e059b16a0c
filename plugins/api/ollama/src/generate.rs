//! `POST /api/generate`.

use sconce_sdk::{
    Conversation, Fields, Media, Message, Model, Part, Response, Result, Segment, agents, inference,
};

use crate::ask::{self, Ask};
use crate::memory;
use crate::reply::{Shape, Writer};

/// The markers before the prefix, the suffix and the middle, as families of code models spell them.
const INFILL: [[&str; 3]; 3] = [
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
    ["<fim_prefix>", "<fim_suffix>", "<fim_middle>"],
    ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
];

pub fn serve(body: &Fields, response: &Response) -> Result<()> {
    let ask = Ask::read(body)?;
    let text = |key| body.string(key).map(Option::unwrap_or_default);
    let (prompt, suffix, system) = (text("prompt")?, text("suffix")?, text("system")?);
    let (images, earlier) = (ask::images(body)?, memory::read(body)?);
    if prompt.is_empty() && suffix.is_empty() && images.is_empty() {
        return Writer::new(&ask, Shape::Raw).send_loaded(body, response);
    }
    let is_raw = match text("template")?.replace(' ', "").as_str() {
        "" => body.boolean("raw")? == Some(true),
        "{{.Prompt}}" => true,
        _ => {
            let complaint = "is not supported: fill it in yourself, and send that with `raw`";
            return Err(body.error("template", complaint));
        }
    };

    let segments = if is_raw {
        if !system.is_empty() || !suffix.is_empty() || !earlier.is_empty() {
            return Err(body.error("raw", "cannot go with `system`, `suffix` or `context`"));
        }
        with_images(ask.model.raw_prompt(prompt)?, &images)
    } else if !suffix.is_empty() {
        let unable = || {
            body.error(
                "suffix",
                "needs a model that was trained to fill in a middle",
            )
        };
        let markers = infill_markers(&ask.model).ok_or_else(unable)?;
        let [before, between, after] = markers.map(|marker| Segment::Markup(marker.into()));
        let [prefix, suffix] = [prompt, suffix].map(|text| Segment::Text(text.into()));
        let start = Segment::Tokens(ask.model.start_tokens());
        with_images(vec![start, before, prefix, between, suffix, after], &images)
    } else {
        let mut conversation = conversation(earlier, system, images, prompt);
        let generation = ask.chat(&mut conversation)?;
        let context = memory::write(&conversation.messages);
        return Writer::new(&ask, Shape::Generate(context)).send(&generation, response);
    };
    let generation = ask.start(&[], |options| {
        inference::complete(&ask.model, &segments, options)
    })?;
    Writer::new(&ask, Shape::Raw).send(&generation, response)
}

/// The model's markers for filling in a middle, if it has any.
pub fn infill_markers(model: &Model) -> Option<[&'static str; 3]> {
    let markers = model.markers();
    let has = |text: &&str| markers.iter().any(|marker| marker.text == *text);
    INFILL.into_iter().find(|family| family.iter().all(has))
}

fn conversation(
    mut messages: Vec<Message>,
    system: &str,
    images: Vec<Media>,
    prompt: &str,
) -> Conversation {
    if !system.is_empty() {
        messages.retain(|message| message.role != "system");
        messages.insert(0, Message::text("system", system));
    }
    let parts = images.into_iter().map(Part::Media);
    let parts = parts.chain([Part::Text(prompt.to_owned())]);
    messages.push(Message::new("user", parts.collect()));
    Conversation::new(agents::steady(messages))
}

/// Puts each image where the markup says `[img-N]`, or else before the text.
fn with_images(mut segments: Vec<Segment>, images: &[Media]) -> Vec<Segment> {
    let mut front = usize::from(matches!(segments.first(), Some(Segment::Tokens(_))));
    for (number, &image) in images.iter().enumerate() {
        let tag = format!("[img-{number}]");
        let split = |(at, segment): (usize, &Segment)| {
            let Segment::Markup(text) = segment else {
                return None;
            };
            let (before, after) = text.split_once(&tag)?;
            Some((at, [before, after].map(|text| Segment::Markup(text.into()))))
        };
        if let Some((at, [before, after])) = segments.iter().enumerate().find_map(split) {
            segments.splice(at..=at, [before, Segment::Media(image), after]);
        } else {
            segments.insert(front, Segment::Media(image));
            front += 1;
        }
    }
    segments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn images_go_to_their_tags_or_after_the_start_tokens() {
        let (start, markup) = (Segment::Tokens(vec![1]), |text: &str| {
            Segment::Markup(text.into())
        });
        let placed = with_images(vec![start.clone(), markup("a[img-1]b")], &[7, 8, 9]);
        let [first, second, third] = [7, 8, 9].map(Segment::Media);
        assert_eq!(
            placed,
            [start, first, third, markup("a"), second, markup("b")]
        );
    }
}

//! The tokens that an encoder wants around a text, and between the texts of a pair.

use serde::Deserialize;
use serde_json::Value;

use super::Tokenizer;
use super::from_json::find;
use crate::error::{Problem, quoted};
use crate::{Input, Task};

/// The most tokens that a frame adds. Real ones add up to four.
const MAX_ADDED: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Token(u32),
    /// The first text or the second.
    Text(usize),
}

/// Slots in order, each with the type of its tokens.
type Frame = Vec<(Slot, u8)>;

pub(super) struct Framing {
    single: Frame,
    pair: Frame,
}

impl Default for Framing {
    fn default() -> Self {
        Self {
            single: vec![(Slot::Text(0), 0)],
            pair: vec![(Slot::Text(0), 0), (Slot::Text(1), 1)],
        }
    }
}

impl Framing {
    /// Reads the `post_processor` of `tokenizer.json`.
    pub fn from_json(stage: &Value, vocab_size: usize) -> Result<Self, Problem> {
        let ends = |processor: &Value| {
            let id = |key: &str| u32::deserialize(&processor[key][1]).map(Slot::Token);
            let ends = id("cls").and_then(|first| Ok((first, id("sep")?)));
            ends.map_err(|_| "its `post_processor` lacks the ids of `cls` and `sep`")
        };
        let (a, b) = (Slot::Text(0), Slot::Text(1));
        let framing = if let Some(template) = find(stage, "TemplateProcessing") {
            Self {
                single: frame_of(template, "single")?,
                pair: frame_of(template, "pair")?,
            }
        } else if let Some(processor) = find(stage, "BertProcessing") {
            let (cls, sep) = ends(processor)?;
            Self {
                single: vec![(cls, 0), (a, 0), (sep, 0)],
                pair: vec![(cls, 0), (a, 0), (sep, 0), (b, 1), (sep, 1)],
            }
        } else if let Some(processor) = find(stage, "RobertaProcessing") {
            let (cls, sep) = ends(processor)?;
            Self {
                single: vec![(cls, 0), (a, 0), (sep, 0)],
                pair: vec![(cls, 0), (a, 0), (sep, 0), (sep, 0), (b, 0), (sep, 0)],
            }
        } else {
            Self::default()
        };
        check(&framing.single, &[a], vocab_size)?;
        check(&framing.pair, &[a, b], vocab_size)?;
        Ok(framing)
    }
}

fn frame_of(template: &Value, key: &str) -> Result<Frame, Problem> {
    let mut frame = Frame::new();
    for item in template[key].as_array().into_iter().flatten() {
        let kind = |item: &Value| u8::deserialize(&item["type_id"]).unwrap_or(0);
        let (special, text) = (&item["SpecialToken"], &item["Sequence"]);
        match special["id"].as_str() {
            Some(name) => {
                let ids = Vec::<u32>::deserialize(&template["special_tokens"][name]["ids"]);
                let ids = ids.map_err(|_| {
                    format!("its `post_processor` gives no ids for {}", quoted(name))
                })?;
                frame.extend(ids.into_iter().map(|id| (Slot::Token(id), kind(special))));
            }
            None => frame.push((Slot::Text(usize::from(text["id"] == "B")), kind(text))),
        }
        if frame.len() > MAX_ADDED {
            return Err(format!(
                "its `post_processor` adds more than {MAX_ADDED} tokens"
            ));
        }
    }
    Ok(frame)
}

fn check(frame: &Frame, texts: &[Slot], vocab_size: usize) -> Result<(), Problem> {
    let is_token = |slot: &Slot| matches!(slot, Slot::Token(id) if (*id as usize) < vocab_size);
    let slots = frame.iter().map(|&(slot, _)| slot);
    match slots
        .filter(|slot| !is_token(slot))
        .eq(texts.iter().copied())
    {
        true => Ok(()),
        false => {
            Err("its `post_processor` is damaged, or names a token that the model lacks".into())
        }
    }
}

impl Tokenizer {
    /// A text to embed, cut to `most` tokens in all.
    pub fn frame_text(&self, text: &[u32], most: usize) -> Input {
        let frame = &self.framing.single;
        let room = most.saturating_sub(frame.len() - 1);
        fill(Task::Embed, frame, &[&text[..text.len().min(room)]])
    }

    /// A pair to rank, cut to `most` tokens in all. The longer text loses tokens first.
    pub fn frame_pair(&self, query: &[u32], document: &[u32], most: usize) -> Input {
        let frame = &self.framing.pair;
        let room = most.saturating_sub(frame.len() - 2);
        let shorter = query.len().min(document.len()).min(room / 2);
        let longer = query.len().max(document.len()).min(room - shorter);
        let texts = match query.len() <= document.len() {
            true => [&query[..shorter], &document[..longer]],
            false => [&query[..longer], &document[..shorter]],
        };
        fill(Task::Rank, frame, &texts)
    }
}

fn fill(task: Task, frame: &Frame, texts: &[&[u32]]) -> Input {
    let (mut tokens, mut types) = (Vec::new(), Vec::new());
    for &(slot, kind) in frame {
        match slot {
            Slot::Token(token) => tokens.push(token),
            Slot::Text(index) => tokens.extend_from_slice(texts[index]),
        }
        types.resize(tokens.len(), kind);
    }
    Input {
        task,
        tokens,
        types,
    }
}

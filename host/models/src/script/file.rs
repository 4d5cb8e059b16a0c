//! The script's JSON form, and the vocabulary that it implies.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use serde_json::{Map, Value};

use super::images::{IMAGE_MARKER, ScriptedImages};
use crate::Task;
use crate::checkpoint::{MAX_CONTEXT_LENGTH, MAX_VOCAB_SIZE};
use crate::error::{Problem, quoted};
use crate::fields::Fields;

/// The first marker, which comes after the 256 bytes.
pub(super) const END_TOKEN: u32 = 256;

const MAX_STEP_MS: f64 = 3_600_000.0;
const MAX_EMBEDDING_LENGTH: usize = 1 << 14;

pub(super) struct Script {
    pub name: Option<String>,
    pub context_length: usize,
    pub tasks: Vec<Task>,
    pub embedding_length: usize,
    pub chat_template: Option<String>,
    pub generation_config: Map<String, Value>,
    pub step_time: Duration,
    /// Never empty.
    pub markers: Vec<String>,
    /// The tokens that come after the markers.
    pub pieces: Vec<Vec<u8>>,
    pub replies: Vec<Reply>,
    pub images: Option<ScriptedImages>,
}

pub(super) struct Reply {
    /// Text that the prompt must contain. Every prompt contains the empty one.
    pub when: String,
    pub steps: Vec<Step>,
    pub echo: bool,
    pub repeat: bool,
}

/// The logits for one token of a reply.
pub(super) enum Step {
    /// These tokens have these logits, and the rest are unlikely.
    Logits(Vec<(u32, f32)>),
    /// Every token has this logit.
    Fill(f32),
}

impl Step {
    fn certain(token: u32) -> Self {
        Self::Logits(vec![(token, 0.0)])
    }
}

impl Script {
    pub fn parse(fields: &Fields) -> Result<Self, Problem> {
        let mut markers: Vec<String> = fields
            .get("markers")?
            .unwrap_or_else(|| vec!["<|end|>".to_owned()]);
        let distinct: HashSet<&str> = markers.iter().map(String::as_str).collect();
        if markers.is_empty() || distinct.len() < markers.len() || distinct.contains("") {
            return Err(
                "`markers` must list one or more strings, all different and none empty".into(),
            );
        }
        let tasks = fields.get("tasks")?.unwrap_or_else(|| vec![Task::Generate]);
        if tasks.is_empty() {
            return Err("`tasks` must list one or more of generate, embed and rank".into());
        }
        let step_ms = fields.get("step_ms")?.unwrap_or(0.0);
        if !(0.0..=MAX_STEP_MS).contains(&step_ms) {
            return Err(format!(
                "`step_ms` is {step_ms}, and must be from 0 to {MAX_STEP_MS}"
            ));
        }

        let step_time = Duration::from_secs_f64(step_ms / 1000.0);
        let images = fields.get::<Fields>("images")?;
        let images = images.map(|images| ScriptedImages::parse(&images, step_time));
        if images.is_some() && !markers.iter().any(|marker| marker == IMAGE_MARKER) {
            markers.push(IMAGE_MARKER.to_owned());
        }

        let mut vocabulary = Vocabulary {
            markers: markers.iter().cloned().zip(END_TOKEN..).collect(),
            ids: HashMap::new(),
            pieces: Vec::new(),
        };
        let mut replies = Vec::new();
        for (index, reply) in fields
            .get::<Vec<Fields>>("replies")?
            .unwrap_or_default()
            .iter()
            .enumerate()
        {
            replies.push(
                vocabulary
                    .reply(reply)
                    .map_err(|problem| format!("in replies[{index}], {problem}"))?,
            );
        }
        if vocabulary.next_id() as usize > MAX_VOCAB_SIZE {
            return Err(format!(
                "it names more than {MAX_VOCAB_SIZE} different tokens"
            ));
        }
        Ok(Self {
            name: fields.get("name")?,
            context_length: fields.size("context_length", Some(4096), MAX_CONTEXT_LENGTH)?,
            tasks,
            embedding_length: fields.size("embedding_length", Some(8), MAX_EMBEDDING_LENGTH)?,
            chat_template: fields.get("chat_template")?,
            generation_config: fields.get("generation_config")?.unwrap_or_default(),
            step_time,
            markers,
            pieces: vocabulary.pieces,
            replies,
            images: images.transpose()?,
        })
    }
}

/// Gives each string of the script an id when it is first met.
struct Vocabulary {
    markers: HashMap<String, u32>,
    ids: HashMap<Vec<u8>, u32>,
    pieces: Vec<Vec<u8>>,
}

impl Vocabulary {
    fn reply(&mut self, fields: &Fields) -> Result<Reply, Problem> {
        let mut steps = Vec::new();
        for word in words(fields.get("text")?.unwrap_or("")) {
            steps.push(Step::certain(self.id(word.as_bytes())?));
        }
        for entry in fields.get::<Vec<Value>>("tokens")?.unwrap_or_default() {
            steps.push(self.step(entry)?);
        }
        Ok(Reply {
            when: fields.get("when")?.unwrap_or_default(),
            steps,
            echo: fields.flag("echo")?,
            repeat: fields.flag("repeat")?,
        })
    }

    fn step(&mut self, entry: Value) -> Result<Step, Problem> {
        let fields = match entry {
            Value::String(text) => return self.id(text.as_bytes()).map(Step::certain),
            Value::Object(fields) => Fields(fields),
            _ => Fields::default(),
        };
        if let Some(bytes) = fields.get::<Vec<u8>>("bytes")? {
            return self.id(&bytes).map(Step::certain);
        }
        if let Some(text) = fields.get::<&str>("marker")? {
            let unlisted = || format!("the marker {} is not in `markers`", quoted(text));
            return self
                .markers
                .get(text)
                .copied()
                .map(Step::certain)
                .ok_or_else(unlisted);
        }
        match fields.value("logits") {
            Some(Value::String(name)) if name == "nan" => Ok(Step::Fill(f32::NAN)),
            Some(Value::String(name)) if name == "-inf" => Ok(Step::Fill(f32::NEG_INFINITY)),
            Some(Value::Object(logits)) => self.logits(logits),
            Some(_) => {
                Err("`logits` must be an object from token to number, \"nan\" or \"-inf\"".into())
            }
            None => Err(
                "a token must be a string, or an object with `bytes`, `marker` or `logits`".into(),
            ),
        }
    }

    fn logits(&mut self, logits: &Map<String, Value>) -> Result<Step, Problem> {
        let mut pairs = Vec::new();
        for (text, logit) in logits {
            let logit = logit
                .as_f64()
                .ok_or_else(|| format!("the logit of {} is not a number", quoted(text)))?;
            let token = match self.markers.get(text) {
                Some(&marker) => marker,
                None => self.id(text.as_bytes())?,
            };
            pairs.push((token, logit as f32));
        }
        Ok(Step::Logits(pairs))
    }

    fn id(&mut self, bytes: &[u8]) -> Result<u32, Problem> {
        match bytes {
            [] => Err("a token cannot be empty".into()),
            [byte] => Ok(u32::from(*byte)),
            _ => {
                let next_id = self.next_id();
                Ok(*self.ids.entry(bytes.to_vec()).or_insert_with(|| {
                    self.pieces.push(bytes.to_vec());
                    next_id
                }))
            }
        }
    }

    fn next_id(&self) -> u32 {
        END_TOKEN + (self.markers.len() + self.pieces.len()) as u32
    }
}

/// Cuts a text into words, each with the white space that comes before it.
fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let after_word = text
            .trim_start()
            .trim_start_matches(|c: char| !c.is_whitespace());
        let word = &text[..text.len() - after_word.len()];
        text = after_word;
        Some(word).filter(|word| !word.is_empty())
    })
}

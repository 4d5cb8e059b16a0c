//! A model that replies from a script, for tests and for measuring everything but the model.

mod encoding;
mod file;
mod images;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use file::{END_TOKEN, Reply, Script, Step};

use crate::chat::DEFAULT_TEMPLATE;
use crate::error::InFile;
use crate::{
    Chunk, Error, Input, LoadedModel, Model, ModelInfo, PAGE_TOKENS, Task, Tokenizer, files,
};

/// The logit of every token that a step does not name. It is finite, as a real model's are.
const UNLIKELY: f32 = -10_000.0;

/// The script keeps no state, but a size lets a memory budget count its pages like any others.
const BYTES_PER_TOKEN: usize = 1024;

pub(crate) fn load(default_name: String, path: &Path) -> Result<LoadedModel, Error> {
    let script = Script::parse(&files::read_json(path)?).in_file(path)?;
    let tokenizer = Arc::new(Tokenizer::from_bytes(&script.markers, script.pieces).in_file(path)?);
    let images = script.images.map(|images| images.reader(&tokenizer));
    let info = ModelInfo {
        name: script.name.unwrap_or(default_name),
        architecture: "script".to_owned(),
        format: "script".to_owned(),
        parameters: 0,
        bytes: 0,
        embedding_length: (script.tasks.contains(&Task::Embed)).then_some(script.embedding_length),
        tasks: script.tasks,
        special_tokens: BTreeMap::from([("eos_token".to_owned(), script.markers[0].clone())]),
        start_tokens: Vec::new(),
        end_tokens: vec![END_TOKEN],
        chat_templates: script
            .chat_template
            .map(|source| (DEFAULT_TEMPLATE.to_owned(), source))
            .into_iter()
            .collect(),
        generation_config: script.generation_config,
        images: images.transpose().in_file(path)?.map(Arc::new),
    };
    let model = ScriptedModel {
        tokenizer: tokenizer.clone(),
        replies: script.replies,
        context_length: script.context_length,
        embedding_length: script.embedding_length,
        step_time: script.step_time,
    };
    Ok(LoadedModel {
        info,
        tokenizer,
        model: Box::new(model),
    })
}

/// Its logits depend on the prompt and the position alone, so batching, caching and recomputing
/// cannot change them.
struct ScriptedModel {
    tokenizer: Arc<Tokenizer>,
    replies: Vec<Reply>,
    context_length: usize,
    embedding_length: usize,
    step_time: Duration,
}

impl ScriptedModel {
    /// Writes the logits for the token at `index` of the reply to `prompt`.
    fn write_step(&self, prompt: &[u32], index: usize, row: &mut [f32]) -> Result<(), Error> {
        row.fill(UNLIKELY);
        match self.reply_to(prompt)? {
            Some(reply) if reply.echo => {
                row[self.echoed(prompt, index, reply.repeat) as usize] = 0.0
            }
            reply => match reply.and_then(|reply| pick(&reply.steps, index, reply.repeat)) {
                Some(Step::Logits(logits)) => logits
                    .iter()
                    .for_each(|&(token, logit)| row[token as usize] = logit),
                Some(Step::Fill(logit)) => row.fill(*logit),
                None => row[END_TOKEN as usize] = 0.0,
            },
        }
        Ok(())
    }

    fn reply_to(&self, prompt: &[u32]) -> Result<Option<&Reply>, Error> {
        let needs_text = self
            .replies
            .first()
            .is_some_and(|reply| !reply.when.is_empty());
        let text = if needs_text {
            self.tokenizer.decode(prompt)?
        } else {
            String::new()
        };
        Ok(self.replies.iter().find(|reply| text.contains(&reply.when)))
    }

    /// The prompt's own tokens, with each end token spelled out so that the reply goes on.
    fn echoed(&self, prompt: &[u32], index: usize, repeat: bool) -> u32 {
        let spelled_end = self.tokenizer.token_bytes(END_TOKEN).unwrap_or_default();
        let mut tokens = Vec::with_capacity(prompt.len());
        for &token in prompt {
            match token {
                END_TOKEN => tokens.extend(spelled_end.iter().copied().map(u32::from)),
                _ => tokens.push(token),
            }
        }
        pick(&tokens, index, repeat).copied().unwrap_or(END_TOKEN)
    }
}

fn pick<T>(items: &[T], index: usize, repeat: bool) -> Option<&T> {
    items.get(if repeat {
        index.checked_rem(items.len())?
    } else {
        index
    })
}

impl Model for ScriptedModel {
    fn vocab_size(&self) -> usize {
        self.tokenizer.vocab_size()
    }

    fn context_length(&self) -> usize {
        self.context_length
    }

    fn page_bytes(&self) -> usize {
        PAGE_TOKENS * BYTES_PER_TOKEN
    }

    fn reserve_pages(&mut self, _count: usize) -> Result<(), Error> {
        Ok(())
    }

    fn encode(&mut self, inputs: &[Input]) -> Result<Vec<Vec<f32>>, Error> {
        thread::sleep(self.step_time);
        let encode = |input: &Input| match input.task {
            Task::Rank => Ok(vec![encoding::relevance(input, &self.tokenizer)?]),
            _ => Ok(encoding::vector(input, self.embedding_length)),
        };
        inputs.iter().map(encode).collect()
    }

    fn forward(&mut self, batch: &[Chunk<'_>]) -> Result<Vec<f32>, Error> {
        thread::sleep(self.step_time);
        let mut logits = Vec::new();
        for chunk in batch {
            self.tokenizer.check_range(&chunk.tokens[chunk.start..])?;
            for position in chunk.tokens.len() - chunk.outputs..chunk.tokens.len() {
                // Inside the prompt the row stays flat: every token is as likely as any other.
                let row_start = logits.len();
                logits.resize(row_start + self.vocab_size(), 0.0);
                if let Some(index) = (position + 1).checked_sub(chunk.prompt_len) {
                    self.write_step(
                        &chunk.tokens[..chunk.prompt_len],
                        index,
                        &mut logits[row_start..],
                    )?;
                }
            }
        }
        Ok(logits)
    }
}

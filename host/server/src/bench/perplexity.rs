//! How well a model predicts a text, which shows what faster arithmetic costs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use sconce_engine::{Engine, Event, Request};
use sconce_models::{Segment, Tokenizer};

/// The text is cut into windows of this many tokens, each scored by itself.
const WINDOW: usize = 512;
/// The tokenizer needs far more memory than the text. WikiText-2's test set has 1.3 MB.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// The perplexity, and the number of tokens scored: all but the first of each window.
pub fn of_file(engine: &Engine, tokenizer: &Tokenizer, path: &Path) -> Result<(f64, usize)> {
    let cannot_read = || format!("cannot read {}", path.display());
    let bytes = path.metadata().with_context(cannot_read)?.len();
    ensure!(
        bytes <= MAX_FILE_BYTES,
        "{} has {bytes} bytes; cut it to at most {MAX_FILE_BYTES}",
        path.display()
    );
    let text = std::fs::read_to_string(path).with_context(cannot_read)?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let tokens = tokenizer.encode(&[Segment::Text(&text)])?;

    let (mut surprise, mut count) = (0.0, 0);
    for window in tokens.chunks(WINDOW.min(engine.context_length())) {
        let mut generation = engine.submit(Request {
            prompt: window.to_vec(),
            max_tokens: Some(0),
            prompt_logprobs: Some(0),
            ..Request::default()
        })?;
        while let Some(event) = generation.blocking_next() {
            match event {
                Event::PromptScore(score) => {
                    surprise -= f64::from(score.logprob.unwrap_or(0.0));
                    count += usize::from(score.logprob.is_some());
                }
                Event::Failed(error) => return Err(error.into()),
                _ => {}
            }
        }
    }
    ensure!(count > 0, "{} needs two tokens or more", path.display());
    Ok(((surprise / count as f64).exp(), count))
}

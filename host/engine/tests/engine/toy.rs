//! A model whose logits are a hash of what its pages hold, so that any slip in paging shows.

use std::sync::mpsc;

use sconce_engine::{Engine, EngineConfig};
use sconce_kernels::Backend;
use sconce_models::{Chunk, Error, Model, PAGE_TOKENS};

use super::ON_DEVICE;
use crate::tiny::Twins;

pub const VOCAB: usize = 50;
/// A prompt that starts with one of these gets NaN logits, or panics the model.
pub const POISON: u32 = 48;
pub const BOMB: u32 = 49;

/// `len` tokens that are the same for one `salt`, and seldom repeat.
pub fn text(salt: u64, len: usize) -> Vec<u32> {
    (0..len)
        .map(|at| (mix(salt, at as u32) % 40) as u32)
        .collect()
}

fn mix(state: u64, token: u32) -> u64 {
    let z = (state.rotate_left(23) ^ (u64::from(token) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (z ^ (z >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 7
}

#[derive(Default)]
pub struct Toy {
    /// Favours the token that came this many positions before, most of the time.
    pub echo: Option<usize>,
    /// Gets the start and length of each batch's chunks. The batch waits until they are taken.
    pub turnstile: Option<mpsc::SyncSender<Vec<(usize, usize)>>>,
    pub needs_whole_prompt: bool,
    pub slots: Vec<u64>,
    pub device: Option<(Backend, Twins)>,
}

impl Toy {
    pub fn start(self, config: EngineConfig) -> Engine {
        Engine::start(Box::new(self), config).unwrap()
    }

    pub fn stepped(config: EngineConfig) -> (Engine, mpsc::Receiver<Vec<(usize, usize)>>) {
        let (turnstile, batches) = mpsc::sync_channel(0);
        (
            Self {
                turnstile: Some(turnstile),
                ..Self::default()
            }
            .start(config),
            batches,
        )
    }
}

impl Model for Toy {
    fn vocab_size(&self) -> usize {
        VOCAB
    }

    fn context_length(&self) -> usize {
        8192
    }

    fn needs_whole_prompt(&self) -> bool {
        self.needs_whole_prompt
    }

    fn page_bytes(&self) -> usize {
        1
    }

    fn reserve_pages(&mut self, count: usize) -> Result<(), Error> {
        self.slots = vec![0; count * PAGE_TOKENS];
        self.device = ON_DEVICE.then(|| (Backend::shim().unwrap(), Twins::new(count)));
        Ok(())
    }

    fn backend(&self) -> Option<&Backend> {
        self.device.as_ref().map(|(backend, _)| backend)
    }

    fn forward(&mut self, batch: &[Chunk<'_>]) -> Result<Vec<f32>, Error> {
        if let Some(turnstile) = &self.turnstile {
            let _ = turnstile.send(
                batch
                    .iter()
                    .map(|chunk| (chunk.start, chunk.tokens.len() - chunk.start))
                    .collect(),
            );
        }
        if let Some((_, twins)) = &mut self.device {
            twins.compare(batch);
        }
        let mut logits = Vec::new();
        for chunk in batch {
            assert!(chunk.start < chunk.tokens.len() && chunk.tokens[0] != BOMB);
            assert!(
                !self.needs_whole_prompt
                    || chunk.start >= chunk.prompt_len
                    || (chunk.start == 0 && chunk.tokens.len() >= chunk.prompt_len)
            );
            let slot =
                |at: usize| chunk.pages[at / PAGE_TOKENS] as usize * PAGE_TOKENS + at % PAGE_TOKENS;
            let mut state =
                (0..chunk.start).fold(0, |sum: u64, at| sum.wrapping_add(self.slots[slot(at)]));
            for (at, &token) in chunk.tokens.iter().enumerate().skip(chunk.start) {
                self.slots[slot(at)] = mix(state, token);
                state = state.wrapping_add(self.slots[slot(at)]);
                if at + chunk.outputs < chunk.tokens.len() {
                    continue;
                }
                let echoed = self
                    .echo
                    .and_then(|lag| (at + 1).checked_sub(lag))
                    .filter(|_| !state.is_multiple_of(16));
                logits.extend((0..VOCAB as u32).map(|next| match echoed {
                    _ if chunk.tokens[0] == POISON => f32::NAN,
                    Some(at) if chunk.tokens[at] == next => 12.0,
                    _ => (mix(state, next) % 1000) as f32 / 250.0,
                }));
            }
        }
        Ok(logits)
    }
}

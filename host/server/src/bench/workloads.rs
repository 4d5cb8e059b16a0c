//! The benchmark's workloads, timed through the real scheduler.

use std::time::Instant;

use rand::Rng;
use sconce_engine::{Engine, Error, Event, Generation, Plan, Request, Stage};

/// Sequences of random tokens, of which either the prompt or the reply is timed.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub sequences: usize,
    prompt: usize,
    /// The new tokens of each sequence in one run. With none, the prompt is timed.
    generated: usize,
}

pub const WORKLOADS: [Workload; 6] = [
    Workload::new("prefill_512", 1, 512, 0),
    Workload::new("prefill_4096", 1, 4096, 0),
    Workload::new("decode_1", 1, 32, 64),
    Workload::new("decode_1_at_4096", 1, 4096, 32),
    Workload::new("decode_16", 16, 128, 32),
    Workload::new("decode_64", 64, 128, 32),
];

impl Workload {
    const fn new(name: &'static str, sequences: usize, prompt: usize, generated: usize) -> Self {
        Self {
            name,
            sequences,
            prompt,
            generated,
        }
    }

    /// Whether it runs when none is named. The largest batch takes minutes on a CPU.
    pub fn is_default(&self) -> bool {
        self.sequences <= 16
    }

    /// The median of `runs` rates, in tokens per second.
    pub fn rate(&self, engine: &Engine, vocab_size: usize, runs: usize) -> Result<f64, Error> {
        let mut rates = Vec::new();
        let mut generations = Vec::new();
        for _ in 0..runs {
            // Runs of decoding follow one another in the same sequences.
            if generations.is_empty() || self.generated == 0 {
                let began = Instant::now();
                generations = self.prefill(engine, vocab_size)?;
                if self.generated == 0 {
                    rates.push(
                        (self.sequences * self.prompt) as f64 / began.elapsed().as_secs_f64(),
                    );
                    continue;
                }
            }
            let began = Instant::now();
            for _ in 0..self.generated {
                generations.iter_mut().try_for_each(next_token)?;
            }
            rates.push((self.sequences * self.generated) as f64 / began.elapsed().as_secs_f64());
        }
        rates.sort_by(f64::total_cmp);
        Ok((rates[(runs - 1) / 2] + rates[runs / 2]) / 2.0)
    }

    /// Returns once every sequence has its first token, with nothing left unread.
    fn prefill(&self, engine: &Engine, vocab_size: usize) -> Result<Vec<Generation>, Error> {
        let mut plan = Plan::default();
        plan.push(Stage::Temperature(0.0), vocab_size)?;
        let mut rng = rand::rng();
        let mut generations = Vec::new();
        for _ in 0..self.sequences {
            generations.push(
                engine.submit(Request {
                    prompt: (0..self.prompt)
                        .map(|_| rng.random_range(0..vocab_size as u32))
                        .collect(),
                    max_tokens: (self.generated == 0).then_some(1),
                    plan: plan.clone(),
                    ..Request::default()
                })?,
            );
        }
        generations.iter_mut().try_for_each(next_token)?;
        for generation in &mut generations {
            while generation.try_next().is_some() {}
        }
        Ok(generations)
    }
}

fn next_token(generation: &mut Generation) -> Result<(), Error> {
    loop {
        match generation.blocking_next() {
            Some(Event::Token { .. }) => return Ok(()),
            Some(Event::Failed(error)) => return Err(error),
            Some(_) => {}
            None => return Err(Error::Invalid("the context is too short for it".into())),
        }
    }
}

//! A model that keeps each sequence's state itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sconce_engine::{Engine, EngineConfig, Event};
use sconce_models::{Chunk, Error, Model};

use crate::{read, replies_together, reply, seeded};

/// The tokens that it has seen of each sequence, by first page.
type States = Arc<Mutex<HashMap<u32, Vec<u32>>>>;

struct Keeper(States);

impl Model for Keeper {
    fn vocab_size(&self) -> usize {
        3
    }

    fn context_length(&self) -> usize {
        1 << 20
    }

    fn page_bytes(&self) -> usize {
        1
    }

    fn reserve_pages(&mut self, _: usize) -> Result<(), Error> {
        Ok(())
    }

    fn has_own_state(&self) -> bool {
        true
    }

    fn retain(&mut self, first_pages: &[u32]) {
        self.0.lock().retain(|page, _| first_pages.contains(page));
    }

    fn forward(&mut self, batch: &[Chunk<'_>]) -> Result<Vec<f32>, Error> {
        let mut states = self.0.lock();
        for chunk in batch {
            let known = states.insert(chunk.pages[0], chunk.tokens.to_vec());
            // A cached prefix, or a guess that was taken back, would show here.
            assert!(chunk.start == 0 || known.as_deref() == Some(&chunk.tokens[..chunk.start]));
        }
        Ok(vec![
            0.0;
            3 * batch
                .iter()
                .map(|chunk| chunk.outputs)
                .sum::<usize>()
        ])
    }
}

fn start(pages: usize) -> (Engine, States) {
    let states = States::default();
    let config = EngineConfig {
        kv_bytes: Some(pages),
        ..Default::default()
    };
    (
        Engine::start(Box::new(Keeper(states.clone())), config).unwrap(),
        states,
    )
}

#[test]
fn it_gets_no_cached_prefix_and_no_guesses_and_starts_over_when_paused() {
    let (engine, _) = start(12);
    let request = seeded([0, 1, 2].repeat(24), 200, 1);
    let alone = reply(&engine, &request);
    assert_eq!(alone.tokens.len(), 200);
    assert_eq!(
        read(engine.submit(request.clone()).unwrap()),
        (alone.clone(), 0)
    );
    // The requests may happen not to overlap.
    for _ in 0..1000 {
        let together = replies_together(&engine, &vec![request.clone(); 3]);
        assert!(together.iter().all(|reply| *reply == alone));
        if engine.stats().preemptions > 0 {
            break;
        }
    }
    assert!(engine.stats().preemptions > 0);
    assert_eq!(engine.stats().drafted_tokens, 0);
}

#[test]
fn its_state_is_freed_when_the_client_leaves() {
    let (engine, states) = start(1 << 15);
    let mut generation = engine.submit(seeded([1], 1 << 19, 1)).unwrap();
    while !matches!(generation.blocking_next().unwrap(), Event::Token { .. }) {}
    assert_eq!(states.lock().len(), 1);
    drop(generation);
    let began = Instant::now();
    while !states.lock().is_empty() {
        assert!(began.elapsed() < Duration::from_secs(60));
        std::thread::yield_now();
    }
}

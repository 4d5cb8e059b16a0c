//! How inputs to embed share batches.

use std::sync::mpsc;

use sconce_engine::{Encoded, Encoding, Engine, EngineConfig, Error, Owner};
use sconce_models::{Chunk, Input, Model};

/// Inputs of these tokens get NaN, or panic the model.
const POISON: u32 = 98;
const BOMB: u32 = 99;

/// Gives back each input's first token. A batch waits until those have been taken.
struct Echo(mpsc::SyncSender<Vec<u32>>);

impl Model for Echo {
    fn vocab_size(&self) -> usize {
        100
    }

    fn context_length(&self) -> usize {
        64
    }

    fn page_bytes(&self) -> usize {
        0
    }

    fn reserve_pages(&mut self, _: usize) -> Result<(), sconce_models::Error> {
        Ok(())
    }

    fn forward(&mut self, _: &[Chunk<'_>]) -> Result<Vec<f32>, sconce_models::Error> {
        unreachable!()
    }

    fn encode(&mut self, inputs: &[Input]) -> Result<Vec<Vec<f32>>, sconce_models::Error> {
        let firsts: Vec<u32> = inputs.iter().map(|input| input.tokens[0]).collect();
        let _ = self.0.send(firsts.clone());
        assert!(!firsts.contains(&BOMB));
        let value = |first| {
            if first == POISON {
                f32::NAN
            } else {
                first as f32
            }
        };
        Ok(firsts.into_iter().map(|first| vec![value(first)]).collect())
    }
}

/// An engine with batches of 40 tokens, held in its first until that is taken.
fn busy(config: EngineConfig) -> (Engine, mpsc::Receiver<Vec<u32>>) {
    let (turnstile, batches) = mpsc::sync_channel(0);
    let config = EngineConfig {
        batch_tokens: 40,
        ..config
    };
    let engine = Engine::start(Box::new(Echo(turnstile)), config).unwrap();
    submit(&engine, Owner::named("first"), [0], 64)
        .unwrap()
        .blocking_next()
        .unwrap();
    (engine, batches)
}

fn submit(
    engine: &Engine,
    owner: Owner,
    firsts: impl IntoIterator<Item = u32>,
    len: usize,
) -> Result<Encoding, Error> {
    let inputs = firsts
        .into_iter()
        .map(|first| Input::bare(vec![first; len]));
    engine.encode(inputs.collect(), owner)
}

fn outputs(encoding: &mut Encoding, count: usize) -> Result<Vec<f32>, Error> {
    let mut values = Vec::new();
    while values.len() < count {
        if let Encoded::Output(output) = encoding.blocking_next()? {
            values.extend(output);
        }
    }
    Ok(values)
}

#[test]
fn requests_share_batches_and_a_short_one_does_not_wait_for_a_long_one() {
    let (engine, batches) = busy(EngineConfig::default());
    let mut long = submit(&engine, Owner::default(), 1..=6, 10).unwrap();
    let mut short = submit(&engine, Owner::default(), [50], 10).unwrap();
    let batches: Vec<_> = batches.iter().take(3).collect();
    assert_eq!(batches, [vec![0], vec![1, 50, 2, 3], vec![4, 5, 6]]);
    assert_eq!(outputs(&mut short, 1), Ok(vec![50.0]));
    assert_eq!(
        outputs(&mut long, 6),
        Ok(vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
    );
    let stats = engine.stats();
    assert_eq!(
        (stats.prompt_tokens, stats.running, stats.queued),
        (134, 0, 0)
    );
}

#[test]
fn owners_share_tokens_by_weight_however_many_requests_they_make() {
    let (engine, batches) = busy(EngineConfig::default());
    let flood = |_| submit(&engine, Owner::named("light"), [1; 20], 5).unwrap();
    let _light: Vec<_> = (0..10).map(flood).collect();
    let heavy = Owner {
        weight: 3,
        ..Owner::named("heavy")
    };
    let _heavy = submit(&engine, heavy, [2; 100], 10).unwrap();
    let served: Vec<u32> = batches.iter().skip(1).flatten().take(50).collect();
    let count = |first| served.iter().filter(|&&other| other == first).count();
    assert_eq!((count(1) * 5, count(2) * 10), (100, 300));
}

#[test]
fn a_request_that_is_dropped_is_not_computed_and_frees_its_place() {
    let (engine, batches) = busy(EngineConfig {
        max_running: 1,
        max_queued: 1,
        ..Default::default()
    });
    let send = |first| submit(&engine, Owner::default(), [first; 2], 1);
    let (dropped, _kept) = (send(1).unwrap(), send(2).unwrap());
    assert_eq!(send(3).err(), Some(Error::QueueFull { limit: 1 }));
    drop(dropped);
    assert_eq!(batches.iter().take(2).collect::<Vec<_>>(), [[0], [2]]);
    assert!(send(3).is_ok());
}

#[test]
fn a_bad_input_or_output_costs_its_request_and_not_the_engine() {
    let (engine, batches) = busy(EngineConfig::default());
    let send = |first, len| submit(&engine, Owner::default(), [first], len);
    for (first, len) in [(100, 1), (1, 0), (1, 65)] {
        assert!(matches!(send(first, len), Err(Error::Invalid(_))));
    }
    let (mut poisoned, mut beside) = (send(POISON, 1).unwrap(), send(1, 1).unwrap());
    drop(batches);
    assert!(matches!(outputs(&mut poisoned, 1), Err(Error::Model(_))));
    assert_eq!(outputs(&mut beside, 1), Ok(vec![1.0]));
    assert!(outputs(&mut send(BOMB, 1).unwrap(), 1).is_err());
    assert_eq!(outputs(&mut send(2, 1).unwrap(), 1), Ok(vec![2.0]));
}

#[test]
fn background_inputs_yield_but_do_not_starve() {
    let (engine, batches) = busy(EngineConfig::default());
    let background = Owner {
        background: true,
        ..Owner::default()
    };
    let _job = submit(&engine, background, 51..=54, 10).unwrap();
    let _request = submit(&engine, Owner::default(), 1..=9, 30).unwrap();
    let batches: Vec<_> = batches.iter().take(12).collect();
    assert_eq!(batches[..11].concat(), [0, 1, 2, 3, 4, 5, 6, 7, 51, 8, 9]);
    assert_eq!(batches[11], [52, 53, 54]);
}

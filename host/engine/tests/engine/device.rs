//! What only sampling on a device can get wrong.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use candle_core::Tensor;
use sconce_engine::Stage;
use sconce_kernels::{Backend, draw::MAX_VOCAB};
use sconce_models::{Chunk, Model};

use crate::{
    on_host::toy::{Toy, VOCAB, text},
    *,
};

/// A toy whose logits cannot be had on the host, and whose next `failures` batches find no memory.
struct Resident {
    toy: Toy,
    backend: Backend,
    failures: Arc<AtomicUsize>,
}

fn echoing() -> Toy {
    Toy {
        echo: Some(9),
        ..Toy::default()
    }
}

fn resident(failures: &Arc<AtomicUsize>) -> Box<dyn Model> {
    Box::new(Resident {
        toy: echoing(),
        backend: Backend::shim().unwrap(),
        failures: Arc::clone(failures),
    })
}

impl Model for Resident {
    fn vocab_size(&self) -> usize {
        VOCAB
    }

    fn context_length(&self) -> usize {
        self.toy.context_length()
    }

    fn page_bytes(&self) -> usize {
        self.toy.page_bytes()
    }

    fn reserve_pages(&mut self, count: usize) -> Result<(), sconce_models::Error> {
        self.toy.reserve_pages(count)
    }

    fn forward(&mut self, _: &[Chunk<'_>]) -> Result<Vec<f32>, sconce_models::Error> {
        panic!("the logits were fetched")
    }

    fn backend(&self) -> Option<&Backend> {
        Some(&self.backend)
    }

    fn forward_on_device(&mut self, batch: &[Chunk<'_>]) -> Result<Tensor, sconce_models::Error> {
        if self.failures.load(Ordering::Relaxed) > 0 {
            self.failures.fetch_sub(1, Ordering::Relaxed);
            let cause = r#"DriverError(CUDA_ERROR_OUT_OF_MEMORY, "out of memory")"#;
            return Err(candle_core::Error::msg(cause).into());
        }
        self.toy.forward_on_device(batch)
    }
}

/// The tokens and logprobs of a request whose policies ban the likeliest token for a while.
fn observe(engine: &Engine, request: &Request) -> (Vec<u32>, Vec<f32>) {
    let mut generation = engine.submit(request.clone()).unwrap();
    let (mut tokens, mut logprobs, mut pauses) = (Vec::new(), Vec::new(), 0);
    while let Some(event) = generation.blocking_next() {
        match event {
            Event::PromptScore(score)
            | Event::Token {
                score: Some(score), ..
            } => {
                let own = score.logprob.map(|logprob| (score.token, logprob));
                for (token, logprob) in own.into_iter().chain(score.top) {
                    tokens.push(token);
                    logprobs.push(logprob);
                }
            }
            Event::Adjust(pause) => {
                let mut due = Some(pause);
                while let Some(mut pause) = due {
                    let likeliest = pause.logits().top(1)[0].0;
                    let ban = pause.logits().bias(&[(likeliest, f32::NEG_INFINITY)]);
                    tokens.extend([likeliest, ban.is_ok().into()]);
                    assert!(pause.logits().get(&[VOCAB as u32]).is_err());
                    assert!(pause.logits().bias(&[(0, f32::NAN)]).is_err());
                    pauses += 1;
                    due = pause.resume(pauses < 21);
                }
            }
            Event::Failed(error) => panic!("{error}"),
            _ => {}
        }
    }
    (tokens, logprobs)
}

#[test]
fn a_seed_gives_the_tokens_and_scores_that_it_gives_on_the_host() {
    let host = echoing().start(plain());
    let model = || resident(&Arc::default());
    let device = Engine::start_with_draft(model(), Some(model()), EngineConfig::default()).unwrap();
    let repetition = Stage::RepetitionPenalty {
        factor: 1.5,
        window: Some(12),
    };
    let frequency = Stage::FrequencyPenalty {
        frequency: 0.4,
        presence: 0.3,
    };
    let plans = [
        vec![Stage::Temperature(0.0), Stage::TopP(0.5)],
        vec![repetition, frequency.clone(), Stage::Temperature(1.5)],
        vec![
            Stage::Policy(0),
            Stage::TopK(5),
            Stage::Policy(1),
            frequency,
        ],
        vec![Stage::Temperature(0.0), Stage::Policy(0)],
    ];
    for (seed, stages) in (0..).zip(plans) {
        let mut request = seeded(text(seed, 100), 150, seed);
        request.prompt_logprobs = Some(3);
        for stage in stages {
            request.plan.push(stage, VOCAB).unwrap();
        }
        let (found, expected) = (observe(&device, &request), observe(&host, &request));
        assert_eq!(found.0, expected.0, "{:?}", request.plan);
        let mut pairs = found.1.iter().zip(&expected.1);
        assert!(pairs.all(|(found, expected)| (found - expected).abs() < 1e-5));
    }
    assert!(device.stats().accepted_tokens > 100);
}

#[test]
fn a_step_that_finds_no_memory_fails_its_requests_and_the_engine_goes_on() {
    let failures = Arc::new(AtomicUsize::new(1));
    let engine = Engine::start(resident(&failures), EngineConfig::default()).unwrap();
    let request = seeded(text(1, 100), 20, 0);
    let message = reply(&engine, &request).ending.unwrap_err().to_string();
    assert!(message.contains("the GPU ran out of memory"), "{message}");
    assert!(engine.is_ready() && engine.stats().pages_used == 0);

    // Pages that the failed step never wrote are not in the cache.
    let (again, cached) = read(engine.submit(request.clone()).unwrap());
    let expected = reply(&echoing().start(plain()), &request);
    assert_eq!((again.tokens, cached), (expected.tokens, 0));
}

/// A model on a device, whose rows are too long for the sampling kernel. Its last token is certain.
struct TooWide(Backend);

impl Model for TooWide {
    fn vocab_size(&self) -> usize {
        MAX_VOCAB + 1
    }

    fn context_length(&self) -> usize {
        32
    }

    fn page_bytes(&self) -> usize {
        1
    }

    fn reserve_pages(&mut self, _: usize) -> Result<(), sconce_models::Error> {
        Ok(())
    }

    fn forward(&mut self, _: &[Chunk<'_>]) -> Result<Vec<f32>, sconce_models::Error> {
        Ok([vec![-100.0; MAX_VOCAB], vec![100.0]].concat())
    }

    fn backend(&self) -> Option<&Backend> {
        Some(&self.0)
    }
}

#[test]
fn the_host_samples_for_a_device_that_fails_its_check() {
    let engine = Engine::start(Box::new(TooWide(Backend::shim().unwrap())), plain()).unwrap();
    let found = reply(&engine, &seeded([1, 2], 1, 0));
    assert_eq!(found.ending, Ok((Finish::Length, 1)));
    assert_eq!(found.tokens, [MAX_VOCAB as u32]);
}

#[test]
fn a_dropped_engine_s_model_is_gone_once_it_is_waited_for() {
    let held = Arc::default();
    for _ in 0..20 {
        drop(Engine::start(resident(&held), plain()).unwrap());
        sconce_engine::wait_for_dropped_engines();
        assert_eq!(Arc::strong_count(&held), 1);
    }
}

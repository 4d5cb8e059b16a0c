//! The real decoder, on the tiny checkpoint.

use sconce_kernels::{Backend, DeviceChoice, Level};
use sconce_models::{Chunk, LoadOptions, Model};

use crate::*;

/// Kernels add up in different orders, and keys and values are rounded to 16 bits.
const TOLERANCE: f32 = 0.02;
/// The fused products also round their input to `bf16`. The models' own tests allow as much for it.
const BF16_TOLERANCE: f32 = 0.1;

fn load(backend: Backend) -> Box<dyn Model> {
    let folder = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../tests/fixtures/tiny-llama"
    );
    let options = LoadOptions {
        backend,
        quantize: None,
        max_bytes: None,
    };
    sconce_models::load(folder, &options).unwrap().model
}

/// The portable decoder, with the padding and fixed buffers that graphs use.
fn padded() -> Box<dyn Model> {
    load(Backend::new(DeviceChoice::Cpu, Some(Level::Portable), Some(1)).unwrap())
}

/// A decoder with neither. Above AVX2, products may round their input.
fn unpadded() -> Box<dyn Model> {
    let level = Some(Level::Avx2).filter(|level| Level::available().contains(level));
    load(Backend::new(DeviceChoice::Cpu, level, Some(1)).unwrap())
}

/// Two decoders that must agree on every batch, of which one pads it.
pub struct Twins([Box<dyn Model>; 2]);

impl Twins {
    pub fn new(pages: usize) -> Self {
        let mut models = [padded(), unpadded()];
        for model in &mut models {
            model.reserve_pages(pages).unwrap();
        }
        Self(models)
    }

    pub fn compare(&mut self, batch: &[Chunk<'_>]) {
        let found = self.0[0].forward_on_device(batch).unwrap();
        let found: Vec<f32> = found.flatten_all().unwrap().to_vec1().unwrap();
        let expected = self.0[1].forward(batch).unwrap();
        assert_eq!(found.len(), expected.len());
        for (found, expected) in found.iter().zip(expected) {
            assert!((found - expected).abs() < TOLERANCE, "{found} {expected}");
        }
    }
}

#[test]
fn a_crowd_on_the_device_s_path_is_scored_as_the_cpu_scores_each_text_alone() {
    let reference = Engine::start(unpadded(), plain()).unwrap();
    let shim = || load(Backend::shim().unwrap());
    for (model, draft, tolerance) in [
        (padded(), padded(), TOLERANCE),
        (shim(), shim(), BF16_TOLERANCE),
    ] {
        let config = EngineConfig {
            batch_tokens: 37,
            kv_bytes: Some(2 * 6 * model.page_bytes()),
            ..EngineConfig::default()
        };
        let engine = Engine::start_with_draft(model, Some(draft), config).unwrap();
        let requests = [33, 5, 60, 31, 44].map(|len| {
            let mut request = seeded((0..len).map(|at| 10 + at * 7 % 23), 80, len.into());
            let stage = sconce_engine::Stage::Temperature(0.1);
            request.plan.push(stage, 288).unwrap();
            request.prompt_logprobs = (len == 31).then_some(2);
            request
        });
        for (request, found) in requests.iter().zip(replies_together(&engine, &requests)) {
            assert_eq!(found.ending, Ok((Finish::Length, 80)));
            let text = Request {
                prompt_logprobs: Some(2),
                ..seeded([&request.prompt[..], &found.tokens].concat(), 0, 0)
            };
            let scores = reply(&reference, &text).scores;
            for found in found.scores.iter().filter(|score| score.position > 0) {
                let expected = &scores[found.position];
                let gaps = [
                    found.logprob.unwrap() - expected.logprob.unwrap(),
                    found.top[1].1 - expected.top[1].1,
                ];
                let close = gaps.iter().all(|gap| gap.abs() < tolerance);
                assert!(close, "{found:?} {expected:?}");
            }
        }
        let stats = engine.stats();
        let busy = [
            stats.preemptions,
            stats.cached_tokens,
            stats.accepted_tokens,
        ];
        assert!(!busy.contains(&0), "{stats:?}");
    }
}

//! Same request, same bits: on SmolLM2-135M-Instruct, through the tuned kernels.

use sconce_engine::Stage;
use sconce_kernels::{Backend, DeviceChoice, Format, Level};
use sconce_models::{LoadOptions, LoadedModel, Segment};

use crate::*;

fn load(level: Level, quantize: Option<Format>, threads: usize) -> LoadedModel {
    let backend = Backend::new(DeviceChoice::Cpu, Some(level), Some(threads)).unwrap();
    sconce_models::load(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        &LoadOptions {
            backend,
            quantize,
            max_bytes: None,
        },
    )
    .unwrap()
}

#[test]
fn a_seeded_request_has_the_same_bits_however_it_is_run() {
    let tuned = Level::available()
        .into_iter()
        .filter(|&level| level != Level::Portable);
    for (level, quantize) in tuned.flat_map(|level| [(level, None), (level, Some(Format::Q4_0))]) {
        let loaded = load(level, quantize, 1);
        let page_bytes = loaded.model.page_bytes();
        // Long enough for two spans of attention, and repetitive, so that lookup has guesses.
        let text = "The lamp by the door was lit at dusk, and the cat came in. ".repeat(15);
        // After a last space, the model would start on something else.
        let text = Segment::Text(text.trim_end());
        let prompt = loaded.tokenizer.encode(&[text]).unwrap();
        assert!((240..256).contains(&prompt.len()), "{}", prompt.len());
        let mut request = seeded(prompt.clone(), 70, 5);
        request
            .plan
            .push(Stage::Temperature(0.9), loaded.model.vocab_size())
            .unwrap();
        let alone = reply(&Engine::start(loaded.model, plain()).unwrap(), &request);
        assert_eq!(alone.scores.len(), 70);

        let config = EngineConfig {
            batch_tokens: 37,
            kv_bytes: Some(14 * page_bytes),
            ..EngineConfig::default()
        };
        let engine = Engine::start(load(level, quantize, 3).model, config).unwrap();
        // The request is the youngest of a crowd that outgrows the pages, so it is paused.
        let mut crowd: Vec<_> = (0..2)
            .map(|seed| seeded(prompt[seed as usize + 1..][..5].to_vec(), 110, seed))
            .collect();
        crowd.push(request.clone());
        assert_eq!(
            replies_together(&engine, &crowd)[2],
            alone,
            "{level} {quantize:?}: in a crowd"
        );
        assert!(engine.stats().preemptions > 0);

        let (again, cached) = read(engine.submit(request).unwrap());
        assert_eq!(again, alone, "{level} {quantize:?}: cached");
        assert!(cached >= 224 && engine.stats().accepted_tokens > 0);
    }
}

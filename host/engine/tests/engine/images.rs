//! Prompts with images, on the tiny SmolVLM.

use sconce_engine::Stage;
use sconce_kernels::{Backend, DeviceChoice};
use sconce_models::{Embedded, Image, ImageReader, LoadOptions, LoadedModel, Piece, Segment};

use crate::*;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");
/// Files of one size, whose prompts have the same tokens.
const ALIKE: [&str; 3] = ["flag-alpha.png", "flag-lossy.webp", "flag-rotated.jpg"];
const TILES_EACH: u64 = 7;

fn load(backend: Backend) -> LoadedModel {
    let options = LoadOptions {
        backend,
        quantize: None,
        max_bytes: None,
    };
    sconce_models::load(&format!("{FIXTURES}/tiny-smolvlm"), &options).unwrap()
}

fn on_cpu() -> LoadedModel {
    load(Backend::new(DeviceChoice::Cpu, None, Some(1)).unwrap())
}

/// Its tiles are new, so only the prefix cache can spare the tower.
fn about(loaded: &LoadedModel, names: &[&str], max_tokens: usize) -> Request {
    let reader: &ImageReader = loaded.info.images.as_ref().unwrap();
    let mut pieces = vec![Piece::Segment(Segment::Text(
        "A page of text comes before them: ",
    ))];
    let mut tiles = Vec::new();
    for name in names {
        let file = std::fs::read(format!("{FIXTURES}/images/{name}")).unwrap();
        let image = Image::open(file, u64::MAX).unwrap();
        pieces.push(Piece::Image(image.size()));
        tiles.extend(reader.cut(&image).unwrap());
    }
    pieces.push(Piece::Segment(Segment::Text(
        " And a page of text comes after them.",
    )));
    let (prompt, starts) = reader.tokenize(&loaded.tokenizer, &pieces).unwrap();
    let placed = starts.into_iter().zip(tiles);
    let mut request = Request {
        tiles: placed
            .map(|(start, tile)| Embedded { start, tile })
            .collect(),
        ..seeded(prompt, max_tokens, 1)
    };
    let vocab_size = loaded.tokenizer.vocab_size();
    request
        .plan
        .push(Stage::Temperature(0.2), vocab_size)
        .unwrap();
    request
}

#[test]
fn the_prefix_cache_keys_on_an_image_s_content_and_spares_the_tower() {
    let loaded = on_cpu();
    let engine = Engine::start(on_cpu().model, EngineConfig::default()).unwrap();
    let run = |names: &[&str], owner: &str| {
        let before = engine.stats().image_tiles;
        let request = Request {
            owner: Owner::named(owner),
            ..about(&loaded, names, 4)
        };
        let (reply, cached) = read(engine.submit(request).unwrap());
        (reply, cached, engine.stats().image_tiles - before)
    };
    let (first, cached, tiles) = run(&ALIKE[..1], "a");
    assert_eq!((cached, tiles), (0, TILES_EACH));
    assert_eq!(run(&ALIKE[..1], "a"), (first.clone(), 128, 0));
    assert_eq!(run(&ALIKE[..1], "b"), (first.clone(), 0, TILES_EACH));

    let (other, cached, tiles) = run(&ALIKE[1..2], "a");
    assert_eq!((cached, tiles), (32, TILES_EACH));
    assert_ne!(other.scores, first.scores);
    // The page in which the first image ends is new, and so are that image's last two tiles.
    let (_, cached, tiles) = run(&ALIKE[..2], "a");
    assert_eq!((cached, tiles), (96, TILES_EACH + 2));
}

#[test]
fn a_crowd_that_is_paused_and_guessed_for_gets_the_replies_that_each_gets_alone() {
    let loaded = on_cpu();
    let requests = || {
        [&ALIKE[..1], &ALIKE[1..2], &[], &ALIKE[..1], &ALIKE[1..]]
            .map(|names| about(&loaded, names, 130))
    };
    let alone = Engine::start(on_cpu().model, plain()).unwrap();
    let expected = requests().map(|request| reply(&alone, &request));

    let model = on_cpu().model;
    let config = EngineConfig {
        batch_tokens: 21,
        kv_bytes: Some(2 * 15 * model.page_bytes()),
        ..EngineConfig::default()
    };
    let engine = Engine::start_with_draft(model, Some(on_cpu().model), config).unwrap();
    let found = replies_together(&engine, &requests());
    for (found, expected) in found.iter().zip(&expected) {
        assert_eq!(found.ending, Ok((Finish::Length, 130)));
        if sconce_kernels::Level::available().len() > 1 {
            assert_eq!(found, expected);
        }
    }
    let stats = engine.stats();
    assert!(
        stats.preemptions > 0 && stats.accepted_tokens > 0,
        "{stats:?}"
    );
    assert!(
        stats.image_tiles <= 5 * TILES_EACH,
        "a pause cost a tile: {stats:?}"
    );
}

#[test]
fn penalties_count_the_same_tokens_beside_an_image_cached_or_not() {
    let loaded = on_cpu();
    let engine = Engine::start(on_cpu().model, EngineConfig::default()).unwrap();
    let greedy = |penalty: Option<Stage>| {
        let mut plan = Plan::default();
        for stage in penalty.into_iter().chain([Stage::TopK(1)]) {
            plan.push(stage, loaded.tokenizer.vocab_size()).unwrap();
        }
        let request = Request {
            plan,
            logprobs: Some(20),
            ..about(&loaded, &ALIKE[..1], 40)
        };
        (reply(&engine, &request), request.prompt)
    };
    let repetition = Stage::RepetitionPenalty {
        factor: 1e6,
        window: None,
    };
    let frequency = Stage::FrequencyPenalty {
        frequency: 1e6,
        presence: 0.0,
    };
    // Each is so strong that it bans what it counts, and only the first counts the prompt.
    let penalized = [(repetition, true), (frequency, false)].map(|(penalty, counts_prompt)| {
        let (found, prompt) = greedy(Some(penalty));
        let mut seen = if counts_prompt { prompt } else { Vec::new() };
        for score in &found.scores {
            let likeliest = score.top.iter().find(|(token, _)| !seen.contains(token));
            assert_eq!(likeliest.map(|(token, _)| *token), Some(score.token));
            seen.push(score.token);
        }
        assert_eq!(found.scores.len(), 40);
        found.tokens
    });
    assert!(!penalized.contains(&greedy(None).0.tokens));
}

#[test]
fn the_device_s_path_reads_an_image_as_the_cpu_does() {
    let scores = |loaded: LoadedModel| {
        let request = Request {
            prompt_logprobs: Some(0),
            ..about(&loaded, &ALIKE[..1], 0)
        };
        // Chunks this short are padded and replayed, as decode steps are.
        let config = EngineConfig {
            batch_tokens: 7,
            ..plain()
        };
        reply(&Engine::start(loaded.model, config).unwrap(), &request).scores
    };
    let (expected, found) = (scores(on_cpu()), scores(load(Backend::shim().unwrap())));
    assert!(found.len() > 128 && found.len() == expected.len());
    for (found, expected) in found.iter().zip(&expected).skip(1) {
        let gap = found.logprob.unwrap() - expected.logprob.unwrap();
        assert!(gap.abs() < 0.05, "{found:?} {expected:?}");
    }
}

#[test]
fn tiles_that_overlap_or_pass_the_prompt_are_refused() {
    let loaded = on_cpu();
    let [mut overlapping, mut past] = [(); 2].map(|()| about(&loaded, &ALIKE[..1], 1));
    overlapping.tiles[1].start = overlapping.tiles[0].start + 1;
    past.prompt.truncate(past.tiles[6].start);
    let engine = Engine::start(loaded.model, plain()).unwrap();
    for request in [overlapping, past] {
        assert!(matches!(engine.submit(request), Err(Error::Invalid(_))));
    }
}

use super::{toy::*, *};

fn cached(engine: &Engine, owner: &str, prompt: Vec<u32>) -> usize {
    read(
        engine
            .submit(Request {
                owner: Owner::named(owner),
                ..seeded(prompt, 1, 0)
            })
            .unwrap(),
    )
    .1
}

#[test]
fn an_owner_hits_its_own_prefixes_alone() {
    let engine = Toy::default().start(EngineConfig::default());
    assert_eq!(cached(&engine, "a", text(1, 100)), 0);
    assert_eq!(cached(&engine, "a", text(1, 100)), 96);
    assert_eq!(cached(&engine, "b", text(1, 100)), 0);
    assert_eq!(
        cached(&engine, "a", [text(1, 63), vec![45; 40]].concat()),
        32
    );
    // The last token is always computed, for its logits.
    assert_eq!(cached(&engine, "a", text(1, 96)), 64);
}

#[test]
fn a_reply_is_cached_for_the_next_turn() {
    let engine = Toy::default().start(EngineConfig::default());
    let answer = reply(&engine, &seeded(text(1, 20), 50, 0)).tokens;
    assert_eq!(
        cached(&engine, "", [text(1, 20), answer, text(2, 9)].concat()),
        64
    );
}

#[test]
fn the_least_recently_used_prefix_makes_room() {
    let engine = Toy::default().start(EngineConfig {
        kv_bytes: Some(5),
        ..EngineConfig::default()
    });
    let hits = [1, 2, 1, 3, 1, 2].map(|salt| cached(&engine, "", text(salt, 65)));
    assert_eq!(hits, [0, 0, 64, 0, 64, 0]);
}

#[test]
fn requests_that_arrive_together_compute_their_prefix_once() {
    let (engine, batches) = Toy::stepped(EngineConfig::default());
    let prompts = (0..8).map(|own| [text(1, 1024), vec![own; 10]].concat());
    let generations: Vec<_> = prompts
        .map(|prompt| engine.submit(seeded(prompt, 1, 0)).unwrap())
        .collect();
    drop(batches);
    let cached: Vec<_> = generations
        .into_iter()
        .map(|generation| read(generation).1)
        .collect();
    assert_eq!(cached, [0, 1024, 1024, 1024, 1024, 1024, 1024, 1024]);
    assert_eq!(engine.stats().prompt_tokens, 1024 + 8 * 10);
}

#[test]
fn a_cached_prompt_is_still_scored_in_full() {
    let engine = Toy::default().start(EngineConfig::default());
    let drawn = reply(&engine, &seeded(text(1, 100), 60, 0));
    let prompt = [text(1, 100), drawn.tokens].concat();
    let scored = reply(
        &engine,
        &Request {
            prompt_logprobs: Some(2),
            ..seeded(prompt.clone(), 0, 0)
        },
    );
    let places: Vec<_> = scored
        .scores
        .iter()
        .map(|score| (score.position, score.token))
        .collect();
    assert_eq!(places, prompt.into_iter().enumerate().collect::<Vec<_>>());
    assert_eq!(scored.scores[0].logprob, None);
    assert_eq!(scored.scores[100..], drawn.scores);
}

#[test]
fn a_prompt_that_is_read_both_ways_is_neither_cut_nor_shared() {
    let toy = Toy {
        needs_whole_prompt: true,
        ..Toy::default()
    };
    // So few pages that some sequences are preempted.
    let engine = toy.start(EngineConfig {
        batch_tokens: 16,
        kv_bytes: Some(12),
        ..EngineConfig::default()
    });
    let requests = [70, 70, 5, 40].map(|len| seeded(text(1, len), 90, 2));
    let reference = Toy::default().start(plain());
    assert_eq!(
        replies_together(&engine, &requests),
        replies_together(&reference, &requests)
    );
    assert_eq!(read(engine.submit(requests[0].clone()).unwrap()).1, 0);

    let scored = Request {
        prompt_logprobs: Some(0),
        ..requests[0].clone()
    };
    assert!(matches!(engine.submit(scored), Err(Error::Invalid(_))));
}

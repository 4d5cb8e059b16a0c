use std::time::Duration;

use rand::{Rng, SeedableRng, rngs::StdRng};

use super::{toy::*, *};

#[test]
fn replies_are_the_same_under_any_settings_and_load() {
    let mut rng = StdRng::seed_from_u64(1);
    let toy = || Toy {
        echo: Some(9),
        ..Toy::default()
    };
    let owners =
        [("a", 1, None), ("b", 3, None), ("c", 1, Some(16))].map(|(name, weight, kv_bytes)| {
            Owner {
                weight,
                kv_bytes,
                ..Owner::named(name)
            }
        });
    let reference = toy().start(plain());
    let (mut preemptions, mut cached, mut accepted) = (0, 0, 0);
    // A step through the decoder costs a hundred of the toy's.
    let rounds = if ON_DEVICE { 12 } else { 60 };
    for round in 0..rounds {
        let requests: Vec<_> = (0..rng.random_range(1..12))
            .map(|seed| {
                let shared = text(rng.random_range(0..2), rng.random_range(0..100));
                let own = text(100 + seed, rng.random_range(1..40));
                Request {
                    prompt_logprobs: rng.random_bool(0.2).then_some(1),
                    stop_tokens: vec![41],
                    owner: owners[rng.random_range(0..=round % 3)].clone(),
                    ..seeded([shared, own].concat(), rng.random_range(0..110), seed)
                }
            })
            .collect();
        let draft = rng.random_bool(0.5).then(|| Box::new(toy()) as _);
        let config = EngineConfig {
            kv_bytes: Some(rng.random_range(8..20) * if draft.is_some() { 2 } else { 1 }),
            max_running: rng.random_range(1..10),
            batch_tokens: rng.random_range(1..150),
            prefix_cache: rng.random_bool(0.8),
            prompt_lookup: rng.random_bool(0.8),
            ..EngineConfig::default()
        };
        let engine = Engine::start_with_draft(Box::new(toy()), draft, config.clone()).unwrap();
        let expected: Vec<_> = requests
            .iter()
            .map(|request| reply(&reference, request))
            .collect();
        assert!(expected.iter().all(|reply| reply.ending.is_ok()));
        for _ in 0..2 {
            assert!(
                replies_together(&engine, &requests) == expected,
                "round {round}: {config:?}"
            );
        }
        let stats = engine.stats();
        assert_eq!((stats.pages_used, stats.running, stats.queued), (0, 0, 0));
        preemptions += stats.preemptions;
        cached += stats.cached_tokens;
        accepted += stats.accepted_tokens;
    }
    assert!(
        preemptions > 0 && cached > 0 && accepted > 0,
        "{preemptions} {cached} {accepted}"
    );
}

#[test]
fn a_reply_ends_at_a_stop_token_its_length_or_the_context() {
    let engine = Toy::default().start(EngineConfig {
        context_length: Some(40),
        ..plain()
    });
    let free = reply(&engine, &seeded(text(1, 30), 99, 1));
    assert_eq!(
        (free.tokens.len(), free.ending),
        (10, Ok((Finish::Length, 10)))
    );
    assert_eq!(
        reply(&engine, &seeded(text(1, 30), 3, 1)).tokens,
        free.tokens[..3]
    );

    let stop = free.tokens[4];
    let before = free.tokens.iter().position(|&token| token == stop).unwrap();
    let stopped = reply(
        &engine,
        &Request {
            stop_tokens: vec![stop],
            ..seeded(text(1, 30), 99, 1)
        },
    );
    assert_eq!(stopped.tokens, free.tokens[..before]);
    assert_eq!(stopped.ending, Ok((Finish::End, before + 1)));
    assert_eq!(
        reply(&engine, &seeded(text(1, 40), 0, 1)).ending,
        Ok((Finish::Length, 0))
    );
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let engine = Toy::default().start(EngineConfig {
        context_length: Some(40),
        ..plain()
    });
    let refusal = |request| engine.submit(request).err().unwrap().to_string();
    assert!(refusal(seeded(text(1, 41), 1, 0)).contains("has 41 tokens, and the context holds 40"));
    assert!(refusal(seeded(text(1, 40), 1, 0)).contains("has 40 tokens"));
    assert!(refusal(seeded([], 1, 0)).contains("empty"));
    assert!(refusal(seeded([1, 50], 1, 0)).contains("below 50, found 50"));
    assert!(
        refusal(Request {
            logprobs: Some(21),
            ..seeded([1], 1, 0)
        })
        .contains("at most 20")
    );
}

#[test]
fn a_long_prompt_a_short_one_and_a_stream_all_keep_moving() {
    let (engine, batches) = Toy::stepped(plain());
    let _stream = engine.submit(seeded(text(1, 5), 5000, 0)).unwrap();
    batches.recv().unwrap();
    let _long = engine.submit(seeded(text(2, 8000), 1, 0)).unwrap();
    while batches.recv().unwrap().len() < 2 {}
    let _short = engine.submit(seeded(text(3, 20), 5000, 0)).unwrap();
    let batch = batches
        .iter()
        .take(2)
        .find(|batch| batch.len() == 3)
        .unwrap();
    let lens: Vec<_> = batch.iter().map(|&(_, len)| len).collect();
    assert_eq!(lens, [1, 76, 20]);
}

#[test]
fn a_full_queue_refuses_and_a_client_that_leaves_frees_its_place() {
    let (engine, batches) = Toy::stepped(EngineConfig {
        max_running: 1,
        max_queued: 2,
        ..plain()
    });
    let submit = |len| engine.submit(seeded(text(1, len), 5000, 0));
    let [prefilling, queued, last] = [3000, 6, 7].map(|len| submit(len).unwrap());
    assert_eq!(submit(1).err(), Some(Error::QueueFull { limit: 2 }));
    batches.recv().unwrap();
    drop((prefilling, queued));
    // The step in progress may still be theirs.
    assert!(batches.iter().take(2).any(|batch| batch == [(0, 7)]));
    assert_eq!((engine.stats().queued, engine.stats().pages_used), (0, 1));

    let _next = submit(8).unwrap();
    drop(last);
    assert!(batches.iter().take(2).any(|batch| batch == [(0, 8)]));
}

#[test]
fn bad_logits_fail_one_request_and_a_panic_one_batch() {
    let engine = Toy::default().start(plain());
    let good = seeded(text(1, 50), 200, 0);
    let expected = reply(&engine, &good);
    let together = replies_together(&engine, &[good.clone(), seeded([POISON], 5, 0)]);
    assert_eq!(together[0], expected);
    assert!(matches!(together[1].ending, Err(Error::Model(_))));
    assert!(matches!(
        reply(&engine, &seeded([BOMB], 5, 0)).ending,
        Err(Error::Model(_))
    ));
    assert_eq!(reply(&engine, &good), expected);
}

#[test]
fn a_wedged_engine_is_not_ready_and_a_dropped_one_fails_its_requests() {
    let (engine, batches) = Toy::stepped(EngineConfig {
        stall_timeout: Duration::ZERO,
        ..plain()
    });
    assert!(engine.is_ready());
    let generation = engine.submit(seeded([1], 5000, 0)).unwrap();
    assert!((0..10_000).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        !engine.is_ready()
    }));
    drop(engine);
    drop(batches);
    assert_eq!(read(generation).0.ending, Err(Error::Stopped));
}

use std::sync::mpsc::Receiver;

use super::{toy::*, *};

fn owner(name: &str, weight: u32) -> Owner {
    Owner {
        weight,
        ..Owner::named(name)
    }
}

fn submit(engine: &Engine, owner: &Owner, prompt: usize, reply: usize) -> Generation {
    let request = Request {
        owner: owner.clone(),
        ..seeded(text(1, prompt), reply, 0)
    };
    engine.submit(request).unwrap()
}

fn step(batches: &Receiver<Vec<(usize, usize)>>, count: usize) {
    assert_eq!(batches.iter().take(count).count(), count);
}

/// The tokens that have come since the last call.
fn tokens(generations: &mut [Generation]) -> usize {
    let events = generations
        .iter_mut()
        .flat_map(|generation| std::iter::from_fn(|| generation.try_next()));
    events
        .filter(|event| matches!(event, Event::Token { .. }))
        .count()
}

#[test]
fn one_request_gets_past_five_hundred_of_another_owner() {
    // The crowd fills the places, or the pages, with long replies; or a single place with short ones.
    for (max_running, pages, reply) in [(8, 900, 4000), (64, 24, 600), (1, 900, 3)] {
        let (engine, batches) = Toy::stepped(EngineConfig {
            max_running,
            max_queued: 500 - max_running,
            kv_bytes: Some(pages),
            ..plain()
        });
        let crowd = owner("crowd", 1);
        let _crowd: Vec<_> = (0..500)
            .map(|_| submit(&engine, &crowd, 70, reply))
            .collect();
        step(&batches, 6);
        let mut single = [submit(&engine, &owner("single", 1), 70, 5)];
        step(&batches, 14);
        assert_eq!(tokens(&mut single), 5, "{max_running} places");
    }
}

#[test]
fn a_large_request_is_not_overtaken_for_ever() {
    let (engine, batches) = Toy::stepped(EngineConfig {
        kv_bytes: Some(10),
        ..plain()
    });
    // Each takes four pages, and the two owners' requests seldom end together.
    let _backlogs = [("b", 7), ("c", 11)].map(|(name, reply)| {
        let generations = (0..200).map(|_| submit(&engine, &owner(name, 1), 100, reply));
        generations.collect::<Vec<_>>()
    });
    step(&batches, 3);
    let mut large = [submit(&engine, &owner("a", 1), 250, 2)];
    step(&batches, 65);
    assert_eq!(tokens(&mut large), 2);
}

#[test]
fn a_backlog_moves_while_new_owners_keep_coming() {
    let (engine, batches) = Toy::stepped(EngineConfig {
        max_running: 1,
        ..plain()
    });
    let mut backlog: Vec<_> = (0..5)
        .map(|_| submit(&engine, &owner("old", 1), 1, 1))
        .collect();
    let mut newcomers = Vec::new();
    for index in 0..60 {
        newcomers.push(submit(&engine, &owner(&index.to_string(), 1), 1, 1));
        step(&batches, usize::from(index > 2));
    }
    assert_eq!(tokens(&mut backlog), 5);
}

#[test]
fn a_full_queue_refuses_its_own_owner_alone() {
    let (engine, _batches) = Toy::stepped(EngineConfig {
        max_running: 1,
        max_queued: 1,
        ..plain()
    });
    let _held = ["", "", "other"].map(|name| submit(&engine, &owner(name, 1), 5, 5));
    let refused = engine.submit(seeded([1], 5, 0)).err();
    assert_eq!(refused, Some(Error::QueueFull { limit: 1 }));
}

#[test]
fn owners_get_tokens_in_proportion_to_their_weights() {
    for (max_running, reply) in [(8, 4000), (8, 10), (1, 4)] {
        let (engine, batches) = Toy::stepped(EngineConfig {
            max_running,
            ..plain()
        });
        let mut crowds = [owner("light", 1), owner("heavy", 3)].map(|owner| {
            let generations = (0..250).map(|_| submit(&engine, &owner, 1, reply));
            generations.collect::<Vec<_>>()
        });
        step(&batches, 20);
        let _early = crowds.each_mut().map(|crowd| tokens(crowd));
        step(&batches, 320);
        let [light, heavy] = crowds.each_mut().map(|crowd| tokens(crowd) as f64);
        assert!((2.7..3.3).contains(&(heavy / light)), "{heavy} to {light}");
    }
}

#[test]
fn prompts_share_a_step_by_their_owners_weights() {
    let (engine, batches) = Toy::stepped(EngineConfig {
        batch_tokens: 100,
        ..plain()
    });
    let _held = [("a", 1), ("a", 1), ("a", 1), ("b", 4)]
        .map(|(name, weight)| submit(&engine, &owner(name, weight), 2000, 1));
    step(&batches, 2);
    let batch = batches.recv().unwrap();
    let mut lengths: Vec<_> = batch.iter().map(|&(_, len)| len).collect();
    lengths.sort_unstable();
    assert_eq!(lengths, [20, 80]);
}

#[test]
fn an_owner_stays_within_its_own_kv_memory() {
    let (engine, batches) = Toy::stepped(plain());
    let small = Owner {
        kv_bytes: Some(6),
        ..Owner::named("small")
    };
    let mut generations: Vec<_> = (0..4).map(|_| submit(&engine, &small, 20, 1000)).collect();
    // Six pages hold 192 tokens, and that is where each reply ends.
    let mut drawn = 0;
    while drawn < 4 * 172 {
        assert!(engine.stats().pages_used <= 6);
        let _ = batches.try_recv();
        drawn += tokens(&mut generations);
    }
    drop(batches);
    for generation in &mut generations {
        while let Some(event) = generation.blocking_next() {
            assert!(matches!(event, Event::Finished { .. }));
        }
    }
    assert!(engine.stats().preemptions > 0);

    let too_long = Request {
        owner: small,
        ..seeded(text(1, 192), 1, 0)
    };
    let refusal = Error::ContextLength {
        prompt_tokens: 192,
        context_length: 192,
    };
    assert_eq!(engine.submit(too_long).err(), Some(refusal));
}

#[test]
fn background_work_yields_to_a_request_and_never_starves() {
    // There is room for all; or the background fills the places, or the pages.
    for (max_running, pages) in [(64, 900), (4, 900), (64, 16)] {
        let (engine, batches) = Toy::stepped(EngineConfig {
            max_running,
            kv_bytes: Some(pages),
            ..plain()
        });
        let later = Owner {
            background: true,
            ..owner("a", 1)
        };
        let mut jobs: Vec<_> = (0..12).map(|_| submit(&engine, &later, 70, 60)).collect();
        step(&batches, 6);
        assert!(batches.recv().unwrap().len() > 2, "they are batched");

        let mut request = [submit(&engine, &owner("a", 1), 70, 30)];
        step(&batches, 5);
        tokens(&mut jobs);
        assert!(batches.iter().take(20).all(|batch| batch.len() == 2));
        assert!(tokens(&mut request) >= 20 && tokens(&mut jobs) >= 19);

        step(&batches, 20);
        assert!(batches.recv().unwrap().len() > 2, "they are again");
    }
}

#[test]
fn the_last_background_sequence_gives_way_but_only_so_often() {
    let (engine, batches) = Toy::stepped(EngineConfig {
        max_running: 1,
        max_queued: 1,
        ..plain()
    });
    let later = Owner {
        background: true,
        ..owner("a", 1)
    };
    // They would fill their owner's queue, if they counted in it.
    let _jobs = [(); 2].map(|()| submit(&engine, &later, 5, 4000));
    let served = (0..12).take_while(|_| {
        step(&batches, 3);
        let mut request = [submit(&engine, &owner("a", 1), 5, 2)];
        step(&batches, 6);
        tokens(&mut request) == 2
    });
    assert_eq!(served.count(), 8);
}

#[test]
fn background_work_that_waits_for_pages_holds_up_no_request() {
    let (engine, batches) = Toy::stepped(EngineConfig {
        kv_bytes: Some(10),
        ..plain()
    });
    let later = Owner {
        background: true,
        ..owner("a", 1)
    };
    let _long = submit(&engine, &owner("a", 1), 150, 100);
    step(&batches, 2);
    let mut job = [submit(&engine, &later, 200, 2)];
    step(&batches, 3);
    let mut short = [submit(&engine, &owner("a", 1), 5, 2)];
    step(&batches, 6);
    assert_eq!((tokens(&mut short), tokens(&mut job)), (2, 0));
}

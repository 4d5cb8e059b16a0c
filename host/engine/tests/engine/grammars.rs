use std::sync::Arc;

use sconce_engine::{Constraint, Grammar, MaskJob, Stage, Vocabulary};

use super::{toy::*, *};

const STOP: u32 = 47;

/// Token 0 is `A`, and so on. Replies are of pairs of one of the first ten and one of the next ten.
fn in_pairs(repeats: &str, salt: u64) -> Request {
    let tokens = (0..VOCAB as u8).map(|token| vec![b'A' + token]).collect();
    let vocabulary = Vocabulary::new(tokens, &[(STOP, "<end>".into())]).unwrap();
    let regex = Constraint::Regex(format!("([A-J][K-T]){repeats}"));
    Request {
        grammar: Some(Arc::new(Grammar::compile(&regex, &vocabulary).unwrap())),
        stop_tokens: vec![STOP],
        ..seeded(text(salt, 40), 400, salt)
    }
}

fn is_in_pairs(tokens: &[u32]) -> bool {
    (0..).zip(tokens).all(|(at, token)| token / 10 == at % 2)
}

fn next_job(generation: &mut Generation) -> Box<MaskJob> {
    loop {
        if let Event::Mask(job) = generation.blocking_next().unwrap() {
            return job;
        }
    }
}

fn echoing() -> Toy {
    Toy {
        echo: Some(8),
        ..Toy::default()
    }
}

#[test]
fn no_stage_can_break_a_grammar_and_scores_are_the_model_s_own() {
    let engine = Toy::default().start(plain());
    let mut request = in_pairs("{5}", 1);
    // It wants the stop token, and bans all that the grammar allows at every other step.
    let bans = (10..20).map(|token| (token, f32::NEG_INFINITY));
    for stage in [
        Stage::Bias(vec![(STOP, 1e9)]),
        Stage::Bias(bans.collect()),
        Stage::TopK(1),
    ] {
        request.plan.push(stage, VOCAB).unwrap();
    }
    let found = reply(&engine, &request);
    assert!(is_in_pairs(&found.tokens), "{found:?}");
    assert_eq!(found.ending, Ok((Finish::End, 11)));

    let scoring = Request {
        prompt_logprobs: Some(2),
        ..seeded([request.prompt.clone(), found.tokens].concat(), 0, 0)
    };
    assert_eq!(reply(&engine, &scoring).scores[40..], found.scores);
}

#[test]
fn a_whole_reply_ends_even_with_no_stop_token() {
    let request = Request {
        stop_tokens: Vec::new(),
        prompt_logprobs: Some(1),
        ..in_pairs("{3}", 1)
    };
    let found = reply(&Toy::default().start(plain()), &request);
    assert_eq!(found.ending, Ok((Finish::End, 6)));
}

#[test]
fn a_policy_sees_only_what_the_grammar_allows() {
    let mut request = in_pairs("{4}", 1);
    request.plan.push(Stage::Policy(0), VOCAB).unwrap();
    let engine = Toy::default().start(plain());
    let (mut generation, mut counts) = (engine.submit(request).unwrap(), Vec::new());
    while let Some(event) = generation.blocking_next() {
        match event {
            Event::Mask(job) => _ = job.run(),
            Event::Adjust(mut pause) => {
                assert!(pause.logits().keep(&[30]).is_err());
                counts.push(pause.logits().top(99).len());
                pause.resume(true);
            }
            _ => {}
        }
    }
    assert_eq!(counts, [10, 10, 10, 10, 10, 10, 10, 10, 1]);
}

#[test]
fn replies_are_the_same_with_guesses_and_when_pages_run_out() {
    let requests: Vec<_> = (0..4).map(|salt| in_pairs("{100}", salt)).collect();
    let alone = echoing().start(plain());
    let expected: Vec<_> = requests.iter().map(|one| reply(&alone, one)).collect();
    assert!(
        expected
            .iter()
            .all(|one| one.tokens.len() == 200 && is_in_pairs(&one.tokens))
    );

    let config = EngineConfig {
        kv_bytes: Some(15),
        batch_tokens: 16,
        ..EngineConfig::default()
    };
    let engine = echoing().start(config);
    let found = std::thread::scope(|scope| {
        let generations = requests
            .iter()
            .map(|one| engine.submit(one.clone()).unwrap());
        let generations: Vec<_> = generations.collect();
        let readers = generations
            .into_iter()
            .map(|one| scope.spawn(|| read(one).0));
        let readers: Vec<_> = readers.collect();
        Vec::from_iter(readers.into_iter().map(|one| one.join().unwrap()))
    });
    assert_eq!(found, expected);
    let stats = engine.stats();
    assert!(
        stats.preemptions > 0 && stats.accepted_tokens > 0,
        "{stats:?}"
    );
}

#[test]
fn a_late_mask_holds_up_nobody_and_changes_nothing() {
    assert_late_masks_are_harmless(echoing());
}

#[test]
fn a_late_mask_does_not_split_a_prompt_that_is_read_both_ways() {
    assert_late_masks_are_harmless(Toy {
        needs_whole_prompt: true,
        ..echoing()
    });
}

fn assert_late_masks_are_harmless(toy: Toy) {
    let engine = toy.start(EngineConfig::default());
    let (request, bystander) = (in_pairs("{30}", 1), seeded(text(2, 10), 3, 3));
    let (expected, mut tokens) = (reply(&engine, &request), Vec::new());
    let mut generation = engine.submit(request).unwrap();
    while let Some(event) = generation.blocking_next() {
        match event {
            Event::Mask(job) => {
                assert_eq!(reply(&engine, &bystander).tokens.len(), 3);
                job.run();
            }
            Event::Token { token, .. } => tokens.push(token),
            _ => {}
        }
    }
    assert_eq!((tokens.len(), tokens), (60, expected.tokens));
}

#[test]
fn a_late_first_mask_does_not_cut_a_prompt_that_is_read_both_ways() {
    let toy = Toy {
        needs_whole_prompt: true,
        ..Toy::default()
    };
    let (engine, request) = (toy.start(plain()), in_pairs("{3}", 1));
    let mut generation = engine.submit(request.clone()).unwrap();
    let job = next_job(&mut generation);
    assert_eq!(reply(&engine, &seeded(text(2, 10), 3, 3)).tokens.len(), 3);
    job.run();
    let expected = reply(&Toy::default().start(plain()), &request);
    assert_eq!(read(generation).0, expected);
}

#[test]
fn a_dropped_job_ends_its_sequence() {
    let engine = Toy::default().start(plain());
    let mut generation = engine.submit(in_pairs("+", 1)).unwrap();
    drop(next_job(&mut generation));
    assert!(read(generation).0.ending.is_err());
    assert_eq!(engine.stats().pages_used, 0);
}

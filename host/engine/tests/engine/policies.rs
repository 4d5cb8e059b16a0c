use sconce_engine::{Pause, Stage};

use super::{toy::*, *};

fn with_stages(stages: impl IntoIterator<Item = Stage>, max_tokens: usize) -> Request {
    let mut request = seeded(text(1, 10), max_tokens, 3);
    stages
        .into_iter()
        .for_each(|stage| request.plan.push(stage, VOCAB).unwrap());
    request
}

fn next_pause(generation: &mut Generation) -> Option<Box<Pause>> {
    std::iter::from_fn(|| generation.blocking_next()).find_map(|event| match event {
        Event::Adjust(pause) => Some(pause),
        _ => None,
    })
}

#[test]
fn policies_chain_among_the_stages_and_can_retire() {
    let engine = Toy::default().start(EngineConfig::default());
    let mut generation = engine
        .submit(with_stages(
            [Stage::Policy(7), Stage::TopK(2), Stage::Policy(8)],
            4,
        ))
        .unwrap();
    let mut chosen: Vec<u32> = Vec::new();
    while let Some(mut pause) = next_pause(&mut generation) {
        if chosen.len() < 2 {
            assert_eq!((pause.policy(), pause.logits().top(99).len()), (7, VOCAB));
            pause.logits().keep(&[1, 2, 3]).unwrap();
            pause = pause.resume(chosen.is_empty()).unwrap();
        }
        assert_eq!(
            (pause.policy(), pause.accepted()),
            (8, &chosen[chosen.len().saturating_sub(1)..])
        );
        let top = pause.logits().top(99);
        assert!(top.len() == 2 && (chosen.len() >= 2 || top[1].0 <= 3));
        pause.logits().keep(&[top[1].0]).unwrap();
        chosen.push(top[1].0);
        assert!(pause.resume(true).is_none());
    }
    assert_eq!((chosen.len(), engine.stats().drafted_tokens), (4, 0));
}

#[test]
fn a_slow_policy_holds_up_nobody_and_is_never_skipped() {
    let engine = Toy::default().start(EngineConfig::default());
    let expected = reply(&engine, &with_stages([], 30));
    let mut slow = engine.submit(with_stages([Stage::Policy(0)], 30)).unwrap();
    let mut pause = next_pause(&mut slow).unwrap();
    assert_eq!(reply(&engine, &with_stages([], 30)), expected);

    assert_ne!(pause.random(), pause.random());
    assert!(pause.resume(false).is_none());
    assert_eq!(read(slow).0, expected);
}

#[test]
fn a_dropped_pause_ends_its_sequence() {
    let engine = Toy::default().start(EngineConfig::default());
    let mut generation = engine.submit(with_stages([Stage::Policy(0)], 30)).unwrap();
    drop(next_pause(&mut generation));
    assert!(read(generation).0.ending.is_err());
    assert_eq!(engine.stats().pages_used, 0);
}

#[test]
fn stages_with_senseless_values_are_refused() {
    let stages = [
        Stage::Temperature(-1.0),
        Stage::Temperature(f32::NAN),
        Stage::TopK(0),
        Stage::TopP(1.5),
        Stage::MinP(-0.1),
        Stage::RepetitionPenalty {
            factor: 0.0,
            window: None,
        },
        Stage::FrequencyPenalty {
            frequency: f32::INFINITY,
            presence: 0.0,
        },
        Stage::Bias(vec![(VOCAB as u32, 1.0)]),
        Stage::Bias(vec![(0, 1.0); 2 * VOCAB + 1]),
    ];
    for stage in stages {
        assert!(
            Plan::default().push(stage.clone(), VOCAB).is_err(),
            "{stage:?}"
        );
    }
    let mut plan = Plan::default();
    assert_eq!(
        (0..100)
            .filter(|_| plan.push(Stage::TopK(1), VOCAB).is_ok())
            .count(),
        sconce_engine::MAX_STAGES
    );
}

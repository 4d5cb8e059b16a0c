use super::{toy::*, *};

fn echoing(lag: usize) -> Toy {
    Toy {
        echo: Some(lag),
        ..Toy::default()
    }
}

/// Checks the reply against one without guesses, and returns the guesses made and kept.
fn guesses(model: impl Fn() -> Toy, draft: Option<Toy>, prompt_lookup: bool) -> (u64, u64) {
    let request = seeded(text(1, 60), 1000, 7);
    let config = EngineConfig {
        prompt_lookup,
        ..EngineConfig::default()
    };
    let engine = Engine::start_with_draft(
        Box::new(model()),
        draft.map(|toy| Box::new(toy) as _),
        config,
    )
    .unwrap();
    assert_eq!(
        reply(&engine, &request),
        reply(&model().start(plain()), &request)
    );
    (
        engine.stats().drafted_tokens,
        engine.stats().accepted_tokens,
    )
}

#[test]
fn lookup_guesses_most_of_a_reply_that_copies_and_little_of_one_that_does_not() {
    let (_, accepted) = guesses(|| echoing(50), None, true);
    assert!(accepted > 500, "{accepted}");
    let (drafted, _) = guesses(Toy::default, None, true);
    assert!(drafted < 20, "{drafted}");
    assert_eq!(guesses(|| echoing(50), None, false), (0, 0));
}

#[test]
fn a_good_draft_model_is_used_and_a_bad_one_is_rested() {
    let (_, accepted) = guesses(|| echoing(50), Some(echoing(50)), false);
    assert!(accepted > 700, "{accepted}");
    let (drafted, _) = guesses(|| echoing(50), Some(Toy::default()), false);
    assert!(drafted < 100, "{drafted}");
}

//! The kernel's own source, through the shim, against the host's sampler.

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use sconce_kernels::{DeviceChoice, draw::Op};

use super::*;

const REMOVED: f32 = f32::NEG_INFINITY;

fn pick<T: Copy>(rng: &mut StdRng, values: &[T]) -> T {
    *values.choose(rng).unwrap()
}

fn tokens(rng: &mut StdRng, vocab_size: usize) -> Vec<u32> {
    let (count, among) = (rng.random_range(0..90), pick(rng, &[4, vocab_size]));
    (0..count)
        .map(|_| rng.random_range(0..among.min(vocab_size)) as u32)
        .collect()
}

fn stage(rng: &mut StdRng, vocab_size: usize) -> Stage {
    let share = rng.random_range(0.0..1.0);
    match rng.random_range(0..8) {
        0 => {
            let amounts = [REMOVED, -2.5, 0.1, 4.0, pick(rng, &[1.0, f32::MAX])];
            let tokens = tokens(rng, vocab_size).into_iter();
            Stage::Bias(tokens.map(|token| (token, pick(rng, &amounts))).collect())
        }
        1 => Stage::RepetitionPenalty {
            factor: pick(rng, &[0.5, 1.1, 1e-38, 1e38]),
            window: pick(rng, &[None, Some(0), Some(7), Some(usize::MAX)]),
        },
        2 => Stage::FrequencyPenalty {
            frequency: pick(rng, &[-0.3, 0.7, f32::MAX]),
            presence: pick(rng, &[0.0, 1.5, f32::MIN]),
        },
        3 => Stage::Temperature(pick(rng, &[0.0, 1e-38, 1e-4, 0.6, 1.0, 1.7, 50.0])),
        4 => Stage::TopK(pick(rng, &[1, 2, 7, 40, 500, vocab_size, usize::MAX])),
        5 => Stage::TopP(pick(rng, &[0.0, 0.5, 1.0, share, share])),
        6 => Stage::MinP(pick(rng, &[0.0, 1.0, share, share / 100.0])),
        _ => Stage::Policy(0),
    }
}

fn random_case(rng: &mut StdRng, vocab_size: usize) -> Case {
    let kind = rng.random_range(0..6);
    let mut logits: Vec<_> = (0..vocab_size)
        .map(|_| match kind {
            0 => rng.random_range(-60..60) as f32 / 8.0,
            1 => pick(rng, &[0.0, -0.0]),
            2 => pick(rng, &[REMOVED, REMOVED, -1.0, -3.0, -10_000.0]),
            3 => rng.random_range(-900.0..-890.0),
            _ => rng.random_range(-2.5f32..2.5).powi(3),
        })
        .collect();
    if rng.random_bool(0.05) {
        logits[rng.random_range(0..vocab_size)] = pick(rng, &[f32::NAN, -f32::NAN, f32::INFINITY]);
    }
    let density = pick(rng, &[0.02, 0.5, 0.999]);
    let word = |rng: &mut StdRng| {
        (0..32).fold(0, |bits, _| bits << 1 | u32::from(rng.random_bool(density)))
    };
    Case {
        logits,
        mask: rng
            .random_bool(0.3)
            .then(|| (0..vocab_size.div_ceil(32)).map(|_| word(rng)).collect()),
        plan: Plan {
            stages: (0..rng.random_range(0..6))
                .map(|_| stage(rng, vocab_size))
                .collect(),
            seed: Some(rng.random()),
        },
        prompt: tokens(rng, vocab_size),
        reply: tokens(rng, vocab_size),
    }
}

#[test]
fn random_plans_and_policies_agree_with_the_host() {
    let mut rng = StdRng::seed_from_u64(1);
    let sizes = [(1, 30), (2, 60), (33, 400), (257, 400), (2500, 150)];
    for (vocab_size, rows) in sizes.into_iter().chain([(128_256, 8)]) {
        let cases: Vec<_> = (0..rows)
            .map(|_| random_case(&mut rng, vocab_size))
            .collect();
        assert_eq!(compare(&Device::Cpu, &cases), Ok(()), "{vocab_size}");
    }
}

#[test]
fn the_check_passes_where_kernels_run_and_is_left_out_elsewhere() {
    let backend = Backend::shim().unwrap();
    assert_eq!(check_sampling(&backend).unwrap().problem, None);
    assert!(check_device(backend.device(), draw::MAX_VOCAB + 1).is_err());
    assert!(check_sampling(&Backend::new(DeviceChoice::Cpu, None, Some(1)).unwrap()).is_none());
}

#[test]
fn the_check_notices_another_token_number_length_or_failure() {
    let expected = || Ok(vec![(1, -2.0), (2, REMOVED)]);
    assert_eq!(difference(expected(), expected()), None);
    for found in [
        Ok(vec![(0, -2.0), (2, REMOVED)]),
        Ok(vec![(1, -2.001), (2, REMOVED)]),
        Ok(vec![(1, f32::NAN), (2, REMOVED)]),
        Ok(vec![(1, -2.0), (2, 0.0)]),
        Ok(vec![(1, -2.0)]),
        Err(Error::Stopped),
    ] {
        assert!(difference(expected(), found.clone()).is_some(), "{found:?}");
    }
}

#[test]
fn a_job_for_a_guessed_position_counts_the_guesses() {
    let mut rng = StdRng::seed_from_u64(2);
    for _ in 0..300 {
        let mut case = random_case(&mut rng, 9);
        let expected = case.sampler();
        let guesses = case.reply.split_off(case.reply.len().saturating_sub(5));
        assert_eq!(
            format!("{:?}", case.sampler().ops_from(0, &guesses)),
            format!("{:?}", expected.ops_from(0, &[]))
        );
    }
}

#[test]
fn the_ends_of_the_random_range_draw_tokens_that_remain() {
    let row = [REMOVED, 0.25f32.ln(), REMOVED, 0.75f32.ln(), -500.0];
    let logits = Tensor::new(&[row; 4], &Device::Cpu).unwrap();
    let jobs = [0.0, 0.24, 0.26, 1.0].map(|random| vec![Op::Draw(random)]);
    let answers = draw::run(&logits, &jobs).unwrap();
    let tokens: Vec<_> = answers.iter().map(|answers| answers.token).collect();
    assert_eq!(tokens, [1, 1, 3, 3]);
}

#[test]
fn a_job_cannot_reach_outside_its_row_or_change_the_model_s_logits() {
    let logits = Tensor::new(&[[1.0f32, 2.0]], &Device::Cpu).unwrap();
    for op in [
        Op::Get(&[2]),
        Op::Keep(&[2]),
        Op::Mask(&[]),
        Op::Bias(&[(2, 0.0)]),
    ] {
        assert!(draw::run(&logits, &[vec![op]]).is_err());
    }
    assert!(draw::run(&logits, &[vec![], vec![]]).is_err());
    let job = vec![Op::Bias(&[(0, 5.0)]), Op::Likeliest];
    let answers = draw::run(&logits, &[job]).unwrap().remove(0);
    assert_eq!((answers.token, answers.token_logit), (0, 1.0));
    assert_eq!(logits.to_vec2::<f32>().unwrap(), [[1.0, 2.0]]);
}

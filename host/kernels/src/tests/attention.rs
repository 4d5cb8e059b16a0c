use rand::seq::SliceRandom;

use super::*;
use crate::{Heads, KvCache, PAGE_TOKENS, Run, Runs, Scoring};

const PAGES: usize = 40;

/// Feeds sequences through a used cache with shuffled pages, each in pieces of up to `most` tokens.
fn attend(backend: &Backend, heads: Heads, sequences: &[Tensor], most: usize, seed: u64) -> Tensor {
    attend_with(backend, (heads, &Scoring::default()), sequences, most, seed)
}

fn attend_with(
    backend: &Backend,
    (heads, scoring): (Heads, &Scoring),
    sequences: &[Tensor],
    most: usize,
    seed: u64,
) -> Tensor {
    let mut rng = seeded(seed);
    let mut free: Vec<u32> = (0..PAGES as u32).collect();
    free.shuffle(&mut rng);
    let mut cache = KvCache::new(backend, 2, heads, PAGES).unwrap();
    let leavings = free.chunks(1).map(|pages| Run {
        start: 0,
        len: PAGE_TOKENS,
        pages,
    });
    let nans = Tensor::full(f32::NAN, (PAGES * PAGE_TOKENS, heads.width()), &Device::Cpu).unwrap();
    let leavings = cache.plan(leavings.collect()).unwrap();
    cache.attend(1, &nans, &leavings).unwrap();

    let lens: Vec<_> = sequences.iter().map(|qkv| qkv.dim(0).unwrap()).collect();
    let tables: Vec<_> = lens
        .iter()
        .map(|len| free.split_off(free.len() - len.div_ceil(PAGE_TOKENS)))
        .collect();
    let mut done = vec![0; lens.len()];
    let mut outputs = vec![Vec::new(); lens.len()];
    while done != lens {
        let active: Vec<_> = (0..lens.len()).filter(|&i| done[i] < lens[i]).collect();
        let runs: Vec<_> = active
            .iter()
            .map(|&i| Run {
                start: done[i],
                len: rng.random_range(1..=most).min(lens[i] - done[i]),
                pages: &tables[i],
            })
            .collect();
        let rows = active
            .iter()
            .zip(&runs)
            .map(|(&i, run)| sequences[i].narrow(0, run.start, run.len).unwrap());
        let qkv = Tensor::cat(&rows.collect::<Vec<_>>(), 0).unwrap();
        let runs = cache.plan(runs).unwrap();
        let out = cache.attend_with(1, &qkv, &runs, scoring).unwrap();
        for (&i, (row, run)) in active.iter().zip(runs.with_rows()) {
            outputs[i].push(out.narrow(0, row, run.len).unwrap().copy().unwrap());
            done[i] += run.len;
        }
    }
    Tensor::cat(&outputs.concat(), 0).unwrap()
}

fn cases() -> impl Iterator<Item = (Heads, Vec<Tensor>)> {
    let shapes = [
        (3, 1, 64, 530),
        (2, 2, 32, 257),
        (14, 2, 10, 270),
        (4, 2, 80, 65),
        (50, 1, 2, 259),
    ];
    shapes.into_iter().map(|(query, kv, dim, longest)| {
        let (heads, mut rng) = (Heads { query, kv, dim }, seeded(longest as u64));
        let lens = [longest, 1, rng.random_range(2..70)];
        // Large enough that the weights are far from even.
        let rows = |len| (random_rows(&mut rng, len, heads.width()) * 3.0).unwrap();
        (heads, lens.map(rows).to_vec())
    })
}

#[test]
fn attention_agrees_with_the_portable_form() {
    for (heads, sequences) in cases() {
        let expected = attend(&portable(), heads, &sequences, 1000, 1);
        assert_close(
            &attend(&portable(), heads, &sequences, 40, 2),
            &expected,
            2e-5,
            heads,
        );
        for (isa, backend) in tuned(2) {
            assert_close(
                &attend(&backend, heads, &sequences, 90, 3),
                &expected,
                2e-5,
                (isa, heads),
            );
        }
    }
}

#[test]
fn fused_attention_agrees_with_the_portable_form_on_ragged_batches() {
    // Pieces of up to 8 tokens are decoded, and longer ones are tiled.
    let shapes = [
        (3, 1, 64, 150, 40),
        (2, 2, 32, 130, 100),
        (14, 2, 10, 70, 12),
        (4, 2, 80, 65, 20),
        (4, 1, 128, 100, 30),
        (19, 1, 2, 40, 12),
    ];
    for (query, kv, dim, longest, most) in shapes {
        let (heads, mut rng) = (Heads { query, kv, dim }, seeded(longest as u64));
        let lens = [longest, 1, rng.random_range(2..40)];
        let sequences = lens.map(|len| (random_rows(&mut rng, len, heads.width()) * 3.0).unwrap());
        let expected = attend(&portable(), heads, &sequences, 1000, 1);
        let found = attend(&shim(), heads, &sequences, most, 7);
        assert_close(&found, &expected, 2e-3, heads);
    }
}

/// With more pages than splits, each warp takes several.
#[test]
fn fused_decoding_joins_the_splits_of_a_long_context() {
    let heads = Heads {
        query: 2,
        kv: 1,
        dim: 32,
    };
    let pages: Vec<u32> = (0..70).rev().collect();
    let qkv = (random_rows(&mut seeded(8), 70 * PAGE_TOKENS, heads.width()) * 3.0).unwrap();
    let [found, expected] = [shim(), portable()].map(|backend| {
        let mut cache = KvCache::new(&backend, 1, heads, pages.len()).unwrap();
        let mut step = |rows: &Tensor, start, pages| {
            let len = rows.dim(0).unwrap();
            let runs = cache.plan(vec![Run { start, len, pages }]).unwrap();
            cache.attend(0, rows, &runs).unwrap()
        };
        // Filling each page as a sequence of its own stores the same keys and values, sooner.
        for (index, page) in pages.chunks(1).enumerate() {
            let rows = qkv.narrow(0, index * PAGE_TOKENS, PAGE_TOKENS).unwrap();
            step(&rows, 0, page);
        }
        step(&qkv.narrow(0, 2230, 2).unwrap(), 2230, &pages)
    });
    assert_close(&found, &expected, 2e-3, heads);
}

#[test]
fn attention_has_the_same_bits_in_any_pieces_on_any_threads() {
    for (heads, sequences) in cases() {
        for ((isa, one), (_, three)) in tuned(1).into_iter().zip(tuned(3)) {
            let whole = bits(&attend(&one, heads, &sequences, 1000, 4));
            for most in [1, 11] {
                assert!(
                    bits(&attend(&three, heads, &sequences, most, 5)) == whole,
                    "{isa:?} {heads:?} {most}"
                );
            }
        }
    }
}

#[test]
fn windows_caps_and_slopes_agree_with_the_portable_form_and_keep_the_bits() {
    for (query, kv, dim, len, window, cap, slopes) in [
        (3, 1, 16, 600, Some(300), None, None),
        (2, 2, 8, 300, Some(5), Some(2.0), None),
        (2, 1, 256, 70, Some(33), Some(50.0), None),
        (4, 2, 8, 300, None, None, Some(vec![0.5, 0.1, 0.02, 0.004])),
    ] {
        let (heads, scale) = (Heads { query, kv, dim }, Some(0.7 / (dim as f32).sqrt()));
        let scoring = Scoring {
            scale,
            cap,
            window,
            slopes,
        };
        let (case, mut rng) = ((heads, &scoring), seeded(len as u64));
        let sequences =
            [len, 9].map(|len| (random_rows(&mut rng, len, heads.width()) * 3.0).unwrap());
        let expected = attend_with(&portable(), case, &sequences, 1000, 1);
        for ((isa, one), (_, three)) in tuned(1).into_iter().zip(tuned(3)) {
            let whole = attend_with(&one, case, &sequences, 1000, 2);
            assert_close(&whole, &expected, 5e-5, (isa, case));
            for most in [1, 11] {
                let pieces = attend_with(&three, case, &sequences, most, 3);
                assert!(bits(&pieces) == bits(&whole), "{isa:?} {case:?} {most}");
            }
        }
    }
}

#[test]
fn fused_attention_keeps_to_a_window() {
    for (window, most) in [(1, 20), (32, 8), (45, 100)] {
        let heads = Heads {
            query: 3,
            kv: 1,
            dim: 16,
        };
        let scoring = Scoring {
            scale: Some(0.2),
            window: Some(window),
            ..Scoring::default()
        };
        let sequences = [(random_rows(&mut seeded(9), 130, heads.width()) * 3.0).unwrap()];
        let [found, expected] = [shim(), portable()]
            .map(|backend| attend_with(&backend, (heads, &scoring), &sequences, most, 7));
        assert_close(&found, &expected, 2e-3, window);
    }
}

#[test]
fn a_prefix_is_read_both_ways_and_only_in_one_piece() {
    let heads = Heads {
        query: 2,
        kv: 2,
        dim: 8,
    };
    let pages: Vec<u32> = (0..10).collect();
    let run = |start, len| Run {
        start,
        len,
        pages: &pages,
    };
    let qkv = (random_rows(&mut seeded(12), 300, heads.width()) * 3.0).unwrap();
    let attend = |backend: &Backend| {
        let mut cache = KvCache::new(backend, 1, heads, pages.len()).unwrap();
        let runs = cache
            .plan(vec![run(0, 300)])
            .unwrap()
            .with_prefixes(vec![270]);
        cache.attend(0, &qkv, &runs.unwrap()).unwrap()
    };
    for (isa, backend) in tuned(2) {
        assert_close(&attend(&backend), &attend(&portable()), 2e-5, isa);
    }
    for (start, len, fits) in [(0, 269, false), (100, 200, false), (270, 1, true)] {
        let runs = Runs::new(vec![run(start, len)]).unwrap();
        assert_eq!(runs.with_prefixes(vec![270]).is_ok(), fits);
    }
}

#[test]
fn batches_that_would_corrupt_the_cache_are_refused() {
    let run = |start, len, pages| Run { start, len, pages };
    assert!(Runs::new(vec![run(30, 3, &[0])]).is_err());
    assert!(Runs::new(vec![run(0, 0, &[0])]).is_err());
    assert!(Runs::new(vec![run(0, 1, &[4]), run(32, 1, &[3, 4])]).is_err());

    let heads = Heads {
        query: 1,
        kv: 1,
        dim: 2,
    };
    let mut cache = KvCache::new(&tuned(1)[0].1, 1, heads, 2).unwrap();
    let qkv = random_rows(&mut seeded(6), 1, heads.width());
    assert!(
        cache
            .attend(0, &qkv, &Runs::new(vec![run(0, 1, &[1])]).unwrap())
            .is_ok()
    );
    assert!(
        cache
            .attend(0, &qkv, &Runs::new(vec![run(0, 1, &[2])]).unwrap())
            .is_err()
    );
}

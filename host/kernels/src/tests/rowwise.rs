use super::*;
use crate::{RmsNorm, Rope};

#[test]
fn norms_agree_with_the_portable_form() {
    let mut rng = seeded(10);
    for _ in 0..20 {
        let (rows, width) = (rng.random_range(1..70), rng.random_range(1..200));
        let weight = random_matrix(&mut rng, Format::F32, 1, width);
        let x = random_rows(&mut rng, rows, width);
        let norm = |backend: &Backend| {
            RmsNorm::new(backend, &weight, 1e-3)
                .unwrap()
                .forward(&x)
                .unwrap()
        };
        assert_close(&norm(&shim()), &norm(&portable()), 1e-5, (rows, width));
        for (isa, backend) in tuned(2) {
            assert_close(
                &norm(&backend),
                &norm(&portable()),
                1e-5,
                (isa, rows, width),
            );
        }
    }
}

#[test]
fn rotations_agree_with_the_portable_form() {
    let mut rng = seeded(11);
    for _ in 0..20 {
        let (rows, heads, pairs) = (
            rng.random_range(1..70),
            rng.random_range(1..5),
            rng.random_range(1..40),
        );
        let frequencies = values(&random_rows(&mut rng, 1, pairs));
        let positions: Vec<usize> = (0..rows).map(|_| rng.random_range(0..100_000)).collect();
        let x = random_rows(&mut rng, rows, (heads + 1) * 2 * pairs);
        let rotate = |backend: &Backend| {
            let rope = Rope::new(backend, frequencies.clone()).unwrap();
            rope.at(positions.iter().copied())
                .unwrap()
                .apply(x.copy().unwrap(), heads)
                .unwrap()
        };
        assert_close(
            &rotate(&shim()),
            &rotate(&portable()),
            1e-6,
            (rows, heads, pairs),
        );
        for (isa, backend) in tuned(2) {
            assert_close(
                &rotate(&backend),
                &rotate(&portable()),
                1e-6,
                (isa, rows, heads, pairs),
            );
        }
    }
}

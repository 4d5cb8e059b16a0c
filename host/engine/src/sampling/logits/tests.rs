use rand::{Rng, SeedableRng, rngs::StdRng};

use super::*;

fn of_probabilities(probabilities: &[f32]) -> Logits {
    Logits::new(&probabilities.iter().map(|p| p.ln()).collect::<Vec<_>>()).unwrap()
}

fn remaining(logits: &Logits) -> Vec<u32> {
    logits
        .top(usize::MAX)
        .into_iter()
        .map(|(token, _)| token)
        .collect()
}

#[test]
fn truncation_agrees_with_a_full_sort() {
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..200 {
        // Coarse values, so that there are ties.
        let row: Vec<_> = (0..rng.random_range(1..700))
            .map(|_| rng.random_range(-60..60) as f32 / 8.0)
            .collect();
        let mut order: Vec<u32> = (0..row.len() as u32).collect();
        order.sort_by(|&a, &b| row[b as usize].partial_cmp(&row[a as usize]).unwrap());
        let weight = |token: &u32| f64::from(row[*token as usize]).exp();
        let total: f64 = order.iter().map(weight).sum();
        let after = |stage: &dyn Fn(&mut Logits)| {
            let mut logits = Logits::new(&row).unwrap();
            stage(&mut logits);
            remaining(&logits)
        };

        let (count, share) = (rng.random_range(1..100), rng.random_range(0.0..1.0f32));
        assert_eq!(
            after(&|logits| logits.top_k(count)),
            order[..count.min(row.len())]
        );
        let likely = order
            .iter()
            .filter(|token| weight(token) >= f64::from(share) * weight(&order[0]))
            .count();
        assert_eq!(after(&|logits| logits.min_p(share)), order[..likely]);
        let enough = (1..)
            .find(|&n| order[..n].iter().map(weight).sum::<f64>() >= f64::from(share) * total)
            .unwrap();
        assert_eq!(after(&|logits| logits.top_p(share)), order[..enough]);
        assert!((f64::from(Logits::new(&row).unwrap().log_sum_exp()) - total.ln()).abs() < 1e-5);
    }
}

#[test]
fn extreme_settings_leave_the_likeliest_token() {
    let stages: [fn(&mut Logits); 6] = [
        |logits| logits.temperature(0.0),
        |logits| logits.temperature(1e-38),
        |logits| logits.temperature(0.0001),
        |logits| logits.top_p(0.0),
        |logits| logits.top_p(0.0001),
        |logits| logits.min_p(1.0),
    ];
    for stage in stages {
        let mut logits = of_probabilities(&[0.3, 0.36, 0.34]);
        stage(&mut logits);
        assert_eq!(
            [0.0, 0.5, 0.999_999].map(|random| logits.draw(random)),
            [1; 3]
        );
    }
}

#[test]
fn a_draw_follows_the_probabilities_and_skips_removed_tokens() {
    let logits = of_probabilities(&[0.0, 0.25, 0.0, 0.75, 0.0]);
    assert_eq!(
        [0.0, 0.24, 0.26, 1.0].map(|random| logits.draw(random)),
        [1, 1, 3, 3]
    );
}

#[test]
fn removed_tokens_stay_removed_and_one_always_remains() {
    let mut logits = of_probabilities(&[0.1, 0.2, 0.3, 0.4]);
    logits.keep(&[2, 0, 2, 1]).unwrap();
    logits
        .bias(&[
            (3, 100.0),
            (1, REMOVED),
            (0, f32::MAX),
            (0, f32::MAX),
            (1, 5.0),
        ])
        .unwrap();
    assert_eq!(remaining(&logits), [0, 2]);
    let before = logits.to_vec();
    assert!(logits.keep(&[1, 3]).is_err());
    assert!(logits.bias(&[(0, REMOVED), (2, REMOVED)]).is_err());
    assert!(logits.bias(&[(0, f32::NAN)]).is_err() && logits.get(&[4]).is_err());
    assert_eq!(logits.to_vec(), before);
    assert_eq!(logits.draw(0.99), 0);
}

#[test]
fn rows_that_cannot_be_drawn_from_are_refused() {
    for row in [[1.0, f32::NAN], [REMOVED, REMOVED], [0.0, f32::INFINITY]] {
        assert!(matches!(Logits::new(&row), Err(Error::Model(_))), "{row:?}");
    }
}

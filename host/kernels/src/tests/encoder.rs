use super::*;
use crate::{Dense, FullAttention, Gelu, LayerNorm};

#[test]
fn layer_norms_agree_with_the_portable_form_far_from_zero_too() {
    let mut rng = seeded(40);
    for case in 0..12 {
        let (rows, width) = (rng.random_range(1..70), rng.random_range(2..200));
        let [weight, bias] = [(); 2].map(|()| random_matrix(&mut rng, Format::F32, 1, width));
        let x = random_rows(&mut rng, rows, width);
        let norm = |backend: &Backend, x: &Tensor| {
            let norm = LayerNorm::new(backend, &weight, (case % 2 == 0).then_some(&bias), 1e-3);
            norm.unwrap().forward(x).unwrap()
        };
        let (expected, shifted) = (norm(&portable(), &x), (&x + 300.0).unwrap());
        assert_close(&norm(&portable(), &shifted), &expected, 2e-3, width);
        for (isa, backend) in tuned(2) {
            assert_close(&norm(&backend, &x), &expected, 1e-5, (isa, rows, width));
            assert_close(&norm(&backend, &shifted), &expected, 2e-3, (isa, width));
        }
    }
}

#[test]
fn gelus_agree_with_the_portable_form() {
    let steps = (-600..=600).map(|step| step as f32 / 100.0);
    let x = Tensor::from_vec(steps.collect(), (1, 1201), &Device::Cpu).unwrap();
    let far = Tensor::new(&[[-1e6f32, -50.0, 50.0, 1e6]], &Device::Cpu).unwrap();
    for kind in [Gelu::Tanh, Gelu::Erf] {
        let expected = kind.apply(&portable(), &x).unwrap();
        for (isa, backend) in tuned(2) {
            let found = kind.apply(&backend, &x).unwrap();
            assert_close(&found, &expected, 3e-7, (isa, kind));
            let found = values(&kind.apply(&backend, &far).unwrap());
            assert!(found[..2].iter().all(|x| x.abs() < 1e-20), "{found:?}");
            assert_eq!(found[2..], [50.0, 1e6]);
        }
    }
}

#[test]
fn dense_products_agree_with_the_portable_form() {
    let mut rng = seeded(41);
    // The last ones have several stretches of depth, and several bands.
    for (format, rows, inputs, outputs) in [
        (Format::F32, 1, 1, 1),
        (Format::F32, 13, 37, 50),
        (Format::F16, 30, 64, 33),
        (Format::BF16, 7, 70, 16),
        (Format::BF16, 5, 21, 40),
        (Format::Q8_0, 9, 64, 20),
        (Format::BF16, 17, 1602, 35),
        (Format::F32, 300, 768, 3),
    ] {
        let parts = [outputs, 2].map(|rows| random_matrix(&mut rng, format, rows, inputs));
        let bias = values(&random_rows(&mut rng, 1, outputs + 2));
        let x = random_rows(&mut rng, rows, inputs);
        let residual = random_rows(&mut rng, rows, outputs + 2);
        let results = |backend: &Backend| {
            let dense = Dense::new(backend, parts.to_vec(), Some(bias.clone())).unwrap();
            [
                dense.forward(&x).unwrap(),
                dense.activated(&x, Gelu::Erf).unwrap(),
                dense.add_to(residual.copy().unwrap(), &x).unwrap(),
            ]
        };
        let expected = results(&portable());
        let tolerance = if format.is_quantized() { 3e-2 } else { 1e-5 };
        for (isa, backend) in tuned(2).into_iter().chain([(Isa::Emulated, shim())]) {
            for (found, expected) in results(&backend).iter().zip(&expected) {
                assert_close(found, expected, tolerance, (isa, format, rows, inputs));
            }
        }
    }
}

#[test]
fn full_attention_agrees_with_the_portable_form() {
    let mut rng = seeded(42);
    for (heads, dim, lens) in [
        (1, 1, vec![1]),
        (3, 8, vec![5, 0, 33, 16, 1]),
        (2, 72, vec![49, 12]),
        (1, 32, vec![230]),
    ] {
        let (rows, width) = (lens.iter().sum(), heads * dim);
        let qkv = (random_rows(&mut rng, rows, 3 * width) * 3.0).unwrap();
        let queries = random_rows(&mut rng, 7, width);
        let [keys, values] = [1, 2].map(|index| qkv.narrow(1, index * width, width).unwrap());
        let results = |backend: &Backend| {
            let attention = FullAttention::new(backend, heads, dim);
            [
                attention.within(&qkv, &lens).unwrap(),
                attention.across(&queries, &keys, &values).unwrap(),
            ]
        };
        let expected = results(&portable());
        for (isa, backend) in tuned(2) {
            for (found, expected) in results(&backend).iter().zip(&expected) {
                assert_close(found, expected, 2e-5, (isa, heads, dim, &lens));
            }
        }
    }
}

#[test]
fn a_sequence_has_the_same_bits_in_any_batch_on_any_number_of_threads() {
    let mut rng = seeded(43);
    let weights = random_matrix(&mut rng, Format::BF16, 3 * 16, 800);
    let x = random_rows(&mut rng, 40, 800);
    let run = |backend: &Backend, x: &Tensor, lens: &[usize]| {
        let dense = Dense::new(backend, vec![weights.clone()], None).unwrap();
        let qkv = dense.activated(x, Gelu::Tanh).unwrap();
        let attention = FullAttention::new(backend, 2, 8);
        attention.within(&qkv, lens).unwrap()
    };
    for ((isa, one), (_, three)) in tuned(1).into_iter().zip(tuned(3)) {
        let alone = run(&one, &x.narrow(0, 7, 17).unwrap(), &[17]);
        let together = run(&three, &x, &[7, 17, 16]).narrow(0, 7, 17).unwrap();
        assert_eq!(bits(&alone), bits(&together), "{isa:?}");
    }
}

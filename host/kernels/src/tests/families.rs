//! The operations that only some families of model have.

use super::*;
use crate::{
    Experts, Gate, GatedLinear, Gelu, HeadNorm, Heads, Linear, RmsNorm, Rope, Routing, soft_cap,
};

/// Holds an operation to its portable form, and each row's bits to those that it has alone.
#[track_caller]
fn check(
    x: &Tensor,
    is_fused: bool,
    operation: impl Fn(&Backend, Tensor) -> crate::Result<Tensor>,
) {
    let on =
        |backend: &Backend, x: &Tensor| operation(backend, x.force_contiguous().unwrap()).unwrap();
    let expected = on(&portable(), x);
    if is_fused {
        assert_close(&on(&shim(), x), &expected, 2e-5, "fused");
    }
    for (isa, backend) in tuned(2) {
        let found = on(&backend, x);
        assert_close(&found, &expected, 2e-5, isa);
        let last = |x: &Tensor| x.narrow(0, x.dim(0).unwrap() - 1, 1).unwrap();
        assert_eq!(
            bits(&on(&backend, &last(x))),
            bits(&last(&found)),
            "{isa:?}"
        );
    }
}

#[test]
fn biases_gates_and_caps_agree_with_their_portable_forms() {
    let mut rng = seeded(40);
    let x = random_rows(&mut rng, 37, 45);
    let [gate, up] = [(); 2].map(|()| random_matrix(&mut rng, Format::F32, 45, 45));
    let vector = random_matrix(&mut rng, Format::F32, 1, 45);
    check(&x, true, |backend, x| {
        let linear = Linear::new(backend, vec![up.clone()])?.with_bias(&vector)?;
        let sum = linear.add_to(x.copy()?, &x)?;
        RmsNorm::new(backend, &vector, 1e-3)?.add_to(sum, &linear.forward(&x)?)
    });
    for kind in [Gelu::Tanh, Gelu::Erf].map(Gate::Gelu) {
        check(&x, true, |backend, x| {
            GatedLinear::new(backend, kind, gate.clone(), up.clone())?.forward(&x)
        });
    }
    check(&x, false, |backend, x| {
        soft_cap(backend, &(x * 90.0)?, 30.0)
    });
}

#[test]
fn heads_are_normalized_and_partly_rotated_as_in_the_portable_forms() {
    let (mut rng, heads) = (
        seeded(41),
        Heads {
            query: 3,
            kv: 2,
            dim: 44,
        },
    );
    let x = random_rows(&mut rng, 37, heads.width());
    let [query, key] = [(); 2].map(|()| random_matrix(&mut rng, Format::F32, 1, heads.dim));
    let frequencies = values(&random_rows(&mut rng, 1, 10));
    check(&x, true, |backend, x| {
        let rope = Rope::new(backend, frequencies.clone())?
            .within(heads.dim)?
            .with_gain(1.3);
        let rotation = rope.at(100 - x.dim(0)?..100)?;
        rotation.apply(
            HeadNorm::new(backend, heads, [&query, &key], 1e-3)?.apply(x)?,
            5,
        )
    });
}

#[test]
fn experts_agree_with_their_portable_form() {
    let mut rng = seeded(42);
    let x = random_rows(&mut rng, 37, 24);
    let mut matrix = |rows, columns| random_matrix(&mut rng, Format::F32, rows, columns);
    let router = matrix(6, 24);
    let weights = [(); 6].map(|()| (matrix(20, 24), matrix(20, 24), matrix(24, 20)));
    for normalized in [false, true] {
        check(&x, false, |backend, x| {
            let linear = |matrix| Linear::new(backend, vec![matrix]).unwrap();
            let experts = weights.clone().map(|(gate, up, down)| {
                (
                    GatedLinear::new(backend, Gate::Silu, gate, up).unwrap(),
                    linear(down),
                )
            });
            let routing = Routing {
                used: 3,
                normalized,
            };
            Experts::new(backend, linear(router.clone()), experts.into(), routing)?.forward(&x)
        });
    }
}

use super::*;
use crate::{Gate, GatedLinear, Linear};

fn as_floats(matrix: &RawMatrix) -> RawMatrix {
    from_floats(&matrix.to_f32(), matrix.columns())
}

fn random_width(rng: &mut StdRng, format: Format) -> usize {
    format.block_len() * rng.random_range(1..=if format.is_quantized() { 3 } else { 70 })
}

/// Integers that survive rounding to 8 bits and to `bf16`, so that only the kernel is on trial.
fn exact_rows(rng: &mut StdRng, rows: usize, columns: usize) -> Tensor {
    let values = (0..rows * columns).map(|at| match at % columns % 32 {
        0 => 127.0,
        1 => 0.0,
        2..16 => rng.random_range(-17..=17) as f32,
        _ => rng.random_range(-31..=31) as f32,
    });
    Tensor::from_vec(values.collect(), (rows, columns), &Device::Cpu).unwrap()
}

#[test]
fn products_agree_with_the_portable_form() {
    let backends = tuned(2);
    let mut rng = seeded(3);
    for format in Format::ALL {
        for rows in (1..=9).chain([13, 50]) {
            let (outputs, inputs) = (rng.random_range(1..100), random_width(&mut rng, format));
            let matrix = random_matrix(&mut rng, format, outputs, inputs);
            let oracle = Linear::new(&portable(), vec![as_floats(&matrix)]).unwrap();
            let exact = exact_rows(&mut rng, rows, inputs);
            let rounded = random_rows(&mut rng, rows, inputs);
            for (isa, backend) in &backends {
                let linear = Linear::new(backend, vec![matrix.clone()]).unwrap();
                let rounds =
                    format.is_quantized() || (format == Format::BF16 && isa.has_bf16_dot());
                for (x, tolerance) in [(&exact, 2e-5), (&rounded, if rounds { 0.03 } else { 2e-5 })]
                {
                    let case = (isa, format, rows, outputs, inputs);
                    assert_close(
                        &linear.forward(x).unwrap(),
                        &oracle.forward(x).unwrap(),
                        tolerance,
                        case,
                    );
                }
            }
        }
    }
}

#[test]
fn the_portable_form_takes_every_format() {
    let mut rng = seeded(4);
    for format in Format::ALL {
        let matrix = random_matrix(&mut rng, format, 40, 256);
        let x = random_rows(&mut rng, 5, 256);
        let product = |matrix| {
            Linear::new(&portable(), vec![matrix])
                .unwrap()
                .forward(&x)
                .unwrap()
        };
        assert_close(
            &product(matrix.clone()),
            &product(as_floats(&matrix)),
            0.02,
            format,
        );
    }
}

#[test]
fn the_largest_codes_do_not_saturate() {
    for format in Format::ALL
        .into_iter()
        .filter(|format| format.is_quantized())
    {
        // Where codes are signed, the extremes are 0x7f and 0x80.
        for fill in [0xff, 0x7f, 0x80] {
            let mut block = vec![fill; format.block_bytes()];
            let scales = match format {
                Format::Q2K => 80..84,
                Format::Q3K => 108..110,
                Format::Q6K => 208..210,
                Format::Q4_1 | Format::Q5_1 | Format::Q4K | Format::Q5K => 0..4,
                _ => 0..2,
            };
            block[scales].fill(0x3b);
            let matrix = RawMatrix::new(format, 1, format.block_len(), block).unwrap();
            let oracle = Linear::new(&portable(), vec![as_floats(&matrix)]).unwrap();
            // Inputs whose codes reach the bound on pairs, and the bound on runs.
            let at_pair_bound = |at: usize| [63.5, 63.5, 0.0, 0.0, 0.0][(at % 16).min(4)];
            let at_run_bound = |at: usize| if matches!(at % 16, 0 | 2) { 34.0 } else { 31.0 };
            let cases: [(_, &dyn Fn(usize) -> f32); 4] = [
                (1, &at_pair_bound),
                (8, &|at| -at_pair_bound(at)),
                (1, &at_run_bound),
                (8, &|at| -at_run_bound(at)),
            ];
            for (rows, value) in cases {
                let x = (0..rows * format.block_len()).map(value).collect();
                let x = Tensor::from_vec(x, (rows, format.block_len()), &Device::Cpu).unwrap();
                for (isa, backend) in tuned(1) {
                    let found = Linear::new(&backend, vec![matrix.clone()])
                        .unwrap()
                        .forward(&x)
                        .unwrap();
                    assert_close(
                        &found,
                        &oracle.forward(&x).unwrap(),
                        0.01,
                        (isa, format, fill),
                    );
                }
            }
        }
    }
}

#[test]
fn a_row_has_the_same_bits_in_any_batch_on_any_threads() {
    let mut rng = seeded(5);
    for format in Format::ALL {
        let [gate, up] = [(); 2].map(|()| random_matrix(&mut rng, format, 37, 256));
        let x = random_rows(&mut rng, 23, 256);
        for ((isa, one), (_, three)) in tuned(1).into_iter().zip(tuned(3)) {
            let whole = GatedLinear::new(&one, Gate::Silu, gate.clone(), up.clone())
                .unwrap()
                .forward(&x)
                .unwrap();
            let gated = GatedLinear::new(&three, Gate::Silu, gate.clone(), up.clone()).unwrap();
            for (first, rows) in [
                (0, 1),
                (22, 1),
                (3, 2),
                (5, 3),
                (1, 4),
                (2, 5),
                (9, 7),
                (7, 10),
            ] {
                let part = gated.forward(&x.narrow(0, first, rows).unwrap()).unwrap();
                assert_eq!(
                    bits(&part),
                    bits(&whole.narrow(0, first, rows).unwrap()),
                    "{isa:?} {format}"
                );
            }
        }
    }
}

#[test]
fn a_batch_of_several_bands_is_whole() {
    let mut rng = seeded(6);
    for format in [Format::Q4_0, Format::BF16] {
        let matrix = random_matrix(&mut rng, format, 33, 2048);
        let x = exact_rows(&mut rng, 131, 2048);
        let expected = Linear::new(&portable(), vec![as_floats(&matrix)])
            .unwrap()
            .forward(&x)
            .unwrap();
        for (isa, backend) in tuned(2) {
            let found = Linear::new(&backend, vec![matrix.clone()])
                .unwrap()
                .forward(&x)
                .unwrap();
            assert_close(&found, &expected, 2e-5, (isa, format));
        }
    }
}

#[test]
fn stacks_gates_and_residuals_agree_with_the_portable_form() {
    let mut rng = seeded(7);
    let formats = [Format::Q8_0, Format::Q8_0, Format::Q5_0, Format::F16];
    let parts = formats.map(|format| random_matrix(&mut rng, format, 21, 64));
    let x = (exact_rows(&mut rng, 6, 64) / 128.0).unwrap();
    let residual = random_rows(&mut rng, 6, 84);
    let results = |backend: &Backend, parts: [RawMatrix; 4]| {
        let gated = |a: usize, b: usize| {
            GatedLinear::new(backend, Gate::Silu, parts[a].clone(), parts[b].clone())
        };
        let stack = Linear::new(backend, parts.to_vec()).unwrap();
        [
            stack.add_to(residual.copy().unwrap(), &x).unwrap(),
            gated(0, 1).unwrap().forward(&x).unwrap(),
            gated(1, 2).unwrap().forward(&x).unwrap(),
        ]
    };
    let expected = results(&portable(), parts.each_ref().map(as_floats));
    for (isa, backend) in tuned(2) {
        for (found, expected) in results(&backend, parts.clone()).iter().zip(&expected) {
            assert_close(found, expected, 2e-5, isa);
        }
    }
}

#[test]
fn rows_come_back_out_of_the_packed_matrix() {
    let mut rng = seeded(8);
    for format in Format::ALL {
        let matrix = random_matrix(&mut rng, format, 35, 512);
        let all = Tensor::from_vec(matrix.to_f32(), (35, 512), &Device::Cpu).unwrap();
        let indexes = [34, 0, 17, 15];
        let expected = all
            .index_select(&Tensor::new(&indexes, &Device::Cpu).unwrap(), 0)
            .unwrap();
        for (backend, tolerance) in [(tuned(1).remove(0).1, 0.0), (portable(), 0.005)] {
            let linear = Linear::new(&backend, vec![matrix.clone()]).unwrap();
            assert_close(
                &linear.rows(&indexes).unwrap(),
                &expected,
                tolerance,
                format,
            );
            assert!(linear.rows(&[35]).is_err());
        }
    }
}

#[test]
fn a_nan_spoils_its_own_row_alone() {
    let mut rng = seeded(9);
    let mut x = values(&random_rows(&mut rng, 2, 64));
    x[5] = f32::NAN;
    let x = Tensor::from_vec(x, (2, 64), &Device::Cpu).unwrap();
    for (isa, backend) in tuned(1) {
        let linear =
            Linear::new(&backend, vec![random_matrix(&mut rng, Format::Q8_0, 3, 64)]).unwrap();
        let spoiled: Vec<_> = values(&linear.forward(&x).unwrap())
            .iter()
            .map(|x| x.is_nan())
            .collect();
        assert_eq!(spoiled, [true, true, true, false, false, false], "{isa:?}");
    }
}

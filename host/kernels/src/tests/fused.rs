use super::*;
use crate::{
    Check, Heads, KvCache, Linear, RmsNorm, Run, Steps,
    gpu::{self, Arg, check},
};

const HEADS: Heads = Heads {
    query: 1,
    kv: 1,
    dim: 2,
};

fn run(len: usize, pages: &[u32]) -> Run<'_> {
    Run {
        start: 0,
        len,
        pages,
    }
}

#[test]
fn every_start_up_check_passes_on_the_shim() {
    let checks = check::all(&shim());
    assert_eq!(checks.len(), 7);
    assert!(
        checks.iter().all(|check| check.problem.is_none()),
        "{checks:?}"
    );
}

#[test]
fn a_failed_check_turns_off_what_it_covers() {
    let outcome = |name, found: f32| {
        let check = Check::run(name, || check::compare(&[1.0, found], &[1.0, 0.5]));
        let backend = shim().limited_by(vec![check.clone()]);
        assert_eq!(backend.checks(), [check]);
        (backend.runs_kernels(), backend.has_graphs())
    };
    assert_eq!(outcome("norm", 0.501), (true, true));
    assert_eq!(outcome("norm", 0.6), (false, false));
    assert_eq!(outcome("norm", f32::NAN), (false, false));
    assert_eq!(outcome(check::GRAPH_REPLAY, 0.6), (true, false));
    assert!(
        Check::run("norm", || panic!("on purpose"))
            .problem
            .is_some()
    );

    let runs_kernels = |dim| {
        shim()
            .for_model(Format::BF16, Heads { dim, ..HEADS })
            .runs_kernels()
    };
    assert!(runs_kernels(128) && !runs_kernels(130));
}

#[test]
fn products_of_mixed_formats_lie_side_by_side() {
    let mut rng = seeded(20);
    let formats = [Format::Q4K, Format::Q4K, Format::Q6K, Format::F32];
    let parts = formats.map(|format| random_matrix(&mut rng, format, 24, 256));
    let (x, residual) = (random_rows(&mut rng, 5, 256), random_rows(&mut rng, 5, 96));
    let [found, expected] = [shim(), portable()].map(|backend| {
        let linear = Linear::new(&backend, parts.to_vec()).unwrap();
        let sum = linear.add_to(residual.copy().unwrap(), &x).unwrap();
        Tensor::cat(&[linear.forward(&x).unwrap(), sum], 0).unwrap()
    });
    assert_close(&found, &expected, 1e-5, formats);
}

#[test]
fn activations_are_rounded_as_candle_rounds_them() {
    let x = random_rows(&mut seeded(21), 1, 300);
    // From below the least f16 to beyond the largest.
    let weights: Vec<_> = (0..300).map(|i| 1.12f32.powi(i - 170)).collect();
    let norm = |format| {
        let norm = RmsNorm::new(
            &shim().for_weights(format),
            &from_floats(&weights, 300),
            0.0,
        );
        norm.unwrap().forward(&x).unwrap()
    };
    let exact = norm(Format::F32);
    for (format, largest) in [(Format::F16, 65504.0), (Format::BF16, f32::MAX)] {
        let found = norm(format);
        let expected = exact
            .clamp(-largest, largest)
            .unwrap()
            .to_dtype(found.dtype())
            .unwrap();
        let wide = |x: Tensor| bits(&x.to_dtype(exact.dtype()).unwrap());
        assert_eq!(found.dtype().size_in_bytes(), 2);
        assert_eq!(wide(found), wide(expected), "{format}");
    }
}

#[test]
fn decode_steps_are_padded_to_buckets() {
    let bucket = |backend: &Backend, lens: &[usize]| {
        let steps = Steps::new(backend, 9);
        let (mut runs, spare) = (
            lens.iter().map(|&len| run(len, &[0])).collect(),
            steps.spare_page(),
        );
        let padded = steps.pad(&mut runs, &spare);
        assert!(
            runs[lens.len()..]
                .iter()
                .all(|run| run.pages == [9] && run.len < 8)
        );
        padded.then(|| runs.iter().map(|run| run.len).sum::<usize>())
    };
    for backend in [shim(), portable()] {
        for (rows, expected) in [
            (1, 1),
            (2, 2),
            (3, 4),
            (5, 8),
            (9, 16),
            (17, 24),
            (128, 128),
        ] {
            assert_eq!(bucket(&backend, &vec![1; rows]), Some(expected));
        }
        assert_eq!(bucket(&backend, &[8, 3]), Some(16));
        assert_eq!(bucket(&backend, &[9]), None);
        assert_eq!(bucket(&backend, &[1; 129]), None);
    }
    assert_eq!(bucket(&tuned(1)[0].1, &[3]), None);

    let quantized = shim();
    Linear::new(
        &quantized,
        vec![random_matrix(&mut seeded(22), Format::Q8_0, 8, 32)],
    )
    .unwrap();
    assert_eq!(bucket(&quantized, &[1; 7]), Some(8));
    assert_eq!(bucket(&quantized, &[1; 9]), None);
}

#[test]
fn a_graph_is_replayed_until_its_buffers_move() {
    let (backend, mut rng) = (shim(), seeded(23));
    let weight = random_matrix(&mut rng, Format::F32, 1, 64);
    let [norm, oracle] = [&backend, &portable()].map(|on| RmsNorm::new(on, &weight, 0.0).unwrap());
    let mut steps = Steps::new(&backend, 0);
    let mut calls = |rows| {
        let (x, mut calls) = (random_rows(&mut rng, rows, 64), 0);
        let out = steps.run(&x, |x| {
            calls += 1;
            norm.forward(&x)
        });
        assert_close(&out.unwrap(), &oracle.forward(&x).unwrap(), 1e-5, rows);
        calls
    };
    // Once to compute and once to record. The buffers start with room for 64 of these rows.
    assert_eq!(
        [1, 1, 2, 1, 2, 72, 1, 1, 72].map(&mut calls),
        [2, 0, 2, 0, 0, 2, 2, 0, 0]
    );
    norm.forward(&random_rows(&mut seeded(24), 200, 64))
        .unwrap();
    assert_eq!([1, 1].map(calls), [2, 0]);
}

#[test]
fn steps_go_on_without_a_graph_that_cannot_be_recorded() {
    let (mut steps, x, mut calls) = (
        Steps::new(&shim(), 0),
        random_rows(&mut seeded(25), 1, 4),
        0,
    );
    for _ in 0..3 {
        let out = steps.run(&x, |x| {
            calls += 1;
            if calls == 2 { x.reshape(5) } else { x * 2.0 }
        });
        assert_eq!(values(&out.unwrap()), values(&(&x * 2.0).unwrap()));
    }
    assert_eq!((calls, steps.graphs()), (4, 0));
}

#[test]
fn the_kernels_never_get_a_batch_that_is_outdated_or_beyond_the_pages() {
    let mut cache = KvCache::new(&shim(), 1, HEADS, 2).unwrap();
    assert!(cache.plan(vec![run(1, &[2])]).is_err());
    let [first, second] = [&[0], &[1]].map(|pages| cache.plan(vec![run(1, pages)]).unwrap());
    let qkv = random_rows(&mut seeded(26), 1, HEADS.width());
    assert!(cache.attend(0, &qkv, &first).is_err());
    assert!(cache.attend(0, &qkv, &second).is_ok());
}

#[test]
#[allow(unsafe_code)]
fn the_shim_refuses_what_a_gpu_would() {
    let [x, weight, out] = [1, 2, 3].map(|seed| random_rows(&mut seeded(seed), 1, 8));
    let [x, weight, out] = [&x, &weight, &out].map(Arg::from);
    let args = [
        x,
        weight,
        out,
        Arg::Type(candle_core::DType::F32),
        Arg::Count(8),
        Arg::Float(0.0),
    ];
    let launch = |name, grid, threads, args: &[Arg<'_>]| {
        // SAFETY: the kernel runs only with the arguments above, which suit it.
        let outcome = unsafe { gpu::launch(name, grid, threads, args) };
        outcome
            .err()
            .map(|error| error.to_string())
            .unwrap_or_default()
    };
    assert!(launch("no_norm", [1; 3], 32, &args).contains("no such kernel"));
    assert!(launch("rms_norm", [1, 65536, 1], 32, &args).contains("grid"));
    assert!(launch("rms_norm", [1; 3], 1056, &args).contains("threads"));
    assert!(launch("rms_norm", [1; 3], 32, &args[1..]).contains("arguments"));
    assert!(launch("rms_norm", [1; 3], 40, &args).contains("whole warps"));
    assert_eq!(launch("rms_norm", [1; 3], 64, &args), "");
}

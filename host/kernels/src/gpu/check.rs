//! Holds each fused kernel, and the replay of a graph, to the portable path on the CPU.

use std::panic::{AssertUnwindSafe, catch_unwind};

use candle_core::{DType, Device, Result, Tensor, bail};

use crate::{
    Backend, DeviceChoice, Format, Gate, GatedLinear, Gelu, HeadNorm, Heads, KvCache, Level,
    Linear, RawMatrix, RmsNorm, Rope, Run, Scoring, Steps,
};

pub(crate) const GRAPH_REPLAY: &str = "graph replay";

const FLOATS: [Format; 3] = [Format::F32, Format::F16, Format::BF16];
const WEIGHTS: [Format; 4] = [Format::F32, Format::F16, Format::BF16, Format::Q8_0];
const WIDTH: usize = 256;
/// The largest error, as a share of the largest value. Rounding to `bf16` takes a fifth of it.
const TOLERANCE: f32 = 0.02;

/// How one comparison with the portable path went.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Check {
    /// What was compared.
    pub name: &'static str,
    /// The mismatch or the error, if there was one.
    pub problem: Option<String>,
}

impl Check {
    /// Runs a comparison, and warns if it fails or panics.
    pub fn run(name: &'static str, compare: impl FnOnce() -> Result<()>) -> Self {
        let problem = match catch_unwind(AssertUnwindSafe(compare)) {
            Ok(outcome) => outcome.err().map(|error| error.to_string()),
            Err(_) => Some("it panicked".to_owned()),
        };
        if let Some(problem) = &problem {
            tracing::warn!(
                check = name,
                problem,
                "a GPU check failed, so a slower path is used"
            );
        }
        Self { name, problem }
    }
}

/// Computes something small, with weights and activations in a format.
type Trial = fn(&Backend, Format) -> Result<Vec<f32>>;

pub(crate) fn all(backend: &Backend) -> Vec<Check> {
    let trials: [(_, Trial, &[Format]); 7] = [
        ("norm", norm, &FLOATS),
        ("rope", rope, &[Format::F32]),
        ("product", product, &WEIGHTS),
        ("gate", gate, &FLOATS),
        ("decode attention", decode, &[Format::BF16]),
        ("prefill attention", prefill, &[Format::BF16]),
        (GRAPH_REPLAY, replay, &[Format::BF16, Format::Q8_0]),
    ];
    let check = |(name, trial, formats): (_, Trial, &[Format])| {
        Check::run(name, || {
            let portable = Backend::new(DeviceChoice::Cpu, Some(Level::Portable), None)?;
            formats.iter().try_for_each(|&format| {
                let [found, expected] =
                    [backend, &portable].map(|backend| trial(&backend.for_weights(format), format));
                compare(&found?, &expected?)
            })
        })
    };
    trials.map(check).to_vec()
}

pub(crate) fn compare(found: &[f32], expected: &[f32]) -> Result<()> {
    if found.len() != expected.len() {
        bail!("expected {} values, found {}", expected.len(), found.len());
    }
    let allowed = TOLERANCE * expected.iter().fold(0.0, |most, x| x.abs().max(most));
    let close = |(found, expected): &(&f32, &f32)| (*found - *expected).abs() <= allowed;
    match found.iter().zip(expected).find(|pair| !close(pair)) {
        Some((found, expected)) => bail!("found {found} where the portable path has {expected}"),
        None => Ok(()),
    }
}

fn norm(backend: &Backend, _: Format) -> Result<Vec<f32>> {
    let norm = RmsNorm::new(backend, &matrix(Format::F32, 1, 1100, 1)?, 1e-5)?;
    let x = rows(backend, 3, 1100, 2)?;
    let mut all = read(&norm.forward(&x)?)?;
    all.extend(read(&norm.add_to(rows(backend, 3, 1100, 15)?, &x)?)?);

    let heads = Heads {
        query: 3,
        kv: 1,
        dim: 80,
    };
    let [query, key] = [16, 17].map(|seed| matrix(Format::F32, 1, heads.dim, seed));
    let norm = HeadNorm::new(backend, heads, [&query?, &key?], 1e-5)?;
    all.extend(read(&norm.apply(rows(backend, 3, heads.width(), 18)?)?)?);
    Ok(all)
}

fn rope(backend: &Backend, _: Format) -> Result<Vec<f32>> {
    let mut all = Vec::new();
    for (pairs, gain) in [(64, 1.0), (24, 1.2)] {
        let rope = Rope::new(backend, noise(pairs, 3))?
            .within(128)?
            .with_gain(gain);
        let rotation = rope.at([0, 77, 120_000].into_iter())?;
        all.extend(read(&rotation.apply(rows(backend, 3, 6 * 128, 4)?, 5)?)?);
    }
    Ok(all)
}

fn product(backend: &Backend, format: Format) -> Result<Vec<f32>> {
    let parts = vec![matrix(format, 96, WIDTH, 5)?, matrix(format, 32, WIDTH, 6)?];
    let bias: Vec<_> = noise(128, 19).into_iter().map(|x| 4.0 * x).collect();
    let linear = Linear::new(backend, parts)?.with_bias(&from_floats(Format::F32, 128, &bias)?)?;
    let mut all = Vec::new();
    for count in [1, 19] {
        let x = rows(backend, count, WIDTH, 7)?.to_dtype(backend.activations())?;
        all.extend(read(&linear.forward(&x)?)?);
        all.extend(read(&linear.add_to(rows(backend, count, 128, 8)?, &x)?)?);
    }
    Ok(all)
}

fn gate(backend: &Backend, format: Format) -> Result<Vec<f32>> {
    let mut all = Vec::new();
    for kind in [Gate::Silu, Gate::Gelu(Gelu::Tanh)] {
        let [gate, up] = [9, 10].map(|seed| matrix(format, 288, WIDTH, seed));
        let x = rows(backend, 3, WIDTH, 11)?.to_dtype(backend.activations())?;
        all.extend(read(
            &GatedLinear::new(backend, kind, gate?, up?)?.forward(&x)?,
        )?);
    }
    Ok(all)
}

fn decode(backend: &Backend, _: Format) -> Result<Vec<f32>> {
    attend(backend, [1, 3])
}

fn prefill(backend: &Backend, _: Format) -> Result<Vec<f32>> {
    attend(backend, [30, 9])
}

/// Gives two sequences a past, and then attends from so many more rows of each.
fn attend(backend: &Backend, lens: [usize; 2]) -> Result<Vec<f32>> {
    let mut all = Vec::new();
    for (query, kv, dim, window) in [
        (4, 2, 32, None),
        (3, 1, 64, None),
        (1, 1, 80, None),
        (4, 1, 128, None),
        (2, 1, 32, Some(7)),
    ] {
        let heads = Heads { query, kv, dim };
        let scoring = Scoring {
            window,
            ..Scoring::default()
        };
        let mut cache = KvCache::new(backend, 1, heads, 5)?;
        let mut step = |starts: [usize; 2], lens: [usize; 2]| {
            let tables: [&[u32]; 2] = [&[4, 0, 2], &[3, 1]];
            let runs = (0..2).map(|i| Run {
                start: starts[i],
                len: lens[i],
                pages: tables[i],
            });
            let runs = cache.plan(runs.collect())?;
            // Large enough that the weights are far from even.
            let qkv = (rows(backend, runs.tokens(), heads.width(), starts[0])? * 3.0)?;
            read(&cache.attend_with(0, &qkv, &runs, &scoring)?)
        };
        step([0, 0], [40, 30])?;
        all.extend(step([40, 30], lens)?);
    }
    Ok(all)
}

/// Runs a layer for some steps of one bucket. Their inputs, padding, positions and pages differ.
fn replay(backend: &Backend, format: Format) -> Result<Vec<f32>> {
    let heads = Heads {
        query: 4,
        kv: 2,
        dim: 64,
    };
    // With these, a product's values are about as large as its input's.
    let weights = vec![1.0 / (WIDTH as f32).sqrt(); WIDTH];
    let norm = RmsNorm::new(backend, &from_floats(Format::F32, WIDTH, &weights)?, 1e-5)?;
    let qkv = Linear::new(backend, vec![matrix(format, heads.width(), WIDTH, 12)?])?;
    let output = Linear::new(backend, vec![matrix(format, WIDTH, WIDTH, 13)?])?;
    let rope = Rope::new(backend, noise(32, 14))?;
    let mut steps = Steps::new(backend, 2);
    let mut cache = KvCache::new(backend, 1, heads, steps.pages())?;

    let (spare, mut all) = (steps.spare_page(), Vec::new());
    for (start, len, page) in [(0, 3, 1), (0, 4, 0), (3, 4, 1), (4, 3, 0)] {
        let pages = &[page];
        let mut runs = vec![Run { start, len, pages }];
        steps.pad(&mut runs, &spare);
        let runs = cache.plan(runs)?;
        let rotation = rope.at(runs.positions())?;
        let x = rows(backend, runs.tokens(), WIDTH, all.len())?;
        let out = steps.run(&x, |x| {
            let qkv = rotation.apply(qkv.forward(&norm.forward(&x)?)?, heads.query + heads.kv)?;
            output.add_to(x, &cache.attend(0, &qkv, &runs)?)
        })?;
        all.extend(read(&out.narrow(0, 0, len)?)?);
    }
    if backend.has_graphs() && steps.graphs() == 0 {
        bail!("no graph could be recorded");
    }
    Ok(all)
}

/// Values from -1 to 1 that are the same every time.
fn noise(len: usize, seed: usize) -> Vec<f32> {
    let mut state = seed as u64;
    let next = |_| {
        state = state.wrapping_add(1).wrapping_mul(0x5851_f42d_4c95_7f2d);
        (state >> 40) as f32 / (1 << 23) as f32 - 1.0
    };
    (0..len).map(next).collect()
}

fn rows(backend: &Backend, count: usize, width: usize, seed: usize) -> Result<Tensor> {
    Tensor::from_vec(noise(count * width, seed), (count, width), backend.device())
}

fn matrix(format: Format, rows: usize, columns: usize, seed: usize) -> Result<RawMatrix> {
    from_floats(format, columns, &noise(rows * columns, seed))
}

fn from_floats(format: Format, columns: usize, values: &[f32]) -> Result<RawMatrix> {
    let bytes = bytemuck::cast_slice(values).to_vec();
    RawMatrix::new(Format::F32, values.len() / columns, columns, bytes)?.quantize(format)
}

fn read(tensor: &Tensor) -> Result<Vec<f32>> {
    let tensor = tensor.force_contiguous()?.to_device(&Device::Cpu)?;
    tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
}

//! Holds each tuned kernel to its portable form, on seeded random shapes, at every level that
//! this CPU has and on sixteen emulated lanes. The fused kernels run through the shim.

mod attention;
mod encoder;
mod families;
mod formats;
mod fused;
mod linear;
mod rowwise;

use candle_core::{Device, Tensor};
use rand::{Rng, SeedableRng, rngs::StdRng};

use crate::{Backend, DeviceChoice, Format, Level, RawMatrix, cpu::Isa};

fn seeded(seed: u64) -> StdRng {
    StdRng::seed_from_u64(seed)
}

fn portable() -> Backend {
    Backend::new(DeviceChoice::Cpu, Some(Level::Portable), None).unwrap()
}

fn shim() -> Backend {
    Backend::shim().unwrap()
}

fn tuned(threads: usize) -> Vec<(Isa, Backend)> {
    let real = Level::available().into_iter().filter_map(Isa::detect);
    let isas = real.chain([Isa::Emulated]);
    isas.map(|isa| (isa, Backend::with_isa(isa, threads).unwrap()))
        .collect()
}

fn random_rows(rng: &mut StdRng, rows: usize, columns: usize) -> Tensor {
    let values = (0..rows * columns).map(|_| rng.random_range(-1.0f32..1.0));
    Tensor::from_vec(values.collect(), (rows, columns), &Device::Cpu).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f32> {
    tensor.flatten_all().unwrap().to_vec1().unwrap()
}

fn bits(tensor: &Tensor) -> Vec<u32> {
    values(tensor).into_iter().map(f32::to_bits).collect()
}

fn from_floats(values: &[f32], columns: usize) -> RawMatrix {
    let bytes = bytemuck::cast_slice(values).to_vec();
    RawMatrix::new(Format::F32, values.len() / columns, columns, bytes).unwrap()
}

/// Quantized matrices are random bytes with tame scales, which reaches every code and bit.
fn random_matrix(rng: &mut StdRng, format: Format, rows: usize, columns: usize) -> RawMatrix {
    let (scales, size): (&[usize], f32) = match format {
        Format::F32 | Format::F16 | Format::BF16 => {
            let floats = from_floats(&values(&random_rows(rng, rows, columns)), columns);
            return floats.quantize(format).unwrap();
        }
        Format::Q4_0 | Format::Q5_0 => (&[0], 0.1),
        Format::Q8_0 | Format::Iq4Nl => (&[0], 0.01),
        Format::Q4_1 | Format::Q5_1 => (&[0, 2], 0.05),
        Format::Q4K | Format::Q5K => (&[0, 2], 0.001),
        Format::Q2K => (&[80, 82], 0.02),
        Format::Q3K => (&[108], 0.01),
        Format::Q6K => (&[208], 0.0003),
        Format::Iq4Xs => (&[0], 0.0003),
    };
    let mut bytes = vec![0; rows * format.row_bytes(columns).unwrap()];
    rng.fill(&mut bytes[..]);
    for block in bytes.chunks_mut(format.block_bytes()) {
        for &at in scales {
            let scale = half::f16::from_f32(rng.random_range(-size..size));
            block[at..at + 2].copy_from_slice(&scale.to_le_bytes());
        }
    }
    RawMatrix::new(format, rows, columns, bytes).unwrap()
}

/// No value may be further off than `tolerance` times the largest expected one.
#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f32, case: impl std::fmt::Debug) {
    assert_eq!(found.dims(), expected.dims(), "{case:?}");
    let (found, expected) = (values(found), values(expected));
    let allowed = tolerance * expected.iter().fold(0.0, |largest, x| x.abs().max(largest));
    for (at, (found, expected)) in found.iter().zip(&expected).enumerate() {
        assert!(
            (found - expected).abs() <= allowed,
            "{case:?}: {found} for {expected} at {at}"
        );
    }
}

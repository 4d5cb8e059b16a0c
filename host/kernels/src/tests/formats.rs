use std::borrow::Cow;

use candle_core::quantized::{QStorage, QTensor};

use super::*;

#[test]
fn blocks_decode_as_in_candle() {
    for format in Format::ALL {
        let Some(dtype) = format.in_candle() else {
            continue;
        };
        let matrix = random_matrix(&mut seeded(1), format, 3, 512);
        let storage =
            QStorage::from_data(Cow::Borrowed(matrix.bytes()), &Device::Cpu, dtype).unwrap();
        let expected = QTensor::new(storage, 3 * 512)
            .unwrap()
            .dequantize(&Device::Cpu)
            .unwrap();
        let found = Tensor::new(matrix.to_f32(), &Device::Cpu).unwrap();
        assert_close(&found, &expected, 1e-6, format);
    }
}

/// Candle lacks these two. The sums are of `gguf.quants.dequantize` on the same bytes, each weight
/// times its place, counted from one.
#[test]
fn indexed_blocks_decode_as_in_gguf_py() {
    for (format, expected) in [(Format::Iq4Nl, -4628.0), (Format::Iq4Xs, -360703.0)] {
        let mut bytes: Vec<u8> = (0..format.block_bytes())
            .map(|at| (at * 73 + 11) as u8)
            .collect();
        bytes[..2].copy_from_slice(&half::f16::ONE.to_le_bytes());
        let weights = RawMatrix::new(format, 1, format.block_len(), bytes)
            .unwrap()
            .to_f32();
        let sum: f64 = weights
            .iter()
            .zip(1..)
            .map(|(&weight, place)| f64::from(weight) * f64::from(place))
            .sum();
        assert_eq!(sum, expected, "{format}");
    }
}

#[test]
fn quantizing_keeps_the_weights_roughly() {
    let exact = random_matrix(&mut seeded(2), Format::BF16, 1100, 256);
    let tensor = |matrix: &RawMatrix| Tensor::new(matrix.to_f32(), &Device::Cpu).unwrap();
    for (format, tolerance) in [
        (Format::Q8_0, 0.005),
        (Format::Q4_0, 0.13),
        (Format::Q4K, 0.13),
    ] {
        assert_close(
            &tensor(&exact.quantize(format).unwrap()),
            &tensor(&exact),
            tolerance,
            format,
        );
    }
}

#[test]
fn sizes_that_do_not_add_up_are_refused() {
    assert!(RawMatrix::new(Format::Q8_0, 1, 33, vec![0; 34]).is_err());
    assert!(RawMatrix::new(Format::Q8_0, 2, 32, vec![0; 34]).is_err());
    assert!(RawMatrix::new(Format::F32, 0, 4, Vec::new()).is_err());
    assert!(RawMatrix::new(Format::F32, usize::MAX, usize::MAX, vec![0; 4]).is_err());
    assert!(from_floats(&[0.0; 96], 96).quantize(Format::Q4K).is_err());
}

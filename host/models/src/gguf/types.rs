//! The numbers that ggml gives its tensor types.

use sconce_kernels::Format;

/// The format for a type's number, or else the name of the type.
pub(super) fn format(number: u32) -> Result<Format, String> {
    let unsupported = match number {
        0 => return Ok(Format::F32),
        1 => return Ok(Format::F16),
        2 => return Ok(Format::Q4_0),
        3 => return Ok(Format::Q4_1),
        6 => return Ok(Format::Q5_0),
        7 => return Ok(Format::Q5_1),
        8 => return Ok(Format::Q8_0),
        10 => return Ok(Format::Q2K),
        11 => return Ok(Format::Q3K),
        12 => return Ok(Format::Q4K),
        13 => return Ok(Format::Q5K),
        14 => return Ok(Format::Q6K),
        20 => return Ok(Format::Iq4Nl),
        23 => return Ok(Format::Iq4Xs),
        30 => return Ok(Format::BF16),
        9 => "Q8_1",
        15 => "Q8_K",
        16 => "IQ2_XXS",
        17 => "IQ2_XS",
        18 => "IQ3_XXS",
        19 => "IQ1_S",
        21 => "IQ3_S",
        22 => "IQ2_S",
        24 => "I8",
        25 => "I16",
        26 => "I32",
        27 => "I64",
        28 => "F64",
        29 => "IQ1_M",
        31 => "Q4_0_4_4",
        32 => "Q4_0_4_8",
        33 => "Q4_0_8_8",
        34 => "TQ1_0",
        35 => "TQ2_0",
        39 => "MXFP4",
        40 => "NVFP4",
        41 => "Q1_0",
        _ => return Err(format!("number {number}")),
    };
    Err(unsupported.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_has_ggml_s_number_and_size() {
        // The bytes that 256 weights take, by the tables of the `gguf` Python package.
        let expected = [
            (0, "f32", 1024),
            (1, "f16", 512),
            (2, "q4_0", 144),
            (3, "q4_1", 160),
            (6, "q5_0", 176),
            (7, "q5_1", 192),
            (8, "q8_0", 272),
            (10, "q2_k", 84),
            (11, "q3_k", 110),
            (12, "q4_k", 144),
            (13, "q5_k", 176),
            (14, "q6_k", 210),
            (20, "iq4_nl", 144),
            (23, "iq4_xs", 136),
            (30, "bf16", 512),
        ];
        let describe = |number| {
            format(number)
                .ok()
                .map(|format| (number, format.name(), format.row_bytes(256).unwrap()))
        };
        assert_eq!((0..256).filter_map(describe).collect::<Vec<_>>(), expected);
    }
}

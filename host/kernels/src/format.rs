//! The types that weights are stored in.

use std::fmt;

use candle_core::quantized::GgmlDType;

/// How a file stores weights. The quantized formats are GGUF's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    /// IEEE single precision.
    F32,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// 4 bits, with a scale for every 32.
    Q4_0,
    /// 4 bits, with a scale and a minimum for every 32.
    Q4_1,
    /// 5 bits, with a scale for every 32.
    Q5_0,
    /// 5 bits, with a scale and a minimum for every 32.
    Q5_1,
    /// 8 bits, with a scale for every 32.
    Q8_0,
    /// 2 bits, with a quantized scale and minimum for every 16.
    Q2K,
    /// 3 bits, with a quantized scale for every 16.
    Q3K,
    /// 4 bits, with a quantized scale and minimum for every 32.
    Q4K,
    /// 5 bits, with a quantized scale and minimum for every 32.
    Q5K,
    /// 6 bits, with a quantized scale for every 16.
    Q6K,
    /// A 4-bit index into a table, with a scale for every 32.
    Iq4Nl,
    /// A 4-bit index into a table, with a quantized scale for every 32.
    Iq4Xs,
}

impl Format {
    /// Every format.
    pub const ALL: [Self; 15] = [
        Self::F32,
        Self::F16,
        Self::BF16,
        Self::Q4_0,
        Self::Q4_1,
        Self::Q5_0,
        Self::Q5_1,
        Self::Q8_0,
        Self::Q2K,
        Self::Q3K,
        Self::Q4K,
        Self::Q5K,
        Self::Q6K,
        Self::Iq4Nl,
        Self::Iq4Xs,
    ];

    /// Name, weights in a block, bytes in a block, and candle's type.
    const fn facts(self) -> (&'static str, usize, usize, Option<GgmlDType>) {
        match self {
            Self::F32 => ("f32", 1, 4, Some(GgmlDType::F32)),
            Self::F16 => ("f16", 1, 2, Some(GgmlDType::F16)),
            Self::BF16 => ("bf16", 1, 2, Some(GgmlDType::BF16)),
            Self::Q4_0 => ("q4_0", 32, 18, Some(GgmlDType::Q4_0)),
            Self::Q4_1 => ("q4_1", 32, 20, Some(GgmlDType::Q4_1)),
            Self::Q5_0 => ("q5_0", 32, 22, Some(GgmlDType::Q5_0)),
            Self::Q5_1 => ("q5_1", 32, 24, Some(GgmlDType::Q5_1)),
            Self::Q8_0 => ("q8_0", 32, 34, Some(GgmlDType::Q8_0)),
            Self::Q2K => ("q2_k", 256, 84, Some(GgmlDType::Q2K)),
            Self::Q3K => ("q3_k", 256, 110, Some(GgmlDType::Q3K)),
            Self::Q4K => ("q4_k", 256, 144, Some(GgmlDType::Q4K)),
            Self::Q5K => ("q5_k", 256, 176, Some(GgmlDType::Q5K)),
            Self::Q6K => ("q6_k", 256, 210, Some(GgmlDType::Q6K)),
            Self::Iq4Nl => ("iq4_nl", 32, 18, None),
            Self::Iq4Xs => ("iq4_xs", 256, 136, None),
        }
    }

    /// Its usual name, in lower case.
    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    /// How many weights are stored together.
    pub const fn block_len(self) -> usize {
        self.facts().1
    }

    /// The size of one block.
    pub const fn block_bytes(self) -> usize {
        self.facts().2
    }

    /// Whether it stores integers with scales, as opposed to floats.
    pub const fn is_quantized(self) -> bool {
        self.block_len() > 1
    }

    /// The size of a row, or `None` if it is not whole blocks or is beyond counting.
    pub fn row_bytes(self, columns: usize) -> Option<usize> {
        if !columns.is_multiple_of(self.block_len()) {
            return None;
        }
        (columns / self.block_len()).checked_mul(self.block_bytes())
    }

    pub(crate) const fn in_candle(self) -> Option<GgmlDType> {
        self.facts().3
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

//! Which instructions the CPU kernels may use.

use std::{fmt, str::FromStr};

use crate::cpu::Isa;

/// A family of CPU kernels. Later ones are faster, and need more of the CPU.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Candle's own operations, which use NEON on Arm.
    Portable,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// AVX-512 with VNNI.
    Avx512,
    /// AVX-512 with VNNI and BF16.
    Avx512Bf16,
}

impl Level {
    const ALL: [Self; 4] = [Self::Portable, Self::Avx2, Self::Avx512, Self::Avx512Bf16];

    /// The levels that this CPU can run, slowest first.
    pub fn available() -> Vec<Self> {
        let runs = |level: &Self| *level == Self::Portable || Isa::detect(*level).is_some();
        Self::ALL.into_iter().filter(runs).collect()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Avx512Bf16 => "avx512-bf16",
        }
    }

    pub(crate) fn list(levels: &[Self]) -> String {
        let names: Vec<_> = levels.iter().map(|level| level.name()).collect();
        names.join(", ")
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|level| level.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("expected one of {}", Self::list(&Self::ALL)))
    }
}

//! The vector operations that kernels are written in, and the choice among instruction sets.
//!
//! Code that takes a [`Simd`] must be `#[inline(always)]` and use no closures around vector
//! operations, so that all of it is compiled inside [`Simd::run`], where the instructions are on.

/// Implements safe methods of [`Simd`] by intrinsics.
#[cfg(target_arch = "x86_64")]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) $(-> $output)? {
            // SAFETY: `self` exists only on a CPU with these instructions.
            unsafe { $body }
        }
    )*};
    ($(unsafe fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)? = $body:expr;)*) => {$(
        #[inline(always)]
        unsafe fn $name(self, $($argument: $type),*) $(-> $output)? {
            // SAFETY: as above, and the caller vouches for the pointer.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(test)]
mod emulated;

use crate::Level;

/// Work that can be compiled for any instruction set.
pub trait Kernel {
    /// Whether it has a use for [`Simd::dot_bf16`]. Others are compiled once for all of AVX-512.
    const DOTS_BF16: bool = false;

    /// Must be `#[inline(always)]`.
    fn compute<S: Simd>(self, s: S);
}

/// Proof that the CPU has an instruction set, and its operations.
///
/// The unsafe methods need a pointer that is valid for `LANES` elements, at any alignment.
pub trait Simd: Copy {
    /// `LANES` floats.
    type F: Copy;
    /// `LANES` 32-bit words.
    type I: Copy;
    /// 8 or 16.
    const LANES: usize;
    /// Whether [`Simd::dot_bytes`] keeps the two halves of each sum apart, in 16 bits that wrap.
    const HAS_NARROW_DOT: bool = false;
    /// Whether [`Simd::dot_bf16`] exists.
    const HAS_BF16_DOT: bool = false;

    /// Runs a kernel as a function of its own, which has every register to itself.
    fn run(self, kernel: impl Kernel);

    fn splat(self, value: f32) -> Self::F;
    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a × b + c`, rounded once.
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// Gives `b` where either is NaN; so does `min`.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    fn abs(self, a: Self::F) -> Self::F;
    /// Exchanges each even lane with the next.
    fn swap_pairs(self, a: Self::F) -> Self::F;
    fn sum_lanes(self, a: Self::F) -> f32;
    fn max_lane(self, a: Self::F) -> f32;
    /// To the nearest integer, ties to even.
    fn round(self, a: Self::F) -> Self::I;
    fn to_float(self, a: Self::I) -> Self::F;
    fn bits_as_float(self, a: Self::I) -> Self::F;

    fn splat_word(self, value: i32) -> Self::I;
    fn add_words(self, a: Self::I, b: Self::I) -> Self::I;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn shift_left(self, a: Self::I, bits: usize) -> Self::I;
    /// Shifts in zeros.
    fn shift_right(self, a: Self::I, bits: usize) -> Self::I;
    /// Replaces each byte, which is below 16, by that entry of the table.
    fn look_up(self, table: &[u8; 16], indexes: Self::I) -> Self::I;

    /// Adds to each word the dot product of its four unsigned and four signed bytes. The sum of
    /// the first two products, and of the last two, must fit 16 bits.
    fn dot_bytes(self, sum: Self::I, unsigned: Self::I, signed: Self::I) -> Self::I;

    /// Turns the sums of [`Simd::dot_bytes`] into plain words.
    #[inline(always)]
    fn widen(self, narrow_sum: Self::I) -> Self::I {
        narrow_sum
    }

    /// The same value, which the compiler must compute where the code says.
    #[inline(always)]
    fn in_order(self, value: Self::F) -> Self::F {
        value
    }

    /// Gives each lane the sum of those whose products meet in the same half of a narrow sum: of
    /// every other pair.
    fn sum_alike_pairs(self, _a: Self::F) -> Self::F {
        unreachable!("callers check HAS_NARROW_DOT")
    }

    /// Adds to each lane the dot product of two pairs of `bf16`.
    fn dot_bf16(self, _sum: Self::F, _a: Self::I, _b: Self::I) -> Self::F {
        unreachable!("callers check HAS_BF16_DOT")
    }

    unsafe fn load(self, from: *const f32) -> Self::F;
    unsafe fn store(self, to: *mut f32, value: Self::F);
    unsafe fn load_f16(self, from: *const u16) -> Self::F;
    unsafe fn store_f16(self, to: *mut u16, value: Self::F);
    unsafe fn load_words(self, from: *const i32) -> Self::I;
    unsafe fn store_words(self, to: *mut i32, value: Self::I);
    /// Extends each byte to a word.
    unsafe fn load_i8(self, from: *const i8) -> Self::I;
    /// Saturates each word to a byte.
    unsafe fn store_i8(self, to: *mut i8, value: Self::I);

    /// The first `LANES` floats of a slice.
    #[inline(always)]
    fn read(self, from: &[f32]) -> Self::F {
        // SAFETY: the slice is cut to exactly what is read.
        unsafe { self.load(from[..Self::LANES].as_ptr()) }
    }

    #[inline(always)]
    fn write(self, to: &mut [f32], value: Self::F) {
        // SAFETY: the slice is cut to exactly what is written.
        unsafe { self.store(to[..Self::LANES].as_mut_ptr(), value) }
    }

    /// `e^x` to about one part in a million. Exactly 0 below -88, and finite for large `x`.
    #[inline(always)]
    fn exp(self, x: Self::F) -> Self::F {
        let x = self.min(self.splat(88.0), self.max(self.splat(-88.0), x));
        let power = self.round(self.mul(x, self.splat(std::f32::consts::LOG2_E)));
        let rest = self.mul_add(self.to_float(power), self.splat(-std::f32::consts::LN_2), x);
        let mut series = self.splat(1.0 / 720.0);
        for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = self.mul_add(series, rest, self.splat(coefficient));
        }
        let exponent = self.shift_left(self.add_words(power, self.splat_word(127)), 23);
        self.mul(series, self.bits_as_float(exponent))
    }
}

/// An instruction set that this CPU has.
#[derive(Debug, Clone, Copy)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16(avx512::Avx512<true>),
    /// AVX-512's shapes in scalar code, so that any machine tests the kernels at that width.
    #[cfg(test)]
    Emulated,
}

impl Isa {
    pub fn detect(level: Level) -> Option<Self> {
        match level {
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Bf16 => avx512::Avx512::detect().map(Self::Avx512Bf16),
            _ => None,
        }
    }

    pub fn has_bf16_dot(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) | Self::Avx512(_) => false,
            #[cfg(any(test, target_arch = "x86_64"))]
            _ => true,
        }
    }

    pub fn run<K: Kernel>(self, kernel: K) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(s) => s.run(kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(s) => s.run(kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16(s) => {
                if const { K::DOTS_BF16 } {
                    s.run(kernel)
                } else {
                    s.without_bf16().run(kernel)
                }
            }
            #[cfg(test)]
            Self::Emulated => emulated::Emulated.run(kernel),
        }
    }
}

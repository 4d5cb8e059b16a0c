//! Sixteen lanes in scalar code, for testing AVX-512's tile shapes on any CPU.

use std::array::from_fn;

use half::f16;

use super::{Kernel, Simd};

#[derive(Debug, Clone, Copy)]
pub struct Emulated;

type F = [f32; 16];
type I = [i32; 16];

/// Methods that compute lane `i` by an expression. Inlining them would only slow the build.
macro_rules! lanewise {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty = |$i:pat_param| $lane:expr;)*) => {$(
        #[inline(never)]
        fn $name(self, $($argument: $type),*) -> $output {
            from_fn(|$i| $lane)
        }
    )*};
}

macro_rules! transfers {
    ($($load:ident, $store:ident: $stored:ty as $vector:ty = $widen:expr, $narrow:expr;)*) => {$(
        #[inline(never)]
        unsafe fn $load(self, from: *const $stored) -> $vector {
            // SAFETY: the caller vouches for the pointer.
            unsafe { from.cast::<[$stored; 16]>().read_unaligned() }.map($widen)
        }

        #[inline(never)]
        unsafe fn $store(self, to: *mut $stored, value: $vector) {
            // SAFETY: the caller vouches for the pointer.
            unsafe { to.cast::<[$stored; 16]>().write_unaligned(value.map($narrow)) }
        }
    )*};
}

impl Simd for Emulated {
    type F = F;
    type I = I;
    const LANES: usize = 16;
    const HAS_BF16_DOT: bool = true;

    #[inline(never)]
    fn run(self, kernel: impl Kernel) {
        kernel.compute(self);
    }

    fn sum_lanes(self, a: F) -> f32 {
        a.iter().sum()
    }

    fn max_lane(self, a: F) -> f32 {
        a.into_iter().fold(f32::NEG_INFINITY, f32::max)
    }

    lanewise! {
        fn splat(value: f32) -> F = |_| value;
        fn add(a: F, b: F) -> F = |i| a[i] + b[i];
        fn sub(a: F, b: F) -> F = |i| a[i] - b[i];
        fn mul(a: F, b: F) -> F = |i| a[i] * b[i];
        fn div(a: F, b: F) -> F = |i| a[i] / b[i];
        fn mul_add(a: F, b: F, c: F) -> F = |i| a[i].mul_add(b[i], c[i]);
        fn max(a: F, b: F) -> F = |i| if a[i] > b[i] { a[i] } else { b[i] };
        fn min(a: F, b: F) -> F = |i| if a[i] < b[i] { a[i] } else { b[i] };
        fn abs(a: F) -> F = |i| a[i].abs();
        fn swap_pairs(a: F) -> F = |i| a[i ^ 1];
        fn round(a: F) -> I = |i| a[i].round_ties_even() as i32;
        fn to_float(a: I) -> F = |i| a[i] as f32;
        fn bits_as_float(a: I) -> F = |i| f32::from_bits(a[i] as u32);
        fn splat_word(value: i32) -> I = |_| value;
        fn add_words(a: I, b: I) -> I = |i| a[i].wrapping_add(b[i]);
        fn and(a: I, b: I) -> I = |i| a[i] & b[i];
        fn or(a: I, b: I) -> I = |i| a[i] | b[i];
        fn shift_left(a: I, bits: usize) -> I = |i| a[i] << bits;
        fn shift_right(a: I, bits: usize) -> I = |i| (a[i] as u32 >> bits) as i32;
        fn look_up(table: &[u8; 16], indexes: I) -> I =
            |i| i32::from_le_bytes(indexes[i].to_le_bytes().map(|index| table[usize::from(index)]));
        fn dot_bytes(sum: I, unsigned: I, signed: I) -> I = |i| {
            let pairs = unsigned[i].to_le_bytes().into_iter().zip(signed[i].to_le_bytes());
            sum[i] + pairs.map(|(u, s)| i32::from(u) * i32::from(s as i8)).sum::<i32>()
        };
        fn dot_bf16(sum: F, a: I, b: I) -> F = |i| {
            let high = |pair: i32| f32::from_bits(pair as u32 & 0xffff_0000);
            high(a[i] << 16).mul_add(high(b[i] << 16), high(a[i]).mul_add(high(b[i]), sum[i]))
        };
    }

    transfers! {
        load, store: f32 as F = |x| x, |x| x;
        load_f16, store_f16: u16 as F = |x| f16::from_bits(x).to_f32(), |x| f16::from_f32(x).to_bits();
        load_words, store_words: i32 as I = |x| x, |x| x;
        load_i8, store_i8: i8 as I = i32::from, |x| x.clamp(-128, 127) as i8;
    }
}

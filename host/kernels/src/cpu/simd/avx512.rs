//! AVX-512 with VNNI, and with or without BF16: sixteen lanes.

use std::{arch::x86_64::*, mem::transmute};

use super::{Kernel, Simd};

#[derive(Debug, Clone, Copy)]
pub struct Avx512<const BF16: bool>(());

impl<const BF16: bool> Avx512<BF16> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni")
            && (!BF16 || is_x86_feature_detected!("avx512bf16"));
        present.then_some(Self(()))
    }

    pub fn without_bf16(self) -> Avx512<false> {
        Avx512(())
    }
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
fn enter(s: impl Simd, kernel: impl Kernel) {
    kernel.compute(s);
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16")]
fn enter_with_bf16(s: impl Simd, kernel: impl Kernel) {
    kernel.compute(s);
}

impl<const BF16: bool> Simd for Avx512<BF16> {
    type F = __m512;
    type I = __m512i;
    const LANES: usize = 16;
    const HAS_BF16_DOT: bool = BF16;

    intrinsics! {
        fn run(kernel: impl Kernel) =
            if BF16 { enter_with_bf16(Self(()), kernel) } else { enter(Self(()), kernel) };
        fn splat(value: f32) -> __m512 = _mm512_set1_ps(value);
        fn add(a: __m512, b: __m512) -> __m512 = _mm512_add_ps(a, b);
        fn sub(a: __m512, b: __m512) -> __m512 = _mm512_sub_ps(a, b);
        fn mul(a: __m512, b: __m512) -> __m512 = _mm512_mul_ps(a, b);
        fn div(a: __m512, b: __m512) -> __m512 = _mm512_div_ps(a, b);
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 = _mm512_fmadd_ps(a, b, c);
        fn max(a: __m512, b: __m512) -> __m512 = _mm512_max_ps(a, b);
        fn min(a: __m512, b: __m512) -> __m512 = _mm512_min_ps(a, b);
        fn abs(a: __m512) -> __m512 = _mm512_abs_ps(a);
        fn swap_pairs(a: __m512) -> __m512 = _mm512_permute_ps::<0b10_11_00_01>(a);
        fn sum_lanes(a: __m512) -> f32 = _mm512_reduce_add_ps(a);
        fn max_lane(a: __m512) -> f32 = _mm512_reduce_max_ps(a);
        fn round(a: __m512) -> __m512i = _mm512_cvtps_epi32(a);
        fn to_float(a: __m512i) -> __m512 = _mm512_cvtepi32_ps(a);
        fn bits_as_float(a: __m512i) -> __m512 = _mm512_castsi512_ps(a);

        fn splat_word(value: i32) -> __m512i = _mm512_set1_epi32(value);
        fn add_words(a: __m512i, b: __m512i) -> __m512i = _mm512_add_epi32(a, b);
        fn and(a: __m512i, b: __m512i) -> __m512i = _mm512_and_si512(a, b);
        fn or(a: __m512i, b: __m512i) -> __m512i = _mm512_or_si512(a, b);
        fn shift_left(a: __m512i, bits: usize) -> __m512i =
            _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32));
        fn shift_right(a: __m512i, bits: usize) -> __m512i =
            _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32));
        fn look_up(table: &[u8; 16], indexes: __m512i) -> __m512i = {
            let table = _mm512_broadcast_i32x4(_mm_loadu_si128(table.as_ptr().cast()));
            _mm512_shuffle_epi8(table, indexes)
        };

        fn dot_bytes(sum: __m512i, unsigned: __m512i, signed: __m512i) -> __m512i =
            _mm512_dpbusd_epi32(sum, unsigned, signed);
        fn dot_bf16(sum: __m512, a: __m512i, b: __m512i) -> __m512 = {
            assert!(BF16);
            _mm512_dpbf16_ps(sum, transmute::<__m512i, __m512bh>(a), transmute::<__m512i, __m512bh>(b))
        };
    }

    intrinsics! {
        unsafe fn load(from: *const f32) -> __m512 = _mm512_loadu_ps(from);
        unsafe fn store(to: *mut f32, value: __m512) = _mm512_storeu_ps(to, value);
        unsafe fn load_f16(from: *const u16) -> __m512 =
            _mm512_cvtph_ps(_mm256_loadu_si256(from.cast()));
        unsafe fn store_f16(to: *mut u16, value: __m512) =
            _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value));
        unsafe fn load_words(from: *const i32) -> __m512i = _mm512_loadu_si512(from.cast());
        unsafe fn store_words(to: *mut i32, value: __m512i) = _mm512_storeu_si512(to.cast(), value);
        unsafe fn load_i8(from: *const i8) -> __m512i =
            _mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()));
        unsafe fn store_i8(to: *mut i8, value: __m512i) =
            _mm_storeu_si128(to.cast(), _mm512_cvtsepi32_epi8(value));
    }
}

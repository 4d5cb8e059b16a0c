//! AVX2 with FMA and F16C: eight lanes.

use std::arch::{asm, x86_64::*};

use super::{Kernel, Simd};

#[derive(Debug, Clone, Copy)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c");
        present.then_some(Self(()))
    }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
fn enter(s: Avx2, kernel: impl Kernel) {
    kernel.compute(s);
}

/// Keeps a running sum as written. The compiler would regroup the additions, and run out of
/// registers for the products that then wait.
#[inline]
#[target_feature(enable = "avx2")]
fn pinned(mut sum: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
    sum
}

impl Simd for Avx2 {
    type F = __m256;
    type I = __m256i;
    const LANES: usize = 8;
    const HAS_NARROW_DOT: bool = true;

    intrinsics! {
        fn run(kernel: impl Kernel) = enter(Self(()), kernel);
        fn splat(value: f32) -> __m256 = _mm256_set1_ps(value);
        fn add(a: __m256, b: __m256) -> __m256 = _mm256_add_ps(a, b);
        fn sub(a: __m256, b: __m256) -> __m256 = _mm256_sub_ps(a, b);
        fn mul(a: __m256, b: __m256) -> __m256 = _mm256_mul_ps(a, b);
        fn div(a: __m256, b: __m256) -> __m256 = _mm256_div_ps(a, b);
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 = _mm256_fmadd_ps(a, b, c);
        fn max(a: __m256, b: __m256) -> __m256 = _mm256_max_ps(a, b);
        fn min(a: __m256, b: __m256) -> __m256 = _mm256_min_ps(a, b);
        fn abs(a: __m256) -> __m256 = _mm256_andnot_ps(_mm256_set1_ps(-0.0), a);
        fn swap_pairs(a: __m256) -> __m256 = _mm256_permute_ps::<0b10_11_00_01>(a);
        fn sum_lanes(a: __m256) -> f32 = {
            let four = _mm_add_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        };
        fn max_lane(a: __m256) -> f32 = {
            let four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps::<1>(a));
            let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
        };
        fn round(a: __m256) -> __m256i = _mm256_cvtps_epi32(a);
        fn to_float(a: __m256i) -> __m256 = _mm256_cvtepi32_ps(a);
        fn bits_as_float(a: __m256i) -> __m256 = _mm256_castsi256_ps(a);

        fn splat_word(value: i32) -> __m256i = _mm256_set1_epi32(value);
        fn add_words(a: __m256i, b: __m256i) -> __m256i = _mm256_add_epi32(a, b);
        fn and(a: __m256i, b: __m256i) -> __m256i = _mm256_and_si256(a, b);
        fn or(a: __m256i, b: __m256i) -> __m256i = _mm256_or_si256(a, b);
        fn shift_left(a: __m256i, bits: usize) -> __m256i =
            _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32));
        fn shift_right(a: __m256i, bits: usize) -> __m256i =
            _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32));
        fn look_up(table: &[u8; 16], indexes: __m256i) -> __m256i = {
            let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(table.as_ptr().cast()));
            _mm256_shuffle_epi8(table, indexes)
        };

        fn dot_bytes(sum: __m256i, unsigned: __m256i, signed: __m256i) -> __m256i =
            pinned(_mm256_add_epi16(sum, _mm256_maddubs_epi16(unsigned, signed)));
        fn widen(sum: __m256i) -> __m256i = pinned(_mm256_madd_epi16(sum, _mm256_set1_epi16(1)));
        fn in_order(value: __m256) -> __m256 = _mm256_castsi256_ps(pinned(_mm256_castps_si256(value)));
        fn sum_alike_pairs(a: __m256) -> __m256 = {
            let pairs = _mm256_add_ps(a, _mm256_permute_ps::<0b10_11_00_01>(a));
            _mm256_add_ps(pairs, _mm256_permute2f128_ps::<1>(pairs, pairs))
        };
    }

    intrinsics! {
        unsafe fn load(from: *const f32) -> __m256 = _mm256_loadu_ps(from);
        unsafe fn store(to: *mut f32, value: __m256) = _mm256_storeu_ps(to, value);
        unsafe fn load_f16(from: *const u16) -> __m256 =
            _mm256_cvtph_ps(_mm_loadu_si128(from.cast()));
        unsafe fn store_f16(to: *mut u16, value: __m256) =
            _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(value));
        unsafe fn load_words(from: *const i32) -> __m256i = _mm256_loadu_si256(from.cast());
        unsafe fn store_words(to: *mut i32, value: __m256i) = _mm256_storeu_si256(to.cast(), value);
        unsafe fn load_i8(from: *const i8) -> __m256i =
            _mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()));
        unsafe fn store_i8(to: *mut i8, value: __m256i) = {
            let high = _mm256_extracti128_si256::<1>(value);
            let halves = _mm_packs_epi32(_mm256_castsi256_si128(value), high);
            _mm_storel_epi64(to.cast(), _mm_packs_epi16(halves, halves));
        };
    }
}

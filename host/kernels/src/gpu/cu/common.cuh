// What every kernel may use. For the CPU, shim/cuda.h stands in for CUDA and for the PTX here.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;

constexpr u32 WARP = 32;
constexpr u32 FULL_WARP = 0xffffffffu;

#ifdef __CUDACC__
#include <math.h>

// Begins a kernel whose blocks have at most this many threads.
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
// Follows each kernel, so that the shim can find it by name.
#define EXPORT(name) static_assert(true, #name)
#define DEVICE __device__ __forceinline__

DEVICE u16 to_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

DEVICE u32 to_f16_pair(float low, float high) {
    u32 bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

DEVICE u16 to_bf16(float value) {
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

// A warp's tensor-core product of pairs of f16: c (16 by 8) += a (16 by 16) times b (16 by 8).
// Lane 4g + t holds, with k for the pair 2t, 2t + 1:
//   a: (g, k), (g + 8, k), (g, k + 8), (g + 8, k + 8)
//   b: (k, g), (k + 8, g)
//   c: (g, k), (g + 8, k)
// CUTLASS gives the same layouts in its traits for SM80_16x8x16_F32F16F16F32_TN.
DEVICE void mma(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Starts a copy from global to shared memory.
DEVICE void start_copy(uint4* to, const uint4* from) {
    u32 shared = (u32)__cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared), "l"(from) : "memory");
}

// Waits for the copies that this thread started.
DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }
#endif

DEVICE float warp_sum(float value) {
    for (u32 step = WARP / 2; step > 0; step /= 2) value += __shfl_xor_sync(FULL_WARP, value, step);
    return value;
}

// Brings a value within the range of f16. NaN stays NaN.
DEVICE float saturate_f16(float value) {
    return fabsf(value) > 65504.0f ? copysignf(65504.0f, value) : value;
}

// The types that a product takes its input in, numbered as in launch.rs.
enum Type : u32 { F32, F16, BF16 };

DEVICE void store(void* out, Type type, u64 at, float value) {
    if (type == F32) {
        ((float*)out)[at] = value;
    } else {
        ((u16*)out)[at] = type == F16 ? to_f16(saturate_f16(value)) : to_bf16(value);
    }
}

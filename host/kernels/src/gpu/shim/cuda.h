// As much of CUDA as the kernels use, for a C++ compiler. run.cpp has the threads.

#include <math.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

struct uint4 {
    uint32_t x, y, z, w;
};
struct dim3 {
    uint32_t x, y, z;
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace shim {

// An argument of a kernel, as in launch.rs.
struct Value {
    uint32_t words[4];
    size_t size;
};

struct Kernel {
    uint32_t most_threads;
    std::vector<size_t> sizes;
    std::function<void(const Value*)> call;
};

// What a lane offers to the others in a warp operation.
struct Offer {
    uint32_t words[6];
};

void add_kernel(const char* name, Kernel kernel);
void sync_block();
// Waits for the whole warp, and returns what each lane offered.
const Offer* exchange(uint32_t mask, Offer own);
// The copies that this thread has started.
std::vector<std::pair<uint4*, const uint4*>>& copies();

// The bound of the kernel that was declared last.
static uint32_t most_threads;

template <typename To, typename From>
To bits(const From& from) {
    To to{};
    memcpy(&to, &from, std::min(sizeof to, sizeof from));
    return to;
}

template <typename... Args, size_t... I>
void call(void (*kernel)(Args...), const Value* values, std::index_sequence<I...>) {
    kernel(bits<Args>(values[I].words)...);
}

template <typename... Args>
bool declare(const char* name, void (*kernel)(Args...)) {
    auto run = [=](const Value* values) { call(kernel, values, std::index_sequence_for<Args...>()); };
    add_kernel(name, {most_threads, {sizeof(Args)...}, run});
    return true;
}

inline uint32_t lane() { return threadIdx.x % 32; }

inline float from_f16(uint16_t half) {
    uint32_t rest = (half & 0x7fffu) << 13;
    float size = (half & 0x7c00) == 0x7c00 ? bits<float>(rest | 0x7f800000u) : bits<float>(rest) * 0x1p112f;
    return half & 0x8000 ? -size : size;
}

}  // namespace shim

#define SHIM_JOIN(a, b) a##b
#define SHIM_NAME(count) SHIM_JOIN(shim_declared_, count)
#define KERNEL(threads) \
    static const uint32_t SHIM_NAME(__COUNTER__) = shim::most_threads = (threads); \
    static void
#define EXPORT(name) static const bool SHIM_NAME(__COUNTER__) = shim::declare(#name, name)
#define DEVICE inline
// Blocks run one at a time, so each finds what the last one left.
#define __shared__ static

using std::max;
using std::min;

inline void __syncthreads() { shim::sync_block(); }

template <typename T>
T __shfl_xor_sync(uint32_t mask, T value, uint32_t step) {
    return shim::bits<T>(shim::exchange(mask, shim::bits<shim::Offer>(value))[shim::lane() ^ step]);
}

// Only one thread runs at a time.
template <typename T, typename U>
T atomicAdd(T* at, U value) {
    return std::exchange(*at, *at + value);
}

inline uint32_t __float_as_uint(float value) { return shim::bits<uint32_t>(value); }
inline float __uint_as_float(uint32_t value) { return shim::bits<float>(value); }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }

// The rest stands in for the PTX in common.cuh.

inline uint16_t to_f16(float value) {
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    float size = fabsf(value);
    if (isnan(size)) return 0x7fff;
    if (size >= 65520) return sign | 0x7c00;
    int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
    return sign | (((exponent + 14) << 10) + (int)nearbyintf(ldexpf(size, 10 - exponent)));
}

inline uint32_t to_f16_pair(float low, float high) { return to_f16(low) | (uint32_t)to_f16(high) << 16; }

inline uint16_t to_bf16(float value) {
    uint32_t bits = __float_as_uint(value);
    return isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
    const shim::Offer* lanes = shim::exchange(~0u, {{a[0], a[1], a[2], a[3], b0, b1}});
    for (uint32_t i = 0; i < 4; i++) {
        uint32_t row = shim::lane() / 4 + i / 2 * 8, column = shim::lane() % 4 * 2 + i % 2;
        for (uint32_t k = 0; k < 16; k++) {
            uint32_t left = lanes[row % 8 * 4 + k % 8 / 2].words[k / 8 * 2 + row / 8];
            uint32_t right = lanes[column * 4 + k % 8 / 2].words[4 + k / 8];
            c[i] += shim::from_f16(left >> k % 2 * 16) * shim::from_f16(right >> k % 2 * 16);
        }
    }
}

// Until a copy is finished its target holds NaN, so that a read on either side of it shows.
inline void start_copy(uint4* to, const uint4* from) {
    memset(to, 0xff, sizeof *to);
    shim::copies().emplace_back(to, from);
}

inline void finish_copies() {
    for (auto [to, from] : shim::copies()) *to = *from;
    shim::copies().clear();
}

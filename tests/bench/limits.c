// Prints what this machine can do at most: bytes read from memory, 8-bit multiply-adds and float
// multiply-adds, each in billions a second over all threads.
//
//     cc -O2 -march=native -fopenmp limits.c -o limits && ./limits

#include <immintrin.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#ifdef __AVX512VNNI__
typedef __m512i words;
typedef __m512 floats;
#define DOT(sum, a, b) _mm512_dpbusd_epi32(sum, a, b)
#else
typedef __m256i words;
typedef __m256 floats;
// Sums of 16 bits soon overflow, so no real product keeps up this rate.
#define DOT(sum, a, b) _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b))
#endif

// Keeps the compiler from computing a value once, or not at all.
#define OPAQUE(value) __asm__ volatile("" : "+v"(value))

enum { BYTES = 1 << 30, STEPS = 20000000, CHAINS = 12, TRIES = 3 };

static char *memory;

static double read_memory(int streams) {
  size_t share = BYTES / omp_get_num_threads(), length = share / streams / 4096 * 4096;
  const char *start = memory + share / 4096 * 4096 * omp_get_thread_num();
  words sum = {0};
  for (size_t at = 0; at < length; at += 64)
    for (int stream = 0; stream < streams; stream++) sum ^= *(words *)(start + stream * (length - 320) + at);
  OPAQUE(sum);
  return (double)length * streams;
}

static double multiply_bytes(int unused) {
  words sums[CHAINS] = {0}, a = {1}, b = {2};
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
    for (int chain = 0; chain < CHAINS; chain++) {
      OPAQUE(a);
      sums[chain] = DOT(sums[chain], a, b);
      OPAQUE(sums[chain]);
    }
  }
  return (double)STEPS * CHAINS * sizeof(words);
}

static double multiply_floats(int unused) {
  floats sums[CHAINS] = {0}, a = {1}, b = {2};
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
    for (int chain = 0; chain < CHAINS; chain++) {
      OPAQUE(a);
      sums[chain] += a * b;
      OPAQUE(sums[chain]);
    }
  }
  return (double)STEPS * CHAINS * sizeof(floats) / 4;
}

static double best_rate(double (*work)(int), int most_streams) {
  double best = 0;
  for (int streams = 1; streams <= most_streams; streams *= 2)
    for (int try = 0; try < TRIES; try++) {
      double began = omp_get_wtime(), done = 0;
#pragma omp parallel reduction(+ : done)
      done += work(streams);
      double rate = done / (omp_get_wtime() - began) / 1e9;
      if (rate > best) best = rate;
    }
  return best;
}

int main(void) {
  memory = aligned_alloc(2 << 20, BYTES);
  if (!memory) return 1;
  madvise(memory, BYTES, MADV_HUGEPAGE);
  memset(memory, 1, BYTES);
  printf("{\"bytes\": %.1f, \"int8\": %.1f, \"float\": %.1f}\n", best_rate(read_memory, 8),
         best_rate(multiply_bytes, 1), best_rate(multiply_floats, 1));
}

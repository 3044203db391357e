#if defined(__x86_64__)
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "kernels.h"

static int supported(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#include "avx2.h"

INLINE void store_words(char *p, __m256i a) {
    _mm_storeu_si128((void *)p, _mm_packs_epi32(_mm256_castsi256_si128(a), _mm256_extracti128_si256(a, 1)));
}

typedef __m256i vx;
#define X86(name) _mm256_##name

#include "attention.h"
#include "madd.h"
#include "filter.h"
#include "linear.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const Kernels avx2_kernels = {"avx2", supported, linear, store_keys, attend, elu, filter};
#endif

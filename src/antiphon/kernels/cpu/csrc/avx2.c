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

INLINE vi in_both_words(const int8_t *p) {
    int64_t bytes;
    memcpy(&bytes, p, sizeof bytes);
    const vi spread = (vi){0, 1, 2, 3, 4, 5, 6, 7} * 0x01010101;
    return (vi)_mm256_srai_epi16(_mm256_shuffle_epi8(_mm256_set1_epi64x(bytes), (__m256i)spread), 8);
}

#include "attention.h"
#include "madd.h"
#include "filter.h"
#include "linear.h"
#include "word_attention.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const Kernels avx2_kernels = {"avx2", supported, linear, store_keys, attend_with_words, elu, filter};
#endif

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

INLINE vi load_as_words(const void *p) { return (vi)_mm256_cvtepi8_epi16(_mm_loadu_si128(p)); }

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

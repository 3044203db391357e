// AVX-512 without VNNI, as on Skylake servers.
#if defined(__x86_64__)
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "kernels.h"

static int supported(void) { return __builtin_cpu_supports("avx512bw"); }

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,fma")
#endif

#include "avx512.h"

INLINE vi load_as_words(const void *p) { return (vi)_mm512_cvtepi8_epi16(_mm256_loadu_si256(p)); }

#include "attention.h"
#include "madd.h"
#include "filter.h"
#include "linear.h"
#include "word_attention.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const Kernels avx512bw_kernels = {"avx512bw", supported, linear, store_keys, attend_with_words, elu, filter};
#endif

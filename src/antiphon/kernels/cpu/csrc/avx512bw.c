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

INLINE void store_words(char *p, __m512i a) { _mm256_storeu_si256((void *)p, _mm512_cvtsepi32_epi16(a)); }

typedef __m512i vx;
#define X86(name) _mm512_##name

#include "attention.h"
#include "madd.h"
#include "filter.h"
#include "linear.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const Kernels avx512bw_kernels = {"avx512bw", supported, linear, store_keys, attend, elu, filter};
#endif

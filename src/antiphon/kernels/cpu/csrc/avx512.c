#if defined(__x86_64__)
#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "kernels.h"

static int supported(void) { return __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw"); }

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")
#endif

#include "avx512.h"

// As an intrinsic, GCC 12 copies the accumulator to another register around every instruction.
// Unless it is volatile, the prefetches between these are moved into bursts.
INLINE vi dot4(vi acc, vi weights, vi activations, int precision) {
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(acc) : "v"(weights), "v"(activations));
    return acc;
}

INLINE vi dot2(vi acc, vi a, vi b) {
    __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(acc) : "v"(a), "v"(b));
    return acc;
}

#include "attention.h"
#include "dot4.h"
#include "filter.h"
#include "linear.h"
#include "word_attention.h"
#ifdef HAS_AMX
#include "amx.h"
#include "amx_attention.h"
#include "amx_linear.h"
#endif

#ifdef __clang__
#pragma clang attribute pop
#endif

const Kernels avx512_kernels = {"avx512", supported, linear, store_keys, attend_with_words, elu, filter};
#ifdef HAS_AMX
const Kernels amx_kernels = {"amx", amx_supported, amx_linear, store_keys, amx_attend, elu, filter};
#endif
#endif

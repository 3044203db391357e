// AVX2 with the dot product of bytes, as on Intel's desktop processors since Alder Lake.
#include "kernels.h"

#ifdef HAS_AVX_VNNI
#include <cpuid.h>
#include <immintrin.h>
#include <math.h>
#include <string.h>

#ifndef VNNI_ENCODING  // the tests also run these kernels in AVX-512's encoding of the same instruction
#define VNNI_ENCODING "%{vex%}"
#endif

static int supported(void) {
    unsigned a, b, c, d;
    const int has_vnni = __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
    return has_vnni && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

#pragma GCC target("avx2,fma")

#include "avx2.h"

INLINE vi dot4(vi acc, vi weights, vi activations, int precision) {
    __asm__ volatile(VNNI_ENCODING " vpdpbusd %2, %1, %0" : "+x"(acc) : "x"(weights), "x"(activations));
    return acc;
}

INLINE vi dot2(vi acc, vi a, vi b) {
    __asm__ volatile(VNNI_ENCODING " vpdpwssd %2, %1, %0" : "+x"(acc) : "x"(a), "x"(b));
    return acc;
}

#include "attention.h"
#include "dot4.h"
#include "filter.h"
#include "linear.h"
#include "word_attention.h"

const Kernels avxvnni_kernels = {"avxvnni", supported, linear, store_keys, attend_with_words, elu, filter};
#endif

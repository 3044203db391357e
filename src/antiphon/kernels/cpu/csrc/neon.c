#if defined(__aarch64__)
#include "kernels.h"

#ifdef __linux__
#include <sys/auxv.h>
static int supported(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#else
static int supported(void) { return 1; }  // every Apple processor for the Mac has the dot product
#endif

#if !defined(__ARM_FEATURE_DOTPROD) && !defined(__clang__)
#pragma GCC target("arch=armv8.2-a+dotprod")
#endif
#include <arm_neon.h>

#define LANES 4
#define TILE_ROWS 6
#define STRIP 8
#define SUBTRACTS_OFFSET(precision) ((precision) == INT8)
#include "vector.h"

INLINE vf vmax(vf a, vf b) { return (vf)vmaxq_f32((float32x4_t)a, (float32x4_t)b); }
INLINE float vsum(vf a) { return vaddvq_f32((float32x4_t)a); }
INLINE float vlargest(vf a) { return vmaxvq_f32((float32x4_t)a); }
INLINE vf pair_sums(vf a, vf b) { return vpaddq_f32(a, b); }
INLINE vf load_bf16(const uint16_t *p) { return (vf)vshll_n_u16(vld1_u16(p), 16); }
INLINE vf load_int8(const int8_t *p) { return to_float((vi){p[0], p[1], p[2], p[3]}); }
INLINE vi load_multipliers(const int8_t *p) { return (vi){p[0], p[1], p[2], p[3]}; }
INLINE vi times_words(vi a, vi multipliers) { return a * multipliers; }

INLINE vi store_int8(int8_t *p, vf a) {
    int32x4_t rounded = vcvtnq_s32_f32((float32x4_t)a);
    int16x4_t words = vqmovn_s32(rounded);
    int8x8_t bytes = vqmovn_s16(vcombine_s16(words, words));
    memcpy(p, &bytes, LANES);
    return (vi)rounded;
}

INLINE vi dot4(vi acc, vi weights, vi activations, int precision) {
    if (precision == INT8) weights ^= (int32_t)0x80808080;  // the instruction takes signed bytes
    return (vi)vdotq_s32((int32x4_t)acc, (int8x16_t)weights, (int8x16_t)activations);
}

INLINE vi dot2(vi acc, vi a, vi b) {
    const int32x4_t low = vmlal_s16((int32x4_t)acc, vmovn_s32((int32x4_t)a), vmovn_s32((int32x4_t)b));
    return (vi)vmlal_s16(low, vshrn_n_s32((int32x4_t)a, 16), vshrn_n_s32((int32x4_t)b, 16));
}

#include "attention.h"
#include "dot4.h"
#include "filter.h"
#include "linear.h"

const Kernels neon_kernels = {"neon", supported, linear, store_keys, attend, elu, filter};
#endif

// Vector arithmetic for any LANES, in the compiler's own vector types.
#include <math.h>
#include <string.h>

#include "kernels.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef float vf __attribute__((vector_size(4 * LANES)));
typedef int32_t vi __attribute__((vector_size(4 * LANES)));
typedef uint32_t vu __attribute__((vector_size(4 * LANES)));
typedef uint16_t vh __attribute__((vector_size(2 * LANES)));

typedef vi Sums[TILE_ROWS][PANEL / LANES];  // of a tile

// The weights to fetch while others are in use. `next` moves on by `pace` bytes for every 64 that are multiplied.
typedef struct {
    const uint8_t *next;
    int64_t pace;
} Ahead;

// Each instruction set defines these after including this file.
INLINE vf vmax(vf a, vf b);
INLINE float vsum(vf a);
INLINE float vlargest(vf a);
INLINE vf pair_sums(vf a, vf b);  // of neighbouring lanes: a's, and then b's
INLINE vf load_bf16(const uint16_t *p);
INLINE vf load_int8(const int8_t *p);
// Rounds to the nearest, stores LANES bytes and returns the integers.
INLINE vi store_int8(int8_t *p, vf a);
// LANES signed bytes, each as the low 16 bits of its lane.
INLINE vi load_multipliers(const int8_t *p);
// The products of the lanes' low 16 bits, which are signed.
INLINE vi times_words(vi a, vi multipliers);

INLINE vf splat(float a) { return a - (vf){0}; }
INLINE vi splat_int(int32_t a) { return a + (vi){0}; }
INLINE vf load(const float *p) { vf a; memcpy(&a, p, sizeof a); return a; }
INLINE vi load_int(const void *p) { vi a; memcpy(&a, p, sizeof a); return a; }
INLINE void store(float *p, vf a) { memcpy(p, &a, sizeof a); }
INLINE vf to_float(vi a) { return __builtin_convertvector(a, vf); }
INLINE vf vabs(vf a) { return (vf)((vi)a & 0x7fffffff); }
INLINE vf choose(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

INLINE int group_bytes(int precision) { return precision == INT4 ? (GROUP / 2 + 2) * PANEL : GROUP * PANEL; }  // of a panel
INLINE const uint8_t *levels_of(const uint8_t *panel, int64_t half, int precision) {
    if (precision == INT8) return panel + half * HALF_GROUP * PANEL;
    return panel + half / 2 * group_bytes(INT4) + (2 + half % 2 * HALF_GROUP / 2) * PANEL;
}
// Hides where an address came from. GCC would work out each one near it apart, and run out of registers.
INLINE const char *opaque(const char *p) { __asm__("" : "+r"(p)); return p; }
INLINE vi four_bytes(const char *p) { int32_t word; memcpy(&word, p, 4); return splat_int(word); }
INLINE void prefetch(const void *p) { __builtin_prefetch(p, 0, 2); }  // to the second level, which has more fetches in flight
INLINE void prefetch_line(Ahead *ahead) { prefetch(ahead->next), ahead->next += ahead->pace; }
INLINE void prefetch_step(Ahead *ahead) { prefetch_line(ahead), prefetch_line(ahead); }

INLINE vf load_any(const void *base, int64_t index, int precision) {
    if (precision == INT8) return load_int8((const int8_t *)base + index);
    return precision == BF16 ? load_bf16((const uint16_t *)base + index) : load((const float *)base + index);
}

INLINE void store_any(void *base, int64_t index, vf a, int precision) {
    if (precision == INT8) return (void)store_int8((int8_t *)base + index, a);
    if (precision == F32) return store((float *)base + index, a);
    vu bits = (vu)a;
    vh rounded = __builtin_convertvector((bits + 0x7fff + ((bits >> 16) & 1)) >> 16, vh);
    memcpy((uint16_t *)base + index, &rounded, sizeof rounded);
}

// e^x for x <= 0, to about one part in 10^7; exactly 0 below -87. NaN stays NaN.
INLINE vf vexp(vf x) {
    const float shift = 12582912.0f;  // adding 1.5 * 2^23 leaves the nearest integer in the low bits
    vf shifted = x * 1.44269504f + shift, n = shifted - shift;
    vf r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vf p = ((((r * 1.38368461e-3f + 8.37481580e-3f) * r + 4.16682256e-2f) * r + 0.166664202f) * r + 0.499999921f) * r;
    p = (p + 1.0f) * r + 1.0f;
    return choose(x < -87.0f, splat(0), p * (vf)(((vu)shifted + 127) << 23));
}

// The same for 2^x, except that it never falls below 2^-126.
INLINE vf vexp2(vf x) {
    const float shift = 12582912.0f;
    x = vmax(splat(-126), x);
    const vf shifted = x + shift, r = x - (shifted - shift);
    const vf p = (((r * 1.3264742e-3f + 9.671518e-3f) * r + 5.55073376e-2f) * r + 0.24022242f) * r + 0.693146978f;
    return (p * r + 1.0f) * (vf)(((vu)shifted + 127) << 23);
}

INLINE vf velu(vf x) { return choose(x < 0, vexp(-vabs(x)) - 1.0f, x); }

INLINE vf vsilu(vf x) {
    vf e = vexp(-vabs(x));
    return x * choose(x < 0, e, splat(1)) / (1.0f + e);
}

// The exact (erf) GELU, to one part in 10^7. The series is a minimax fit of the normal tail's logarithm, up to 6.
INLINE vf vgelu(vf x) {
    const vf z = -vmax(splat(-6), -vabs(x));
    const vf high = ((2.79811699e-5f * z - 7.22887161e-4f) * z + 7.92235966e-3f) * z - 5.31561379e-2f;
    return vmax(x, splat(0)) - z * vexp2(((high * z - 0.458971019f) * z - 1.1511338f) * z - 1.0f);
}

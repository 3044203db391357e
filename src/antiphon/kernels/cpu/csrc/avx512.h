// What the two sets of AVX-512 kernels share.
#define LANES 16
#define TILE_ROWS 6
#define STRIP 8
#define SUBTRACTS_OFFSET(precision) 0
#include "vector.h"

typedef __m512i vx;
#define X86(name) _mm512_##name

INLINE vf vmax(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE float vsum(vf a) { return _mm512_reduce_add_ps(a); }
INLINE float vlargest(vf a) { return _mm512_reduce_max_ps(a); }
INLINE vf pair_sums(vf a, vf b) {
    const vi even = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
    return _mm512_permutex2var_ps(a, (__m512i)even, b) + _mm512_permutex2var_ps(a, (__m512i)(even + 1), b);
}
INLINE vf load_bf16(const uint16_t *p) { return (vf)((vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)p)) << 16); }
INLINE vf load_int8(const int8_t *p) { return to_float((vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)p))); }
INLINE vi load_multipliers(const int8_t *p) { return (vi)_mm512_cvtepi8_epi32(_mm_loadu_si128((const void *)p)) & 0xffff; }
INLINE vi times_words(vi a, vi multipliers) { return (vi)_mm512_madd_epi16((__m512i)a, (__m512i)multipliers); }

INLINE vi store_int8(int8_t *p, vf a) {
    __m512i rounded = _mm512_cvtps_epi32(a);
    _mm_storeu_si128((void *)p, _mm512_cvtsepi32_epi8(rounded));
    return (vi)rounded;
}

// What the two sets of 256-bit kernels share.
#define LANES 8
#define TILE_ROWS 5
#define STRIP 4
#define SUBTRACTS_OFFSET(precision) 0
#include "vector.h"

typedef __m256i vx;
#define X86(name) _mm256_##name

INLINE vf vmax(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf pair_sums(vf a, vf b) { return (vf)_mm256_permute4x64_pd((__m256d)_mm256_hadd_ps(a, b), 0xd8); }
INLINE vf load_bf16(const uint16_t *p) { return (vf)((vu)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)p)) << 16); }
INLINE vf load_int8(const int8_t *p) { return to_float((vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)p))); }
INLINE vi load_multipliers(const int8_t *p) { return (vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)p)) & 0xffff; }
INLINE vi times_words(vi a, vi multipliers) { return (vi)_mm256_madd_epi16((__m256i)a, (__m256i)multipliers); }

INLINE float vsum(vf a) {
    __m128 four = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1), two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

INLINE float vlargest(vf a) {
    __m128 four = _mm_max_ps(_mm256_castps256_ps128(a), _mm256_extractf128_ps(a, 1));
    __m128 two = _mm_max_ps(four, _mm_movehl_ps(four, four));
    return two[0] > two[1] ? two[0] : two[1];
}

INLINE vi store_int8(int8_t *p, vf a) {
    __m256i rounded = _mm256_cvtps_epi32(a);
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(rounded), _mm256_extracti128_si256(rounded, 1));
    _mm_storel_epi64((void *)p, _mm_packs_epi16(words, words));
    return (vi)rounded;
}

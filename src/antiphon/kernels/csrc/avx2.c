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

#define LANES 8
#define TILE_ROWS 5
#define STRIP 4
#define SUBTRACTS_OFFSET(width) 0
#define VALUE_BYTES(width) ((width) == INT8 ? 2 : 1)
#include "vector.h"

INLINE vf vmax(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vf pair_sums(vf a, vf b) { return (vf)_mm256_permute4x64_pd((__m256d)_mm256_hadd_ps(a, b), 0xd8); }
INLINE vf load_bf16(const uint16_t *p) { return (vf)((vu)_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)p)) << 16); }
INLINE vf load_int8(const int8_t *p) { return to_float((vi)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const void *)p))); }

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

// The only product of bytes here adds pairs into 16 bits, which int8 weights would saturate. So their activations are
// stored as words, each four in the order 0, 2, 1, 3, to meet the even and the odd bytes of the weights.
INLINE vi store_values(char *p, vf a, int width) {
    if (width == INT4) return store_int8((int8_t *)p, a);
    __m256i rounded = _mm256_cvtps_epi32(a), paired = _mm256_shuffle_epi32(rounded, 0xd8);
    _mm_storeu_si128((void *)p, _mm_packs_epi32(_mm256_castsi256_si128(paired), _mm256_extracti128_si256(paired, 1)));
    return (vi)rounded;
}

INLINE __m256i bytes_as_words(const uint8_t *p, int odd) {
    if (odd) return _mm256_srli_epi16((__m256i)load_int(p), 8);
    return (__m256i)(load_int(p) & 0x00ff00ff);
}

// As an intrinsic, GCC reorders a group's additions and runs out of registers.
#define ADD(instruction, sum, a) __asm__(instruction " %1, %0, %0" : "+x"(sum) : "x"(a))

INLINE void group_sums(vi sum[][2], const uint8_t *w, const char *a, int64_t row_bytes, int rows, int width) {
    if (width == INT8) {
        _Pragma("GCC unroll 2") for (int quad = 0; quad < INT8_GROUP / 4; quad++, a += 8, w += 4 * PANEL) {
            prefetch_step(w);
            UNROLL for (int odd = 0; odd < 2; odd++) {
                __m256i left = bytes_as_words(w, odd);
                __m256i right = bytes_as_words(w + 4 * LANES, odd);
                UNROLL for (int r = 0; r < rows; r++) {
                    __m256i pair = (__m256i)four_bytes(a + r * row_bytes + 4 * odd);
                    ADD("vpaddd", sum[r][0], _mm256_madd_epi16(left, pair));
                    ADD("vpaddd", sum[r][1], _mm256_madd_epi16(right, pair));
                }
            }
        }
        return;
    }
    // A group's 16 products of 15 * 127 fit 16 bits, so they are widened only once.
    __m256i words[TILE_ROWS][2] = {0};
    for (int step = 0; step < INT4_GROUP / 8; step++, a += 8, w += 4 * PANEL) {
        prefetch_step(w);
        UNROLL for (int half = 0; half < 2; half++) {
            __m256i left = (__m256i)(load_int(w) >> 4 * half & 0x0f0f0f0f);
            __m256i right = (__m256i)(load_int(w + 4 * LANES) >> 4 * half & 0x0f0f0f0f);
            UNROLL for (int r = 0; r < rows; r++) {
                __m256i four = (__m256i)four_bytes(a + r * row_bytes + 4 * half);
                ADD("vpaddw", words[r][0], _mm256_maddubs_epi16(left, four));
                ADD("vpaddw", words[r][1], _mm256_maddubs_epi16(right, four));
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < 2; v++) sum[r][v] += (vi)_mm256_madd_epi16(words[r][v], _mm256_set1_epi16(1));
}

#include "attention.h"
#include "linear.h"

#ifdef __clang__
#pragma clang attribute pop
#endif

const Kernels avx2_kernels = {"avx2", supported, linear, store_keys, attend};
#endif

// group_sums for x86 without a dot product of bytes. The including file defines store_words, and X86(name), which
// spells an intrinsic for its size of vector, whose type is `vx`.

#define VALUE_BYTES(precision) ((precision) == INT8 ? 2 : 1)

// The only product of bytes here adds pairs into 16 bits, which int8 weights would saturate. So their activations are
// stored as words, each four in the order 0, 2, 1, 3, to meet the even and the odd bytes of the weights.
INLINE vi store_values(char *p, vf a, int precision) {
    if (precision == INT4) return store_int8((int8_t *)p, a);
    vx rounded = X86(cvtps_epi32)(a);
    store_words(p, X86(shuffle_epi32)(rounded, 0xd8));
    return (vi)rounded;
}

INLINE vx bytes_as_words(const uint8_t *p, int odd) {
    if (odd) return X86(srli_epi16)((vx)load_int(p), 8);
    return (vx)(load_int(p) & 0x00ff00ff);
}

// As an intrinsic, GCC reorders a group's additions and runs out of registers.
#define ADD(instruction, sum, a) __asm__(instruction " %1, %0, %0" : "+v"(sum) : "v"(a))

INLINE void group_sums(vi sum[][2], const uint8_t *w, Ahead *ahead, const char *a, int64_t row_bytes, int rows, int precision) {
    if (precision == INT8) {
        _Pragma("GCC unroll 2") for (int quad = 0; quad < HALF_GROUP / 4; quad++, a += 8, w += 4 * PANEL) {
            prefetch_step(ahead);
            UNROLL for (int odd = 0; odd < 2; odd++) {
                vx left = bytes_as_words(w, odd);
                vx right = bytes_as_words(w + 4 * LANES, odd);
                UNROLL for (int r = 0; r < rows; r++) {
                    vx pair = (vx)four_bytes(a + r * row_bytes + 4 * odd);
                    ADD("vpaddd", sum[r][0], X86(madd_epi16)(left, pair));
                    ADD("vpaddd", sum[r][1], X86(madd_epi16)(right, pair));
                }
            }
        }
        return;
    }
    // A lane's 16 products of 15 * 127 fit 16 bits, so they are widened only once.
    vx words[TILE_ROWS][2] = {0};
    for (int step = 0; step < HALF_GROUP / 8; step++, a += 8, w += 4 * PANEL) {
        prefetch_step(ahead);
        UNROLL for (int half = 0; half < 2; half++) {
            vx left = (vx)(load_int(w) >> 4 * half & 0x0f0f0f0f);
            vx right = (vx)(load_int(w + 4 * LANES) >> 4 * half & 0x0f0f0f0f);
            UNROLL for (int r = 0; r < rows; r++) {
                vx four = (vx)four_bytes(a + r * row_bytes + 4 * half);
                ADD("vpaddw", words[r][0], X86(maddubs_epi16)(left, four));
                ADD("vpaddw", words[r][1], X86(maddubs_epi16)(right, four));
            }
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < 2; v++) sum[r][v] += (vi)X86(madd_epi16)(words[r][v], X86(set1_epi16)(1));
}

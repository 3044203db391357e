// integer_sums for an instruction set with a dot product of bytes. The including file defines dot4: per lane, acc + the
// dot product of four weight bytes and four signed activation bytes.

#define SUMS_IN_WORDS 0
#include "quantise.h"

// Half a group, for two vectors of columns.
INLINE void add_half(vi sum[][2], const uint8_t *w, Ahead *ahead, const char *a, int64_t row_bytes, int rows, int precision) {
    const int step = precision == INT8 ? 4 : 8;
    const char *row[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) row[r] = opaque(a + r * row_bytes);
    UNROLL for (int at = 0; at < HALF_GROUP; at += step, w += 4 * PANEL) {
        prefetch_step(ahead);
        vi left = load_int(w), right = load_int(w + 4 * LANES);
        UNROLL for (int half = 0; half < step / 4; half++) {
            vi w0 = precision == INT8 ? left : (left >> 4 * half) & 0x0f0f0f0f;
            vi w1 = precision == INT8 ? right : (right >> 4 * half) & 0x0f0f0f0f;
            UNROLL for (int r = 0; r < rows; r++) {
                vi activations = four_bytes(row[r] + at + 4 * half);
                sum[r][0] = dot4(sum[r][0], w0, activations, precision);
                sum[r][1] = dot4(sum[r][1], w1, activations, precision);
            }
        }
    }
}

INLINE void integer_sums(Sums totals, const uint8_t *w, Ahead from, const char *x, int64_t row_bytes, int64_t inputs,
                         int rows, int precision) {
#define ROW_END(r) ((const RowEnd *)(x + (r) * row_bytes + inputs))
    for (int column = 0; column < PANEL; column += 2 * LANES) {
        Ahead ahead = from;
        vi total[TILE_ROWS][2];
        UNROLL for (int r = 0; r < rows; r++) total[r][0] = total[r][1] = splat_int(precision == INT8 ? ROW_END(r)->start : 0);
        for (int64_t half = 0; half < inputs / HALF_GROUP; half++) {
            const uint8_t *group = w + half / 2 * group_bytes(precision), *levels = levels_of(w, half, precision) + 4 * column;
            if (precision == INT8) {
                add_half(total, levels, &ahead, x + half * HALF_GROUP, row_bytes, rows, precision);
                continue;
            }
            vi sum[TILE_ROWS][2];  // 32 products of 8 * 127 fit 16 bits
            UNROLL for (int r = 0; r < rows; r++) sum[r][0] = sum[r][1] = splat_int(ROW_END(r)->halves[half]);
            prefetch(ahead.next), ahead.next += ahead.pace / 2;  // for the multipliers
            add_half(sum, levels, &ahead, x + half * HALF_GROUP, row_bytes, rows, precision);
            UNROLL for (int v = 0; v < 2; v++) {
                const vi multipliers = load_multipliers((const int8_t *)group + half % 2 * PANEL + column + v * LANES);
                UNROLL for (int r = 0; r < rows; r++) total[r][v] += times_words(sum[r][v], multipliers);
            }
        }
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < 2; v++) totals[r][column / LANES + v] = total[r][v];
    }
#undef ROW_END
}

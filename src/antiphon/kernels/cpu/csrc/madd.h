// integer_sums and dot2 for x86 without a dot product of bytes. The including file defines in_both_words: LANES signed
// bytes, each in both words of its lane.
//
// The only product of bytes here adds pairs into 16-bit words. Widening each would halve the rate, so a word gathers its
// 16 products of half a group first. It may wrap around on the way; quantise.h sees to it that the whole sum fits.

#define SUMS_IN_WORDS 1
#include "quantise.h"

#define WAITING_ROWS 3  // so few wait for memory
#define STREAMS 4       // of addresses, to which memory gives a tenth more than to one

// As intrinsics, GCC reorders a group's additions and runs out of registers.
INLINE vx add_pairs(vx words, vx weights, vx activations) {
    vx pairs;
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(weights), "v"(activations));
    __asm__ volatile("vpaddw %2, %1, %0" : "=v"(words) : "v"(pairs), "v"(words));
    return words;
}

INLINE vi dot2(vi acc, vi a, vi b) {
    vi pairs;
    __asm__ volatile("vpmaddwd %2, %1, %0" : "=v"(pairs) : "v"(a), "v"(b));
    __asm__ volatile("vpaddd %2, %1, %0" : "=v"(acc) : "v"(pairs), "v"(acc));
    return acc;
}

// `line` counts those of a half. Rows that wait fetch the parts of the next panel side by side.
INLINE void fetch_ahead(Ahead *ahead, int64_t part_bytes, int line, int rows) {
    if (rows > WAITING_ROWS) return prefetch_line(ahead);
    prefetch(ahead->next + line % STREAMS * part_bytes);
    if (line % STREAMS == STREAMS - 1) ahead->next += 64;
}

// Half a group, for two vectors of columns.
INLINE void add_half(vx words[][2], const uint8_t *w, Ahead *ahead, int64_t part_bytes, const char *row[], int rows,
                     int precision) {
    const int step = precision == INT8 ? 4 : 8;
    UNROLL for (int at = 0; at < HALF_GROUP; at += step, w += 4 * PANEL) {
        UNROLL for (int line = 0; line < LANES / 8; line++) fetch_ahead(ahead, part_bytes, at / step * (LANES / 8) + line, rows);
        UNROLL for (int nibble = 0; nibble < step / 4; nibble++) {
            __asm__ volatile("" : "+r"(w));  // loading them again is cheaper than holding them
            vi left = load_int(w), right = load_int(w + 4 * LANES);
            if (precision == INT4) left = left >> 4 * nibble & 0x0f0f0f0f, right = right >> 4 * nibble & 0x0f0f0f0f;
            UNROLL for (int r = 0; r < rows; r++) {
                const vx activations = (vx)four_bytes(row[r] + at + 4 * nibble);
                words[r][0] = add_pairs(words[r][0], (vx)left, activations);
                words[r][1] = add_pairs(words[r][1], (vx)right, activations);
            }
        }
    }
}

// The totals wait in memory, so one pass serves all the panel's columns.
INLINE void integer_sums(Sums totals, const uint8_t *w, Ahead ahead, const char *x, int64_t row_bytes, int64_t inputs,
                         int rows, int precision) {
    const int64_t part_bytes = inputs / GROUP * group_bytes(precision) / STREAMS;
    if (rows <= WAITING_ROWS) ahead = (Ahead){w + STREAMS * part_bytes, 64 / STREAMS};
    const char *row[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) row[r] = opaque(x + r * row_bytes);
    memset(totals, 0, rows * sizeof *totals);
    for (int64_t half = 0, start = inputs + offsetof(RowEnd, halves); half < inputs / HALF_GROUP; half++) {
        const uint8_t *group = w + half / 2 * group_bytes(precision), *levels = levels_of(w, half, precision);
        if (precision == INT4) prefetch(ahead.next), ahead.next += ahead.pace / 2;  // for the multipliers
        _Pragma("GCC unroll 1") for (int column = 0; column < PANEL; column += 2 * LANES) {
            vx words[TILE_ROWS][2];
            // Or GCC would load the activations once for all columns, into registers that it does not have.
            UNROLL for (int r = 0; r < rows; r++) __asm__ volatile("" : "+r"(row[r]));
            UNROLL for (int r = 0; r < rows; r++) words[r][0] = words[r][1] = (vx)four_bytes(row[r] + start);
            add_half(words, levels + 4 * column, &ahead, part_bytes, row, rows, precision);
            UNROLL for (int v = 0; v < 2; v++) {
                vi times = splat_int(0x10001);
                if (precision == INT4) times = in_both_words((const int8_t *)group + half % 2 * PANEL + column + v * LANES);
                UNROLL for (int r = 0; r < rows; r++) totals[r][column / LANES + v] += times_words((vi)words[r][v], times);
            }
        }
        UNROLL for (int r = 0; r < rows; r++) row[r] = opaque(row[r] + HALF_GROUP);
        start += (int64_t)sizeof(int32_t) - HALF_GROUP;
    }
}

// integer_sums and dot2 for x86 without a dot product of bytes. The including file defines load_as_words: 2 * LANES signed
// bytes, each in a word.
//
// The only product of bytes here adds pairs into 16-bit words. Widening each would halve the rate, so a word first gathers
// its products of a block of inputs. It may wrap around on the way; quantise.h sees to it that the whole sum fits.
// In int8 a block is half a group. In int4 it is a whole one, interleaved so that each word of a lane sums one half.

#define SUMS_IN_WORDS 1
#include "quantise.h"

#define WAITING_ROWS 3  // so few wait for memory
#define STREAMS 4       // of addresses, to which memory gives a tenth more than to one

INLINE int block_inputs(int precision) { return precision == INT8 ? HALF_GROUP : GROUP; }

// As intrinsics, GCC reorders a block's additions and runs out of registers.
INLINE void add_pairs(vx words[2], vi left, vi right, vi activations) {
    vx pairs[2];
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs[0]) : "v"(left), "v"(activations));
    __asm__ volatile("vpmaddubsw %2, %1, %0" : "=v"(pairs[1]) : "v"(right), "v"(activations));
    UNROLL for (int v = 0; v < 2; v++) __asm__ volatile("vpaddw %2, %1, %0" : "=v"(words[v]) : "v"(pairs[v]), "v"(words[v]));
}

INLINE vi dot2(vi acc, vi a, vi b) {
    vi pairs;
    __asm__ volatile("vpmaddwd %2, %1, %0" : "=v"(pairs) : "v"(a), "v"(b));
    __asm__ volatile("vpaddd %2, %1, %0" : "=v"(acc) : "v"(pairs), "v"(acc));
    return acc;
}

// `line` counts those of a block. Rows that wait fetch the parts of the next panel side by side.
INLINE void fetch_ahead(Ahead *ahead, int64_t part_bytes, int line, int rows) {
    if (rows > WAITING_ROWS) return prefetch_line(ahead);
    prefetch(ahead->next + line % STREAMS * part_bytes);
    if (line % STREAMS == STREAMS - 1) ahead->next += 64;
}

// For two vectors of columns.
INLINE void add_block(vx words[][2], const uint8_t *w, Ahead *ahead, int64_t part_bytes, const char *row[], int rows,
                      int precision) {
    const int step = precision == INT8 ? 4 : 8;
    UNROLL for (int at = 0; at < block_inputs(precision); at += step, w += 4 * PANEL) {
        UNROLL for (int line = 0; line < LANES / 8; line++) fetch_ahead(ahead, part_bytes, at / step * (LANES / 8) + line, rows);
        UNROLL for (int nibble = 0; nibble < step / 4; nibble++) {
            __asm__ volatile("" : "+r"(w));  // loading them again is cheaper than holding them
            vi left = load_int(w), right = load_int(w + 4 * LANES);
            if (precision == INT4) left = left >> 4 * nibble & 0x0f0f0f0f, right = right >> 4 * nibble & 0x0f0f0f0f;
            UNROLL for (int r = 0; r < rows; r++) add_pairs(words[r], left, right, four_bytes(row[r] + at + 4 * nibble));
        }
    }
}

// The totals wait in memory, so one pass serves all the panel's columns.
INLINE void integer_sums(Sums totals, const uint8_t *w, Ahead ahead, const char *x, int64_t row_bytes, int64_t inputs,
                         int rows, int precision) {
    const int64_t panel_bytes = inputs / GROUP * group_bytes(precision), part_bytes = panel_bytes / STREAMS;
    const int block_bytes = group_bytes(precision) * block_inputs(precision) / GROUP;
    if (rows <= WAITING_ROWS) ahead = (Ahead){w + panel_bytes, 64 / STREAMS};
    const char *row[TILE_ROWS];
    UNROLL for (int r = 0; r < rows; r++) row[r] = opaque(x + r * row_bytes);
    memset(totals, 0, rows * sizeof *totals);
    int64_t start = inputs + offsetof(RowEnd, halves);  // from each row's place
    for (const uint8_t *block = w; block < w + panel_bytes; block += block_bytes) {
        if (precision == INT4) prefetch_line(&ahead);  // for the multipliers
        _Pragma("GCC unroll 1") for (int column = 0; column < PANEL; column += 2 * LANES) {
            vx words[TILE_ROWS][2];
            // Or GCC would load the activations once for all columns, into registers that it does not have.
            UNROLL for (int r = 0; r < rows; r++) __asm__ volatile("" : "+r"(row[r]));
            UNROLL for (int r = 0; r < rows; r++) words[r][0] = words[r][1] = (vx)four_bytes(row[r] + start);
            add_block(words, levels_of(block, 0, precision) + 4 * column, &ahead, part_bytes, row, rows, precision);
            UNROLL for (int v = 0; v < 2; v++) {
                const vi times = precision == INT8 ? splat_int(0x10001) : load_as_words(block + 2 * (column + v * LANES));
                UNROLL for (int r = 0; r < rows; r++) totals[r][column / LANES + v] += times_words((vi)words[r][v], times);
            }
        }
        UNROLL for (int r = 0; r < rows; r++) row[r] = opaque(row[r] + block_inputs(precision));
        start += (int64_t)sizeof(int32_t) - block_inputs(precision);
    }
}

// group_sums for an instruction set with a dot product of bytes. The including file defines dot4: per lane, acc + the
// dot product of four weight bytes and four signed activation bytes.

#define VALUE_BYTES(precision) 1

INLINE vi store_values(char *p, vf a, int precision) { return store_int8((int8_t *)p, a); }

INLINE void group_sums(vi sum[][2], const uint8_t *w, Ahead *ahead, const char *a, int64_t row_bytes, int rows, int precision) {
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

// Products of 16-bit words, for convolutions whose rounding would be heard in eight bits. They run at twice the rate of
// floats. Each step of a signal has a scale of its own, so a result does not depend on how the signal is cut.
// The including file defines dot2: per lane, acc + the dot product of two pairs of words.

#define LONGEST_VECTOR 32700  // rounded, it fits words, and its product with one of twice the length fits 32 bits

INLINE vi rounded(vf a) { return (vi)(a + 12582912.0f); }  // only its low word counts

// A step's words are followed by their scale.
INLINE int64_t step_bytes(int64_t channels) { return 2 * channels + sizeof(float); }

// Words cannot hold NaN, so the scale carries it.
INLINE void step_to_words(const float *x, int64_t channels, char *step) {
    vf squares = {0};
    for (int64_t i = 0; i < channels; i += LANES) squares += load(x + i) * load(x + i);
    const float total = vsum(squares), scale = sqrtf(total) * (1.0f / LONGEST_VECTOR), inverse = total > 1e-30f ? 1 / scale : 0;
    for (int64_t i = 0; i < channels; i += LANES) {
        const vh words = __builtin_convertvector(rounded(load(x + i) * inverse), vh);
        memcpy(step + 2 * i, &words, sizeof words);
    }
    memcpy(step + 2 * channels, &scale, sizeof scale);
}

// Adds one tap's products for two vectors of columns to tile: [rows][PANEL]
INLINE void add_tap(float *tile, const uint8_t *w, Ahead *ahead, const char *x, int64_t row_bytes, int64_t channels,
                    int rows) {
    const char *row[TILE_ROWS];
    vi sum[TILE_ROWS][2] = {0};
    UNROLL for (int r = 0; r < rows; r++) row[r] = opaque(x + r * row_bytes);
    for (int64_t first = 0; first < channels; first += 16) {
        UNROLL for (int at = 0; at < 32; at += 4, w += 4 * PANEL) {
            prefetch_step(ahead);
            const vi left = load_int(w), right = load_int(w + 4 * LANES);
            UNROLL for (int r = 0; r < rows; r++) {
                const vi pair = four_bytes(row[r] + at);
                sum[r][0] = dot2(sum[r][0], left, pair), sum[r][1] = dot2(sum[r][1], right, pair);
            }
        }
        UNROLL for (int r = 0; r < rows; r++) row[r] = opaque(row[r] + 32);
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < 2; v++) {
            float *own = tile + r * PANEL + v * LANES;
            store(own, to_float(sum[r][v]) * (vf)four_bytes(row[r]) + load(own));
        }
}

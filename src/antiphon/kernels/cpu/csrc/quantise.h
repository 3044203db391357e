// Turns a row of activations into bytes with one scale. ../weights.py says why the row is mixed first.

// The including file defines SUMS_IN_WORDS, as madd.h explains.

#define LONGEST_WORD 160  // the length of the 16 activations that share a word, as ../weights.py bounds their weights'

// It follows a row's values. Weights are stored with an offset that makes them unsigned, so a sum starts from minus that
// times the sum of its activations. Where SUBTRACTS_OFFSET(precision), the product itself sees to it.
typedef struct {
    float scale;
    int32_t start;     // for a whole row of int8 weights, or of int4 ones that were widened
    int32_t halves[];  // for each half of a group; with SUMS_IN_WORDS, for each block, one in each word
} RowEnd;

INLINE int64_t quantised_row_bytes(int64_t n, int precision) {
    return n + sizeof(RowEnd) + (precision == INT4 || SUMS_IN_WORDS) * (n / HALF_GROUP) * sizeof(int32_t);
}

INLINE vi lane_numbers(void) {
    vi numbers;
    UNROLL for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

// Each lane takes the value of the one whose number differs in the bit `distance`.
#ifdef __clang__
INLINE vf partners(vf a, int distance) {
    vf swapped;
    UNROLL for (int lane = 0; lane < LANES; lane++) swapped[lane] = a[lane ^ distance];
    return swapped;
}
#else
INLINE vf partners(vf a, int distance) { return __builtin_shuffle(a, lane_numbers() ^ distance); }
#endif

// The Hadamard transform across `count` vectors.
INLINE void butterflies(vf *v, int count) {
    UNROLL for (int distance = 1; distance < count; distance *= 2)
        UNROLL for (int i = 0; i < count; i++) {
            if (i & distance) continue;
            const vf low = v[i], high = v[i + distance];
            v[i] = low + high, v[i + distance] = low - high;
        }
}

// Every size of vector makes the same additions in the same order, so all instruction sets agree to the bit.
INLINE void mix_blocks(float *x, int64_t n, int groups) {
    for (float *block = x; block < x + n; block += groups * GROUP) {
        for (int g = 0; g < groups; g++) {
            vf v[GROUP / LANES];
            UNROLL for (int i = 0; i < GROUP / LANES; i++) {
                v[i] = load(block + g * GROUP + i * LANES) * load(mixing_signs + g * GROUP + i * LANES);
                UNROLL for (int distance = 1; distance < LANES; distance *= 2)
                    v[i] = partners(v[i], distance) + v[i] * choose((lane_numbers() & distance) != 0, splat(-1), splat(1));
            }
            butterflies(v, GROUP / LANES);
            UNROLL for (int i = 0; i < GROUP / LANES; i++) store(block + g * GROUP + i * LANES, v[i]);
        }
        for (int i = 0; groups > 1 && i < GROUP; i += LANES) {
            vf v[MIXED_INPUTS / GROUP];
            UNROLL for (int g = 0; g < groups; g++) v[g] = load(block + g * GROUP + i);
            butterflies(v, groups);
            UNROLL for (int g = 0; g < groups; g++) store(block + g * GROUP + i, v[g]);
        }
    }
}

// The size of a block is a constant in each call, which keeps it in registers.
static void mix(float *x, int64_t n) {
    _Static_assert(MIXED_INPUTS == 8 * GROUP, "every size of block has its call");
    if (n % (8 * GROUP) == 0) mix_blocks(x, n, 8);
    else if (n % (4 * GROUP) == 0) mix_blocks(x, n, 4);
    else if (n % (2 * GROUP) == 0) mix_blocks(x, n, 2);
    else mix_blocks(x, n, 1);
}

// Each lane gets the sum over its word: the first two of every four inputs share one, and the other two the other.
INLINE vf word_sums(vf half[HALF_GROUP / LANES]) {
    UNROLL for (int left = HALF_GROUP / LANES / 2; left; left /= 2)
        UNROLL for (int i = 0; i < left; i++) half[i] += half[i + left];
    UNROLL for (int distance = LANES / 2; distance; distance /= 2)
        if (distance != 2) half[0] += partners(half[0], distance);
    return half[0];
}

// What must become 127 if int8 products are to be summed in words. A pair's sum times a weight of 255 must not saturate,
// and by Cauchy and Schwarz a word's sum is at most the product of two lengths.
INLINE float peak_for_words(const float *x, int64_t n) {
    vf pairs = {0}, longest = {0};
    for (int64_t first = 0; first < n; first += HALF_GROUP) {
        vf squares[HALF_GROUP / LANES];
        UNROLL for (int i = 0; i < HALF_GROUP / LANES; i++) {
            const vf a = load(x + first + i * LANES);
            pairs = vmax(pairs, vabs(a + partners(a, 1))), squares[i] = a * a;
        }
        longest = vmax(longest, word_sums(squares));
    }
    return vlargest(vmax(pairs, splat(sqrtf(vlargest(longest)) * (127.0f / LONGEST_WORD))));
}

// A group's halves take turns, a pair at a time, as its interleaved weights do.
INLINE void interleave(char *group) {
    uint16_t pairs[GROUP / 2], turns[GROUP / 2];
    memcpy(pairs, group, GROUP);
    for (int i = 0; i < GROUP / 4; i++) turns[2 * i] = pairs[i], turns[2 * i + 1] = pairs[GROUP / 4 + i];
    memcpy(group, turns, GROUP);
}

// x: n values, which it overwrites
INLINE void quantise(float *x, int64_t n, char *row, int precision) {
    RowEnd *end = (RowEnd *)(row + n);
    const int32_t offset = precision == INT8 ? 128 : 8;
    mix(x, n);
    vf largest = splat(SUMS_IN_WORDS && precision == INT8 ? peak_for_words(x, n) : 0), poison = {0};
    for (int64_t i = 0; i < n; i += GROUP) {
        vf own = vabs(load(x + i));
        poison += own * 0.0f;  // integers cannot hold NaN, so the scale carries it; mixing has spread it over its group
        UNROLL for (int j = LANES; j < GROUP; j += LANES) own = vmax(own, vabs(load(x + i + j)));
        largest = vmax(largest, own);
    }
    const float peak = vlargest(largest), inverse = peak > 1e-30f ? 127 / peak : 0;
    vi total = {0};
    for (int64_t first = 0; first < n; first += HALF_GROUP) {
        vi sum = {0};
        UNROLL for (int i = 0; i < HALF_GROUP; i += LANES) sum += store_int8((int8_t *)row + first + i, load(x + first + i) * inverse);
        if (SUMS_IN_WORDS && precision == INT4) {
            const int16_t start = -offset * (int32_t)vsum(to_float(sum));
            memcpy((char *)end->halves + first / HALF_GROUP * sizeof start, &start, sizeof start);
            if (first % GROUP) interleave(row + first - HALF_GROUP);
        } else if (SUMS_IN_WORDS) {
            const vu starts = (vu)__builtin_convertvector(word_sums((vf[HALF_GROUP / LANES]){to_float(sum)}), vi) * -offset;
            end->halves[first / HALF_GROUP] = (starts[0] & 0xffff) | starts[2] << 16;
        } else if (precision == INT4) end->halves[first / HALF_GROUP] = -offset * (int32_t)vsum(to_float(sum));
        total += sum;
    }
    end->scale = peak / 127 + vsum(poison);
    end->start = SUBTRACTS_OFFSET(INT8) ? 0 : -128 * (int32_t)vsum(to_float(total));
}

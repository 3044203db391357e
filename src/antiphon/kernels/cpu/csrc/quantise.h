// Turns a row of activations into bytes with one scale. ../weights.py says why the row is mixed first.

// It follows a row's values.
typedef struct {
    float scale;
    int32_t start;      // what a sum over int8 weights starts from: minus their offset times the row's sum
    int32_t halves[];   // the same for int4 weights, in each half of a group
} RowEnd;

INLINE int64_t quantised_row_bytes(int64_t n, int precision) {
    return n * VALUE_BYTES(precision) + sizeof(RowEnd) + (precision == INT4) * (n / HALF_GROUP) * sizeof(int32_t);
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

// x: n values, which it overwrites
INLINE void quantise(float *x, int64_t n, char *row, int precision) {
    RowEnd *end = (RowEnd *)(row + n * VALUE_BYTES(precision));
    mix(x, n);
    vf largest = {0}, poison = {0};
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
        UNROLL for (int i = 0; i < HALF_GROUP; i += LANES)
            sum += store_values(row + (first + i) * VALUE_BYTES(precision), load(x + first + i) * inverse, precision);
        if (precision == INT4) end->halves[first / HALF_GROUP] = -8 * (int32_t)vsum(to_float(sum));
        total += sum;
    }
    end->scale = peak / 127 + vsum(poison);
    end->start = SUBTRACTS_OFFSET(precision) ? 0 : -128 * (int32_t)vsum(to_float(total));
}

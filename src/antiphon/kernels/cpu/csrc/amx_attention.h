// Attention over bfloat16 rings on the matrix unit, which rounds the queries and the softmax to bfloat16 too.
// Keys are left factors as they lie in the ring, so the scores come with a query in each lane.

#define AMX_LEAST_QUERIES (2 * FEW + 1)  // fewer leave most lanes empty
#define AMX_KEYS 128  // per block
#define PAIRED 32     // bfloat16 values in a tile's row

INLINE void transpose(vi v[SIDE]) {
    UNROLL for (int round = 0; round < 4; round++) {
        const vi low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
        vi next[SIDE];
        UNROLL for (int i = 0; i < SIDE; i++)
            next[i] = (vi)_mm512_permutex2var_epi32((__m512i)v[i / 2], (__m512i)(low + i % 2 * 8),
                                                    (__m512i)v[i / 2 + SIDE / 2]);
        UNROLL for (int i = 0; i < SIDE; i++) v[i] = next[i];
    }
}

// 2^x for x <= 0, to one part in 10^4, and then cut to bfloat16. NaN stays NaN.
INLINE vu share_of(vf x) {
    const vf r = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
    const vf p = ((r * 0.0780245f + 0.2260672f) * r + 0.6958335f) * r + 1.0f;
    return (vu)_mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(-100), _CMP_NLT_UQ), p, x) & 0xffff0000;
}

// paired: [dim / 2][2] vectors, each lane a pair of one query's values
INLINE void pair_queries(vi (*paired)[2], const Query *queries, int halves, int64_t dim) {
    for (int half = 0; half < halves; half++)
        for (int64_t d = 0; d < dim; d += PAIRED) {
            vi v[SIDE];
            UNROLL for (int n = 0; n < SIDE; n++)
                UNROLL for (int i = 0; i < PAIRED; i += LANES)
                    store_any(v + n, i, load(queries[half * SIDE + n].q + d + i), BF16);
            transpose(v);
            UNROLL for (int i = 0; i < SIDE; i++) paired[d / 2 + i][half] = v[i];
        }
}

// scores: [count, rounded up to PAIRED][2]
INLINE void amx_scores(vf (*scores)[2], const char *keys, int64_t count, vi (*paired)[2], int halves, int64_t dim) {
    _Alignas(64) char last[PAIRED * 2 * dim];  // a whole tile might reach past the ring
    for (int64_t j = 0; j < count; j += PAIRED) {
        const char *from = j + PAIRED > count ? memcpy(last, keys + j * 2 * dim, (count - j) * 2 * dim) : keys + j * 2 * dim;
        zero_sums();
        for (int64_t d = 0; d < dim; d += PAIRED) {
            TILE_LOAD(4, from + 2 * d, 2 * dim);
            TILE_LOAD(6, paired[d / 2], sizeof *paired);
            TILE_ADD("tdpbf16ps", 0, 4, 6);
            TILE_LOAD(5, from + 2 * d + SIDE * 2 * dim, 2 * dim);
            TILE_ADD("tdpbf16ps", 2, 5, 6);
            if (halves < 2) continue;
            TILE_LOAD(7, paired[d / 2] + 1, sizeof *paired);
            TILE_ADD("tdpbf16ps", 1, 4, 7);
            TILE_ADD("tdpbf16ps", 3, 5, 7);
        }
        TILE_STORE(0, scores[j], sizeof *scores);
        TILE_STORE(2, scores[j + SIDE], sizeof *scores);
        if (halves < 2) continue;
        TILE_STORE(1, scores[j] + 1, sizeof *scores);
        TILE_STORE(3, scores[j + SIDE] + 1, sizeof *scores);
    }
}

// paired: [count, rounded up to PAIRED, / 2][dim] pairs of neighbouring positions' values
INLINE void pair_values(uint32_t *paired, const char *values, int64_t count, int64_t dim) {
    const vi low = lane_numbers() * 0x10001 + (PAIRED << 16);
    for (int64_t j = 0; j < ceil_div(count, PAIRED) * PAIRED; j += 2)
        for (int64_t d = 0; d < dim; d += PAIRED) {
            const __m512i even = _mm512_maskz_loadu_epi32(-(j < count), values + 2 * (j * dim + d));
            const __m512i odd = _mm512_maskz_loadu_epi32(-(j + 1 < count), values + 2 * ((j + 1) * dim + d));
            UNROLL for (int i = 0; i < PAIRED; i += LANES)
                _mm512_store_si512(paired + j / 2 * dim + d + i,
                                   _mm512_permutex2var_epi16(even, (__m512i)(low + i * 0x10001), odd));
        }
}

// to: [halves * SIDE queries][dim]
INLINE void weigh_values(float *to, vi (*shares)[AMX_KEYS / PAIRED], const uint32_t *paired, int64_t steps, int halves,
                         int64_t dim) {
    for (int64_t d = 0; d < dim; d += 2 * SIDE) {
        zero_sums();
        for (int64_t step = 0; step < steps; step++) {
            TILE_LOAD(4, shares[0] + step, sizeof *shares);
            TILE_LOAD(6, paired + step * SIDE * dim + d, 4 * dim);
            TILE_ADD("tdpbf16ps", 0, 4, 6);
            TILE_LOAD(7, paired + step * SIDE * dim + d + SIDE, 4 * dim);
            TILE_ADD("tdpbf16ps", 1, 4, 7);
            if (halves < 2) continue;
            TILE_LOAD(5, shares[SIDE] + step, sizeof *shares);
            TILE_ADD("tdpbf16ps", 2, 5, 6);
            TILE_ADD("tdpbf16ps", 3, 5, 7);
        }
        store_sums(to + d, dim, halves);
    }
}

INLINE void amx_attend_block(const Attention *op, const Task *task, int halves, int64_t dim) {
    const Cache *cache = &op->cache;
    const float scale = 1.44269504f / sqrtf(dim);  // so that the softmax is in powers of two
    const float gain = merged_gain(cache, task->span) * sqrtf(dim);
    Query queries[QUERIES];
    vi q[dim / 2][2], shares[QUERIES][AMX_KEYS / PAIRED], first_key[2], end_key[2];
    vf scores[AMX_KEYS][2], top[2] = {splat(-1e30f), splat(-1e30f)}, weight[2] = {0}, fade[2];
    _Alignas(64) uint32_t values[AMX_KEYS / 2 * dim];
    _Alignas(64) float sum[task->count][dim], added[QUERIES][dim];
    memset(sum, 0, sizeof sum);
    for (int n = 0; n < halves * SIDE; n++) {
        queries[n] = n < task->count ? query_of(op, task, task->first + n) : queries[n - 1];
        first_key[n / LANES][n % LANES] = queries[n].first_key - queries[0].first_key;
        end_key[n / LANES][n % LANES] = queries[n].end_key - queries[0].first_key;
    }
    pair_queries(q, queries, halves, dim);
    const Query *first = queries, *last = queries + task->count - 1;
    const char *key_ring = ring_of(cache, task->span, task->kv_head);
    const char *value_ring = ring_of(cache, task->span, cache->kv_heads + task->kv_head);
    for (int64_t position = first->first_key, count; position < last->end_key; position += count) {
        const int64_t index = index_of(cache, task->span, position);
        count = min64(AMX_KEYS, min64(last->end_key - position, cache->capacity - index));
        const int64_t steps = ceil_div(count, PAIRED), at = index * 2 * dim, offset = position - first->first_key;
        amx_scores(scores, key_ring + at, count, q, halves, dim);
        pair_values(values, value_ring + at, count, dim);
        for (int v = 0; v < halves; v++) {
            for (int64_t j = max64(0, first_merged(cache, task->span) - position); j < count; j++) scores[j][v] += gain;
            for (int64_t j = 0; j < min64(count, last->first_key - position); j++)
                scores[j][v] = choose(splat_int(offset + j) >= first_key[v], scores[j][v], splat(-INFINITY));
            for (int64_t j = max64(0, first->end_key - position); j < count; j++)
                scores[j][v] = choose(splat_int(offset + j) < end_key[v], scores[j][v], splat(-INFINITY));
            for (int64_t j = count; j < steps * PAIRED; j++) scores[j][v] = splat(-INFINITY);
            vf tops[4] = {top[v], top[v], top[v], top[v]};
            for (int64_t j = 0; j < count; j += 4)
                UNROLL for (int i = 0; i < 4; i++) tops[i] = vmax(tops[i], scores[j + i][v]);
            const vf highest = vmax(vmax(tops[0], tops[1]), vmax(tops[2], tops[3]));
            fade[v] = vexp((top[v] - highest) * (1 / sqrtf(dim)));
            top[v] = highest;
            weight[v] *= fade[v];
            for (int64_t step = 0; step < steps; step++) {
                vi pairs[SIDE];
                UNROLL for (int i = 0; i < SIDE; i++) {
                    const int64_t j = step * PAIRED + 2 * i;
                    const vu even = share_of((scores[j][v] - highest) * scale);
                    const vu odd = share_of((scores[j + 1][v] - highest) * scale);
                    weight[v] += (vf)even + (vf)odd;
                    pairs[i] = (vi)(even >> 16 | odd);
                }
                transpose(pairs);
                UNROLL for (int i = 0; i < SIDE; i++) shares[v * SIDE + i][step] = pairs[i];
            }
        }
        weigh_values(added[0], shares, values, steps, halves, dim);
        for (int n = 0; n < task->count; n++)
            for (int64_t d = 0; d < dim; d += LANES)
                store(sum[n] + d, load(sum[n] + d) * fade[n / LANES][n % LANES] + load(added[n] + d));
    }
    for (int n = 0; n < task->count; n++)
        for (int64_t d = 0; d < dim; d += LANES)
            store(queries[n].out + d, load(sum[n] + d) * (1 / weight[n / LANES][n % LANES]));
}

static void amx_attend_task(const void *job, int64_t index) {
    const Attention *op = ((const Tasks *)job)->op;
    const Task *task = ((const Tasks *)job)->tasks + index;
    if (task->count < AMX_LEAST_QUERIES || is_scattered(op, task->span)) return attend_task(job, index);
    const int halves = task->count > SIDE ? 2 : 1;
    take_tiles();
    if (op->cache.head_dim == 64) amx_attend_block(op, task, halves, 64);
    else amx_attend_block(op, task, halves, op->cache.head_dim);
    release_tiles();
}

static int amx_attend(const Attention *op) {
    if (op->cache.precision != BF16 || op->cache.head_dim % PAIRED) return attend(op);
    return run_spans(op, amx_attend_task, op->cache.kv_heads, op->heads / op->cache.kv_heads);
}

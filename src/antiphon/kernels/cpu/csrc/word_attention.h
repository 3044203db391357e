// An encoder's attention in 16-bit words, whose products run at twice the rate of floats. They round more finely than
// the bfloat16 ring does. Queries and keys are brought to LONGEST_VECTOR, so a score fits 31 bits.

#define WORD_LEAST_QUERIES 64   // fewer would not repay turning the ring into words
#define WINDOW_LEAST_QUERIES 12  // nor, in a long window, would fewer than these
#define WORD_KEYS 128           // per block
#define LARGEST_SHARE 8190      // WORD_KEYS of these, each times a largest value, fit 32 bits
#define LARGEST_VALUE 2047
#define LOWEST_SCORE (-(1 << 30))

// One head's ring in words. A pair of words fills an int32_t. Keys of zeros follow, for the last strip.
typedef struct {
    int32_t *keys;    // [keys, dim / 2]: pairs of neighbouring dimensions
    int32_t *values;  // [keys / 2, dim]: pairs of neighbouring keys
    float *value_scales, *key_scale;  // [dim] and [1]
    int64_t origin;                   // the position of the first key
} Words;

typedef struct {
    const Attention *op;
    char *heads;  // the Words of each
    int64_t head_bytes, blocks;  // blocks of queries for each head
} WordJob;

INLINE int64_t padded_pairs(int64_t keys, int64_t dim) { return (ceil_div(keys, STRIP) + 1) * STRIP * dim / 2; }
INLINE int64_t words_bytes(int64_t keys, int64_t dim) { return 8 * padded_pairs(keys, dim) + 4 * dim + 64; }

INLINE Words words_at(char *memory, int64_t origin, int64_t end, int64_t dim) {
    const int64_t pairs = padded_pairs(end - origin, dim);
    int32_t *keys = (int32_t *)memory;
    return (Words){keys, keys + pairs, (float *)keys + 2 * pairs, (float *)keys + 2 * pairs + dim, origin};
}

INLINE Words words_of(const WordJob *job, int64_t head) {
    return words_at(job->heads + head * job->head_bytes, 0, job->op->spans->end, job->op->cache.head_dim);
}

INLINE vi paired(vi low, vi high) { return (low & 0xffff) | (vi)((vu)high << 16); }
INLINE vf inverse_of(vf scale) { return choose(scale > 1e-30f, 1 / scale, splat(0)); }

// Words cannot hold NaN, so here and below the scales carry it.
INLINE void keys_to_words(Words words, const uint16_t *ring, int64_t count, int64_t dim) {
    float longest = 0, poison = 0;
    for (int64_t j = 0; j < count; j++) {
        vf squares = {0};
        for (int64_t d = 0; d < dim; d += LANES) squares += load_bf16(ring + j * dim + d) * load_bf16(ring + j * dim + d);
        const float square = vsum(squares);
        longest = square > longest ? square : longest, poison += square * 0.0f;
    }
    memset(words.keys + count * dim / 2, 0, 4 * (padded_pairs(count, dim) - count * dim / 2));
    *words.key_scale = sqrtf(longest) / LONGEST_VECTOR + poison;
    const vf inverse = inverse_of(splat(*words.key_scale));
    for (int64_t i = 0; i < count * dim / 2; i += LANES) {
        const vu two = (vu)load_int(ring + 2 * i);
        *(vi *)(words.keys + i) = paired(rounded((vf)(two << 16) * inverse), rounded((vf)(two & 0xffff0000) * inverse));
    }
}

INLINE void values_to_words(Words words, const uint16_t *ring, int64_t count, int64_t dim) {
    for (int64_t d = 0; d < dim; d += LANES) {
        vf largest = {0}, poison = {0};
        for (int64_t j = 0; j < count; j++)
            largest = vmax(largest, vabs(load_bf16(ring + j * dim + d))), poison += load_bf16(ring + j * dim + d) * 0.0f;
        store(words.value_scales + d, largest / LARGEST_VALUE + poison);
        const vf inverse = inverse_of(largest / LARGEST_VALUE);
        for (int64_t j = 0; j < count; j += 2) {
            const vf even = load_bf16(ring + j * dim + d), odd = j + 1 < count ? load_bf16(ring + (j + 1) * dim + d) : splat(0);
            *(vi *)(words.values + j / 2 * dim + d) = paired(rounded(even * inverse), rounded(odd * inverse));
        }
    }
}

static void ring_to_words(const void *given, int64_t head) {
    const WordJob *job = given;
    const Cache *cache = &job->op->cache;
    const Span *span = job->op->spans;
    const Words words = words_of(job, head);
    const int64_t dim = cache->head_dim;
    keys_to_words(words, (const uint16_t *)ring_of(cache, span, head), span->end, dim);
    values_to_words(words, (const uint16_t *)ring_of(cache, span, cache->kv_heads + head), span->end, dim);
}

// sums[s] = the sum over i < count of the dot products of pairs[s * strip_step + i * step] and vectors[i]
INLINE void word_strip(vi sums[STRIP][2], const int32_t *pairs, int64_t strip_step, int64_t step, vi (*vectors)[2],
                       int64_t count, int halves) {
    UNROLL for (int s = 0; s < STRIP; s++) sums[s][0] = sums[s][1] = splat_int(0);
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) {
        const vi left = vectors[i][0], right = vectors[i][1];
        UNROLL for (int s = 0; s < STRIP; s++) {
            const vi pair = splat_int(pairs[s * strip_step + i * step]);
            sums[s][0] = dot2(sums[s][0], pair, left);
            if (halves > 1) sums[s][1] = dot2(sums[s][1], pair, right);
        }
    }
}

// LARGEST_SHARE * 2^x for x <= 0, rounded. The series is good to one part in 10^4.
INLINE vi share_in_words(vf x) {
    x = vmax(x, splat(-20));
    const vf shifted = x + 12582912.0f, r = x - (shifted - 12582912.0f);
    const vf p = ((r * (LARGEST_SHARE * 0.05500896f) + LARGEST_SHARE * 0.24221137f) * r + LARGEST_SHARE * 0.69328297f) * r + LARGEST_SHARE;
    return (vi)X86(cvtps_epi32)((vf)((vu)p + ((vu)shifted << 23)));
}

// q: [dim / 2][2], a query in each lane. Returns in `scales` what turns a score into a power of 2.
INLINE void queries_to_words(vi (*q)[2], vf scales[2], const Query *queries, float key_scale, int halves, int64_t dim) {
    for (int v = 0; v < halves; v++) {
        vf lanes[dim], squares = {0};
        for (int n = 0; n < LANES; n++)
            for (int64_t d = 0; d < dim; d++) ((float *)lanes)[d * LANES + n] = queries[v * LANES + n].q[d];
        for (int64_t d = 0; d < dim; d++) squares += lanes[d] * lanes[d];
        const vf scale = X86(sqrt_ps)(squares) / LONGEST_VECTOR, inverse = inverse_of(scale);
        for (int64_t d = 0; d < dim; d += 2) q[d / 2][v] = paired(rounded(lanes[d] * inverse), rounded(lanes[d + 1] * inverse));
        scales[v] = scale * (key_scale * 1.44269504f / sqrtf(dim));
    }
}

// Each block's shares are measured from its own top score, so that a peak elsewhere does not round them away.
INLINE void attend_in_words(const Attention *op, Words words, const Task *task, int halves, int64_t dim) {
    Query queries[QUERIES];
    vi q[dim / 2][2], scores[WORD_KEYS][2], shares[WORD_KEYS / 2][2], sums[STRIP][2], first_key[2], end_key[2];
    vf sum[dim][2], scales[2], top[2] = {splat(-1e30f), splat(-1e30f)}, weight[2] = {0};
    for (int n = 0; n < halves * LANES; n++) {
        queries[n] = query_of(op, task, task->first + min64(n, task->count - 1));
        first_key[n / LANES][n % LANES] = queries[n].first_key - words.origin;
        end_key[n / LANES][n % LANES] = queries[n].end_key - words.origin;
    }
    queries_to_words(q, scales, queries, *words.key_scale, halves, dim);
    memset(sum, 0, sizeof sum);
    const int64_t merged = first_merged(&op->cache, task->span) - words.origin, end = end_key[halves - 1][LANES - 1];
    const float gain = 1.44269504f * merged_gain(&op->cache, task->span);
    for (int64_t first = first_key[0][0] & ~1, count; first < end; first += count) {
        count = min64(WORD_KEYS, (first < merged ? min64(merged, end) : end) - first);
        const int64_t pairs = ceil_div(count, 2);
        const int all_visible = first >= first_key[halves - 1][LANES - 1] && first + count <= end_key[0][0];
        for (int64_t j = 0; j < count; j += STRIP) {
            word_strip(sums, words.keys + (first + j) * (dim / 2), dim / 2, 1, q, dim / 2, halves);
            UNROLL for (int s = 0; s < STRIP; s++)
                UNROLL for (int v = 0; v < halves; v++) scores[j + s][v] = sums[s][v];
        }
        vf fade[2], rise[2];
        UNROLL for (int v = 0; v < halves; v++) {
#define SEES(j) ((splat_int(first + (j)) >= first_key[v]) & (splat_int(first + (j)) < end_key[v]))
            for (int64_t j = 0; !all_visible && j < count; j++) scores[j][v] = (scores[j][v] & SEES(j)) | (LOWEST_SCORE & ~SEES(j));
            vi highest = scores[0][v], total = {0};
            for (int64_t j = 1; j < count; j++) highest = (vi)X86(max_epi32)((vx)highest, (vx)scores[j][v]);
            for (int64_t j = 0; j < pairs; j++) {
                vi even = share_in_words(to_float(scores[2 * j][v] - highest) * scales[v]);
                vi odd = share_in_words(to_float(scores[2 * j + 1][v] - highest) * scales[v]);
                if (!all_visible) even &= SEES(2 * j), odd &= SEES(2 * j + 1);
                shares[j][v] = 2 * j + 1 < count ? even | odd << 16 : even;
                total = dot2(total, shares[j][v], splat_int(0x10001));
            }
#undef SEES
            const vf own = to_float(highest) * scales[v] + (first < merged ? 0 : gain), both = vmax(top[v], own);
            fade[v] = vexp2(top[v] - both), rise[v] = vexp2(own - both), top[v] = both;
            weight[v] = weight[v] * fade[v] + to_float(total) * rise[v];
        }
        for (int64_t d = 0; d < dim; d += STRIP) {
            word_strip(sums, words.values + first / 2 * dim + d, 1, dim, shares, pairs, halves);
            UNROLL for (int s = 0; s < STRIP; s++)
                UNROLL for (int v = 0; v < halves; v++) sum[d + s][v] = sum[d + s][v] * fade[v] + to_float(sums[s][v]) * rise[v];
        }
    }
    for (int64_t d = 0; d < dim; d++)
        UNROLL for (int v = 0; v < halves; v++) sum[d][v] *= words.value_scales[d] * (1 / weight[v]);
    for (int n = 0; n < task->count; n++)
        for (int64_t d = 0; d < dim; d++) queries[n].out[d] = ((float *)sum)[d * QUERIES + n];
}

static void attend_to_words(const Attention *op, Words words, const Task *task) {
    if (op->cache.head_dim != 64) attend_in_words(op, words, task, 2, op->cache.head_dim);
    else if (task->count > LANES) attend_in_words(op, words, task, 2, 64);
    else attend_in_words(op, words, task, 1, 64);
}

static void word_task(const void *given, int64_t index) {
    const WordJob *job = given;
    const Attention *op = job->op;
    const int64_t first = index % job->blocks * QUERIES, left = op->spans->count * (op->heads / op->cache.kv_heads) - first;
    const Task task = {op->spans, 0, index / job->blocks, first, min64(QUERIES, left)};
    attend_to_words(op, words_of(job, task.kv_head), &task);
}

// The positions from `origin` on, as they would lie if the ring did not wrap.
INLINE void unwrap(uint16_t *to, const Cache *cache, const Span *span, int64_t head, int64_t origin) {
    const int64_t index = origin % cache->capacity, count = span->end - origin, before = min64(count, cache->capacity - index);
    memcpy(to, ring_of(cache, span, head) + index * 2 * 64, before * 2 * 64);
    memcpy(to + before * 64, ring_of(cache, span, head), (count - before) * 2 * 64);
}

// A streaming encoder has few queries, so the first task of a head turns its window into words and does them all.
static void window_task(const void *job, int64_t index) {
    const Attention *op = ((const Tasks *)job)->op;
    Task task = ((const Tasks *)job)->tasks[index];
    const Span *span = task.span;
    if (span->count < WINDOW_LEAST_QUERIES || span->end < 2 * WORD_KEYS || span->sinks) return attend_task(job, index);
    if (task.first) return;
    const int64_t origin = query_of(op, &task, 0).first_key, count = span->end - origin, most = op->cache.capacity;
    char *memory = thread_scratch(TASK_SCRATCH, words_bytes(most, 64) + 2 * most * 64);
    const Words words = words_at(memory, origin, span->end, 64);
    if (memory) {
        uint16_t *window = (uint16_t *)(memory + words_bytes(most, 64));
        unwrap(window, &op->cache, span, task.kv_head, origin), keys_to_words(words, window, count, 64);
        unwrap(window, &op->cache, span, op->heads + task.kv_head, origin), values_to_words(words, window, count, 64);
    }
    for (; task.first < span->count; task.first += QUERIES) {
        task.count = min64(QUERIES, span->count - task.first);
        memory ? attend_to_words(op, words, &task) : attend_task(&(Tasks){op, &task}, 0);
    }
}

// A stream's neighbours never decide which way it goes: an encoder without a window takes one stream at a time.
static int attend_with_words(const Attention *op) {
    const Span *span = op->spans;
    const int64_t dim = op->cache.head_dim, heads = op->cache.kv_heads;
    if (op->cache.precision != BF16) return attend(op);
    if (op->window && dim == 64 && heads == op->heads) return run_spans(op, window_task, heads, 1);
    const int is_encoder = !op->window && op->span_count == 1 && span->count == span->end;
    const int splits_pair = op->cache.merged && first_merged(&op->cache, span) % 2;
    if (!is_encoder || splits_pair || span->count < WORD_LEAST_QUERIES) return attend(op);
    WordJob job = {op, .head_bytes = words_bytes(span->end, dim), .blocks = ceil_div(span->count * (op->heads / heads), QUERIES)};
    if (!(job.heads = thread_scratch(KERNEL_SCRATCH, heads * job.head_bytes))) return 1;
    pool_run(ring_to_words, &job, heads);
    pool_run(word_task, &job, heads * job.blocks);
    return 0;
}

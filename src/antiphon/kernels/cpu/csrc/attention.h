// Attention straight over each slot's ring: no key is ever gathered.
// The including file defines STRIP, a divisor of 16: how many rows by two vectors of float sums fit the registers.

#define QUERIES (2 * LANES)  // per block, one in each lane
#define FEW 4                // queries that share a pass over the keys
#define KEYS 64              // per block

typedef struct {
    const Span *span;
    int64_t first_row;        // of the span
    int64_t kv_head;
    int64_t first, count;     // queries of the span for this kv head, numbered row * group + head in the group
} Task;

typedef struct {
    const Attention *op;
    const Task *tasks;
} Tasks;

INLINE int64_t vector_bytes(int precision, int64_t dim) { return precision == F32 ? 4 * dim : precision == BF16 ? 2 * dim : dim + 4; }

// The ring of a head's keys. The values' heads are numbered after the keys'.
INLINE char *ring_of(const Cache *cache, const Span *span, int64_t head) {
    return cache->data + span->slot * cache->slot_bytes + head * cache->capacity * vector_bytes(cache->precision, cache->head_dim);
}

INLINE int64_t index_of(const Cache *cache, const Span *span, int64_t position) {
    return position < span->sinks ? position : span->sinks + (position - span->sinks) % (cache->capacity - span->sinks);
}

INLINE int64_t first_merged(const Cache *cache, const Span *span) { return max64(0, span->end - cache->merged); }

// What a merged key's score gains, so that it weighs as much as all the keys that it stands for.
INLINE float merged_gain(const Cache *cache, const Span *span) {
    const int64_t first = first_merged(cache, span);
    return cache->merged ? logf((float)(cache->capacity - first) / (span->end - first)) : 0;
}

INLINE float scale_of(const char *vector, int precision, int64_t dim) {
    float scale = 1;
    if (precision == INT8) memcpy(&scale, vector + dim, sizeof scale);
    return scale;
}

INLINE void store_vector(char *vector, const float *x, int precision, int64_t dim) {
    float inverse = 1;
    if (precision == INT8) {
        vf largest = {0}, poison = {0};
        for (int64_t d = 0; d < dim; d += LANES) largest = vmax(largest, vabs(load(x + d))), poison += load(x + d) * 0.0f;
        const float peak = vlargest(largest), scale = peak / 127 + vsum(poison);
        memcpy(vector + dim, &scale, sizeof scale);
        inverse = peak > 1e-30f ? 127 / peak : 0;
    }
    for (int64_t d = 0; d < dim; d += LANES) store_any(vector, d, load(x + d) * inverse, precision);
}

INLINE void rotate(float *x, const float *rotation, int64_t half) {
    const float *restrict cosines = rotation, *restrict sines = rotation + half;
    float *restrict low = x, *restrict high = x + half;
    for (int64_t d = 0; d < half; d++) {
        float a = low[d], b = high[d];
        low[d] = a * cosines[d] - b * sines[d];
        high[d] = b * cosines[d] + a * sines[d];
    }
}

static void store_rows(const void *job, int64_t index) {
    const Attention *op = ((const Tasks *)job)->op;
    const Task *task = ((const Tasks *)job)->tasks + index;
    const Cache *cache = &op->cache;
    const Span *span = task->span;
    const int64_t dim = cache->head_dim;
    for (int64_t i = task->first; i < task->first + task->count; i++) {
        const int64_t row = task->first_row + i;
        const int64_t at = index_of(cache, span, span->end - span->count + i + span->offset) * vector_bytes(cache->precision, dim);
        float *x = op->x + row * op->x_stride;
        for (int64_t head = 0; op->rotation && head < op->heads + cache->kv_heads; head++)
            rotate(x + head * dim, op->rotation + row * dim, dim / 2);
        for (int64_t head = 0; head < 2 * cache->kv_heads; head++)
            store_vector(ring_of(cache, span, head) + at, x + (op->heads + head) * dim, cache->precision, dim);
    }
}

// It sees the positions [first_key, end_key) and, once first_key has left them behind, the attention sinks too.
typedef struct {
    const float *q;
    float *out;
    int64_t row, first_key, end_key;
} Query;

INLINE Query query_of(const Attention *op, const Task *task, int64_t number) {
    const int64_t group = op->heads / op->cache.kv_heads, dim = op->cache.head_dim;
    const int64_t i = number / group, head = task->kv_head * group + number % group, row = task->first_row + i;
    const int64_t end = op->window ? task->span->end - task->span->count + i + 1 : task->span->end;
    return (Query){op->x + row * op->x_stride + head * dim, op->out + (row * op->heads + head) * dim, row,
                   op->window && end > op->window ? end - op->window + task->span->sinks : 0, end};
}

// dots[j] holds a key's products along its lanes; the result holds the keys' sums along its lanes.
INLINE vf sum_each(vf dots[LANES]) {
    UNROLL for (int left = LANES / 2; left; left /= 2)
        UNROLL for (int j = 0; j < left; j++) dots[j] = pair_sums(dots[2 * j], dots[2 * j + 1]);
    return dots[0];
}

// Both passes fetch ahead, so that memory is busy during all the arithmetic.
INLINE void prefetch_next_block(const char *vector, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += 64) prefetch(vector + KEYS * bytes + at);
}

// scores[n][j] = q[n] . keys[j], up to the next multiple of LANES. The last key is the one at index `last`.
INLINE void score_keys(float scores[FEW][KEYS], float q[FEW][MAX_HEAD_DIM], const char *keys, int64_t count, int64_t last,
                       int few, int precision, int64_t dim) {
    const int64_t bytes = vector_bytes(precision, dim);
    for (int64_t first = 0; first < count; first += LANES) {
        vf dots[FEW][LANES];
        for (int j = 0; j < LANES; j++) {
            const int64_t offset = (first + j < count - 1 ? first + j : last) * bytes;
            prefetch_next_block(keys + offset, bytes);
            vf dot[FEW] = {0};
            for (int64_t d = 0; d < dim; d += LANES) {
                const vf key = load_any(keys + offset, d, precision);
                UNROLL for (int n = 0; n < few; n++) dot[n] += load(q[n] + d) * key;
            }
            UNROLL for (int n = 0; n < few; n++) dots[n][j] = dot[n] * scale_of(keys + offset, precision, dim);
        }
        UNROLL for (int n = 0; n < few; n++) store(scores[n] + first, sum_each(dots[n]));
    }
}

// sum[n] = sum[n] * fade[n] + the sum over j of shares[n][j] * values[j]
INLINE void add_values(float sum[FEW][MAX_HEAD_DIM], const vf fade[FEW], float shares[FEW][KEYS], const char *values,
                       int64_t count, int64_t last, int few, int precision, int64_t dim) {
    const int held = 2 * STRIP / few;  // vectors of each sum that stay in registers
    for (int64_t first = 0; first < dim; first += held * LANES) {
        vf part[FEW][2 * STRIP] = {0};
#define EACH_VECTOR UNROLL for (int v = 0; v < held; v++) if (first + v * LANES < dim)
        EACH_VECTOR UNROLL for (int n = 0; n < few; n++) part[n][v] = load(sum[n] + first + v * LANES) * fade[n];
        for (int64_t j = 0; j < count; j++) {
            const char *vector = values + (j < count - 1 ? j : last) * vector_bytes(precision, dim);
            if (!first) prefetch_next_block(vector, vector_bytes(precision, dim));
            EACH_VECTOR {
                const vf value = load_any(vector, first + v * LANES, precision) * scale_of(vector, precision, dim);
                UNROLL for (int n = 0; n < few; n++) part[n][v] += shares[n][j] * value;
            }
        }
        EACH_VECTOR UNROLL for (int n = 0; n < few; n++) store(sum[n] + first + v * LANES, part[n][v]);
#undef EACH_VECTOR
    }
}

// One query or FEW, with the lanes along the head's dimensions: for streaming, which is bound by reading the cache.
// They start at `number`. Past the sinks, they must all be of one row.
INLINE void attend_few(const Attention *op, const Task *task, int64_t number, int few, int precision, int64_t dim) {
    const Cache *cache = &op->cache;
    const int64_t last = task->first + task->count - 1, bytes = vector_bytes(precision, dim);
    _Alignas(64) float scores[FEW][KEYS], q[FEW][MAX_HEAD_DIM], sinks_q[FEW][MAX_HEAD_DIM], sum[FEW][MAX_HEAD_DIM];
    Query queries[FEW];
    vf weight[FEW] = {0}, fade[FEW];
    float top[FEW];
    for (int n = 0; n < few; n++) {
        queries[n] = query_of(op, task, min64(number + n, last));
        top[n] = -1e30f;
        for (int64_t d = 0; d < dim; d += LANES)
            store(q[n] + d, load(queries[n].q + d) * (1 / sqrtf(dim))), store(sum[n] + d, splat(0));
    }
    const int64_t first_key = queries[0].first_key, end_key = queries[few - 1].end_key;
    const int64_t sinks = first_key ? task->span->sinks : 0, merged = first_merged(cache, task->span);
    const float gain = merged_gain(cache, task->span);
    for (int n = 0; sinks && n < few; n++) {
        memcpy(sinks_q[n], q[n], dim * sizeof(float));
        if (op->rotation) rotate(sinks_q[n], op->rotation + queries[0].row * dim, dim / 2);
    }
    for (int64_t position = sinks ? 0 : first_key; position < end_key;) {
        const int64_t index = index_of(cache, task->span, position), end = position < sinks ? sinks : end_key;
        const int64_t count = min64(KEYS, min64(end - position, cache->capacity - index));
        const char *keys = ring_of(cache, task->span, task->kv_head) + index * bytes;
        const char *values = ring_of(cache, task->span, cache->kv_heads + task->kv_head) + index * bytes;
        const int is_offset = task->span->offset && position + count == end_key;
        const int64_t last_key = is_offset ? index_of(cache, task->span, end_key - 1 + task->span->offset) - index : count - 1;
        score_keys(scores, position < sinks ? sinks_q : q, keys, count, last_key, few, precision, dim);
        for (int n = 0; n < few; n++) {
            for (int64_t j = max64(0, merged - position); j < count; j++) scores[n][j] += gain;
            for (int64_t j = 0; few > 1 && !sinks && j < min64(count, queries[n].first_key - position); j++) scores[n][j] = -INFINITY;
            for (int64_t j = max64(0, min64(count, queries[n].end_key - position)); j < KEYS; j++) scores[n][j] = -INFINITY;
            vf tops = splat(top[n]);
            UNROLL for (int j = 0; j < KEYS; j += LANES) tops = vmax(tops, load(scores[n] + j));
            fade[n] = vexp(splat(top[n] - vlargest(tops)));
            top[n] = vlargest(tops);
            weight[n] *= fade[n];
            UNROLL for (int j = 0; j < KEYS; j += LANES) {
                store(scores[n] + j, vexp(load(scores[n] + j) - top[n]));
                weight[n] += load(scores[n] + j);
            }
        }
        add_values(sum, fade, scores, values, count, last_key, few, precision, dim);
        position = position + count == sinks ? first_key : position + count;
    }
    for (int n = 0; n < few && number + n <= last; n++)
        for (int64_t d = 0; d < dim; d += LANES) store(queries[n].out + d, load(sum[n] + d) / vsum(weight[n]));
}

// sums[s] += the sum over i < count of scalars[s * strip_step + i * step] * vectors[i]
INLINE void strip(vf sums[STRIP][2], const float *scalars, int64_t strip_step, int64_t step, vf (*vectors)[2],
                  int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        UNROLL for (int s = 0; s < STRIP; s++) {
            float a = scalars[s * strip_step + i * step];
            sums[s][0] += a * vectors[i][0];
            sums[s][1] += a * vectors[i][1];
        }
    }
}

INLINE void load_block(float *block, const char *ring, int64_t index, int64_t count, int precision, int64_t dim) {
    for (int64_t j = 0; j < count; j++) {
        const char *vector = ring + (index + j) * vector_bytes(precision, dim);
        const float scale = scale_of(vector, precision, dim);
        for (int64_t d = 0; d < dim; d += LANES) store(block + j * dim + d, load_any(vector, d, precision) * scale);
    }
}

// A block of queries, one in each lane, so that the softmax needs no sum across lanes: for prefill and encoders.
INLINE void attend_block(const Attention *op, const Task *task, int precision, int64_t dim) {
    const Cache *cache = &op->cache;
    Query queries[QUERIES];
    vf q[dim][2], sum[dim][2], scores[KEYS][2], top[2] = {splat(-1e30f), splat(-1e30f)}, weight[2] = {0};
    vi first_key[2], end_key[2];  // from `origin`, so that they fit 32 bits
    _Alignas(64) float block[KEYS * dim];
    const float scale = 1 / sqrtf(dim), gain = merged_gain(cache, task->span);
    memset(sum, 0, sizeof sum);
    for (int n = 0; n < QUERIES; n++) {
        queries[n] = query_of(op, task, task->first + min64(n, task->count - 1));
        for (int64_t d = 0; d < dim; d++) q[d][n / LANES][n % LANES] = queries[n].q[d] * scale;
        first_key[n / LANES][n % LANES] = queries[n].first_key - queries[0].first_key;
        end_key[n / LANES][n % LANES] = queries[n].end_key - queries[0].first_key;
    }
    const int64_t origin = queries[0].first_key, end = queries[QUERIES - 1].end_key;
    for (int64_t position = origin, count; position < end; position += count) {
        const int64_t index = index_of(cache, task->span, position);
        count = min64(KEYS, min64(end - position, cache->capacity - index));
        load_block(block, ring_of(cache, task->span, task->kv_head), index, count, precision, dim);
        memset(block + count * dim, 0, (-count & (STRIP - 1)) * dim * sizeof(float));
        for (int64_t j = 0; j < count; j += STRIP) {
            vf sums[STRIP][2] = {0};
            strip(sums, block + j * dim, dim, 1, q, dim);
            UNROLL for (int s = 0; s < STRIP; s++) scores[j + s][0] = sums[s][0], scores[j + s][1] = sums[s][1];
        }
        const int all_visible = position >= queries[QUERIES - 1].first_key && position + count <= queries[0].end_key;
        vf fade[2];
        UNROLL for (int v = 0; v < 2; v++) {
            for (int64_t j = max64(0, first_merged(cache, task->span) - position); j < count; j++) scores[j][v] += gain;
            for (int64_t j = 0; !all_visible && j < count; j++) {
                vi key = splat_int(position + j - origin);
                scores[j][v] = choose((key >= first_key[v]) & (key < end_key[v]), scores[j][v], splat(-INFINITY));
            }
            vf highest = top[v];
            for (int64_t j = 0; j < count; j++) highest = vmax(highest, scores[j][v]);
            fade[v] = vexp(top[v] - highest);
            top[v] = highest;
            weight[v] *= fade[v];
            for (int64_t j = 0; j < count; j++) weight[v] += scores[j][v] = vexp(scores[j][v] - highest);
        }
        load_block(block, ring_of(cache, task->span, cache->kv_heads + task->kv_head), index, count, precision, dim);
        for (int64_t d = 0; d < dim; d += STRIP) {
            vf sums[STRIP][2];
            UNROLL for (int s = 0; s < STRIP; s++) sums[s][0] = sum[d + s][0] * fade[0], sums[s][1] = sum[d + s][1] * fade[1];
            strip(sums, block + d, 1, dim, scores, count);
            UNROLL for (int s = 0; s < STRIP; s++) sum[d + s][0] = sums[s][0], sum[d + s][1] = sums[s][1];
        }
    }
    for (int64_t d = 0; d < dim; d++) sum[d][0] /= weight[0], sum[d][1] /= weight[1];
    for (int n = 0; n < task->count; n++)
        for (int64_t d = 0; d < dim; d++) queries[n].out[d] = sum[d][n / LANES][n % LANES];
}

// Its keys are not one run of positions, which only attend_few can follow.
INLINE int is_scattered(const Attention *op, const Span *span) { return span->offset || (span->sinks && span->end > op->window); }

INLINE void attend_task_of_kind(const Attention *op, const Task *task, int precision, int64_t dim) {
    const int64_t end = task->first + task->count;
    const int scattered = is_scattered(op, task->span), few_of_one_row = task->span->count == 1 || op->heads / op->cache.kv_heads % FEW == 0;
    if (task->count == 1 || (scattered && !few_of_one_row))
        for (int64_t n = task->first; n < end; n++) attend_few(op, task, n, 1, precision, dim);
    else if (scattered || task->count <= QUERIES / 2)
        for (int64_t n = task->first; n < end; n += FEW) attend_few(op, task, n, FEW, precision, dim);
    else attend_block(op, task, precision, dim);
}

INLINE void attend_task_of_dim(const Attention *op, const Task *task, int64_t dim) {
    switch (op->cache.precision) {
        case F32: return attend_task_of_kind(op, task, F32, dim);
        case BF16: return attend_task_of_kind(op, task, BF16, dim);
        default: return attend_task_of_kind(op, task, INT8, dim);
    }
}

static void attend_task(const void *job, int64_t index) {
    const Attention *op = ((const Tasks *)job)->op;
    const Task *task = ((const Tasks *)job)->tasks + index;
    switch (op->cache.head_dim) {  // the usual sizes get their loops unrolled
        case 64: return attend_task_of_dim(op, task, 64);
        case 128: return attend_task_of_dim(op, task, 128);
        default: return attend_task_of_dim(op, task, op->cache.head_dim);
    }
}

// Runs `task` over every span and head, in pieces of at most QUERIES of the span's `per_row` * count items.
static int run_spans(const Attention *op, void (*task)(const void *, int64_t), int64_t heads, int64_t per_row) {
    int64_t count = 0, row = 0;
    for (int64_t s = 0; s < op->span_count; s++) count += heads * ceil_div(op->spans[s].count * per_row, QUERIES);
    Task *tasks = thread_scratch(KERNEL_SCRATCH, count * sizeof(Task)), *next = tasks;
    if (!tasks) return 1;
    for (const Span *span = op->spans; span < op->spans + op->span_count; row += span++->count)
        for (int64_t head = 0, items = span->count * per_row; head < heads; head++)
            for (int64_t first = 0; first < items; first += QUERIES)
                *next++ = (Task){span, row, head, first, min64(QUERIES, items - first)};
    pool_run(task, &(Tasks){op, tasks}, count);
    return 0;
}

static int store_keys(const Attention *op) { return run_spans(op, store_rows, 1, 1); }

static int attend(const Attention *op) {
    return run_spans(op, attend_task, op->cache.kv_heads, op->heads / op->cache.kv_heads);
}

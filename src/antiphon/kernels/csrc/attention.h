// Attention straight over each slot's ring: no key is ever gathered.
// The including file defines STRIP, a divisor of 16: how many rows by two vectors of float sums fit the registers.

#define QUERIES (2 * LANES)  // per block, one in each lane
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

INLINE int64_t vector_bytes(int width, int64_t dim) { return width == F32 ? 4 * dim : width == BF16 ? 2 * dim : dim + 4; }

// The ring of a head's keys. The values' heads are numbered after the keys'.
INLINE char *ring_of(const Cache *cache, const Span *span, int64_t head) {
    return cache->data + span->slot * cache->slot_bytes + head * cache->capacity * vector_bytes(cache->width, cache->head_dim);
}

INLINE int64_t index_of(const Cache *cache, const Span *span, int64_t position) {
    return position < span->pinned ? position : span->pinned + (position - span->pinned) % (cache->capacity - span->pinned);
}

INLINE float scale_of(const char *vector, int width, int64_t dim) {
    float scale = 1;
    if (width == INT8) memcpy(&scale, vector + dim, sizeof scale);
    return scale;
}

INLINE void store_vector(char *vector, const float *x, int width, int64_t dim) {
    float inverse = 1;
    if (width == INT8) {
        vf largest = {0}, poison = {0};
        for (int64_t d = 0; d < dim; d += LANES) largest = vmax(largest, vabs(load(x + d))), poison += load(x + d) * 0.0f;
        const float peak = vlargest(largest), scale = peak / 127 + vsum(poison);
        memcpy(vector + dim, &scale, sizeof scale);
        inverse = peak > 1e-30f ? 127 / peak : 0;
    }
    for (int64_t d = 0; d < dim; d += LANES) store_any(vector, d, load(x + d) * inverse, width);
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
        const int64_t at = index_of(cache, span, span->end - span->count + i) * vector_bytes(cache->width, dim);
        float *x = op->x + row * op->x_stride;
        for (int64_t head = 0; op->rotation && head < op->heads + cache->kv_heads; head++)
            rotate(x + head * dim, op->rotation + row * dim, dim / 2);
        for (int64_t head = 0; head < 2 * cache->kv_heads; head++)
            store_vector(ring_of(cache, span, head) + at, x + (op->heads + head) * dim, cache->width, dim);
    }
}

// It sees the positions [first_key, end_key) and, once first_key has left them behind, the pinned ones too.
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
                   op->window && end > op->window ? end - op->window + task->span->pinned : 0, end};
}

// One query, with the lanes along the head's dimensions: for decoding, which is bound by reading the cache.
INLINE void attend_one(const Attention *op, const Task *task, Query query, int width, int64_t dim) {
    const Cache *cache = &op->cache;
    const int64_t bytes = vector_bytes(width, dim), pinned = query.first_key ? task->span->pinned : 0;
    const float scale = 1 / sqrtf(dim);
    _Alignas(64) float scores[KEYS], pinned_q[MAX_HEAD_DIM];
    if (pinned) memcpy(pinned_q, query.q, dim * sizeof(float));
    if (pinned && op->rotation) rotate(pinned_q, op->rotation + query.row * dim, dim / 2);
    vf sum[MAX_HEAD_DIM / LANES], weight = {0};
    for (int64_t d = 0; d < dim / LANES; d++) sum[d] = splat(0);
    float top = -1e30f;
    for (int64_t position = pinned ? 0 : query.first_key, count; position < query.end_key;) {
        const int64_t index = index_of(cache, task->span, position), end = position < pinned ? pinned : query.end_key;
        const float *q = position < pinned ? pinned_q : query.q;
        const char *keys = ring_of(cache, task->span, task->kv_head) + index * bytes;
        const char *values = ring_of(cache, task->span, cache->kv_heads + task->kv_head) + index * bytes;
        count = min64(KEYS, min64(end - position, cache->capacity - index));
        position = position + count == pinned ? query.first_key : position + count;
        for (int64_t j = 0; j < count; j++) {
            vf dot = {0};
            for (int64_t at = j * bytes; at < (j + 1) * bytes; at += 64) {
                __builtin_prefetch(values + at);
                __builtin_prefetch(keys + at + KEYS * bytes, 0, 2);
            }
            for (int64_t d = 0; d < dim; d += LANES) dot += load(q + d) * load_any(keys + j * bytes, d, width);
            scores[j] = vsum(dot) * scale * scale_of(keys + j * bytes, width, dim);
        }
        for (int64_t j = count; j < KEYS; j++) scores[j] = -INFINITY;
        vf tops = splat(top);
        UNROLL for (int j = 0; j < KEYS; j += LANES) tops = vmax(tops, load(scores + j));
        const vf fade = vexp(splat(top - vlargest(tops)));
        top = vlargest(tops);
        weight *= fade;
        UNROLL for (int j = 0; j < KEYS; j += LANES) {
            store(scores + j, vexp(load(scores + j) - top));
            weight += load(scores + j);
        }
        for (int64_t d = 0; d < dim / LANES; d++) sum[d] *= fade;
        for (int64_t j = 0; j < count; j++) {
            const float share = scores[j] * scale_of(values + j * bytes, width, dim);
            for (int64_t d = 0; d < dim / LANES; d++) sum[d] += share * load_any(values + j * bytes, d * LANES, width);
        }
    }
    for (int64_t d = 0; d < dim / LANES; d++) store(query.out + d * LANES, sum[d] / vsum(weight));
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

INLINE void load_block(float *block, const char *ring, int64_t index, int64_t count, int width, int64_t dim) {
    for (int64_t j = 0; j < count; j++) {
        const char *vector = ring + (index + j) * vector_bytes(width, dim);
        const float scale = scale_of(vector, width, dim);
        for (int64_t d = 0; d < dim; d += LANES) store(block + j * dim + d, load_any(vector, d, width) * scale);
    }
}

// A block of queries, one in each lane, so that the softmax needs no sum across lanes: for prefill and encoders.
INLINE void attend_block(const Attention *op, const Task *task, int width, int64_t dim) {
    const Cache *cache = &op->cache;
    Query queries[QUERIES];
    vf q[dim][2], sum[dim][2], scores[KEYS][2], top[2] = {splat(-1e30f), splat(-1e30f)}, weight[2] = {0};
    vi first_key[2], end_key[2];  // from `origin`, so that they fit 32 bits
    _Alignas(64) float block[KEYS * dim];
    const float scale = 1 / sqrtf(dim);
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
        load_block(block, ring_of(cache, task->span, task->kv_head), index, count, width, dim);
        memset(block + count * dim, 0, (-count & (STRIP - 1)) * dim * sizeof(float));
        for (int64_t j = 0; j < count; j += STRIP) {
            vf sums[STRIP][2] = {0};
            strip(sums, block + j * dim, dim, 1, q, dim);
            UNROLL for (int s = 0; s < STRIP; s++) scores[j + s][0] = sums[s][0], scores[j + s][1] = sums[s][1];
        }
        const int all_visible = position >= queries[QUERIES - 1].first_key && position + count <= queries[0].end_key;
        vf fade[2];
        UNROLL for (int v = 0; v < 2; v++) {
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
        load_block(block, ring_of(cache, task->span, cache->kv_heads + task->kv_head), index, count, width, dim);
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

INLINE void attend_task_of_kind(const Attention *op, const Task *task, int width, int64_t dim) {
    const int rolls_past_pins = task->span->pinned && task->span->end > op->window;
    if (task->count > QUERIES / 4 && !rolls_past_pins) return attend_block(op, task, width, dim);
    for (int64_t n = task->first; n < task->first + task->count; n++) attend_one(op, task, query_of(op, task, n), width, dim);
}

INLINE void attend_task_of_dim(const Attention *op, const Task *task, int64_t dim) {
    switch (op->cache.width) {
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
    Task *tasks = thread_scratch(count * sizeof(Task)), *next = tasks;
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

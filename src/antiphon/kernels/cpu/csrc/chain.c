// Streaming convolutions in turn. Their signals pass between three buffers, one of which may hold a residual.
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

#define JOINED_VALUES 8192  // in one task

// One link's chunk.
typedef struct {
    const Link *link;
    const float *x;  // [streams, values]
    int64_t streams, values;
    float *tail;  // [streams, tail_values], `tail_stride` floats apart
    int64_t tail_stride;
    float *joined;  // [streams, tail_values + values]
} Chunk;

static int has_elu(const Link *link) { return link->product && link->product->norm == ELU; }

static void copy(const Link *link, const float *from, float *to, int64_t count) {
    has_elu(link) ? chosen->elu(from, to, count) : (void)memcpy(to, from, 4 * count);
}

static void join(const void *job, int64_t index) {
    const Chunk *chunk = job;
    const int64_t values = chunk->values, tail_values = chunk->link->tail_values, parts = ceil_div(values, JOINED_VALUES);
    const int64_t stream = index / parts, first = index % parts * JOINED_VALUES;
    const float *x = chunk->x + stream * values;
    float *joined = chunk->joined + stream * (tail_values + values), *tail = chunk->tail + stream * chunk->tail_stride;
    copy(chunk->link, x + first, joined + tail_values + first, min64(JOINED_VALUES, values - first));
    if (first || !tail_values) return;
    copy(chunk->link, tail, joined, tail_values);
    const int64_t fresh = min64(values, tail_values), kept = tail_values - fresh;
    memmove(tail, tail + fresh, 4 * kept);
    memcpy(tail + kept, x + values - fresh, 4 * fresh);
}

static int run_link(const Chunk *chunk, float *out, const float *residual) {
    const Link *link = chunk->link;
    const int is_joined = link->tail_values || has_elu(link);
    if (is_joined) pool_run(join, chunk, chunk->streams * ceil_div(chunk->values, JOINED_VALUES));
    const float *x = is_joined ? chunk->joined : chunk->x;
    const int64_t windows = chunk->values / link->hop;
    if (link->filter) {
        Filter op = *link->filter;
        op.x = x, op.out = out, op.streams = chunk->streams, op.steps = windows;
        return chosen->filter(&op), 0;
    }
    Linear op = *link->product;
    op.x = x, op.out = out, op.residual = residual, op.norm = has_elu(link) ? NO_NORM : op.norm;
    op.x_stride = link->hop, op.rows = chunk->streams * windows;
    op.segment_rows = link->tail_values ? windows : op.rows, op.segment_stride = link->tail_values + chunk->values;
    return run_linear(&op);
}

static int64_t buffer_values(const Chain *op) {
    int64_t longest = 0, values = op->values;
    for (const Link *link = op->links; link < op->links + op->count; link++)
        longest = max64(longest, link->tail_values + values), values = values / link->hop * link->outputs;
    return ceil_div(op->streams * longest, 16) * 16;
}

int run_chain(const Chain *op) {
    // Not the thread's scratch, which would keep the hundreds of megabytes that a rare large batch takes.
    const int64_t size = buffer_values(op);
    float *buffers;
    if (posix_memalign((void **)&buffers, 64, 4 * 4 * size)) return 1;
    Chunk chunk = {op->links, op->x, op->streams, op->values, op->tails, op->tail_stride, buffers + 3 * size};
    const float *saved = NULL;
    int failed = 0;
    for (const Link *last = op->links + op->count - 1; !failed && chunk.link <= last; chunk.link++) {
        const Link *link = chunk.link;
        if (link->saves) saved = chunk.x;
        float *out = buffers;
        while (out == chunk.x || out == saved) out += size;
        failed = run_link(&chunk, link == last ? op->out : out, link->adds ? saved : NULL);
        chunk.x = out, chunk.values = chunk.values / link->hop * link->outputs, chunk.tail += link->tail_values;
    }
    free(buffers);
    return failed;
}

// Whole layers in one call. For a small model, the Python between two kernels takes as long as one of them.
#include <math.h>
#include <stdatomic.h>

#include "kernels.h"

const Kernels *chosen;
atomic_llong read_bytes, operations;

int run_linear(const Linear *op) {
    const double weight_bytes[] = {4, 2, 1, 0.5 + 1.0 / HALF_GROUP, 2};
    const int64_t columns = op->outputs * (op->activation == SWIGLU ? 2 : 1), weights = min64(op->inputs, op->padded_inputs) * columns;
    read_bytes += (int64_t)(weights * weight_bytes[op->precision]) + (op->scales ? 4 * columns : 0);
    operations += 2 * weights * op->rows;
    return op->kernels->linear(op);
}

int run_attend(const Attention *op) {
    for (const Span *span = op->spans; span < op->spans + op->span_count; span++) {
        const int64_t values = 2 * min64(span->end, op->window ? op->window : span->end) * op->cache.head_dim;
        read_bytes += values * op->cache.kv_heads * (4 >> op->cache.precision);
        operations += 2 * values * op->heads * span->count;
    }
    return chosen->attend(op);
}

static int apply(const Linear *layer, const float *x, int64_t rows, float *out, const float *residual) {
    Linear op = *layer;
    op.x = x, op.rows = op.segment_rows = rows, op.x_stride = op.inputs, op.out = out, op.residual = residual;
    return run_linear(&op);
}

static void normalise_heads(const Attention *op, int64_t rows, const float *norms) {
    const int64_t dim = op->cache.head_dim;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t head = 0; head < op->heads + op->cache.kv_heads; head++) {
            float *x = op->x + row * op->x_stride + head * dim, squares = 0;
            const float *weights = norms + 1 + (head < op->heads ? 0 : dim);
            for (int64_t i = 0; i < dim; i++) squares += x[i] * x[i];
            const float scale = 1 / sqrtf(squares / dim + norms[0]);
            for (int64_t i = 0; i < dim; i++) x[i] = x[i] * scale * weights[i];
        }
}

static int run_block(const Blocks *op, int64_t number, float *wide, float *attended) {
    const Block *block = op->blocks + number;
    const int64_t rows = op->rows;
    const float *x = number ? op->out : op->x;
    Attention own = {wide, block->qkv->outputs, op->heads, op->spans, op->span_count,
                     *op->caches[number], op->rotation, attended, block->window};
    if (apply(block->qkv, x, rows, wide, NULL)) return 1;
    if (block->head_norms) normalise_heads(&own, rows, block->head_norms);
    if (chosen->store(&own)) return 1;
    own.rotation = op->to_sinks;
    if (run_attend(&own) || apply(block->out, attended, rows, op->out, x)) return 1;
    if (op->memories) {
        float *queries = op->queries + number * rows * block->cross_query->outputs;
        const Attention other = {queries, block->cross_query->outputs, op->heads, op->memory_spans, op->span_count,
                                 *op->memories[number], NULL, attended, 0};
        if (apply(block->cross_query, op->out, rows, queries, NULL) || run_attend(&other)) return 1;
        if (apply(block->cross_out, attended, rows, op->out, op->out)) return 1;
    }
    Linear up = *block->up;
    up.gains = op->gains ? op->gains + number * rows * up.inputs : NULL;
    return apply(&up, op->out, rows, wide, NULL) || apply(block->down, wide, rows, op->out, op->out);
}

int run_blocks(const Blocks *op) {
    const int64_t wide_values = op->rows * max64(op->blocks->qkv->outputs, op->blocks->up->outputs);
    float *wide = thread_scratch(LAYER_SCRATCH, 4 * (wide_values + op->rows * op->blocks->out->inputs));
    for (int64_t number = 0; wide && number < op->count; number++)
        if (run_block(op, number, wide, wide + wide_values)) return 1;
    return !wide;
}

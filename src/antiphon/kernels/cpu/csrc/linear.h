// Norm, quantisation, matrix product, bias, activation and residual in one call.
// A row's arithmetic never depends on the rows beside it, so its result is the same to the bit in any batch.
// The including file defines TILE_ROWS: how many rows by two vectors of columns fit the registers. It also includes
// dot4.h or madd.h, for integer_sums.

#include "words.h"

#define BLOCK_ROWS (16 * TILE_ROWS)  // rows that pass over a panel while it is in the cache
#define MOST_TILE_ROWS 32            // a tile may read this many, whether or not they hold anything
#define PREPARE_VALUES 8192          // in one task
#define WIDENING_TILES 6             // from so many on, an int4 panel is turned into int8 for them
#define THREAD_TASKS 16              // of a product, so that the threads end together

typedef struct {
    const Linear *op;
    char *rows;  // per row: floats, or quantised values followed by a RowEnd, or steps in words
    int64_t row_bytes, segment_rows, segment_bytes, block_rows, panels_per_task, column_tasks;
    int64_t tap_bytes;  // between the steps of a row in words
} Product;

// Fills tile: [rows][PANEL]
typedef void Multiply(const Product *product, const char *x, int64_t panel, Ahead ahead, float *tile, int rows);

INLINE int64_t panel_bytes_of(const Linear *op) {
    if (op->precision == INT16) return 2 * PANEL * op->padded_inputs;
    return op->precision < INT8 ? 4 * PANEL * op->padded_inputs >> op->precision : op->padded_inputs / GROUP * group_bytes(op->precision);
}

INLINE void normalise(const Linear *op, const float *x, float *out) {
    int64_t n = op->inputs, whole = n - n % LANES, i;
    float mean = 0;
    if (op->norm == LAYER_NORM) {
        vf sum = {0};
        for (i = 0; i < whole; i += LANES) sum += load(x + i);
        for (mean = vsum(sum); i < n; i++) mean += x[i];
        mean /= n;
    }
    vf squares = {0};
    for (i = 0; i < whole; i += LANES) squares += (load(x + i) - mean) * (load(x + i) - mean);
    float total = vsum(squares);
    for (; i < n; i++) total += (x[i] - mean) * (x[i] - mean);
    float scale = 1 / sqrtf(total / n + op->norm_eps);
    for (i = 0; i < n; i++) out[i] = (x[i] - mean) * scale * op->norm_weight[i];
    if (op->norm_bias)
        for (i = 0; i < n; i++) out[i] += op->norm_bias[i];
}

static void elu(const float *x, float *out, int64_t n) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) store(out + i, velu(load(x + i)));
    for (; i < n; i++) out[i] = velu(splat(x[i]))[0];
}

INLINE void leaky_relu(const float *x, float *out, int64_t n, float slope) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES) store(out + i, choose(load(x + i) < 0, load(x + i) * slope, load(x + i)));
    for (; i < n; i++) out[i] = x[i] < 0 ? x[i] * slope : x[i];
}

INLINE int is_pointwise(const Linear *op) { return op->norm != RMS_NORM && op->norm != LAYER_NORM; }

// For is_pointwise.
INLINE void activate(const Linear *op, const float *x, float *out, int64_t n) {
    if (op->norm == ELU) elu(x, out, n);
    else if (op->norm == LEAKY_RELU) leaky_relu(x, out, n, op->norm_eps);
    else memcpy(out, x, n * sizeof(float));
}

INLINE void prepare_step(const Linear *op, const float *x, float *buffer, char *step) {
    if (op->norm) activate(op, x, buffer, op->channels);
    step_to_words(op->norm ? buffer : x, op->channels, step);
}

INLINE int64_t tap_count(const Linear *op) { return op->padded_inputs / op->channels; }
INLINE int64_t dilation_of(const Linear *op) { return (op->inputs / op->channels - 1) / max64(1, tap_count(op) - 1); }

INLINE int64_t rows_per_task(const Linear *op) { return ceil_div(PREPARE_VALUES, op->padded_inputs); }

static void prepare_rows(const void *job, int64_t index) {
    const Product *product = job;
    const Linear *op = product->op;
    _Alignas(64) float buffer[op->padded_inputs];
    for (int64_t r = index * rows_per_task(op); r < min64(op->rows, (index + 1) * rows_per_task(op)); r++) {
        char *row = product->rows + r * product->row_bytes;
        float *values = op->precision < INT8 ? (float *)row : buffer;
        const float *x = op->x + r / op->segment_rows * op->segment_stride + r % op->segment_rows * op->x_stride;
        if (op->precision == INT16) {
            for (int64_t tap = 0; tap < tap_count(op); tap++)
                prepare_step(op, x + tap * dilation_of(op) * op->channels, buffer, row + tap * product->tap_bytes);
            continue;
        }
        is_pointwise(op) ? activate(op, x, values, op->inputs) : normalise(op, x, values);
        if (op->gains)
            for (int64_t i = 0; i < op->inputs; i++) values[i] *= op->gains[r * op->inputs + i];
        memset(values + op->inputs, 0, (op->padded_inputs - op->inputs) * sizeof(float));
        if (op->precision == INT8) quantise(values, op->padded_inputs, row, INT8);
        if (op->precision == INT4) quantise(values, op->padded_inputs, row, INT4);
    }
}

INLINE int64_t signal_values(const Linear *op) {
    return (op->rows / op->segment_rows - 1) * op->segment_stride + (op->segment_rows - 1) * op->x_stride + op->inputs;
}

static void prepare_signal(const void *job, int64_t index) {
    const Product *product = job;
    const int64_t first = index * PREPARE_VALUES, count = min64(PREPARE_VALUES, signal_values(product->op) - first);
    activate(product->op, product->op->x + first, (float *)product->rows + first, count);
}

INLINE int64_t word_steps_per_task(const Linear *op) { return ceil_div(PREPARE_VALUES, op->channels); }

static void prepare_steps(const void *job, int64_t index) {
    const Product *product = job;
    const Linear *op = product->op;
    _Alignas(64) float buffer[op->channels];
    const int64_t first = index * word_steps_per_task(op), end = min64(signal_values(op) / op->channels, first + word_steps_per_task(op));
    for (int64_t step = first; step < end; step++)
        prepare_step(op, op->x + step * op->channels, buffer, product->rows + step * step_bytes(op->channels));
}

INLINE vf scaled(vi sums, const float *scales, const RowEnd *end) { return to_float(sums) * (load(scales) * end->scale); }

// `rows` and `precision` are constants wherever these are inlined, which keeps the sums in registers.
INLINE void integer_tile(const Product *product, const char *x, int64_t panel, Ahead ahead, float *tile, int rows, int precision) {
    const int64_t inputs = product->op->padded_inputs, row_bytes = product->row_bytes;
    const float *scales = product->op->scales + panel * PANEL;
    Sums totals;
    prefetch(scales), prefetch(scales + PANEL / 2);
    integer_sums(totals, product->op->weights + panel * panel_bytes_of(product->op), ahead, x, row_bytes, inputs, rows, precision);
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < PANEL; c += LANES)
            store(tile + r * PANEL + c, scaled(totals[r][c / LANES], scales + c, (const RowEnd *)(x + r * row_bytes + inputs)));
}

INLINE void float_tile(const Product *product, const char *x, int64_t panel, Ahead ahead, int column, float *tile,
                       int rows, int precision) {
    const int64_t inputs = product->op->padded_inputs;
    const uint8_t *w = product->op->weights;
    vf total[TILE_ROWS][2] = {0};
    for (int64_t k = 0, at = panel * inputs * PANEL + column; k < inputs; k++, at += PANEL) {
        precision == BF16 ? prefetch_line(&ahead) : prefetch_step(&ahead);
        vf w0 = load_any(w, at, precision), w1 = load_any(w, at + LANES, precision);
        UNROLL for (int r = 0; r < rows; r++) {
            float a = ((const float *)(x + r * product->row_bytes))[k];
            total[r][0] += w0 * a;
            total[r][1] += w1 * a;
        }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < 2; v++) store(tile + r * PANEL + column + v * LANES, total[r][v]);
}

INLINE void word_tile(const Product *product, const char *x, int64_t panel, Ahead from, float *tile, int rows) {
    const Linear *op = product->op;
    const int64_t channels = op->channels, tap_weight_bytes = 2 * PANEL * channels, bytes = panel_bytes_of(op);
    memset(tile, 0, rows * PANEL * sizeof *tile);
    for (int column = 0; column < PANEL; column += 2 * LANES) {
        const uint8_t *w = op->weights + panel * bytes + 4 * column;
        const char *step = x;
        Ahead ahead = from;
        for (int64_t at = 0; at < bytes; at += tap_weight_bytes, step += product->tap_bytes)
            add_tap(tile + column, w + at, &ahead, step, product->row_bytes, channels, rows);
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < PANEL; c += LANES)
            store(tile + r * PANEL + c, load(tile + r * PANEL + c) * load(op->scales + panel * PANEL + c));
}

INLINE void tile_of_precision(const Product *product, const char *x, int64_t panel, Ahead ahead, float *tile, int rows,
                          int precision) {
    UNROLL for (int constant = 1; constant <= TILE_ROWS; constant++) {
        if (rows != constant) continue;
        if (precision == INT16) word_tile(product, x, panel, ahead, tile, constant);
        else if (precision >= INT8) integer_tile(product, x, panel, ahead, tile, constant, precision);
        for (int column = 0; precision < INT8 && column < PANEL; column += 2 * LANES)
            float_tile(product, x, panel, ahead, column, tile, constant, precision);
    }
}

static __attribute__((noinline)) void multiply(const Product *product, const char *x, int64_t panel, Ahead ahead,
                                               float *tile, int rows) {
    switch (product->op->precision) {
        case F32: return tile_of_precision(product, x, panel, ahead, tile, rows, F32);
        case BF16: return tile_of_precision(product, x, panel, ahead, tile, rows, BF16);
        case INT8: return tile_of_precision(product, x, panel, ahead, tile, rows, INT8);
        case INT16: return tile_of_precision(product, x, panel, ahead, tile, rows, INT16);
        default: return tile_of_precision(product, x, panel, ahead, tile, rows, INT4);
    }
}

// A gated panel holds 16 gates and then their 16 values.
INLINE void finish_row(const Linear *op, float *sums, int64_t row, int64_t panel) {
    const int columns = op->activation == SWIGLU ? PANEL / 2 : PANEL;
    const int64_t count = min64(columns, op->outputs - panel * columns), at = row * op->outputs + panel * columns;
    if (op->bias)
        UNROLL for (int c = 0; c < PANEL; c += LANES) store(sums + c, load(sums + c) + load(op->bias + panel * PANEL + c));
    for (int c = 0; c < count; c += LANES) {
        vf value = load(sums + c);
        if (op->activation == GELU) value = vgelu(value);
        if (op->activation == SWIGLU) value = vsilu(value) * load(sums + PANEL / 2 + c);
        if (c + LANES <= count) store(op->out + at + c, op->residual ? value + load(op->residual + at + c) : value);
        else
            for (int i = c; i < count; i++) op->out[at + i] = value[i - c] + (op->residual ? op->residual[at + i] : 0);
    }
}

// A panel writes a little to each of many rows, which no hardware prefetcher follows.
INLINE void prefetch_outputs(const Linear *op, int64_t row, int rows, int64_t panel) {
    const int columns = op->activation == SWIGLU ? PANEL / 2 : PANEL;
    for (int64_t at = row * op->outputs + panel * columns; rows--; at += op->outputs)
        for (int c = 0; c < columns; c += 16) {
            __builtin_prefetch(op->out + at + c, 1);
            if (op->residual) __builtin_prefetch(op->residual + at + c);
        }
}

typedef uint16_t vw __attribute__((vector_size(4 * LANES)));

// A group of an int4 panel as one of int8: (level - 8) * multiplier + 128, which never carries into the next byte.
INLINE void widen(uint8_t *to, const uint8_t *w, Ahead *ahead) {
    prefetch_line(ahead);
    UNROLL for (int half = 0; half < 2; half++)
        UNROLL for (int v = 0; v < PANEL / LANES; v++) {
            const vu own = (vu)load_multipliers((const int8_t *)w + half * PANEL + v * LANES) & 0xffff;
            const vw multiplier = (vw)(own | own << 16), offset = 0x8080 - multiplier * 0x0808;
            UNROLL for (int step = half * GROUP / 16; step < (half + 1) * GROUP / 16; step++) {
                if (v * LANES % 16 == 0) prefetch_line(ahead);
                const vw levels = (vw)load_int(w + 2 * PANEL + step * 4 * PANEL + v * 4 * LANES);
                UNROLL for (int high = 0; high < 2; high++)
                    *(vw *)(to + (2 * step + high) * 4 * PANEL + v * 4 * LANES) =
                        (levels >> 4 * high & 0x0f0f) * multiplier + offset;
            }
        }
}

// A longer lead rides out more of memory's delays, but a small layer is over before it pays.
INLINE Ahead just_ahead(const uint8_t *panel, int64_t panel_bytes) { return (Ahead){panel + (panel_bytes > 32768 ? 8192 : 4096), 64}; }

INLINE void widen_panel(uint8_t *to, const uint8_t *w, int64_t inputs) {
    Ahead ahead = just_ahead(w, inputs / GROUP * group_bytes(INT4));
    for (int64_t g = 0; g < inputs / GROUP; g++) widen(to + g * group_bytes(INT8), w + g * group_bytes(INT4), &ahead);
}

static _Thread_local const uint8_t *fetched_panel;  // a thread's next task usually starts with it

INLINE void multiply_tiles(const Product *product, int64_t index, int tile_rows, Multiply multiply) {
    const Linear *op = product->op;
    const int64_t block = index / product->column_tasks, blocks = ceil_div(product->segment_rows, product->block_rows);
    const int64_t segment = block / blocks, first_row = block % blocks * product->block_rows;  // in its segment
    const int64_t end_row = min64(product->segment_rows, first_row + product->block_rows);
    const int64_t first_panel = index % product->column_tasks * product->panels_per_task;
    const char *x = product->rows + segment * product->segment_bytes;
    const int64_t tiles = ceil_div(end_row - first_row, tile_rows), panel_bytes = panel_bytes_of(op);
    _Alignas(64) float tile[MOST_TILE_ROWS * PANEL];
    const int widens = !SUMS_IN_WORDS && op->precision == INT4 && tile_rows == TILE_ROWS && tiles >= WIDENING_TILES;
    uint8_t *widened = widens ? thread_scratch(TASK_SCRATCH, op->padded_inputs * PANEL) : NULL;
    Linear wide_op = {.precision = INT8, .padded_inputs = op->padded_inputs, .weights = widened};
    const Product wide = {.op = &wide_op, .row_bytes = product->row_bytes};
    for (int64_t panel = first_panel; panel < min64(op->panels, first_panel + product->panels_per_task); panel++) {
        // The tiles share the fetching of the next panel, so that memory and arithmetic are busy at the same time.
        const uint8_t *weights = op->weights + panel * panel_bytes;
        const int64_t is_cold = !widened && (weights != fetched_panel || tiles == 1), sharing = max64(1, tiles - is_cold);
        const int64_t pace = ceil_div(widened ? 64 * group_bytes(INT4) / group_bytes(INT8) : 64, sharing);
        fetched_panel = weights + panel_bytes;
        if (widened) widen_panel(widened, weights, op->padded_inputs), wide_op.scales = op->scales + panel * PANEL;
        for (int64_t number = 0, row = first_row, rows; number < tiles; number++, row += rows) {
            const int64_t out_row = segment * product->segment_rows + row;
            const Ahead near = just_ahead(weights, panel_bytes);
            const Ahead far = {weights + panel_bytes + (number - is_cold) * (panel_bytes / sharing), pace};
            rows = ceil_div(end_row - row, tiles - number);
            prefetch_outputs(op, out_row, rows, panel);
            multiply(widened ? &wide : product, x + row * product->row_bytes, widened ? 0 : panel, number < is_cold ? near : far, tile, rows);
            for (int r = 0; r < rows; r++) finish_row(op, tile + r * PANEL, out_row + r, panel);
        }
    }
}

static void multiply_block(const void *job, int64_t index) { multiply_tiles(job, index, TILE_ROWS, multiply); }

// The windows of a convolution in floats are read where they lie, so a value that several share is prepared once.
static int lay_out_signal(Product *product) {
    const Linear *op = product->op;
    product->row_bytes = 4 * op->x_stride, product->segment_bytes = 4 * op->segment_stride;
    product->segment_rows = op->segment_rows;
    if (!(product->rows = op->norm ? thread_scratch(KERNEL_SCRATCH, 4 * signal_values(op)) : (char *)op->x)) return 1;
    if (op->norm) pool_run(prepare_signal, product, ceil_div(signal_values(op), PREPARE_VALUES));
    return 0;
}

// The same in words.
static int lay_out_steps(Product *product) {
    const Linear *op = product->op;
    const int64_t bytes = step_bytes(op->channels), steps = signal_values(op) / op->channels;
    product->row_bytes = op->x_stride / op->channels * bytes, product->segment_bytes = op->segment_stride / op->channels * bytes;
    product->tap_bytes = dilation_of(op) * bytes, product->segment_rows = op->segment_rows;
    if (!(product->rows = thread_scratch(KERNEL_SCRATCH, steps * bytes))) return 1;
    pool_run(prepare_steps, product, ceil_div(steps, word_steps_per_task(op)));
    return 0;
}

static int lay_out_rows(Product *product) {
    const Linear *op = product->op;
    const int64_t n = op->padded_inputs;
    int64_t bytes = op->precision < INT8 ? 4 * n : quantised_row_bytes(n, op->precision);
    if (op->precision == INT16) bytes = tap_count(op) * (product->tap_bytes = step_bytes(op->channels));
    product->row_bytes = (ceil_div(bytes, 64) | 1) * 64;  // odd, so rows use different cache sets
    product->segment_rows = op->rows;
    if (!(product->rows = thread_scratch(KERNEL_SCRATCH, (op->rows + MOST_TILE_ROWS) * product->row_bytes))) return 1;
    pool_run(prepare_rows, product, ceil_div(op->rows, rows_per_task(op)));
    return 0;
}

static int lay_out(Product *product) {
    const Linear *op = product->op;
    const int is_signal = is_pointwise(op) && op->x_stride <= op->inputs && op->segment_rows >= BLOCK_ROWS / 2;
    if (is_signal && op->precision < INT8) return lay_out_signal(product);
    const int is_in_steps = op->precision == INT16 && op->x_stride % op->channels == 0 && op->segment_stride % op->channels == 0;
    return is_signal && is_in_steps ? lay_out_steps(product) : lay_out_rows(product);
}

static int linear_by(const Linear *op, void (*block)(const void *, int64_t), int64_t block_rows) {
    if (!op->rows) return 0;
    Product product = {.op = op, .block_rows = block_rows};
    if (lay_out(&product)) return 1;
    const int64_t row_blocks = op->rows / product.segment_rows * ceil_div(product.segment_rows, block_rows);
    product.panels_per_task = ceil_div(op->panels, ceil_div(THREAD_TASKS * pool_threads(), row_blocks));
    product.column_tasks = ceil_div(op->panels, product.panels_per_task);
    pool_run(block, &product, row_blocks * product.column_tasks);
    return 0;
}

static int linear(const Linear *op) { return linear_by(op, multiply_block, BLOCK_ROWS); }

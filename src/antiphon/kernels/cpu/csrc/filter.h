// A filter for each channel, and then Snake: y + sin(alpha * y)^2 * inverse.

#define FILTER_VALUES 16384  // in one task

// To about one part in 10^7 while |x| is below 10^4.
INLINE vf squared_sine(vf x) {
    const float shift = 12582912.0f;
    const vf n = (x * 0.318309886f + shift) - shift;
    const vf r = x - n * 3.140625f - n * 9.67502594e-4f - n * 1.50995799e-7f, s = r * r;
    const vf sine = r + r * s * ((((s * -2.39e-8f + 2.7526e-6f) * s - 1.98409e-4f) * s + 8.3333315e-3f) * s - 0.1666666664f);
    return sine * sine;
}

INLINE int64_t steps_per_task(const Filter *op) { return ceil_div(FILTER_VALUES, op->channels); }

static void filter_steps(const void *job, int64_t index) {
    const Filter op = *(const Filter *)job;
    const int64_t first = index * steps_per_task(&op), channels = op.channels;
    for (int64_t row = first; row < min64(op.streams * op.steps, first + steps_per_task(&op)); row++) {
        const float *x = op.x + (row + row / op.steps * (op.tap_count - 1) * op.dilation) * channels;
        for (int64_t c = 0; c < channels; c += LANES) {
            vf y = load(op.bias + c);
            for (int64_t n = 0; n < op.tap_count; n++)
                y += load(x + n * op.dilation * channels + c) * load(op.taps + n * channels + c);
            if (op.alpha) y += squared_sine(y * load(op.alpha + c)) * load(op.inverse + c);
            store(op.out + row * channels + c, y);
        }
    }
}

static void filter(const Filter *op) { pool_run(filter_steps, op, ceil_div(op->streams * op->steps, steps_per_task(op))); }

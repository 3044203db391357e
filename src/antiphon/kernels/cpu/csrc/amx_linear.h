// Integer products on the matrix unit. A group of an int8 panel, as it is stored, is two tiles. Only the sums of whole
// numbers move there, so every result is the same to the bit as without it.

#define AMX_LEAST_ROWS 3  // fewer wait for memory either way
#define WIDENED_GROUPS 4  // a tile cannot be loaded from stores that are still on their way, so those run ahead

// What a quarter of an int8 group owes. All at once, the fetches would hold up the tiles' own loads.
INLINE void prefetch_quarter(Ahead *ahead, int precision) {
    if (precision != INT8) return;
    for (int64_t at = 0; at < 8 * ahead->pace; at += 64) prefetch(ahead->next + at);
    ahead->next += 8 * ahead->pace;
}

INLINE void amx_sums(const Product *product, const char *x, const uint8_t *w, Ahead ahead, int halves, int precision) {
    const int64_t groups = product->op->padded_inputs / GROUP, row_bytes = product->row_bytes;
    const int lead = precision == INT4 ? WIDENED_GROUPS / 2 : 0;
    _Alignas(64) uint8_t widened[WIDENED_GROUPS][GROUP * PANEL];
    for (int64_t g = -lead; g < groups; g++) {
        if (precision == INT4 && g + lead < groups)
            widen(widened[(g + lead) % WIDENED_GROUPS], w + (g + lead) * group_bytes(INT4), &ahead);
        if (g < 0) continue;
        TILE_LOAD(4, x + g * GROUP, row_bytes);
        if (precision == INT4) TILE_LOAD(6, widened[g % WIDENED_GROUPS], 4 * PANEL);
        else TILE_STREAM(6, w + g * group_bytes(INT8), 4 * PANEL);
        prefetch_quarter(&ahead, precision);
        TILE_ADD("tdpbsud", 0, 4, 6);
        if (precision == INT4) TILE_LOAD(7, widened[g % WIDENED_GROUPS] + 4 * SIDE, 4 * PANEL);
        else TILE_STREAM(7, w + g * group_bytes(INT8) + 4 * SIDE, 4 * PANEL);
        prefetch_quarter(&ahead, precision);
        TILE_ADD("tdpbsud", 1, 4, 7);
        prefetch_quarter(&ahead, precision);
        if (halves > 1) {
            TILE_LOAD(5, x + g * GROUP + SIDE * row_bytes, row_bytes);
            TILE_ADD("tdpbsud", 2, 5, 6);
            TILE_ADD("tdpbsud", 3, 5, 7);
        }
        prefetch_quarter(&ahead, precision);
    }
}

static void amx_multiply(const Product *product, const char *x, int64_t panel, Ahead ahead, float *tile, int rows) {
    const Linear *op = product->op;
    const uint8_t *w = op->weights + panel * panel_bytes_of(op);
    const int halves = rows > SIDE ? 2 : 1;
    zero_sums();
    if (op->precision == INT8) amx_sums(product, x, w, ahead, halves, INT8);
    else amx_sums(product, x, w, ahead, halves, INT4);
    store_sums(tile, PANEL, halves);
    for (int r = 0; r < rows; r++) {
        const RowEnd *end = (const RowEnd *)(x + r * product->row_bytes + op->padded_inputs);
        float *sums = tile + r * PANEL;
        UNROLL for (int c = 0; c < PANEL; c += LANES)
            store(sums + c, scaled(load_int(sums + c) + end->start, op->scales + panel * PANEL + c, end));
    }
}

static void amx_block(const void *job, int64_t index) {
    take_tiles();
    multiply_tiles(job, index, 2 * SIDE, amx_multiply);
    release_tiles();
}

static int amx_linear(const Linear *op) {
    const int has_bytes = op->precision == INT8 || op->precision == INT4;
    return has_bytes && op->rows >= AMX_LEAST_ROWS ? linear_by(op, amx_block, 16 * SIDE) : linear(op);
}

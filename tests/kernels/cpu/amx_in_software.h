// The tile instructions that csrc/amx.h uses, in plain C, so that any processor with AVX-512 VNNI runs the AMX kernels.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef union {
    int8_t signed_bytes[16][64];
    uint8_t bytes[16][64];
    uint16_t bfloats[16][32];
    int32_t integers[16][16];
    float floats[16][16];
} Tile;

static _Thread_local Tile *tiles;  // only between take_tiles and release_tiles, so that a use outside them crashes

#define TILE_ZERO(tile) memset(tiles + tile, 0, sizeof(Tile))
#define TILE_LOAD(tile, from, stride) copy_rows(tiles + tile, 64, from, stride)
#define TILE_STREAM TILE_LOAD
#define TILE_STORE(tile, to, stride) copy_rows(to, stride, tiles + tile, 64)
#define TILE_ADD(instruction, sum, left, right) add_products(instruction, tiles + sum, tiles + left, tiles + right)

static int amx_supported(void) { return 1; }
static void take_tiles(void) { tiles = memset(malloc(8 * sizeof(Tile)), 0xff, 8 * sizeof(Tile)); }
static void release_tiles(void) { free(tiles), tiles = NULL; }

static __attribute__((noinline)) void copy_rows(void *to, int64_t to_stride, const void *from, int64_t from_stride) {
    for (int row = 0; row < 16; row++) memcpy((char *)to + row * to_stride, (const char *)from + row * from_stride, 64);
}

static float widened(uint16_t bfloat) { return (union { uint32_t bits; float value; }){(uint32_t)bfloat << 16}.value; }

static __attribute__((noinline)) void add_products(const char *instruction, Tile *sum, const Tile *left, const Tile *right) {
    const int is_bytes = !strcmp(instruction, "tdpbsud");
    if (!is_bytes && strcmp(instruction, "tdpbf16ps")) abort();
    for (int m = 0; m < 16; m++)
        for (int k = 0; k < 16; k++)
            for (int n = 0; n < 16; n++) {
                for (int i = 0; is_bytes && i < 4; i++)
                    sum->integers[m][n] += left->signed_bytes[m][4 * k + i] * right->bytes[k][4 * n + i];
                for (int i = 0; !is_bytes && i < 2; i++)
                    sum->floats[m][n] += widened(left->bfloats[m][2 * k + i]) * widened(right->bfloats[k][2 * n + i]);
            }
}

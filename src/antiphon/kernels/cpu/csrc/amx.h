// The matrix unit of recent Xeons: eight tiles, here always of 16 rows of 64 bytes. Tiles 0 to 3 hold sums, 4 and 5
// the left factors, and 6 and 7 the right ones. GCC 12's intrinsics do not say which memory they read, so these do.
#include <sys/syscall.h>
#include <unistd.h>

#define SIDE 16

#ifndef TILE_ZERO  // the tests also run these kernels on emulated tiles
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define TILE_LOAD(tile, from, stride) \
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(from), "r"((int64_t)(stride)) : "memory")
// The same for what is read once, so that it pushes nothing out of the first-level cache.
#define TILE_STREAM(tile, from, stride) \
    __asm__ volatile("tileloaddt1 (%0,%1,1), %%tmm" #tile ::"r"(from), "r"((int64_t)(stride)) : "memory")
#define TILE_STORE(tile, to, stride) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"((int64_t)(stride)) : "memory")
#define TILE_ADD(instruction, sum, left, right) \
    __asm__ volatile(instruction " %%tmm" #right ", %%tmm" #left ", %%tmm" #sum ::)

// Linux lends the tiles only to a process that asks: ARCH_REQ_XCOMP_PERM, for XFEATURE_XTILEDATA.
static int amx_supported(void) { return supported() && syscall(SYS_arch_prctl, 0x1023, 18) == 0; }

// For one task at a time, since torch may set the same thread's tiles to other shapes.
INLINE void take_tiles(void) {
    static const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shape = {1, {0}, {[0 ... 7] = 64}, {[0 ... 7] = SIDE}};
    __asm__ volatile("ldtilecfg %0" ::"m"(shape));
}

INLINE void release_tiles(void) { __asm__ volatile("tilerelease"); }
#endif

INLINE void zero_sums(void) { TILE_ZERO(0); TILE_ZERO(1); TILE_ZERO(2); TILE_ZERO(3); }

// to: [halves * SIDE rows, `stride` values apart][2 * SIDE]
INLINE void store_sums(float *to, int64_t stride, int halves) {
    TILE_STORE(0, to, 4 * stride);
    TILE_STORE(1, to + SIDE, 4 * stride);
    if (halves < 2) return;
    TILE_STORE(2, to + SIDE * stride, 4 * stride);
    TILE_STORE(3, to + SIDE * stride + SIDE, 4 * stride);
}

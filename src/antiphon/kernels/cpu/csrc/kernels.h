// The jobs that the CPU kernels run. Nothing here knows Python or torch.
#pragma once
#include <stddef.h>
#include <stdint.h>

// Weights are stored in panels of PANEL output columns; ../weights.py packs them and gives the layouts.
#define PANEL 32
#define GROUP 64         // integer inputs come in whole groups
#define HALF_GROUP 32    // int4 inputs that share a multiplier
#define MIXED_INPUTS 512  // the most that are mixed with each other
#define MAX_HEAD_DIM 256

enum { F32, BF16, INT8, INT4, INT16 };
enum { NO_NORM, RMS_NORM, LAYER_NORM, ELU, LEAKY_RELU };  // what is done to the input first
enum { NO_ACTIVATION, GELU, SWIGLU };

typedef struct Kernels Kernels;

// out = activation(norm(x) * gains @ weights^T + bias) + residual
typedef struct {
    const float *x;  // [rows, inputs], `x_stride` floats apart within each segment
    int64_t rows, x_stride;
    int64_t segment_rows, segment_stride;  // a convolution's windows come in one segment for each stream
    float *out;             // [rows, outputs]
    const float *residual;  // [rows, outputs] or NULL
    const float *gains;     // [rows, inputs] or NULL; only after a norm
    int64_t inputs, padded_inputs, outputs, panels, precision;
    int64_t channels;  // INT16: a row is steps of so many, and its `padded_inputs` are some of those, evenly spaced
    const uint8_t *weights;
    const float *scales, *bias;  // [panels, PANEL] or NULL
    int64_t activation, norm;
    const float *norm_weight, *norm_bias;
    float norm_eps;  // or the slope of LEAKY_RELU
    const Kernels *kernels;  // for which the weights were laid out
} Linear;

// One layer of a ring cache: [slots, 2 (keys, values), kv_heads, capacity] vectors of head_dim values.
// `precision` is F32, BF16 or INT8; an INT8 vector is followed by its scale, a float.
typedef struct {
    char *data;
    int64_t precision, slot_bytes, kv_heads, capacity, head_dim;
    int64_t merged;  // so many of a span's last keys stand, in equal parts, for all from there to the capacity
} Cache;

// `count` consecutive rows that belong to one slot, whose positions so far are [0, end). The first `sinks`
// of those keep their place and stay in view while the rest of the ring rolls.
typedef struct {
    int64_t slot, count, end, sinks;
    int64_t offset;  // a sole row's key is kept so many positions further on
} Span;

typedef struct {
    float *x;  // [rows, (heads, kv_heads, kv_heads) * head_dim]: queries, keys, values
    int64_t x_stride, heads;
    const Span *spans;
    int64_t span_count;
    Cache cache;
    const float *rotation;  // [rows, 2 (cos, sin), head_dim / 2] or NULL; attend applies it to queries of sinks' keys
    float *out;             // attend: [rows, heads * head_dim]
    int64_t window;         // attend: how far back a query sees, itself included; 0 sees every position
} Attention;

// x + attention, + any cross-attention, + the feed-forward layers. Of each Linear only the constant fields count.
typedef struct {
    const Linear *qkv, *out, *up, *down, *cross_query, *cross_out;
    int64_t window;
    const float *head_norms;  // or NULL: epsilon, then the RMS norm's weights for a query's head and for a key's
} Block;

// Blocks of one shape, in turn. Each has a cache and any memory of its own.
typedef struct {
    const Block *blocks;
    int64_t count, heads;
    const float *x;  // [rows, dim]
    int64_t rows;
    float *out;  // [rows, dim]
    const Cache *const *caches;
    const Span *spans;
    int64_t span_count;
    const float *rotation, *to_sinks;
    const float *gains;            // [count, rows, dim] for `up`, or NULL
    const Cache *const *memories;  // or NULL
    const Span *memory_spans;
    float *queries;  // [count, rows, heads * head_dim]: the cross-attention's are left here
} Blocks;

typedef struct {
    const float *x;  // [streams, steps + (tap_count - 1) * dilation, channels]
    float *out;      // [streams, steps, channels]
    int64_t streams, steps;
    const float *taps, *bias, *alpha, *inverse;  // [tap_count, channels], and [channels]; the last two may be NULL
    int64_t channels, tap_count, dilation;       // channels are a multiple of 16
} Filter;

// A causal convolution, by a product or by a filter. Of either, only the constant fields count.
typedef struct {
    const Linear *product;
    const Filter *filter;
    int64_t tail_values, hop, outputs;  // a window holds a tail of the one before, and `hop` new values
    int64_t saves, adds;                // whether a residual is taken from its input, and added to its output
} Link;

// The next chunk of some streams, through links in turn.
typedef struct {
    const Link *links;
    int64_t count;
    const float *x;  // [streams, values]
    int64_t streams, values;
    float *tails;  // [streams, those of every link], `tail_stride` floats apart: what came before; brought up to date
    int64_t tail_stride;
    float *out;
} Chain;

// One instruction set's kernels. They return nonzero when out of memory.
struct Kernels {
    const char *name;
    int (*supported)(void);
    int (*linear)(const Linear *);
    int (*store)(const Attention *);
    int (*attend)(const Attention *);
    void (*elu)(const float *x, float *out, int64_t count);
    void (*filter)(const Filter *);
};

#if defined(__x86_64__) && defined(__linux__) && __GNUC__ >= 12  // so the assembler is new enough too
#define HAS_AMX
#define HAS_AVX_VNNI
extern const Kernels amx_kernels, avx512_kernels, avxvnni_kernels, avx512bw_kernels, avx2_kernels;
#define ALL_KERNELS {&amx_kernels, &avx512_kernels, &avxvnni_kernels, &avx512bw_kernels, &avx2_kernels}
#elif defined(__x86_64__) && defined(__linux__) && (__GNUC__ >= 11 || __clang_major__ >= 12)
#define HAS_AMX
extern const Kernels amx_kernels, avx512_kernels, avx512bw_kernels, avx2_kernels;
#define ALL_KERNELS {&amx_kernels, &avx512_kernels, &avx512bw_kernels, &avx2_kernels}
#elif defined(__x86_64__)
extern const Kernels avx512_kernels, avx512bw_kernels, avx2_kernels;
#define ALL_KERNELS {&avx512_kernels, &avx512bw_kernels, &avx2_kernels}
#elif defined(__aarch64__)
extern const Kernels neon_kernels;
#define ALL_KERNELS {&neon_kernels}
#else
#error "the kernels cover x86-64 and AArch64"
#endif

// layers.c
extern const Kernels *chosen;
extern _Atomic long long read_bytes, operations;  // for the benchmarks
int run_linear(const Linear *op);
int run_attend(const Attention *op);
int run_blocks(const Blocks *op);

// chain.c
int run_chain(const Chain *op);

// signs.c
extern float mixing_signs[MIXED_INPUTS];

// pool.c
void pool_set_threads(int threads);
int pool_threads(void);
void pool_run(void (*task)(const void *job, int64_t index), const void *job, int64_t count);
enum { KERNEL_SCRATCH, LAYER_SCRATCH, TASK_SCRATCH, SCRATCHES };
void *thread_scratch(int kind, size_t bytes);

static inline int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

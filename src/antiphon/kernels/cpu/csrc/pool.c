// The kernels' threads. Each is dealt a run of neighbouring tasks, so that what one task fetches ahead serves the next,
// and a signal stays in one core's cache from layer to layer. Whoever has finished takes from the end of the others' runs.
// There is no barrier, so a helper that has lost its core to the server or to a voice delays nothing that it has not
// started. OpenMP would wait for it on every call.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "kernels.h"

#define SPIN_NS 200000  // bridges the Python between two kernels of a step; an idle engine sleeps
#define MAX_THREADS 256

static struct {
    struct {
        _Alignas(64) atomic_ullong tasks;  // the first that is unclaimed, and in the high half the end
    } runs[MAX_THREADS];
    _Alignas(64) atomic_llong unfinished;
    _Alignas(64) atomic_int sleepers, threads;
    int helpers;
    void (*task)(const void *, int64_t);
    const void *job;
    pthread_mutex_t in_use, sleep_lock;
    pthread_cond_t wake;
} pool = {
    .threads = 1,
    .in_use = PTHREAD_MUTEX_INITIALIZER,
    .sleep_lock = PTHREAD_MUTEX_INITIALIZER,
    .wake = PTHREAD_COND_INITIALIZER,
};
static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t scratch_keys[SCRATCHES];

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#else
    __asm__ volatile("yield");
#endif
}

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int is_empty(unsigned long long run) { return (uint32_t)run == run >> 32; }

// The job is read only after a claim, which keeps it from being replaced.
static void work(int own) {
    const int threads = pool_threads();
    for (int offset = 0; offset < threads; offset++) {
        atomic_ullong *run = &pool.runs[(own + offset) % threads].tasks;
        int64_t done = 0;
        for (unsigned long long left = atomic_load(run); !is_empty(left);) {
            if (!atomic_compare_exchange_weak(run, &left, offset ? left - (1ull << 32) : left + 1)) continue;
            pool.task(pool.job, offset ? (left >> 32) - 1 : (uint32_t)left);
            done++, left = atomic_load(run);
        }
        if (done) atomic_fetch_sub(&pool.unfinished, done);
    }
}

static int wanted(intptr_t number) { return !is_empty(atomic_load(&pool.runs[number].tasks)); }

static void *helper(void *argument) {
    intptr_t number = (intptr_t)argument;
    for (;;) {
        int64_t give_up = now_ns() + SPIN_NS;
        for (unsigned spins = 1; !wanted(number); spins++) {
            relax();
            if (spins % 64) continue;
            sched_yield();  // to the front end or a voice, if one waits for this core
            if (now_ns() < give_up) continue;
            pthread_mutex_lock(&pool.sleep_lock);
            atomic_fetch_add(&pool.sleepers, 1);
            if (!wanted(number)) pthread_cond_wait(&pool.wake, &pool.sleep_lock);
            atomic_fetch_sub(&pool.sleepers, 1);
            pthread_mutex_unlock(&pool.sleep_lock);
            if (number < atomic_load(&pool.threads)) give_up = now_ns() + SPIN_NS;
        }
        work(number);
    }
    return NULL;
}

static void forget_helpers(void) {  // a forked child has none of them
    pool.helpers = 0;
    atomic_store(&pool.sleepers, 0);
    for (int number = 0; number < MAX_THREADS; number++) atomic_store(&pool.runs[number].tasks, 0);
    pthread_mutex_init(&pool.in_use, NULL);
    pthread_mutex_init(&pool.sleep_lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

static void initialise(void) {
    for (int kind = 0; kind < SCRATCHES; kind++) pthread_key_create(scratch_keys + kind, free);
    pthread_atfork(NULL, NULL, forget_helpers);
}

void pool_set_threads(int threads) {
    pthread_mutex_lock(&pool.in_use);  // a job keeps the number that it was dealt to
    atomic_store(&pool.threads, max64(1, min64(threads, MAX_THREADS)));
    pthread_mutex_unlock(&pool.in_use);
}

int pool_threads(void) { return atomic_load(&pool.threads); }

void pool_run(void (*task)(const void *, int64_t), const void *job, int64_t count) {
    if (count < 2 || pool_threads() < 2 || pthread_mutex_trylock(&pool.in_use)) {
        for (int64_t index = 0; index < count; index++) task(job, index);
        return;
    }
    pthread_once(&once, initialise);
    for (pthread_t thread; pool.helpers + 1 < pool_threads(); pool.helpers++) {
        if (pthread_create(&thread, NULL, helper, (void *)(intptr_t)(pool.helpers + 1))) break;
        pthread_detach(thread);
    }
    pool.task = task, pool.job = job;
    atomic_store(&pool.unfinished, count);
    for (int64_t threads = pool_threads(), n = 0; n < threads; n++) {
        const uint64_t first = ceil_div(count * n, threads), end = ceil_div(count * (n + 1), threads);
        if (first < end) atomic_store_explicit(&pool.runs[n].tasks, first | end << 32, memory_order_release);
    }
    atomic_thread_fence(memory_order_seq_cst);  // a helper that goes to sleep now sees its run, or is seen
    if (atomic_load(&pool.sleepers)) {
        pthread_mutex_lock(&pool.sleep_lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.sleep_lock);
    }
    work(0);
    for (unsigned spins = 1; atomic_load(&pool.unfinished); spins++) spins < 2048 ? relax() : (void)sched_yield();
    pthread_mutex_unlock(&pool.in_use);
}

// At least `bytes`, aligned to 64, valid until the calling thread asks for that kind again.
void *thread_scratch(int kind, size_t bytes) {
    pthread_once(&once, initialise);
    size_t *block = pthread_getspecific(scratch_keys[kind]);
    if (!block || *block < bytes) {
        free(block);
        if (posix_memalign((void **)&block, 64, bytes + 64)) block = NULL;
        pthread_setspecific(scratch_keys[kind], block);
        if (!block) return NULL;
        *block = bytes;
    }
    return (char *)block + 64;
}

// The kernels' threads. Tasks are claimed one by one and there is no barrier, so a helper that has lost its core to
// the server or to a voice delays nothing that it has not started. OpenMP would wait for it on every call.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "kernels.h"

#define SPIN_NS 200000  // bridges the Python between two kernels of a step; an idle engine sleeps

static struct {
    _Alignas(64) atomic_llong unclaimed;
    _Alignas(64) atomic_llong unfinished;
    _Alignas(64) atomic_int sleepers, threads;
    int helpers;
    void (*task)(const void *, int64_t);
    const void *job;
    int64_t count;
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

// The job is read only after a claim, which keeps it from being replaced.
static void work(void) {
    long long left = atomic_load(&pool.unclaimed);
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&pool.unclaimed, &left, left - 1)) continue;
        pool.task(pool.job, pool.count - left);
        atomic_fetch_sub(&pool.unfinished, 1);
        left = atomic_load(&pool.unclaimed);
    }
}

static int wanted(intptr_t number) { return atomic_load(&pool.unclaimed) > 0 && number < atomic_load(&pool.threads); }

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
        work();
    }
    return NULL;
}

static void forget_helpers(void) {  // a forked child has none of them
    pool.helpers = 0;
    atomic_store(&pool.sleepers, 0);
    atomic_store(&pool.unclaimed, 0);
    pthread_mutex_init(&pool.in_use, NULL);
    pthread_mutex_init(&pool.sleep_lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

static void initialise(void) {
    for (int kind = 0; kind < SCRATCHES; kind++) pthread_key_create(scratch_keys + kind, free);
    pthread_atfork(NULL, NULL, forget_helpers);
}

void pool_set_threads(int threads) { atomic_store(&pool.threads, threads < 1 ? 1 : threads); }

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
    pool.task = task, pool.job = job, pool.count = count;
    atomic_store(&pool.unfinished, count);
    atomic_store(&pool.unclaimed, count);
    if (atomic_load(&pool.sleepers)) {
        pthread_mutex_lock(&pool.sleep_lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.sleep_lock);
    }
    work();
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

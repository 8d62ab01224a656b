/* Plans on a CPU follow OpenMP's settings, and give the same bits wherever they are called from. */
#include "core/trial.h"
#include "support/testing.h"

#include <dirent.h>
#include <kiln/conv.h>
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PLANNED = 5, CALLERS = 3, STACK_BYTES = 512 << 10 };

static kiln_device *cpu;

static int setup(void **state) {
    (void)state;
    omp_set_num_threads(PLANNED);
    return kiln_device_open("cpu", &cpu) != KILN_OK;
}

static int teardown(void **state) {
    (void)state;
    kiln_device_close(cpu);
    return 0;
}

/* One call with buffers of its own, which always start with the same contents. */
typedef struct {
    const kiln_plan *plan;
    trial trial;
    int threads; /* what the caller asks of OpenMP */
    int started; /* the threads that the call added to the process */
    kiln_status status;
} caller;

static void caller_open(caller *c, const kiln_plan *plan, int threads) {
    *c = (caller){plan, .threads = threads};
    assert_ok(trial_open(&c->trial, plan->problem, NULL, kiln_plan_workspace(plan), 1, true));
}

static void *call_plan(void *context) {
    caller *c = context;
    omp_set_num_threads(c->threads);
    c->status = trial_run(&c->trial, c->plan);
    return NULL;
}

/* Closes the callers. */
static void assert_same_bits(const caller *first, caller *others, const char *how) {
    const problem *p = first->plan->problem;
    for (caller *c = others; c < others + CALLERS; c++) {
        assert_ok(c->status);
        for (int i = 0; i < p->operand_count; i++) {
            const trial_buffer *want = &first->trial.buffers[i], *got = &c->trial.buffers[i];
            if (p->operands[i].role && memcmp(want->memory, got->memory, want->bytes) != 0)
                fail_msg("%s, %s: %s has other bits", kiln_plan_describe(c->plan), how, p->operands[i].name);
        }
        trial_close(&c->trial);
    }
}

static void start_thread(pthread_t *thread, void *(*work)(void *), caller *c) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    assert_int_equal(pthread_create(thread, &attributes, work, c), 0);
    pthread_attr_destroy(&attributes);
}

static void check_callers(const kiln_plan *plan) {
    caller first, others[CALLERS];
    caller_open(&first, plan, PLANNED);
    call_plan(&first);
    assert_ok(first.status);

    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) caller_open(&others[i], plan, i * i + 2);
    for (int i = 0; i < CALLERS; i++) start_thread(&threads[i], call_plan, &others[i]);
    for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
    assert_same_bits(&first, others, "from several threads");

    for (int levels = 1; levels <= 2; levels++) {
        for (int i = 0; i < CALLERS; i++) caller_open(&others[i], plan, 2 + i);
        omp_set_max_active_levels(levels);
#pragma omp parallel for num_threads(CALLERS)
        for (int i = 0; i < CALLERS; i++) call_plan(&others[i]);
        assert_same_bits(&first, others, levels == 1 ? "inside a parallel region" : "in nested regions");
    }
    omp_set_max_active_levels(1);
    trial_close(&first.trial);
}

/* Frees the problem. */
static void each_plan(problem *p, int most, void (*check)(const kiln_plan *plan)) {
    candidate_list list;
    assert_ok(candidates_propose(p, NULL, &list));
    for (int i = 0; i < list.count && i < most; i++) {
        kiln_plan *plan;
        assert_ok(plan_build(p, &list.items[i], &plan));
        check(plan);
        kiln_plan_destroy(plan);
    }
    free(list.items);
    free(p);
}

/* Every candidate of a dense and of a depthwise layer, which have work for all threads. */
static void each_convolution(void (*check)(const kiln_plan *plan)) {
    for (int i = 0; i < 6; i++) {
        i64 groups = i % 2 ? 32 : 1;
        kiln_conv conv = {sizeof conv, KILN_CONV_FORWARD + (u32)i / 2, KILN_DENSE(KILN_F32, 2, 32, 24, 24),
                          KILN_DENSE(KILN_F32, 32, 32 / groups, 3, 3), .groups = groups};
        assert_ok(kiln_conv_output(&conv, &conv.y));
        problem *p;
        assert_ok(problem_create(cpu, &conv, &(kiln_plan_options){0}, &p));
        each_plan(p, INT32_MAX, check);
    }
}

static void bits_do_not_depend_on_the_caller(void **state) {
    (void)state;
    each_convolution(check_callers);
    for (const family *const *f = families; *f; f++) {
        for (u64 seed = 0; seed < 4; seed++) {
            problem *p;
            assert_ok(problem_sample(cpu, *f, seed, &p));
            each_plan(p, 1, check_callers);
        }
    }
}

/* Threads get rising numbers, and those of earlier teams may still be ending, so only later ones than this count. */
static int threads_after(long id) {
    DIR *tasks = opendir("/proc/self/task");
    int count = 0;
    for (struct dirent *e; tasks && (e = readdir(tasks));) count += strtol(e->d_name, NULL, 10) > id;
    if (tasks) closedir(tasks);
    return count;
}

/* A new thread has no team yet, and keeps the one that it starts. */
static void *count_team(void *context) {
    caller *c = context;
    int before = threads_after(gettid());
    call_plan(c);
    c->started = threads_after(gettid()) - before;
    return NULL;
}

static void check_team(const kiln_plan *plan) {
    for (int threads = 1; threads <= 9; threads += threads) {
        caller c;
        pthread_t thread;
        caller_open(&c, plan, threads);
        start_thread(&thread, count_team, &c);
        pthread_join(thread, NULL);
        assert_ok(c.status);
        if (c.started >= min_of(threads, PLANNED))
            fail_msg("%s started %d more threads when it had %d", kiln_plan_describe(plan), c.started, threads);
        trial_close(&c.trial);
    }
}

static void a_call_has_no_more_threads_than_openmp_allows(void **state) {
    (void)state;
    each_convolution(check_team);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bits_do_not_depend_on_the_caller),
                                       cmocka_unit_test(a_call_has_no_more_threads_than_openmp_allows)};
    return cmocka_run_group_tests(tests, setup, teardown);
}

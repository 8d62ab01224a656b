/* On the best device: neither earlier runs, another stream, the caller's CUDA context nor a fork disturbs a call. */
#include "core/trial.h"
#include "support/notation.h"
#include "support/testing.h"

#include <dlfcn.h>
#include <omp.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
enum { RUNS = 4 };
#else
enum { RUNS = 100 };
#endif
enum { STREAMS = 2, MOST_SOLVERS = 256 };

static kiln_device *device;
static void *streams[STREAMS];
static bool reached[MOST_SOLVERS];

static int set_up(void **state) {
    (void)state;
    omp_set_num_threads(3);
    return kiln_device_open(NULL, &device) || kiln_stream_create(device, KILN_STREAM_INDEPENDENT, 0, &streams[0]) ||
           kiln_stream_create(device, KILN_STREAM_INDEPENDENT, 0, &streams[1]);
}

static int tear_down(void **state) {
    (void)state;
    for (int i = 0; i < STREAMS; i++) kiln_stream_destroy(device, streams[i]);
    kiln_device_close(device);
    return 0;
}

/* ---- The same bits ---- */

static void start(const trial *t, const kiln_plan *plan, void *stream) {
    for (int i = 0; i < t->problem->operand_count; i++)
        if (t->problem->operands[i].role == UPDATED)
            assert_ok(kiln_copy_async(device, t->buffers[i].memory, t->buffers[i].image, t->buffers[i].bytes, stream));
    call c = t->call;
    c.stream = stream;
    assert_ok(plan_run(plan, &c));
}

static void fetch_outputs(const trial *t, void *stream, text *bytes) {
    bytes->length = 0;
    for (int i = 0; i < t->problem->operand_count; i++) {
        const trial_buffer *b = &t->buffers[i];
        if (t->problem->operands[i].role < OUTPUT) continue;
        text_append(bytes, b->image, b->bytes);
        assert_ok(kiln_copy(device, bytes->chars + bytes->length - b->bytes, b->memory, b->bytes, stream));
    }
}

/* The first run is alone. The others come two at a time, on two streams and two sets of buffers. */
static void repeat(const kiln_plan *plan) {
    trial trials[STREAMS];
    text first = {0}, later = {0};
    u64 seed = 0;
    for (int s = 0; s < STREAMS; s++) {
        assert_ok(trial_open(&trials[s], plan->problem, NULL, kiln_plan_workspace(plan), seed, true));
        trials[s].call.beta = 0;
    }
    start(&trials[0], plan, streams[0]);
    fetch_outputs(&trials[0], streams[0], &first);
    for (int run = 0; run < RUNS; run += STREAMS) {
        for (int s = 0; s < STREAMS; s++) start(&trials[s], plan, streams[s]);
        for (int s = 0; s < STREAMS; s++) {
            fetch_outputs(&trials[s], streams[s], &later);
            if (!first.chars || !later.chars || memcmp(first.chars, later.chars, first.length) != 0)
                fail_msg("%s has other bits on run %d", kiln_plan_describe(plan), run + s);
        }
    }
    for (int s = 0; s < STREAMS; s++) trial_close(&trials[s]);
    text_free(&first), text_free(&later);
}

/* Takes the best candidate of each solver that has not been reached, and with `also_best` the best of all. */
static void repeat_solvers(problem *p, bool also_best) {
    candidate_list list = {0};
    p->flags &= ~(u64)(KILN_ALLOW_ANY_ORDER | KILN_PACKED_WEIGHTS);
    if (!problem_is_empty(p)) assert_ok(candidates_propose(p, NULL, &list));
    for (int i = 0; i < list.count; i++) {
        int place = 0;
        while (solvers[place] != list.items[i].solver) place++;
        kiln_plan *plan;
        if ((reached[place] && (i || !also_best)) || plan_build(p, &list.items[i], &plan)) continue;
        repeat(plan);
        kiln_plan_destroy(plan);
        reached[place] = true;
    }
    free(list.items), free(p);
}

static void every_solver_repeats_its_bits_on_two_streams(void **state) {
    (void)state;
    int count;
    problem *p;
    problem_line *lines = lines_read("passes.txt", &count);
    for (int i = 0; i < count; i++) {
        i64 n = line_rows_below(&lines[i], device, KILN_F16, device->kind == DEVICE_GPU ? 1 << 20 : 1 << 17);
        description d = line_describe(&lines[i], KILN_F16, n);
        assert_ok(problem_create(device, &d, &(kiln_plan_options){0}, &p));
        repeat_solvers(p, true);
    }
    free(lines);
    for (int i = 0; solvers[i]; i++) {
        for (int seed = 0; solvers[i]->kind == device->kind && !reached[i] && seed < 500; seed++) {
            assert_ok(problem_sample(device, solvers[i]->family, (u64)seed, &p));
            repeat_solvers(p, false);
        }
        if (solvers[i]->kind == device->kind && !reached[i])
            print_message("%s is not for this device\n", solvers[i]->name);
    }
}

/* ---- Contexts and forks ---- */

/* Large enough for a team of threads. */
static kiln_status verify_on(kiln_device *on, kiln_effort effort) {
    description d = line_describe(&(problem_line){"", "activation.0 x=[300000] y=x function.mode=3"}, KILN_F32, 0);
    kiln_plan *plan;
    TRY(kiln_plan_create(on, &d, &(kiln_plan_options){8, effort}, &plan));
    kiln_status status = kiln_verify(plan, 0, &(kiln_report){.size = sizeof(kiln_report)});
    kiln_plan_destroy(plan);
    return status;
}

static void the_current_cuda_context_stays(void **state) {
    (void)state;
    if (strncmp(device->name, "cuda", 4) != 0) skip();
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *mine = NULL, *current;
    int (*get)(void **) = dlsym(driver, "cuCtxGetCurrent"), (*destroy)(void *) = dlsym(driver, "cuCtxDestroy_v2");
    int (*create)(void **, unsigned, int) = dlsym(driver, "cuCtxCreate_v2");
    for (int own = 0; own < 2; own++) {
        kiln_device *other;
        if (own) assert_int_equal(create(&mine, 0, 0), 0);
        assert_ok(kiln_device_open(device->name, &other));
        assert_ok(verify_on(other, KILN_MEASURE));
        assert_int_equal(kiln_alloc(other, (size_t)1 << 50, &(void *){0}), KILN_OUT_OF_MEMORY);
        assert_ok(kiln_device_query(other, &(kiln_device_state){.size = sizeof(kiln_device_state)}));
        kiln_device_close(other);
        assert_int_equal(get(&current), 0);
        assert_ptr_equal(current, mine);
    }
    destroy(mine);
}

static int child_status(kiln_device *cpu) {
    alarm(60);
    if (verify_on(cpu, KILN_ESTIMATE)) return 1;
    if (device->kind == DEVICE_CPU) return 0;
    kiln_device *again;
    if (!verify_on(device, KILN_ESTIMATE) || !strstr(kiln_last_error(), "forked")) return 2;
    return kiln_device_open(device->name, &again) && strstr(kiln_last_error(), "forked") ? 0 : 3;
}

static void a_forked_child_has_the_cpu_and_is_told_why_not_the_gpu(void **state) {
    (void)state;
    kiln_device *cpu;
    assert_ok(kiln_device_open("cpu", &cpu));
    assert_ok(verify_on(cpu, KILN_ESTIMATE));
    pid_t child = fork();
    if (!child) {
        int status = child_status(cpu);
        if (status) print_error("%s\n", kiln_last_error());
        _exit(status);
    }
    int ended;
    waitpid(child, &ended, 0);
    assert_int_equal(ended, 0);
    assert_ok(verify_on(cpu, KILN_ESTIMATE));
    assert_ok(verify_on(device, KILN_ESTIMATE));
    kiln_device_close(cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_current_cuda_context_stays),
                                       cmocka_unit_test(a_forked_child_has_the_cpu_and_is_told_why_not_the_gpu),
                                       cmocka_unit_test(every_solver_repeats_its_bits_on_two_streams)};
    return cmocka_run_group_tests(tests, set_up, tear_down);
}

/* Running out of memory at each point in turn, and not gathering it over time. These devices use the heap. */
#include "core/trial.h"
#include "heap.h"
#include "support/hollow.h"
#include "support/notation.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
enum { PLANS = 2000 };
#else
enum { PLANS = 100000 };
#endif

typedef kiln_status (*work)(kiln_device *device, const description *d);

static kiln_device *open_cpu(void) {
    kiln_device *device;
    assert_ok(kiln_device_open("cpu", &device));
    return device;
}

/* Some allocations can be done without, such as for a record, so a call may also succeed. */
static void starve(kiln_device *(*open)(void), work attempt, const description *d, const char *name) {
    long blocks = heap.blocks, refusals = 0;
    for (long place = 1, left = 0; !left; place++) {
        kiln_device *device = open();
        if (!device) skip();
        set_last_error("%s", "");
        heap.countdown = place;
        kiln_status status = attempt(device, d);
        left = atomic_exchange(&heap.countdown, 0);
        if (status && (left || status != KILN_OUT_OF_MEMORY || !*kiln_last_error()))
            fail_msg("%s gave %d at allocation %ld: %s", name, status, place, kiln_last_error());
        if (status) assert_ok(attempt(device, d));
        refusals += status != KILN_OK;
        kiln_device_close(device);
        if (heap.blocks != blocks) fail_msg("%s leaks if allocation %ld fails", name, place);
    }
    assert_true(refusals > 0);
}

static kiln_status plan_and_check(kiln_device *device, const description *d) {
    kiln_plan *plan;
    TRY(kiln_plan_create(device, d, NULL, &plan));
    kiln_status status = plan->problem->device->kind == DEVICE_CPU ? kiln_verify(plan, 0, NULL) : KILN_OK;
    kiln_plan_destroy(plan);
    return status;
}

static void starve_every_pass(kiln_device *(*open)(void)) {
    int count;
    problem_line *lines = lines_read("passes.txt", &count);
    for (int i = 0; i < count; i++) {
        description d = line_describe(&lines[i], KILN_F16, 2);
        starve(open, plan_and_check, &d, lines[i].name);
    }
    free(lines);
}

static void every_pass_survives_on_a_cpu(void **state) {
    (void)state;
    starve_every_pass(open_cpu);
}

static void every_pass_survives_on_a_gpu(void **state) {
    (void)state;
    starve_every_pass(hollow_gpu_open);
}

static kiln_status measure_and_pack(kiln_device *device, const description *d) {
    kiln_plan_options options = {sizeof options, KILN_MEASURE, KILN_PACKED_WEIGHTS};
    kiln_plan *plan;
    TRY(kiln_cache_clear(device, KILN_CACHE_TUNING));
    TRY(kiln_plan_create(device, d, &options, &plan));
    kiln_status status = kiln_time(plan, &(kiln_report){.size = sizeof(kiln_report)});
    kiln_plan_destroy(plan);
    return status ? status : kiln_find(device, d, &options, &(kiln_choice){0}, 1, &(size_t){0});
}

static kiln_device *open_caching_gpu(void) {
    kiln_device *device = hollow_gpu_open();
    if (device) snprintf(device->cache_dir, sizeof device->cache_dir, "%s", scratch_path(".").chars);
    return device;
}

static void measuring_packing_and_caching_survive(void **state) {
    (void)state;
    description d = line_describe(&(problem_line){"", "conv.0 x=[1,2,3,3] w=[2,2,1,1]"}, KILN_F32, 0);
    starve(open_cpu, measure_and_pack, &d, "measuring");
    starve(open_caching_gpu, plan_and_check, &d, "caching");
}

static kiln_status use_runtime(kiln_device *unused, const description *d) {
    (void)unused, (void)d;
    kiln_device *device;
    void *stream = NULL, *event = NULL, *memory = NULL;
    TRY(kiln_device_open("cpu", &device));
    kiln_status status = kiln_stream_create(device, 0, 0, &stream);
    if (!status) status = kiln_event_create(device, &event);
    if (!status) status = kiln_host_alloc(device, 1, &memory);
    kiln_host_free(device, memory), kiln_event_destroy(device, event), kiln_stream_destroy(device, stream);
    kiln_device_close(device);
    return status;
}

static void devices_streams_and_events_survive(void **state) {
    (void)state;
    starve(open_cpu, use_runtime, NULL, "the runtime");
}

/* Each plan has a shape that none before it had. */
static long growth_over(kiln_device *device, int plans) {
    int count;
    problem_line *lines = lines_read("passes.txt", &count);
    long before = heap.bytes;
    for (int i = 0; i < plans; i++) {
        description d = line_describe(&lines[i % count], KILN_F16, 2 + i / count);
        kiln_plan *plan;
        assert_ok(kiln_plan_create(device, &d, NULL, &plan));
        kiln_plan_destroy(plan);
    }
    long growth = heap.bytes - before;
    free(lines);
    kiln_device_close(device);
    return growth;
}

static void plans_that_come_and_go_leave_memory_flat(void **state) {
    (void)state;
    assert_int_equal(growth_over(open_cpu(), PLANS), 0);
    kiln_device *gpu = hollow_gpu_open();
    if (gpu) assert_in_range(growth_over(gpu, PLANS / 10), 0, 1 << 20); /* a device keeps a note of each kernel */
}

static void plan_at_any_size(kiln_device *device, const problem_line *line) {
    for (i64 n = 10; n < INT64_MAX / 10; n *= 10) {
        description d = line_describe(line, KILN_F16, n);
        kiln_plan *plan;
        kiln_status status = kiln_plan_create(device, &d, NULL, &plan);
        bool past_a_limit = status == KILN_UNSUPPORTED || status == KILN_BAD_ARGUMENT;
        if (status ? n <= 1e6 || !past_a_limit : n > MAX_ELEMENTS)
            fail_msg("%s with N = %.0e gave %d: %s", line->name, (double)n, status, kiln_last_error());
        if (!status && (double)kiln_plan_workspace(plan) > 32 * problem_bytes(plan->problem) + 64e6)
            fail_msg("%s with N = %.0e wants %zu bytes", line->name, (double)n, kiln_plan_workspace(plan));
        kiln_plan_destroy(plan);
    }
}

/* The host's memory must not grow with the size at all, and the workspace only in proportion. */
static void any_size_is_planned_or_refused_in_little_memory(void **state) {
    (void)state;
    kiln_device *cpu = open_cpu(), *gpu = hollow_gpu_open();
    int count;
    problem_line *lines = lines_read("passes.txt", &count);
    heap.cap = heap.bytes + (8 << 20);
    for (int i = 0; i < count; i++) {
        plan_at_any_size(cpu, &lines[i]);
        if (gpu) plan_at_any_size(gpu, &lines[i]);
    }
    heap.cap = 0;
    free(lines);
    kiln_device_close(cpu), kiln_device_close(gpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(every_pass_survives_on_a_cpu),
        scratch_test(every_pass_survives_on_a_gpu),
        scratch_test(measuring_packing_and_caching_survive),
        scratch_test(devices_streams_and_events_survive),
        scratch_test(plans_that_come_and_go_leave_memory_flat),
        scratch_test(any_size_is_planned_or_refused_in_little_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

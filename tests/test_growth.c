/* Structs that start with their size, as programs built against an older or a newer header pass them. */
#include "support/mock.h"
#include "support/rig.h"
#include "support/testing.h"

#include <stdlib.h>

const family *const families[] = {&conv_family, NULL};
const solver *const solvers[] = {&mock_gemm, NULL};

/* The first `size` bytes of a struct, in a block that the address sanitizer watches the end of. */
static void *cut_short(const void *whole, u32 size) {
    u32 *part = memcpy(malloc(size), whole, size);
    *part = size;
    return part;
}

static void shorter_structs_mean_zeros(void **state) {
    (void)state;
    kiln_device *device = mock_open();
    rig r = rig_open(device, small_conv(KILN_CONV_FORWARD), 0, NULL);
    float *want = rig_run(&r);

    kiln_conv conv = r.conv;
    conv.function.mode = KILN_RELU;
    kiln_plan_options options = {.choice = "no such solver"};
    r.args.packed_w = (const kiln_packed *)&r;
    void *old_conv = cut_short(&conv, offsetof(kiln_conv, bias));
    void *old_options = cut_short(&options, offsetof(kiln_plan_options, choice));
    void *old_args = cut_short(&r.args, offsetof(kiln_conv_args, bias));
    kiln_plan *plan;
    memset(r.args.y, 0, kiln_tensor_bytes(&conv.y));
    assert_ok(kiln_plan_create(device, old_conv, old_options, &plan));
    assert_ok(kiln_execute(plan, old_args, NULL));
    assert_memory_equal(r.args.y, want, kiln_tensor_bytes(&conv.y));

    free(want), free(old_conv), free(old_options), free(old_args);
    kiln_plan_destroy(plan);
    rig_close(&r);
    kiln_device_close(device);
}

static void longer_structs_work_until_they_set_something_new(void **state) {
    (void)state;
    kiln_device *device = mock_open();
    rig r = rig_open(device, small_conv(KILN_CONV_FORWARD), 0, NULL);
    struct {
        kiln_conv known;
        u64 new_field;
    } conv = {r.conv};
    struct {
        kiln_conv_args known;
        u64 new_field;
    } args = {r.args};
    conv.known.size = sizeof conv, args.known.size = sizeof args;
    kiln_plan *plan, *refused;
    assert_ok(kiln_plan_create(device, &conv, NULL, &plan));
    assert_ok(kiln_execute(plan, &args, NULL));
    conv.new_field = args.new_field = 1;
    assert_refused(kiln_plan_create(device, &conv, NULL, &refused), KILN_UNSUPPORTED, "knows only the first");
    assert_refused(kiln_execute(plan, &args, NULL), KILN_UNSUPPORTED, "knows only the first");
    assert_int_equal(mock.runs, 1);
    kiln_plan_destroy(plan);
    rig_close(&r);
    kiln_device_close(device);
}

static void results_fill_as_much_as_the_caller_has(void **state) {
    (void)state;
    kiln_device *device = mock_open();
    struct {
        kiln_device_info known;
        u64 new_field;
    } info = {{.size = offsetof(kiln_device_info, model), .model = "mine"}, 7};
    assert_ok(kiln_device_describe(device, &info.known));
    assert_string_equal(info.known.name, "mock:0");
    assert_string_equal(info.known.model, "mine");
    info.known.size = sizeof info;
    assert_ok(kiln_device_describe(device, &info.known));
    assert_string_equal(info.known.model, "Mock GPU");
    assert_int_equal(info.known.size, sizeof info);
    assert_int_equal(info.new_field, 0);
    kiln_device_close(device);
}

static void a_size_that_was_never_set_is_refused(void **state) {
    (void)state;
    kiln_device *device = mock_open();
    kiln_conv conv = small_conv(KILN_CONV_FORWARD);
    kiln_plan *plan;
    assert_refused(kiln_plan_create(device, &conv, &(kiln_plan_options){0}, &plan), KILN_BAD_ARGUMENT, "size is 0");
    assert_refused(kiln_device_describe(device, &(kiln_device_info){0}), KILN_BAD_ARGUMENT, "size is 0");
    conv.size = 0xcdcdcdcc;
    assert_refused(kiln_plan_create(device, &conv, NULL, &plan), KILN_BAD_ARGUMENT, "size is 3452816844");
    kiln_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shorter_structs_mean_zeros),
        cmocka_unit_test(longer_structs_work_until_they_set_something_new),
        cmocka_unit_test(results_fill_as_much_as_the_caller_has),
        cmocka_unit_test(a_size_that_was_never_set_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "support/arrays.h"

#include "core/number.h"
#include "support/devices.h"
#include "support/testing.h"
#include <math.h>
#include <stdlib.h>

enum { MOST_ARRAYS = 2048 };

kiln_device *arrays_device;
static void *arrays[MOST_ARRAYS];
static int array_count;

int arrays_setup(void **state) {
    (void)state;
    return test_device_open(getenv("KILN_DEVICE"), &arrays_device);
}

int arrays_teardown(void **state) {
    (void)state;
    while (array_count) kiln_free(arrays_device, arrays[--array_count]);
    kiln_device_close(arrays_device);
    return 0;
}

static void *array_with_step(u32 type, const double *values, i64 step, i64 count) {
    size_t bytes = (size_t)(count * type_bytes(type));
    void *host = malloc(bytes + 1);
    for (i64 i = 0; i < count; i++) number_store(type, host, i, values[i * step]);
    assert_true(array_count < MOST_ARRAYS);
    assert_ok(kiln_alloc(arrays_device, bytes, &arrays[array_count]));
    assert_ok(kiln_copy(arrays_device, arrays[array_count], host, bytes, NULL));
    free(host);
    return arrays[array_count++];
}

void *array_of(u32 type, const double *values, i64 count) { return array_with_step(type, values, 1, count); }
void *array_filled(u32 type, double value, i64 count) { return array_with_step(type, &value, 0, count); }

void array_read(u32 type, const void *array, double *values, i64 count) {
    size_t bytes = (size_t)(count * type_bytes(type));
    void *host = malloc(bytes + 1);
    assert_ok(kiln_copy(arrays_device, host, array, bytes, NULL));
    for (i64 i = 0; i < count; i++) values[i] = number_load(type, host, i);
    free(host);
}

void assert_array(u32 type, const void *array, const double *want, i64 count) {
    double *got = calloc((size_t)count + 1, sizeof *got);
    array_read(type, array, got, count);
    for (i64 i = 0; i < count; i++) {
        if (got[i] == want[i] || (isnan(got[i]) && isnan(want[i]))) continue;
        if (!isfinite(want[i]) || !(fabs(got[i] - want[i]) <= 2 * type_error_bound(type) * fabs(want[i])))
            fail_msg("element %d in %s is %.9g, but should be %.9g", (int)i, kiln_type_name(type), got[i], want[i]);
    }
    free(got);
}

kiln_status run_once(const void *description, void *args) {
    kiln_plan *plan;
    kiln_status status = kiln_plan_create(arrays_device, description, NULL, &plan);
    if (status) return status;
    size_t bytes = kiln_plan_workspace(plan);
    void *workspace = array_filled(KILN_I8, -1, (i64)bytes);
    memcpy((char *)args + offsetof(kiln_bias_args, workspace), &workspace, sizeof workspace);
    memcpy((char *)args + offsetof(kiln_bias_args, workspace_bytes), &bytes, sizeof bytes);
    status = kiln_execute(plan, args, NULL);
    kiln_plan_destroy(plan);
    return status;
}

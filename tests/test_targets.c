/* NVRTC takes every GPU solver's kernels, for each kind of NVIDIA GPU. */
#include "core/planner.h"
#include "support/devices.h"
#include "support/testing.h"

#include <stdlib.h>

enum { MOST_DRAWS = 500 };

/* Builds the solver's first candidate for the next random problem that it takes. False if it takes none. */
static bool build_next(kiln_device *device, const solver *s, u64 *seed) {
    bool built = false;
    for (int draw = 0; draw < MOST_DRAWS && !built; draw++) {
        problem *p;
        candidate_list list = {0};
        assert_ok(problem_sample(device, s->family, ++*seed, &p));
        built = !problem_is_empty(p) && !candidates_propose(p, s->name, &list);
        kiln_plan *plan = NULL;
        if (built) assert_ok(plan_build(p, &list.items[0], &plan));
        kiln_plan_destroy(plan);
        free(list.items);
        free(p);
    }
    return built;
}

static void compiles(void **state) {
    static u64 seed; /* each target gets other problems */
    kiln_device *device;
    kiln_status status = test_device_open(*state, &device);
    if (status == KILN_NO_DEVICE) skip();
    assert_ok(status);
    bool hopper = device->gpu.capability == 90; /* it has all that any solver needs */
    for (const solver *const *s = solvers; *s; s++)
        for (int i = 0; (*s)->kind == DEVICE_GPU && i < (hopper ? 2 : 1); i++)
            if (!build_next(device, *s, &seed) && hopper) fail_msg("%s took no problem", (*s)->name);
    kiln_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        {"sm_75", compiles, .initial_state = "sm:75"},
        {"sm_80", compiles, .initial_state = "sm:80"},
        {"sm_90a", compiles, .initial_state = "sm:90"},
        {"sm_120", compiles, .initial_state = "sm:120"},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

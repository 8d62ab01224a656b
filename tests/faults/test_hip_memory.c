/* The HIP stand-in with each allocation failing in turn. */
#include "heap.h"
#include "support/testing.h"

#include <hip/hip_runtime_api.h>

static void note_call(hipStream_t stream, hipError_t status, void *called) {
    (void)stream, (void)status;
    *(int *)called = 1;
}

static hipError_t make_everything(void) {
    void *memory = NULL, *pinned = NULL;
    hipStream_t stream = NULL;
    hipEvent_t event = NULL;
    int called = 0;
    hipError_t error = hipMalloc(&memory, 64);
    if (!error) error = hipHostMalloc(&pinned, 64, 0);
    if (!error) error = hipStreamCreate(&stream);
    if (!error) error = hipEventCreate(&event);
    if (!error) error = hipStreamAddCallback(stream, note_call, &called, 0);
    assert_int_equal(called, !error);
    if (event) hipEventDestroy(event);
    if (stream) hipStreamDestroy(stream);
    if (pinned) hipHostFree(pinned);
    if (memory) hipFree(memory);
    return error;
}

/* The first round opens the device, which stays open. */
static void each_call_fails_cleanly_and_then_works(void **state) {
    (void)state;
    long blocks = 0, place = 1;
    for (;; place++) {
        heap.countdown = place;
        hipError_t error = make_everything();
        if (atomic_exchange(&heap.countdown, 0)) break;
        assert_int_equal(error, hipErrorOutOfMemory);
        assert_int_equal(make_everything(), hipSuccess);
        if (place == 1) blocks = heap.blocks;
        assert_int_equal(heap.blocks, blocks);
    }
    assert_true(place > 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_call_fails_cleanly_and_then_works)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

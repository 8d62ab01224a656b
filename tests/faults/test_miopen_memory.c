/* The fuzzer's seeds, which are sound programs of MIOpen's calls, with each allocation failing in turn. */
#include "fuzz/script.h"
#include "heap.h"
#include "support/testing.h"

#include <glob.h>
#include <stdio.h>

/* Gives the blocks that stay, and tells whether the allocation at `place` was reached. */
static long run(const char *path, long place, bool *reached) {
    FILE *file = fopen(path, "r");
    long blocks = heap.blocks;
    heap.countdown = place;
    for (char line[256]; fgets(line, sizeof line, file);) {
        size_t length = strcspn(line, "\n");
        long before = heap.countdown;
        if (script_call(line, length)) continue;
        if (!before || heap.countdown) fail_msg("with allocation %ld failing, a later call fails: %s", place, line);
        if (!script_call(line, length)) fail_msg("after allocation %ld failed, it fails again: %s", place, line);
    }
    *reached = !atomic_exchange(&heap.countdown, 0);
    fclose(file);
    script_reset();
    return heap.blocks - blocks;
}

static void each_call_fails_cleanly_and_then_works(void **state) {
    (void)state;
    glob_t seeds;
    assert_int_equal(glob(TESTS_DIR "/fuzz/seeds/calls/*", 0, NULL, &seeds), 0);
    assert_ok(kiln_device_select("cpu"));
    script_reset();
    for (char **path = seeds.gl_pathv; *path; path++) {
        bool reached;
        run(*path, 0, &reached);
        long kept = run(*path, 0, &reached); /* MIOpen has no call that destroys an MHA descriptor */
        assert_in_range(kept, 0, 1);
        for (long place = 1; reached; place++)
            if (run(*path, place, &reached) != kept) fail_msg("%s leaks if allocation %ld fails", *path, place);
    }
    globfree(&seeds);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_call_fails_cleanly_and_then_works)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

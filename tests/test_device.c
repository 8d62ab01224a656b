/* Opening devices, their environment variables, and their memory. */
#include "core/base.h"
#include "support/testing.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    char name[32], isa[32], cache_dir[64];
} facts;

static facts facts_of(const char *name) {
    kiln_device *device;
    kiln_device_info info = {.size = sizeof info};
    assert_ok(kiln_device_open(name, &device));
    assert_ok(kiln_device_describe(device, &info));
    assert_true(info.units > 0 && info.memory_bytes > 0 && *info.model);
    facts f;
    snprintf(f.name, sizeof f.name, "%s", info.name);
    snprintf(f.isa, sizeof f.isa, "%s", info.isa);
    snprintf(f.cache_dir, sizeof f.cache_dir, "%s", info.cache_dir);
    kiln_device_close(device);
    return f;
}

static void memory_copies_in_every_direction(void **state) {
    (void)state;
    kiln_device *device;
    void *a = NULL, *b = NULL, *none = &a;
    char back[6] = "";
    assert_ok(kiln_device_open(NULL, &device));
    assert_ok(kiln_alloc(device, 6, &a) || kiln_alloc(device, 6, &b) || kiln_alloc(device, 0, &none));
    assert_null(none);
    assert_int_equal((uintptr_t)a % 16, 0);
    assert_ok(kiln_copy(device, a, "hello", 6, NULL) || kiln_copy(device, b, a, 6, NULL));
    assert_ok(kiln_copy(device, back, b, 6, NULL) || kiln_synchronize(device, NULL));
    assert_string_equal(back, "hello");
    assert_ok(kiln_copy(device, NULL, NULL, 0, NULL));
    assert_refused(kiln_copy(device, a, NULL, 6, NULL), KILN_BAD_ARGUMENT, "the source of 6 bytes is NULL");
    kiln_free(device, a), kiln_free(device, b), kiln_free(device, NULL);
    kiln_device_close(device);
}

static void names_are_checked(void **state) {
    (void)state;
    assert_string_equal(facts_of("cpu").name, "cpu");
    assert_string_equal(facts_of("cpu:0").name, "cpu");
    static const char *const bad[] = {"", "gpu", "CPU", "cpu:", "cpux", "cuda:-1", "cuda:0x", "cuda:99999999999", ":0"};
    kiln_device *device = (kiln_device *)&device;
    for (int i = 0; i < COUNT(bad); i++) assert_refused(kiln_device_open(bad[i], &device), KILN_BAD_ARGUMENT, bad[i]);
    assert_null(device);
    assert_refused(kiln_device_open("cpu:1", &device), KILN_NO_DEVICE, "cpu:1");
    assert_refused(kiln_device_open("cuda:999", &device), KILN_NO_DEVICE, "driver");
}

static void null_is_refused_or_accepted_as_documented(void **state) {
    (void)state;
    assert_refused(kiln_device_open("cpu", NULL), KILN_BAD_ARGUMENT, "NULL");
    assert_refused(kiln_device_describe(NULL, &(kiln_device_info){0}), KILN_BAD_ARGUMENT, "the device is NULL");
    assert_refused(kiln_alloc(NULL, 1, &(void *){0}), KILN_BAD_ARGUMENT, "the device is NULL");
    assert_refused(kiln_copy(NULL, NULL, NULL, 0, NULL), KILN_BAD_ARGUMENT, "the device is NULL");
    assert_refused(kiln_synchronize(NULL, NULL), KILN_BAD_ARGUMENT, "the device is NULL");
    kiln_device_close(NULL), kiln_plan_destroy(NULL), kiln_packed_destroy(NULL);
}

static void kiln_device_sets_only_the_default(void **state) {
    (void)state;
    kiln_device *device;
    setenv("KILN_DEVICE", "cpu", 1);
    assert_string_equal(facts_of(NULL).name, "cpu");
    setenv("KILN_DEVICE", "abacus", 1);
    assert_refused(kiln_device_open(NULL, &device), KILN_BAD_ARGUMENT, "KILN_DEVICE: \"abacus\"");
    assert_string_equal(facts_of("cpu").name, "cpu");
    setenv("KILN_DEVICE", "cuda:999", 1);
    assert_refused(kiln_device_open(NULL, &device), KILN_NO_DEVICE, "KILN_DEVICE");
    setenv("KILN_DEVICE", "", 1);
    facts when_empty = facts_of(NULL);
    unsetenv("KILN_DEVICE");
    assert_string_equal(facts_of(NULL).name, when_empty.name);
}

static void kiln_isa_caps_and_never_raises(void **state) {
    (void)state;
    unsetenv("KILN_ISA");
    facts best = facts_of("cpu");
    setenv("KILN_ISA", "portable", 1);
    assert_string_equal(facts_of("cpu").isa, "portable");
    setenv("KILN_ISA", "avx2", 1);
    assert_string_equal(facts_of("cpu").isa, strcmp(best.isa, "avx512") ? best.isa : "avx2");
    setenv("KILN_ISA", "neon", 1);
    assert_string_equal(facts_of("cpu").isa, strcmp(best.isa, "neon") ? "portable" : "neon");
    setenv("KILN_ISA", "avx512", 1);
    assert_string_equal(facts_of("cpu").isa, best.isa);
    setenv("KILN_ISA", "mmx", 1);
    assert_refused(kiln_device_open("cpu", &(kiln_device *){0}), KILN_BAD_ARGUMENT, "KILN_ISA is \"mmx\"");
    unsetenv("KILN_ISA");
}

static void the_cache_folder_follows_the_environment(void **state) {
    (void)state;
    setenv("HOME", "/home/a", 1), setenv("XDG_CACHE_HOME", "/xdg", 1), setenv("KILN_CACHE_DIR", "/mine", 1);
    assert_string_equal(facts_of("cpu").cache_dir, "/mine");
    char too_long[5000] = "";
    setenv("KILN_CACHE_DIR", memset(too_long, 'x', sizeof too_long - 1), 1);
    assert_string_equal(facts_of("cpu").cache_dir, "");
    setenv("KILN_CACHE_DIR", "", 1);
    assert_string_equal(facts_of("cpu").cache_dir, "/xdg/kiln");
    unsetenv("XDG_CACHE_HOME");
    assert_string_equal(facts_of("cpu").cache_dir, "/home/a/.cache/kiln");
    unsetenv("HOME");
    assert_string_equal(facts_of("cpu").cache_dir, "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_copies_in_every_direction),
        cmocka_unit_test(names_are_checked),
        cmocka_unit_test(null_is_refused_or_accepted_as_documented),
        cmocka_unit_test(kiln_device_sets_only_the_default),
        cmocka_unit_test(kiln_isa_caps_and_never_raises),
        cmocka_unit_test(the_cache_folder_follows_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

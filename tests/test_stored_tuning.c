/* Tuning records that kiln 0.1 measured for every line of data/passes.txt. Users have such files: never change them. */
#include "support/hollow.h"
#include "support/notation.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { N = 8, MOST_CHOICES = 512 };

static void install(const char *name, const char *record, size_t length, const char *more) {
    text contents = {0};
    text_printf(&contents, "%.*s%s", (int)length, record, more);
    file_write(scratch_path("tuning/%s", name).chars, contents.chars, contents.length);
    text_free(&contents);
}

static kiln_choice best_of(kiln_device *device, const description *d) {
    kiln_choice best;
    assert_ok(kiln_find(device, d, NULL, &best, 1, &(size_t){0}));
    return best;
}

/* The record starts with a remark that gives the name of its file. The device poses as the record's model. */
static void check_record(kiln_device *device, const description *d, const char *record, bool runs) {
    static kiln_choice offered[MOST_CHOICES];
    char name[33], choice[sizeof offered->text], other[sizeof choice + 16];
    size_t count, length = strcspn(record + 1, "#") + 1;
    assert_int_equal(sscanf(record, "# %*s %32s", name), 1);
    assert_int_equal(sscanf(strstr(record, "\nchoice "), " choice %111[^\n]", choice), 1);
    assert_int_equal(sscanf(strstr(record, "\ndevice "), " device %127[^,]", device->model), 1);
    double seconds = strtod(strstr(record, "\nnanoseconds ") + strlen("\nnanoseconds "), NULL) * 1e-9;
    assert_ok(kiln_find(device, d, NULL, offered, MOST_CHOICES, &count));
    bool on_offer = false;
    for (size_t i = 0; i < count; i++) on_offer |= !strcmp(offered[i].text, choice);

    /* With a choice that is on offer for sure, it shows that the record is found and read. */
    snprintf(other, sizeof other, "choice %s\n", offered[count - 1].text);
    install(name, record, length, other);
    assert_string_equal(best_of(device, d).text, offered[count - 1].text);
    assert_true(best_of(device, d).seconds == seconds);

    install(name, record, length, "");
    assert_string_equal(best_of(device, d).text, on_offer ? choice : offered[0].text);
    kiln_plan *plan;
    assert_ok(kiln_plan_create(device, d, NULL, &plan));
    if (runs) assert_ok(kiln_verify(plan, 0, NULL));
    kiln_plan_destroy(plan);

    /* A program may also have kept the choice itself. */
    assert_ok(kiln_plan_create(device, d, &(kiln_plan_options){sizeof(kiln_plan_options), .choice = choice}, &plan));
    kiln_plan_destroy(plan);
}

/* Closes the device. */
static void check_file(kiln_device *device, const char *file, u32 type, bool runs) {
    snprintf(device->cache_dir, sizeof device->cache_dir, "%s", scratch_path(".").chars);
    mkdir(scratch_path("tuning").chars, 0700);
    text records = file_read(file);
    int count, checked = 0;
    problem_line *lines = lines_read("passes.txt", &count);
    for (int i = 0; i < count; i++) {
        char remark[64];
        snprintf(remark, sizeof remark, "# %s ", lines[i].name);
        const char *record = strstr(records.chars, remark);
        description d = line_describe(&lines[i], type, N);
        if (record) check_record(device, &d, record, runs), checked++;
    }
    for (const char *at = records.chars; (at = strstr(at + 1, "kiln-tuning 1"));) checked--;
    assert_int_equal(checked, 0);
    free(lines), text_free(&records);
    kiln_device_close(device);
}

static void records_of_a_cpu_are_followed_or_passed_over(void **state) {
    (void)state;
    kiln_device *device;
    setenv("KILN_ISA", "avx2", 1);
    omp_set_num_threads(2);
    assert_ok(kiln_device_open("cpu", &device));
    snprintf(device->isa, sizeof device->isa, "avx2"); /* on a CPU that has none too */
    check_file(device, TESTS_DIR "/data/tuning-cpu-v1.txt", KILN_F32, true);
}

/* The plans run if there is such a GPU, and otherwise only their host's side is built. */
static void records_of_a_gpu_are_followed_or_passed_over(void **state) {
    (void)state;
    kiln_device *device;
    bool real = !kiln_device_open("cuda", &device) && device->gpu.capability == 90 && device->units == 132;
    if (!real) kiln_device_close(device), device = hollow_gpu_open();
    if (!device) skip();
    check_file(device, TESTS_DIR "/data/tuning-gpu-v1.txt", KILN_F16, real);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(records_of_a_cpu_are_followed_or_passed_over),
        scratch_test(records_of_a_gpu_are_followed_or_passed_over),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* Assembling kernels' sources, compiling each once, and the cache of binaries. */
#include "device/cache.h"
#include "device/kernel.h"
#include "support/mock.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

/* In place of the library's table. */
const embedded_file embedded_files[] = {{"k.cu", "#include \"h.cuh\"\n#include \"h.cuh\"\nbody"},
                                        {"h.cuh", "#pragma once\nheader\n"},
                                        {"broken.cu", "#include \"absent.cuh\"\n"},
                                        {NULL}};

static kiln_status get(kiln_device *device, int tile, const kernel **k) {
    kernel_prefix prefix = {0};
    prefix_const(&prefix, "TILE", tile);
    return kernel_get(device, "k.cu", "entry", &prefix, k);
}

/* Gets the kernel, closes the device, and gives how many compiles that took. */
static int compiles_on(kiln_device *device, int tile) {
    const kernel *k;
    assert_ok(get(device, tile, &k));
    char line[32];
    snprintf(line, sizeof line, "#define TILE %d\n", tile);
    assert_non_null(strstr(k->module, line));
    assert_non_null(strstr(k->module, "\nbody\n"));
    kiln_device_close(device);
    assert_int_equal(mock.unloads, mock.loads);
    return mock.compiles;
}

static int compiles(int tile) { return compiles_on(mock_open(), tile); }

static void a_source_is_the_prelude_the_prefix_and_each_file_once(void **state) {
    (void)state;
    kiln_device *device = mock_open();
    const kernel *k;
    assert_ok(get(device, -3, &k));
    assert_string_equal(strstr(k->module, "prelude"),
                        "prelude\n#define TILE (-3)\n#line 1 \"k.cu\"\n#line 1 \"h.cuh\"\n\nheader\n"
                        "#line 2 \"k.cu\"\n#line 3 \"k.cu\"\nbody\n");
    assert_refused(kernel_get(device, "broken.cu", "entry", &(kernel_prefix){0}, &k), KILN_COMPILE_FAILED,
                   "absent.cuh");
    kiln_device_close(device);
}

static void only_the_same_source_for_the_same_target_hits(void **state) {
    (void)state;
    assert_int_equal(compiles(1), 1);
    assert_int_equal(compiles(1), 0);
    assert_int_equal(compiles(2), 1);
    kiln_device *device = mock_open();
    device->gpu.prelude = "another prelude";
    assert_int_equal(compiles_on(device, 1), 1);
    device = mock_open();
    device->isa[0] = 'M';
    assert_int_equal(compiles_on(device, 1), 1);
    assert_int_equal(compiles(1), 0);
}

static void a_damaged_entry_is_compiled_again_and_mended(void **state) {
    (void)state;
    compiles(1);
    path entry;
    assert_int_equal(scratch_glob("kernels/*", &entry), 1);
    text good = file_read(entry.chars);
    for (size_t at = 0; at < good.length; at += 5) {
        file_write(entry.chars, good.chars, at);
        assert_int_equal(compiles(1), 1);
        good.chars[at] ^= 1;
        file_write(entry.chars, good.chars, good.length);
        good.chars[at] ^= 1;
        assert_int_equal(compiles(1), 1);
    }
    assert_int_equal(compiles(1), 0);
    text_free(&good);
}

static void an_entry_under_another_name_is_a_miss(void **state) {
    (void)state;
    path first, second;
    compiles(1), compiles(2);
    scratch_glob("kernels/*", &first);
    assert_int_equal(rename(first.chars, scratch_path("moved").chars), 0);
    scratch_glob("kernels/*", &second);
    assert_int_equal(rename(scratch_path("moved").chars, second.chars), 0);
    assert_int_equal(compiles(1) + compiles(2), 2);
}

static kiln_device *with_compiler(const char *compiler, bool usable) {
    kiln_device *device = mock_open();
    snprintf(device->compiler, sizeof device->compiler, "%s", compiler);
    device->gpu.can_compile = usable;
    return device;
}

static void another_compiler_replaces_the_entry(void **state) {
    (void)state;
    compiles(1);
    assert_int_equal(compiles_on(with_compiler("Mock C 1.01", true), 1), 1);
    assert_int_equal(compiles_on(with_compiler("Mock C 1.01", true), 1), 0);
    assert_int_equal(scratch_glob("kernels/*", NULL), 1);
}

static void without_a_compiler_the_cache_is_all_there_is(void **state) {
    (void)state;
    compiles(1);
    kiln_device *device = with_compiler("there is no compiler", false);
    assert_refused(get(device, 2, &(const kernel *){0}), KILN_COMPILE_FAILED,
                   "k.cu is not in the kernel cache, and there is no compiler");
    assert_int_equal(compiles_on(device, 1), 0);
}

static void a_failed_compile_is_not_remembered(void **state) {
    (void)state;
    kiln_device *device = mock_open();
    mock.compile_fails = true;
    assert_refused(get(device, 1, &(const kernel *){0}), KILN_COMPILE_FAILED, "mock syntax error");
    assert_int_equal(scratch_glob("kernels/*", NULL), 0);
    mock.compile_fails = false;
    assert_int_equal(compiles_on(device, 1), 2);
}

static void an_unwritable_cache_fails_no_call(void **state) {
    (void)state;
    file_write(scratch_path("kernels").chars, "", 0);
    assert_int_equal(compiles(1) + compiles(1), 2);
}

static void a_full_disk_fails_no_call_and_leaves_nothing(void **state) {
    (void)state;
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, before.rlim_max});
    int twice = compiles(1) + compiles(1);
    setrlimit(RLIMIT_FSIZE, &before);
    assert_int_equal(twice, 2);
    assert_int_equal(scratch_glob("kernels/*", NULL), 0);
}

/* Permissions do not stop root, so a child gives that up. */
static void a_read_only_cache_is_read(void **state) {
    (void)state;
    compiles(1);
    assert_shell("chmod 555 . kernels; chmod 444 kernels/*", 0, "");
    pid_t child = fork();
    if (!child) _exit((!geteuid() && setuid(65534) && errno != EINVAL) || compiles(1) != 0 || compiles(2) != 1);
    int status;
    waitpid(child, &status, 0);
    assert_shell("chmod 700 . kernels", 0, "");
    assert_int_equal(status, 0);
}

static void what_is_no_entry_of_this_version_is_a_miss(void **state) {
    (void)state;
    compiles(1);
    static const char *const changes[] = {"sed -i 1s/kernel.1/kernel\\ 2/ $f", "truncate -s 1T $f", "rm $f; mkfifo $f",
                                          "rm $f; ln -s /dev/zero $f"};
    for (int i = 0; i < COUNT(changes); i++) {
        assert_int_equal(shell("f=$(echo kernels/*); %s", changes[i])->status, 0);
        assert_int_equal(compiles(1), 1);
        assert_int_equal(compiles(1), 0);
    }
}

static void the_cache_is_private(void **state) {
    (void)state;
    mode_t mask = umask(0);
    setenv("KILN_CACHE_DIR", scratch_path("new/cache").chars, 1);
    compiles(1);
    umask(mask);
    assert_shell("stat -c %a new new/cache new/cache/kernels new/cache/kernels/*", 0, "700\n700\n700\n600\n");
    assert_shell("chmod 666 new/cache/kernels/*", 0, "");
    assert_int_equal(compiles_on(with_compiler("none", false), 1), 0);
    assert_int_equal(compiles(1), 1);
    if (shell("chown 12345 new/cache/kernels/*")->status == 0) assert_int_equal(compiles(1), 1);
    assert_int_equal(compiles(1), 0);
}

enum { PROCESSES = 16, SHARED_TILES = 6, SHARED_PADDING = 30000 };

/* Fetches and rewrites entries. It ends with 0 only if each was absent or whole. */
static _Noreturn void use_cache(int first, int rounds) {
    kiln_device *device = mock_open();
    for (int i = first; i < first + rounds; i++) {
        text wanted = {0}, got = {0};
        text_printf(&wanted, "%*d", SHARED_PADDING, i % SHARED_TILES);
        digest name = cache_name(device, &wanted);
        if (cache_read(device, name, &got) && strcmp(got.chars, wanted.chars) != 0) _exit(1);
        cache_write(device, name, &wanted);
        text_free(&wanted), text_free(&got);
    }
    _exit(0);
}

/* Odd ones die of the limit on a file's size, with part of an entry written, and a quarter are killed at any point.
 */
static void processes_share_a_cache_while_some_are_killed(void **state) {
    (void)state;
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) {
        if ((children[i] = fork())) continue;
        signal(SIGXFSZ, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        if (i % 2) setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000 * (rlim_t)i, 1000 * (rlim_t)i});
        use_cache(i, i % 4 ? 40 : INT32_MAX / 2);
    }
    for (int i = PROCESSES - 1, status; i >= 0; i--) {
        if (i % 4 == 0) kill(children[i], SIGKILL);
        waitpid(children[i], &status, 0);
        assert_int_equal(WIFEXITED(status) ? -WEXITSTATUS(status) : WTERMSIG(status), i % 2   ? SIGXFSZ
                                                                                      : i % 4 ? 0
                                                                                              : SIGKILL);
    }
    assert_true(scratch_glob("kernels/draft.*", NULL) >= PROCESSES / 2);
    kiln_device *device = mock_open();
    for (int tile = 0; tile < SHARED_TILES; tile++) {
        text wanted = {0}, got = {0};
        text_printf(&wanted, "%*d", SHARED_PADDING, tile);
        assert_true(cache_read(device, cache_name(device, &wanted), &got));
        assert_string_equal(got.chars, wanted.chars);
        text_free(&wanted), text_free(&got);
    }
    assert_ok(kiln_cache_clear(device, KILN_CACHE_KERNELS));
    assert_int_equal(scratch_glob("kernels/*", NULL), 0);
    kiln_device_close(device);
}

/* Entries written within one tick of the file system's clock would tie, so the earlier ones are made older. */
static int compiles_of_400_kb(int tile) {
    assert_shell("for f in kernels/*; do touch -c -r $f -d '-1 hour' $f; done; true", 0, "");
    kiln_device *device = mock_open();
    mock.binary_padding = 400000;
    return compiles_on(device, tile);
}

static void the_size_bound_drops_the_oldest_and_only_kilns_own(void **state) {
    (void)state;
    mkdir(scratch_path("kernels").chars, 0700);
    file_write(scratch_path("kernels/notes.txt").chars, "mine", 4);
    setenv("KILN_CACHE_MB", "1", 1);
    for (int tile = 1; tile <= 3; tile++) compiles_of_400_kb(tile);
    assert_int_equal(compiles(2) + compiles(3), 0);
    assert_int_equal(compiles(1), 1);

    setenv("KILN_CACHE_MB", "0.5 GB", 1); /* no whole number, so the default holds */
    compiles_of_400_kb(4);
    assert_int_equal(scratch_glob("kernels/*", NULL), 5);
    setenv("KILN_CACHE_MB", "0", 1);
    compiles(5);
    assert_int_equal(scratch_glob("kernels/*", NULL), 1);
    assert_int_equal(scratch_glob("kernels/notes.txt", NULL), 1);
    unsetenv("KILN_CACHE_MB");
}

static void many_threads_compile_each_kernel_once(void **state) {
    (void)state;
    enum { THREADS = 16, TILES = 2 };
    kiln_device *device = mock_open();
    const kernel *got[THREADS];
    int failures = 0;
#pragma omp parallel for num_threads(THREADS) reduction(+ : failures)
    for (int i = 0; i < THREADS; i++) failures += get(device, i % TILES, &got[i]) || !got[i]->module;
    assert_int_equal(failures, 0);
    for (int i = TILES; i < THREADS; i++) assert_ptr_equal(got[i], got[i % TILES]);
    assert_int_equal(mock.compiles, TILES);
    assert_int_equal(mock.loads, TILES);
    kiln_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_source_is_the_prelude_the_prefix_and_each_file_once),
        scratch_test(only_the_same_source_for_the_same_target_hits),
        scratch_test(a_damaged_entry_is_compiled_again_and_mended),
        scratch_test(an_entry_under_another_name_is_a_miss),
        scratch_test(another_compiler_replaces_the_entry),
        scratch_test(without_a_compiler_the_cache_is_all_there_is),
        scratch_test(a_failed_compile_is_not_remembered),
        scratch_test(an_unwritable_cache_fails_no_call),
        scratch_test(a_full_disk_fails_no_call_and_leaves_nothing),
        scratch_test(a_read_only_cache_is_read),
        scratch_test(what_is_no_entry_of_this_version_is_a_miss),
        scratch_test(the_cache_is_private),
        scratch_test(processes_share_a_cache_while_some_are_killed),
        scratch_test(the_size_bound_drops_the_oldest_and_only_kilns_own),
        scratch_test(many_threads_compile_each_kernel_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

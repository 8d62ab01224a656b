/* A folder of its own for each test, and whole files in it. */
#pragma once

#include "core/text.h"

/* cmocka fixtures. The folder is also the cache folder of any device that the test opens. */
int scratch_setup(void **state);
int scratch_teardown(void **state);
#define scratch_test(name) cmocka_unit_test_setup_teardown(name, scratch_setup, scratch_teardown)

typedef struct {
    char chars[512];
} path;

/* A path inside the folder. */
path scratch_path(const char *format, ...) PRINTF_LIKE(1);
/* How many paths inside the folder match a shell pattern. `first` may be NULL. */
int scratch_glob(const char *pattern, path *first);

text file_read(const char *name);
void file_write(const char *name, const void *bytes, size_t length);

typedef struct {
    int status;
    char output[1 << 16]; /* the start of stdout and stderr together */
} shell_result;

/* Runs a shell command in the folder, with the built programs first on its PATH. The result lasts until the next. */
const shell_result *shell(const char *format, ...) PRINTF_LIKE(1);
/* The command ends with this status, and its output holds these words. */
void assert_shell(const char *command, int status, const char *words);

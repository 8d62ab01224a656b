#include "support/scratch.h"

#include "support/testing.h"
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

static char folder[64];

int scratch_setup(void **state) {
    (void)state;
    snprintf(folder, sizeof folder, "%s/kiln-test-XXXXXX", P_tmpdir);
    return !mkdtemp(folder) || setenv("KILN_CACHE_DIR", folder, 1);
}

static int remove_entry(const char *name, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(name);
}

int scratch_teardown(void **state) {
    (void)state;
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

path scratch_path(const char *format, ...) {
    path p;
    int at = snprintf(p.chars, sizeof p.chars, "%s/", folder);
    va_list values;
    va_start(values, format);
    vsnprintf(p.chars + at, sizeof p.chars - (size_t)at, format, values);
    va_end(values);
    return p;
}

int scratch_glob(const char *pattern, path *first) {
    glob_t found = {0};
    int count = glob(scratch_path("%s", pattern).chars, 0, NULL, &found) ? 0 : (int)found.gl_pathc;
    if (count && first) snprintf(first->chars, sizeof first->chars, "%s", found.gl_pathv[0]);
    globfree(&found);
    return count;
}

static text read_all(FILE *file) {
    assert_non_null(file);
    text contents = {0};
    char chunk[4096];
    while (!feof(file) && !ferror(file)) text_append(&contents, chunk, fread(chunk, 1, sizeof chunk, file));
    return contents;
}

text file_read(const char *name) {
    FILE *file = fopen(name, "rb");
    text contents = read_all(file);
    fclose(file);
    return contents;
}

void file_write(const char *name, const void *bytes, size_t length) {
    FILE *file = fopen(name, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    assert_int_equal(fclose(file), 0);
}

const shell_result *shell(const char *format, ...) {
    static shell_result result;
    char command[4096];
    int at = snprintf(command, sizeof command, "exec 2>&1; cd %s; PATH='%s':$PATH; ", folder, PROGRAMS_DIR);
    va_list values;
    va_start(values, format);
    vsnprintf(command + at, sizeof command - (size_t)at, format, values);
    va_end(values);
    FILE *pipe = popen(command, "r");
    text output = read_all(pipe);
    int ended = pclose(pipe);
    result.status = WIFEXITED(ended) ? WEXITSTATUS(ended) : -1;
    snprintf(result.output, sizeof result.output, "%s", output.chars);
    text_free(&output);
    return &result;
}

void assert_shell(const char *command, int status, const char *words) {
    const shell_result *r = shell("%s", command);
    if (r->status != status || !strstr(r->output, words))
        fail_msg("`%s` should give %d and \"%s\", but gave %d and:\n%s", command, status, words, r->status, r->output);
}

#include "core/store.h"

#include "core/random.h"
#include "core/status.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

digest digest_of(const void *bytes, size_t length) {
    u64 a = length, b = ~a;
    for (size_t at = 0; at < length; at += 8) {
        u64 word = 0;
        memcpy(&word, (const char *)bytes + at, length - at < 8 ? length - at : 8);
        a = mix_bits(a ^ word) + 1;
        b = mix_bits(b + a + word);
    }
    digest d;
    snprintf(d.hex, sizeof d.hex, "%016" PRIx64 "%016" PRIx64, a, b);
    return d;
}

void store_locate(char *dir, size_t capacity) {
    static const char *const places[][2] = {
        {"KILN_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/kiln"}, {"HOME", "/.cache/kiln"}};
    *dir = 0;
    for (int i = 0; i < COUNT(places); i++) {
        const char *root = getenv(places[i][0]);
        if (!root || !*root) continue;
        if ((size_t)snprintf(dir, capacity, "%s%s", root, places[i][1]) >= capacity) *dir = 0;
        return;
    }
}

bool store_read(const char *dir, const char *shelf, const char *name, size_t limit, text *contents) {
    char path[PATH_MAX], chunk[4096];
    snprintf(path, sizeof path, "%s/%s/%s", dir, shelf, name);
    FILE *file = *dir ? fopen(path, "rbe") : NULL;
    if (!file) return false;
    for (size_t got; contents->length <= limit && !contents->failed && (got = fread(chunk, 1, sizeof chunk, file));)
        text_append(contents, chunk, got);
    bool whole = feof(file) && contents->length && contents->length <= limit && !contents->failed;
    fclose(file);
    return whole;
}

static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, 0700);
        *slash = '/';
    }
}

void store_write(const char *dir, const char *shelf, const char *name, const text *contents) {
    if (!*dir || contents->failed) return;
    char path[PATH_MAX], draft[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", dir, shelf, name);
    snprintf(draft, sizeof draft, "%s/%s/draft.XXXXXX", dir, shelf);
    make_parents(path);
    int file = mkostemp(draft, O_CLOEXEC);
    bool written = file >= 0 && write(file, contents->chars, contents->length) == (ssize_t)contents->length;
    if (file >= 0) written &= !close(file);
    if (written && !rename(draft, path)) return;
    log_line("could not keep %s: %s", path, strerror(errno));
    if (file >= 0) unlink(draft);
}

typedef struct {
    char name[sizeof(digest)];
    struct timespec written;
    u64 bytes;
} shelved;

static int newest_first(const void *a, const void *b) {
    struct timespec x = ((const shelved *)a)->written, y = ((const shelved *)b)->written;
    return x.tv_sec != y.tv_sec ? (x.tv_sec < y.tv_sec) - (x.tv_sec > y.tv_sec) : (int)(y.tv_nsec - x.tv_nsec);
}

/* The folder may be one that the user named, so only files that kiln could have written are ever removed. */
static bool is_ours(const char *name) {
    size_t length = strlen(name);
    return (length == sizeof(digest) - 1 && strspn(name, "0123456789abcdef") == length) ||
           (length == strlen("draft.XXXXXX") && !strncmp(name, "draft.", strlen("draft.")));
}

shelf_size store_trim(const char *dir, const char *shelf, u64 limit) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", dir, shelf);
    DIR *folder = *dir ? opendir(path) : NULL;
    shelf_size left = {0};
    if (!folder) return left;
    text list = {0}; /* an array of shelved */
    for (struct dirent *entry; (entry = readdir(folder));) {
        struct stat facts;
        if (!is_ours(entry->d_name) || fstatat(dirfd(folder), entry->d_name, &facts, 0)) continue;
        shelved file = {.written = facts.st_mtim, .bytes = (u64)facts.st_size};
        memcpy(file.name, entry->d_name, strlen(entry->d_name));
        text_append(&list, (const char *)&file, sizeof file);
    }
    shelved *files = (shelved *)list.chars;
    size_t count = list.length / sizeof *files;
    if (count) qsort(files, count, sizeof *files, newest_first);
    u64 total = 0;
    for (size_t i = 0; i < count; i++) {
        bool over = (total += files[i].bytes) > limit || !limit;
        if (!over || unlinkat(dirfd(folder), files[i].name, 0)) left.files++, left.bytes += files[i].bytes;
    }
    text_free(&list);
    closedir(folder);
    return left;
}

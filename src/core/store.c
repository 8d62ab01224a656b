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

static bool is_private(const struct stat *facts) {
    return (facts->st_uid == geteuid() || facts->st_uid == 0) && !(facts->st_mode & S_IWOTH);
}

static bool read_file(const char *dir, const char *shelf, const char *name, size_t limit, bool must_be_private,
                      text *contents) {
    char path[PATH_MAX], chunk[4096];
    snprintf(path, sizeof path, "%s/%s/%s", dir, shelf, name);
    int file = *dir ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1; /* a pipe must not make it wait */
    if (file < 0) return false;
    struct stat facts;
    bool wanted = !fstat(file, &facts) && S_ISREG(facts.st_mode) && (u64)facts.st_size <= limit;
    if (wanted && must_be_private && !is_private(&facts)) {
        log_line("passing over %s, which another user could have written", path);
        wanted = false;
    }
    ssize_t got = -1;
    while (wanted && contents->length <= limit && !contents->failed && (got = read(file, chunk, sizeof chunk)) > 0)
        text_append(contents, chunk, (size_t)got);
    close(file);
    return !got && contents->length;
}

bool store_read(const char *dir, const char *shelf, const char *name, size_t limit, text *contents) {
    return read_file(dir, shelf, name, limit, false, contents);
}

bool store_read_private(const char *dir, const char *shelf, const char *name, size_t limit, text *contents) {
    return read_file(dir, shelf, name, limit, true, contents);
}

static void make_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = 0;
        mkdir(path, 0700);
        *slash = '/';
    }
}

static bool write_all(int file, const text *contents) {
    ssize_t put = 0;
    for (size_t at = 0; at < contents->length; at += (size_t)put)
        if ((put = write(file, contents->chars + at, contents->length - at)) <= 0) return false;
    return true;
}

void store_write(const char *dir, const char *shelf, const char *name, const text *contents) {
    if (!*dir || contents->failed) return;
    char path[PATH_MAX], draft[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s/%s", dir, shelf, name);
    snprintf(draft, sizeof draft, "%s/%s/draft.XXXXXX", dir, shelf);
    make_parents(path);
    int file = mkostemp(draft, O_CLOEXEC);
    bool written = file >= 0 && write_all(file, contents);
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

#include "device/rocm.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char RUNTIME[] = "libamdhip64";

/* The stand-in is linked with libkiln, and dlsym searches a library's dependencies. */
static bool is_stand_in(void *library) { return dlsym(library, "kiln_version"); }

typedef struct {
    const char *stem;
    int skipped; /* matches still to pass over */
    char *path;
} search;

static int match(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size;
    search *s = context;
    const char *slash = strrchr(object->dlpi_name, '/'), *file = slash ? slash + 1 : object->dlpi_name;
    size_t length = strlen(s->stem);
    /* Python's packages may put a dash and a hash after the stem. */
    bool hashed =
        !strncmp(file, s->stem, length) && file[length] == '-' && strspn(file + length + 1, "0123456789abcdef") >= 8;
    bool plain = !strncmp(file, s->stem, length) && file[length] == '.';
    if (!(plain || hashed) || s->skipped--) return 0;
    snprintf(s->path, PATH_MAX, "%s", object->dlpi_name);
    return 1;
}

/* Finds the path of a loaded library with this stem: AMD's own, or else the stand-in. */
static bool find_loaded(const char *stem, bool stand_in, char path[PATH_MAX]) {
    for (int skipped = 0; dl_iterate_phdr(match, &(search){stem, skipped, path}); skipped++) {
        void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
        bool wanted = library && is_stand_in(library) == stand_in;
        if (library) dlclose(library);
        if (wanted) return true;
    }
    return false;
}

bool rocm_is_loaded(void) { return find_loaded(RUNTIME, false, (char[PATH_MAX]){0}); }

/* A `folder` that is not empty ends with a slash. */
static void *open_in(const char *folder, const char *stem, int mode, char *trouble, size_t capacity) {
    static const char *const versions[] = {".7", ".6", ""};
    for (int i = 0; i < COUNT(versions); i++) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s%s.so%s", folder, stem, versions[i]);
        void *library = dlopen(path, mode);
        if (library && !is_stand_in(library)) return library;
        if (library) dlclose(library);
        else if (*folder && !access(path, F_OK)) snprintf(trouble, capacity, "%s", dlerror());
    }
    return NULL;
}

void *rocm_open(const char *stem, char *trouble, size_t capacity) {
    char path[PATH_MAX], beside[PATH_MAX] = "", named[PATH_MAX] = "";
    snprintf(trouble, capacity, "found no %s.so.7 or .6 of AMD's", stem);
    if (find_loaded(stem, false, path)) return dlopen(path, RTLD_NOW);

    /* AMD's runtime calls some of its own functions by name, and those calls must not land in the stand-in. */
    bool shadowed = !strcmp(stem, RUNTIME) && find_loaded(RUNTIME, true, path);
    bool sanitized = dlsym(RTLD_DEFAULT, "__sanitizer_print_stack_trace"); /* RTLD_DEEPBIND ends such a program */
    int mode = RTLD_NOW | (shadowed && !sanitized ? RTLD_DEEPBIND : 0);
    const char *slash = find_loaded(RUNTIME, false, path) ? strrchr(path, '/') : NULL, *root = getenv("ROCM_PATH");
    if (slash) snprintf(beside, sizeof beside, "%.*s", (int)(slash - path) + 1, path);
    if (root && *root) snprintf(named, sizeof named, "%s/lib/", root);
    const char *const folders[] = {*beside ? beside : NULL, *named ? named : NULL, "", "/opt/rocm/lib/"};
    void *library = NULL;
    for (int i = 0; i < COUNT(folders) && !library; i++)
        if (folders[i]) library = open_in(folders[i], stem, mode, trouble, capacity);
    return library;
}

static void *open_comgr_in(const char *folder) {
    static const char *const versions[] = {".3", ".2", ""};
    void *library = NULL;
    for (int i = 0; i < COUNT(versions) && !library; i++) {
        char path[2 * PATH_MAX];
        snprintf(path, sizeof path, "%s%slibamd_comgr.so%s", folder, *folder ? "/" : "", versions[i]);
        library = dlopen(path, RTLD_NOW);
    }
    return library;
}

/* The folders that a library's own run path and the environment give it. */
static void *open_comgr_on_path_of(void *hiprtc) {
    Dl_serinfo size, *folders = dlinfo(hiprtc, RTLD_DI_SERINFOSIZE, &size) ? NULL : malloc(size.dls_size);
    if (!folders) return NULL;
    folders->dls_size = size.dls_size, folders->dls_cnt = size.dls_cnt;
    unsigned count = dlinfo(hiprtc, RTLD_DI_SERINFO, folders) ? 0 : folders->dls_cnt;
    void *library = NULL;
    for (const Dl_serpath *folder = folders->dls_serpath; count && !library; count--)
        library = open_comgr_in(folder++->dls_name);
    free(folders);
    return library;
}

void *rocm_open_comgr(void *hiprtc) {
    char path[PATH_MAX];
    if (find_loaded("libamd_comgr", false, path)) return dlopen(path, RTLD_NOW);
    void *library = dlinfo(hiprtc, RTLD_DI_ORIGIN, path) ? NULL : open_comgr_in(path);
    if (!library) library = open_comgr_on_path_of(hiprtc);
    return library ? library : open_comgr_in("");
}

#include "device/kernel.h"

#include "core/number.h"
#include "device/cache.h"
#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_INCLUDES = 64 };

void prefix_const(kernel_prefix *prefix, const char *name, i64 value) {
    text_printf(&prefix->lines, value < 0 ? "#define %s (%" PRId64 ")\n" : "#define %s %" PRId64 "\n", name, value);
}

void prefix_consts(kernel_prefix *prefix, const named_const *list) {
    for (; list->name; list++) prefix_const(prefix, list->name, list->value);
}

void prefix_type(kernel_prefix *prefix, const char *name, u32 type) {
    text_printf(&prefix->lines, "typedef %s %s;\n#define %s_bytes %d\n", kiln_type_name(type), name, name,
                type_bytes(type));
}

static const embedded_file *find_embedded(const char *path, size_t length) {
    for (const embedded_file *f = embedded_files; f->path; f++)
        if (strlen(f->path) == length && !strncmp(f->path, path, length)) return f;
    return NULL;
}

const char *embedded_text(const char *path) {
    const embedded_file *f = find_embedded(path, strlen(path));
    return f ? f->text : NULL;
}

typedef struct {
    text text;
    const embedded_file *included[MOST_INCLUDES];
    int count;
} source;

/* Appends a file with each #include "path" replaced by that file, the first time only and whatever #if surrounds it.
 * The result stands alone: any compiler takes it, and it is all that the cache key needs. */
static kiln_status include(source *s, const char *path, size_t path_length) {
    static const char directive[] = "#include \"", once[] = "#pragma once";
    const embedded_file *file = find_embedded(path, path_length);
    if (!file || s->count == MOST_INCLUDES)
        return failure(KILN_COMPILE_FAILED, "cannot include %.*s in a kernel", (int)path_length, path);
    for (int i = 0; i < s->count; i++)
        if (s->included[i] == file) return KILN_OK;
    s->included[s->count++] = file;

    text_printf(&s->text, "#line 1 \"%s\"\n", file->path);
    int number = 1;
    for (const char *line = file->text; *line; number++) {
        size_t length = strcspn(line, "\n");
        if (!strncmp(line, directive, strlen(directive))) {
            const char *inner = line + strlen(directive);
            TRY(include(s, inner, strcspn(inner, "\"\n")));
            text_printf(&s->text, "#line %d \"%s\"", number + 1, file->path);
        } else if (strncmp(line, once, strlen(once)) != 0) {
            text_append(&s->text, line, length);
        }
        text_append(&s->text, "\n", 1);
        line += length + (line[length] != 0);
    }
    return KILN_OK;
}

static kiln_status load_or_compile(kernel *k, const char *path, const text *source_text) {
    kiln_device *device = k->device;
    digest name = cache_name(device, source_text);
    text binary = {0};
    bool loaded = cache_read(device, name, &binary) && !device->backend->load(device, &binary, k);
    text_free(&binary);
    if (loaded) return KILN_OK;
    if (!device->gpu.can_compile)
        return failure(KILN_COMPILE_FAILED, "%s is not in the kernel cache, and %s", path, device->compiler);

    double start = omp_get_wtime();
    kiln_status status = device->backend->compile(device, source_text->chars, &binary);
    if (!status && binary.failed) status = out_of_memory("a compiled kernel");
    if (!status) {
        log_line("compiled %s for %s in %.2f s as %s", path, device->isa, omp_get_wtime() - start, name.hex);
        cache_write(device, name, &binary);
        status = device->backend->load(device, &binary, k);
    }
    text_free(&binary);
    return status;
}

/* NVIDIA's prelude asks its compiler what the GPU has. Any other is told, since its matrix unit may be set aside. */
static void append_prelude(const kiln_device *device, text *out) {
    static const char *const units[] = {"NONE", "MMA", "MFMA", "WMMA_GFX11", "WMMA_GFX12"};
    if (!device->gpu.capability)
        text_printf(out, "#define WAVE %d\n#define UNIT_%s 1\n", device->gpu.wave, units[device->gpu.matrix_unit]);
    text_printf(out, "%s", device->gpu.prelude);
}

static kiln_status build(kernel *k, const char *path, const char *prefix) {
    source s = {0};
    append_prelude(k->device, &s.text);
    text_printf(&s.text, "\n%s", prefix);
    kiln_status status = include(&s, path, strlen(path));
    if (!status) status = s.text.failed ? out_of_memory("a kernel's source") : load_or_compile(k, path, &s.text);
    text_free(&s.text);
    return status;
}

/* The device's entry for a key, new if need be. The lock is held. */
static kernel *find_or_add(kiln_device *device, const char *key, const char *entry) {
    for (kernel *k = device->gpu.kernels; k; k = k->next)
        if (!strcmp(k->key, key)) return k;
    size_t key_bytes = strlen(key) + 1;
    kernel *k = malloc(sizeof *k + key_bytes);
    if (!k) return NULL;
    *k = (kernel){.next = device->gpu.kernels, .device = device, .entry = entry, .key = memcpy(k + 1, key, key_bytes)};
    return device->gpu.kernels = k;
}

static kiln_status get_by_key(kiln_device *device, const char *key, const char *path, const char *entry,
                              const char *prefix, const kernel **out) {
    pthread_mutex_lock(&device->gpu.lock);
    kernel *k = find_or_add(device, key, entry);
    kiln_status status = k ? KILN_OK : out_of_memory("a kernel");
    while (k && k->state == KERNEL_BUILDING) pthread_cond_wait(&device->gpu.kernel_settled, &device->gpu.lock);
    if (k && k->state == KERNEL_ABSENT) {
        k->state = KERNEL_BUILDING;
        pthread_mutex_unlock(&device->gpu.lock);
        status = build(k, path, prefix);
        pthread_mutex_lock(&device->gpu.lock);
        k->state = status ? KERNEL_ABSENT : KERNEL_READY;
        pthread_cond_broadcast(&device->gpu.kernel_settled);
    }
    pthread_mutex_unlock(&device->gpu.lock);
    *out = k;
    return status;
}

kiln_status kernel_get(kiln_device *device, const char *path, const char *entry, kernel_prefix *prefix,
                       const kernel **out) {
    const char *lines = prefix->lines.chars ? prefix->lines.chars : "";
    text key = {0};
    text_printf(&key, "%s %s\n%s", path, entry, lines);
    kiln_status status = key.failed || prefix->lines.failed ? out_of_memory("a kernel's source")
                                                            : get_by_key(device, key.chars, path, entry, lines, out);
    text_free(&key);
    text_free(&prefix->lines);
    return status;
}

kiln_status kernel_launch(const kernel *k, launch_shape shape, const void *args, void *stream) {
    if (!shape.blocks) return KILN_OK;
    if (shape.blocks > INT32_MAX)
        return failure(KILN_UNSUPPORTED, "%s would need %" PRId64 " blocks; the limit is 2^31", k->entry, shape.blocks);
    return k->device->backend->launch(k, shape, args, stream);
}

kiln_status kernel_check_room(const kernel *k, launch_shape shape) {
    i64 together = shape.cooperative ? shape.blocks : shape.cluster, resident;
    if (together <= 1 || !k->device->backend->count_resident) return KILN_OK;
    TRY(k->device->backend->count_resident(k, shape, &resident));
    if (resident >= together) return KILN_OK;
    return failure(KILN_UNSUPPORTED, "%s needs %" PRId64 " blocks at once, and %s has room for %" PRId64, k->entry,
                   together, k->device->name, resident);
}

void kernels_release(kiln_device *device) {
    for (kernel *k = device->gpu.kernels, *next; k; k = next) {
        next = k->next;
        if (k->state == KERNEL_READY) device->backend->unload(device, k);
        free(k);
    }
}

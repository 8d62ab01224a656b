/* An entry is a line "kiln-kernel 1 <its name> <digest of the rest>", a line that names the compiler, and the binary.
 * The compiler is not part of the name, so that a machine without one can use a cache filled elsewhere. */
#include "device/cache.h"

#include <kiln/cache.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LARGEST_ENTRY = 64 << 20, DEFAULT_MEGABYTES = 512, FIRST_LINE_BYTES = 80 };

digest cache_name(const kiln_device *device, const text *source) {
    char key[128];
    int length = snprintf(key, sizeof key, "%s %s %s", digest_of(source->chars, source->length).hex, device->isa,
                          KILN_VERSION); /* compiler options change only with the version */
    return digest_of(key, (size_t)length);
}

static void write_first_line(char line[FIRST_LINE_BYTES + 1], digest name, const char *rest, size_t length) {
    snprintf(line, FIRST_LINE_BYTES + 1, "kiln-kernel 1 %s %s\n", name.hex, digest_of(rest, length).hex);
}

static bool unwrap(const kiln_device *device, digest name, const text *entry, text *binary) {
    if (entry->length <= FIRST_LINE_BYTES) return false;
    const char *rest = entry->chars + FIRST_LINE_BYTES;
    size_t length = entry->length - FIRST_LINE_BYTES, compiler = strcspn(rest, "\n");
    if (rest[compiler] != '\n') return false;
    char expected[FIRST_LINE_BYTES + 1];
    write_first_line(expected, name, rest, length);
    if (memcmp(expected, entry->chars, FIRST_LINE_BYTES) != 0 || compiler + 1 >= length) return false;
    bool same_compiler = compiler == strlen(device->compiler) && !memcmp(rest, device->compiler, compiler);
    if (device->gpu.can_compile && !same_compiler) return false;
    text_append(binary, rest + compiler + 1, length - compiler - 1);
    return !binary->failed;
}

bool cache_read(const kiln_device *device, digest name, text *binary) {
    text entry = {0};
    /* An entry is code. Only a machine that cannot compile, and so was given its cache, takes another user's. */
    bool hit = (device->gpu.can_compile ? store_read_private : store_read)(device->cache_dir, KERNEL_SHELF, name.hex,
                                                                           LARGEST_ENTRY, &entry) &&
               unwrap(device, name, &entry, binary);
    text_free(&entry);
    return hit;
}

static u64 size_bound(void) {
    const char *setting = getenv("KILN_CACHE_MB");
    char *end = NULL;
    i64 megabytes = setting ? strtoll(setting, &end, 10) : 0;
    if (!setting || end == setting || *end || megabytes < 0) megabytes = DEFAULT_MEGABYTES;
    return (u64)min_of(megabytes, INT32_MAX) << 20;
}

void cache_write(const kiln_device *device, digest name, const text *binary) {
    text entry = {0};
    text_printf(&entry, "%*s%s\n", FIRST_LINE_BYTES, "", device->compiler);
    text_append(&entry, binary->chars, binary->length);
    if (!entry.failed) {
        char line[FIRST_LINE_BYTES + 1];
        write_first_line(line, name, entry.chars + FIRST_LINE_BYTES, entry.length - FIRST_LINE_BYTES);
        memcpy(entry.chars, line, FIRST_LINE_BYTES);
        store_write(device->cache_dir, KERNEL_SHELF, name.hex, &entry);
        store_trim(device->cache_dir, KERNEL_SHELF, size_bound());
    }
    text_free(&entry);
}

static kiln_status trim_part(const kiln_device *device, kiln_cache_part part, u64 limit, shelf_size *left) {
    if (!device) return bad_argument("cache: the device is NULL");
    if (part != KILN_CACHE_KERNELS && part != KILN_CACHE_TUNING)
        return bad_argument("cache: %d is not a kiln_cache_part", (int)part);
    *left = store_trim(device->cache_dir, part == KILN_CACHE_KERNELS ? KERNEL_SHELF : TUNING_SHELF, limit);
    return KILN_OK;
}

kiln_status kiln_cache_size(const kiln_device *device, kiln_cache_part part, uint64_t *files, uint64_t *bytes) {
    if (!files || !bytes) return bad_argument("kiln_cache_size: %s is NULL", files ? "bytes" : "files");
    shelf_size size;
    TRY(trim_part(device, part, UINT64_MAX, &size));
    *files = size.files, *bytes = size.bytes;
    return KILN_OK;
}

kiln_status kiln_cache_clear(const kiln_device *device, kiln_cache_part part) {
    return trim_part(device, part, 0, &(shelf_size){0});
}

/* Cache entries: what is read is a miss, or else the very bytes under the checksum. */
#include "device/cache.h"
#include "folder.h"
#include "fuzz.h"
#include "support/mock.h"

/* An input that starts with '!' gets a right first line, and any other stands for the whole file. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static kiln_device *device;
    if (!device) make_folder(KERNEL_SHELF), device = mock_open();
    digest name = digest_of("", 0);
    bool sealed = size && *data == '!';
    text entry = {0}, binary = {0};
    if (sealed) text_printf(&entry, "kiln-kernel 1 %s %s\n", name.hex, digest_of(data + 1, size - 1).hex);
    text_append(&entry, (const char *)data + sealed, size - sealed);
    file_write(scratch_path(KERNEL_SHELF "/%s", name.hex).chars, entry.chars, entry.length);

    for (int usable = 0; usable < 2; usable++) {
        device->gpu.can_compile = usable;
        if (!cache_read(device, name, &binary)) continue;
        const char *rest = strchr(entry.chars, '\n') + 1, *end = entry.chars + entry.length;
        expect(!memcmp(rest - sizeof name, digest_of(rest, (size_t)(end - rest)).hex, sizeof name - 1));
        expect(!usable || !strncmp(rest, "Mock C 1.0\n", strlen("Mock C 1.0\n")));
        const char *start = memchr(rest, '\n', (size_t)(end - rest));
        expect(start && binary.length == (size_t)(end - start - 1) && !memcmp(binary.chars, start + 1, binary.length));
        text_free(&binary);
    }
    text_free(&entry);
    return 0;
}

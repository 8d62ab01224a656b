/* Sequences of MIOpen's calls, in the notation of script.h. */
#include "fuzz.h"
#include "script.h"

#include <kiln/kiln.h>
#include <string.h>

enum { MOST_LINES = 64 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    expect(!kiln_device_select("cpu"));
    script_reset();
    for (size_t at = 0, lines = 0; at < size && lines < MOST_LINES; lines++) {
        const uint8_t *end = memchr(data + at, '\n', size - at);
        size_t length = end ? (size_t)(end - data) - at : size - at;
        script_call((const char *)data + at, length);
        at += length + 1;
    }
    script_reset();
    return 0;
}

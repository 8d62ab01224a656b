/* Logs of MIOpenDriver commands. Each problem that comes of one is refused or has candidates. */
#include "../../cli/driver/command.h"
#include "fuzz.h"

#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char first[] = "softmax -F 1\n"; /* a log with no command ends the program */
    static kiln_device *device;
    if (!device) expect(!kiln_device_open("cpu", &device));
    int file = memfd_create("log", 0);
    expect(write(file, first, sizeof first - 1) > 0 && write(file, data, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    command_log log = log_read(path);
    close(file);
    for (size_t i = 1; i < log.count; i++) {
        const pass *p = &log.passes[i]->pass;
        kiln_plan_options options = {.size = sizeof options, .flags = p->flags};
        kiln_status status = kiln_find(device, &p->problem, &options, &(kiln_choice){0}, 1, &(size_t){0});
        expect(!status || status == KILN_BAD_ARGUMENT || status == KILN_UNSUPPORTED);
    }
    log_free(&log);
    return 0;
}

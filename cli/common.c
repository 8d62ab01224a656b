#include "cli.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum { BAR_WIDTH = 30 };

uint64_t parse_number(const struct argp_state *state, const char *option, const char *text, uint64_t low,
                      uint64_t high) {
    char *end;
    errno = 0;
    uint64_t value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value < low || value > high)
        argp_error(state, "%s is \"%s\", but must be a whole number from %" PRIu64 " to %" PRIu64, option, text, low,
                   high);
    return value;
}

void require(kiln_status status) {
    if (!status) return;
    progress_clear();
    fprintf(stderr, "kiln: %s\n", kiln_last_error());
    exit(status == KILN_BAD_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE);
}

void *must(void *allocated) {
    if (allocated) return allocated;
    fputs("kiln: out of memory\n", stderr);
    exit(EXIT_FAILURE);
}

kiln_device *open_device(const char *name, kiln_device_info *info) {
    kiln_device *device;
    *info = (kiln_device_info){.size = sizeof *info};
    require(kiln_device_open(name, &device));
    require(kiln_device_describe(device, info));
    return device;
}

void print_device_line(const kiln_device_info *info) {
    printf("kiln %s on %s: %s, %s\n\n", kiln_version(), info->name, info->model, info->isa);
}

kiln_device *announce_device(const char *name, kiln_device_info *info) {
    kiln_device *device = open_device(name, info);
    print_device_line(info);
    return device;
}

void progress_show(const char *label, double fraction) {
    if (!isatty(STDERR_FILENO)) return;
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++) bar[i] = i < fraction * BAR_WIDTH ? '#' : '.';
    fprintf(stderr, "\r[%s] %3.0f%% %.40s\033[K", bar, 100 * fraction, label);
}

void progress_clear(void) {
    if (isatty(STDERR_FILENO)) fputs("\r\033[K", stderr);
}

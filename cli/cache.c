/* kiln cache: what the cache holds, and emptying it. */
#include "cli.h"

#include <inttypes.h>
#include <string.h>

static const struct {
    const char *name;
    kiln_cache_part part;
} parts[] = {{"kernels", KILN_CACHE_KERNELS}, {"tuning", KILN_CACHE_TUNING}};

bool print_cache(const kiln_device *device) {
    kiln_device_info info = {.size = sizeof info};
    require(kiln_device_describe(device, &info));
    printf("%-8s %s\n", "cache", *info.cache_dir ? info.cache_dir : "none; set KILN_CACHE_DIR");
    bool any = false;
    for (size_t i = 0; i < COUNT(parts); i++) {
        uint64_t files, bytes;
        require(kiln_cache_size(device, parts[i].part, &files, &bytes));
        printf("%-8s %" PRIu64 " file%s, %.1f MiB\n", parts[i].name, files, files == 1 ? "" : "s",
               (double)bytes / (1 << 20));
        any |= files > 0;
    }
    return any;
}

/* The input is a bit for each part to clear. */
static error_t parse(int key, char *word, struct argp_state *state) {
    unsigned *doomed = state->input;
    if (key != ARGP_KEY_ARG || state->arg_num > 1) return ARGP_ERR_UNKNOWN;
    *doomed = 0;
    for (size_t i = 0; i < COUNT(parts); i++)
        if (!strcmp(word, state->arg_num ? parts[i].name : "clear")) *doomed |= 1u << i;
    if (!*doomed && (state->arg_num || strcmp(word, "show") != 0))
        argp_error(state, "\"%s\" is not %s", word, state->arg_num ? "kernels or tuning" : "show or clear");
    if (state->arg_num && strcmp(state->argv[state->next - 2], "clear") != 0) return ARGP_ERR_UNKNOWN;
    return 0;
}

int cache_main(int argc, char **argv) {
    unsigned doomed = 0;
    struct argp parser = {NULL, parse, "[show]\nclear [kernels|tuning]",
                          "Show the cache of compiled kernels and tuning records, or remove all or one kind of them."};
    argp_parse(&parser, argc, argv, 0, NULL, &doomed);
    kiln_device *device;
    require(kiln_device_open("cpu", &device));
    uint64_t left = 0;
    for (size_t i = 0; i < COUNT(parts); i++) {
        uint64_t files, bytes;
        if (!(doomed >> i & 1)) continue;
        require(kiln_cache_clear(device, parts[i].part));
        require(kiln_cache_size(device, parts[i].part, &files, &bytes));
        left += files;
    }
    print_cache(device);
    kiln_device_close(device);
    if (left) fprintf(stderr, "kiln: %" PRIu64 " of the files could not be removed\n", left);
    return left ? EXIT_FAILURE : EXIT_SUCCESS;
}

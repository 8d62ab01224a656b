/* kiln info: what this machine offers, and why anything is not usable. */
#include "cli.h"

#include <string.h>

enum { MOST_GPUS = 64 };

static const char *const gpu_kinds[] = {"cuda", "hip"};

void print_device(const kiln_device *device) {
    kiln_device_info info = {.size = sizeof info};
    require(kiln_device_describe(device, &info));
    bool cpu = !strcmp(info.name, "cpu");
    printf("\n%-11s %s\n", info.name, info.model);
    printf("  ISA       %s\n", info.isa);
    printf("  %-9s %u\n", cpu ? "threads" : "units", info.units);
    printf("  memory    %.1f GiB\n", (double)info.memory_bytes / (1 << 30));
    if (*info.driver) printf("  driver    %s\n", info.driver);
    if (!cpu) printf("  compiler  %s\n  matrices  %s\n", info.compiler, info.matrix_unit);
}

/* One GPU may be too old or busy while the next is fine, so only an absent one ends the list. */
static void print_gpus(const char *kind) {
    for (int index = 0; index < MOST_GPUS; index++) {
        char name[32];
        snprintf(name, sizeof name, "%s:%d", kind, index);
        kiln_device *device;
        kiln_status status = kiln_device_open(name, &device);
        if (!status) print_device(device);
        else if (status != KILN_NO_DEVICE || !index) printf("\n%-11s not usable: %s\n", name, kiln_last_error());
        kiln_device_close(device);
        if (status == KILN_NO_DEVICE) return;
    }
}

int info_main(int argc, char **argv) {
    argp_parse(&(struct argp){.doc = "Show the devices, their compilers and the cache."}, argc, argv, 0, NULL, NULL);
    kiln_device *cpu, *chosen;
    kiln_device_info info = {.size = sizeof info};
    require(kiln_device_open("cpu", &cpu));
    require(kiln_device_describe(cpu, &info));
    printf("kiln        %s\n", kiln_version());
    printf("cache       %s\n", *info.cache_dir ? info.cache_dir : "none; set KILN_CACHE_DIR to keep compiled kernels");

    kiln_status status = kiln_device_open(NULL, &chosen);
    if (!status) require(kiln_device_describe(chosen, &info));
    printf("default     %s%s\n", status ? "not usable: " : "", status ? kiln_last_error() : info.name);

    print_device(cpu);
    for (size_t i = 0; i < COUNT(gpu_kinds); i++) print_gpus(gpu_kinds[i]);
    kiln_device_close(chosen);
    kiln_device_close(cpu);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

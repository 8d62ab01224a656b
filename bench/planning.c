/* Feeds layers 1,000 lengths or image sizes each, and prints the kernels that each pass needs and the mean time to plan
 * a size whose kernels are there. Plans are not remembered, so a second round takes as long as new sizes would.
 *
 *     planning DEVICE [PATTERN [f32|f16|bf16]]      on a compile-only GPU such as sm:90, nothing is really compiled */
#include "support/sizes.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

/* Of this thread alone, so that other programs do not count. */
static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static u32 type_for(const kiln_device *device, const char *name) {
    for (u32 type = KILN_F32; name && type <= KILN_BF16; type++)
        if (!strcmp(name, kiln_type_name(type))) return type;
    return name ? 0 : device->kind == DEVICE_GPU ? KILN_F16 : KILN_F32;
}

static kiln_status measure(kiln_device *device, const sized_layer *layer, u32 type, int pass) {
    if (device->kind == DEVICE_GPU) TRY(plan_every_size(device, layer, type, pass));
    double start = seconds();
    TRY(plan_every_size(device, layer, type, pass));
    printf("  %3d kernels %5.0f us", kernel_count(device), (seconds() - start) / SIZE_COUNT * 1e6);
    return KILN_OK;
}

static kiln_status print_layer(const char *device_name, const sized_layer *layer, const char *type_name) {
    printf("%-32s", layer->name);
    for (int pass = 0; pass < layer->passes; pass++) {
        kiln_device *device;
        TRY(counting_device_open(device_name, &device));
        kiln_status status = measure(device, layer, type_for(device, type_name), pass);
        kiln_device_close(device);
        TRY(status);
    }
    puts("");
    return KILN_OK;
}

int main(int argc, char **argv) {
    if (argc < 2 || argc > 4) return fputs("usage: planning DEVICE [PATTERN [f32|f16|bf16]]\n", stderr), 2;
    puts("layer, then each pass in the order of its family's ops");
    for (const sized_layer *layer = sized_layers; layer->name; layer++) {
        if (argc > 2 && fnmatch(argv[2], layer->name, 0)) continue;
        if (print_layer(argv[1], layer, argc > 3 ? argv[3] : NULL))
            return fprintf(stderr, "%s\n", kiln_last_error()), 1;
    }
    return 0;
}

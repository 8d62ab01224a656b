#include "device/matrix_check.h"

#include "device/kernel.h"
#include <kiln/runtime.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/matrix_check_args.h"

enum { MOST_LANES = 64, MOST_MODELS = 16, WHY_BYTES = 400 };

static const u32 types[] = {KILN_F16, KILN_BF16, KILN_I8, KILN_F32};

const char *matrix_unit_name(matrix_kind unit) {
    return (const char *const[]){"none", "mma.sync", "MFMA", "WMMA", "WMMA"}[unit];
}

static int type_count(const kiln_device *device) {
    if (!device->gpu.matrix_unit) return 0;
    return device->gpu.matrix_unit == MATRIX_MFMA ? COUNT(types) : COUNT(types) - 1; /* WMMA takes no f32 */
}

static kiln_status get_kernel(kiln_device *device, u32 type, const kernel **k) {
    kernel_prefix prefix = {0};
    prefix_type(&prefix, "elem", type);
    return kernel_get(device, "device/matrix_check.cu", "matrix_check", &prefix, k);
}

kiln_status matrix_check_compile(kiln_device *device) {
    const kernel *k;
    for (int i = 0; i < type_count(device); i++) TRY(get_kernel(device, types[i], &k));
    return KILN_OK;
}

static kiln_status check_type(kiln_device *device, u32 type, u32 *memory, void *stream) {
    const kernel *k;
    u32 wrong[MOST_LANES];
    int lanes = device->gpu.wave, count = 0;
    TRY(get_kernel(device, type, &k));
    TRY(kiln_fill_async(device, memory, 0xff, sizeof wrong, stream));
    TRY(kernel_launch(k, (launch_shape){1, lanes, CHECK_SHARED_BYTES}, &(matrix_check_args){memory}, stream));
    TRY(kiln_copy(device, wrong, memory, sizeof wrong, stream));
    for (int lane = 0; lane < lanes; lane++) count += wrong[lane] != 0;
    if (!count) return KILN_OK;
    return failure(KILN_WRONG_RESULT, "a tile of %s differed from plain FMA in %d of %d lanes", kiln_type_name(type),
                   count, lanes);
}

/* Leaves `why` empty if the unit can be trusted. */
static kiln_status check_types(kiln_device *device, char why[WHY_BYTES]) {
    void *memory = NULL, *stream = NULL;
    kiln_status status = kiln_alloc(device, MOST_LANES * sizeof(u32), &memory);
    if (!status) status = kiln_stream_create(device, KILN_STREAM_INDEPENDENT, 0, &stream);
    for (int i = 0; !status && i < type_count(device); i++) status = check_type(device, types[i], memory, stream);
    bool distrusted = status == KILN_WRONG_RESULT || status == KILN_COMPILE_FAILED;
    snprintf(why, WHY_BYTES, "%.*s", distrusted ? (int)strcspn(kiln_last_error(), "\n") : 0, kiln_last_error());
    kiln_stream_destroy(device, stream);
    kiln_free(device, memory);
    return distrusted ? KILN_OK : status;
}

static kiln_status check_once(kiln_device *device, char why[WHY_BYTES]) {
    static struct { char model[sizeof device->model + sizeof device->isa], why[WHY_BYTES]; } verdicts[MOST_MODELS];
    static int count;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    char model[sizeof verdicts->model];
    snprintf(model, sizeof model, "%s %s", device->model, device->isa);

    pthread_mutex_lock(&lock);
    int at = 0;
    while (at < count && strcmp(verdicts[at].model, model) != 0) at++;
    kiln_status status = at < count ? KILN_OK : check_types(device, why);
    if (at < count) memcpy(why, verdicts[at].why, WHY_BYTES);
    else if (!status && count < MOST_MODELS) {
        memcpy(verdicts[count].model, model, sizeof model);
        memcpy(verdicts[count++].why, why, WHY_BYTES);
    }
    pthread_mutex_unlock(&lock);
    return status;
}

kiln_status matrix_check(kiln_device *device) {
    if (!device->gpu.matrix_unit) return KILN_OK;
    const char *setting = getenv("KILN_MATRIX_UNIT"), *unit = matrix_unit_name(device->gpu.matrix_unit);
    char why[WHY_BYTES] = "KILN_MATRIX_UNIT is 0";
    if (!setting || strcmp(setting, "0") != 0) TRY(check_once(device, why));
    if (!*why) {
        snprintf(device->gpu.matrix_note, sizeof device->gpu.matrix_note, "%s, checked against plain FMA", unit);
        return KILN_OK;
    }
    snprintf(device->gpu.matrix_note, sizeof device->gpu.matrix_note, "plain FMA in place of %s: %s", unit, why);
    log_line("%s (%s, %s) uses %s", device->name, device->model, device->isa, device->gpu.matrix_note);
    device->gpu.matrix_unit = MATRIX_NONE;
    device->gpu.matrix_flops = device->gpu.vector_flops / 2;
    return KILN_OK;
}

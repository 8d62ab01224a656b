#include "support.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

miopenHandle_t handle;
const float ONE = 1, ZERO = 0;

static kiln_device *device;

typedef struct owned {
    struct owned *next;
    void *memory;
    miopenTensorDescriptor_t desc;
    float host[];
} owned;

static owned *all_owned;

static owned *own(size_t host_bytes) {
    owned *o = calloc(1, sizeof *o + host_bytes);
    if (!o) abort();
    o->next = all_owned;
    return all_owned = o;
}

int set_up(void **state) {
    (void)state;
    unsetenv("MIOPEN_FIND_MODE");
    unsetenv("MIOPEN_LOG_LEVEL");
    /* The device stays open, or each test would wait a second for a GPU to make its context. */
    return (!device && kiln_device_open(NULL, &device)) || miopenCreate(&handle);
}

int tear_down(void **state) {
    (void)state;
    for (owned *o; (o = all_owned); free(o)) {
        all_owned = o->next;
        kiln_free(device, o->memory);
        miopenDestroyTensorDescriptor(o->desc);
    }

    return (int)miopenDestroy(handle);
}

kiln_device *test_device(void) { return device; }
float *host_floats(int count) { return own((size_t)count * sizeof(float))->host; }

void *device_memory(size_t bytes) {
    owned *o = own(0);
    assert_ok(kiln_alloc(device, bytes, &o->memory));
    return o->memory;
}

/* ---- What a call prints ---- */

static int real_stderr, capture;

void capture_stderr(void) {
    real_stderr = dup(STDERR_FILENO);
    capture = memfd_create("stderr", 0);
    dup2(capture, STDERR_FILENO);
}

const char *captured_stderr(void) {
    static char text[4096];
    dup2(real_stderr, STDERR_FILENO);
    memset(text, 0, sizeof text);
    assert_true(pread(capture, text, sizeof text - 1, 0) >= 0);
    close(capture);
    close(real_stderr);
    return text;
}

/* ---- Arrays ---- */

static size_t element_bytes(miopenDataType_t type) {
    return type == miopenInt8 ? 1 : type == miopenHalf || type == miopenBFloat16 ? 2 : 4;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* For finite values that the type holds exactly. The factor moves an exponent between float's bias and half's. */
static void store(miopenDataType_t type, void *data, int at, float value) {
    uint32_t half = bits_of(value * 0x1p-112f);
    if (type == miopenHalf) ((uint16_t *)data)[at] = (uint16_t)((half >> 16 & 0x8000) | (half >> 13 & 0x7fff));
    else if (type == miopenBFloat16) ((uint16_t *)data)[at] = (uint16_t)(bits_of(value) >> 16);
    else if (type == miopenInt8) ((int8_t *)data)[at] = (int8_t)value;
    else if (type == miopenInt32) ((int32_t *)data)[at] = (int32_t)value;
    else ((float *)data)[at] = value;
}

static float load(miopenDataType_t type, const void *data, int at) {
    if (type == miopenInt8) return ((const int8_t *)data)[at];
    if (type == miopenInt32) return (float)((const int32_t *)data)[at];
    if (element_bytes(type) == 4) return ((const float *)data)[at];
    uint32_t bits = ((const uint16_t *)data)[at];
    return type == miopenHalf ? float_of((bits & 0x8000) << 16 | (bits & 0x7fff) << 13) * 0x1p112f
                              : float_of(bits << 16);
}

static int offset_of(array a, int index) {
    int offset = 0;
    for (int i = a.rank - 1; i >= 0; index /= a.length[i--]) offset += index % a.length[i] * a.stride[i];
    return offset;
}

static size_t bytes_of(array a) { return (size_t)(offset_of(a, a.count - 1) + 1) * element_bytes(a.type); }

array make_array(miopenDataType_t type, placing place, int seed, int rank, const int *lengths) {
    array a = {.type = type, .rank = rank, .count = 1};
    for (int i = rank - 1, step = 1; i >= 0; i--) {
        int axis = place != LAST || i == 0 ? i : i == rank - 1 ? 1 : i + 1;
        a.length[axis] = lengths[axis];
        a.stride[axis] = step;
        a.count *= lengths[axis];
        step = step * lengths[axis] + (place == GAPS ? 3 : 0);
    }
    size_t shift = place == UNALIGNED ? element_bytes(type) : 0;
    a.data = (char *)device_memory(bytes_of(a) + shift) + shift;
    assert_success(miopenCreateTensorDescriptor(&a.desc));
    own(0)->desc = a.desc;
    assert_success(miopenSetTensorDescriptor(a.desc, type, rank, a.length, a.stride));

    float *values = host_floats(a.count);
    uint32_t state = (uint32_t)seed;
    for (int i = 0; i < a.count; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (float)((state >> 16) % 5) - 2;
    }
    write_values(a, values);
    return a;
}

void write_values(array a, const float *values) {
    void *image = own(bytes_of(a))->host;
    for (int i = 0; i < a.count; i++) store(a.type, image, offset_of(a, i), values[i]);
    assert_ok(kiln_copy(device, a.data, image, bytes_of(a), NULL));
}

void fill(array a, float value) {
    float *values = host_floats(a.count);
    for (int i = 0; i < a.count; i++) values[i] = value;
    write_values(a, values);
}

float *read_values(array a) {
    void *image = own(bytes_of(a))->host;
    float *values = host_floats(a.count);
    assert_ok(kiln_copy(device, image, a.data, bytes_of(a), NULL));
    for (int i = 0; i < a.count; i++) values[i] = load(a.type, image, offset_of(a, i));
    return values;
}

void check_values(array a, const float *expected, float tolerance, const char *file, int line) {
    const float *values = read_values(a);
    for (int i = 0; i < a.count; i++) {
        bool close = fabsf(values[i] - expected[i]) <= tolerance * (1 + fabsf(expected[i]));
        if (!close && !(isnan(values[i]) && isnan(expected[i])))
            fail_msg("%s:%d: element %d is %g, not %g", file, line, i, values[i], expected[i]);
    }
}

/* What the MIOpen tests share: a handle, tensors on its device, and checks of statuses and values. */
#pragma once

#include "support/testing.h"
#include <math.h>
#include <miopen/miopen.h>
#include <stdlib.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

extern miopenHandle_t handle;
extern const float ONE, ZERO;

/* Each test gets a fresh handle, and whatever the functions below made for it is freed afterwards. */
int set_up(void **state);
int tear_down(void **state);
#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

#define assert_success(call) assert_int_equal(call, miopenStatusSuccess)

/* The call gives this status, and prints one of MIOpen's error lines with these words in it. */
#define assert_fails(call, status, words)                                                                              \
    do {                                                                                                               \
        capture_stderr();                                                                                              \
        miopenStatus_t returned = (call);                                                                              \
        const char *printed = captured_stderr();                                                                       \
        assert_int_equal(returned, status);                                                                            \
        if (strstr(printed, "MIOpen Error: ") != printed || !strstr(printed, words))                                   \
            fail_msg("\"%s\" lacks \"%s\"", printed, words);                                                           \
    } while (0)
#define assert_bad(call, words) assert_fails(call, miopenStatusBadParm, words)
#define assert_unknown(call, words) assert_fails(call, miopenStatusUnknownError, words)

#define assert_ints(found, ...) assert_memory_equal(found, ((int[]){__VA_ARGS__}), sizeof((int[]){__VA_ARGS__}))

void capture_stderr(void);
const char *captured_stderr(void);

void *device_memory(size_t bytes);
kiln_device *test_device(void);

/* A descriptor with data on the device. Values go in and out as floats, in row-major order whatever the strides. */
typedef struct {
    miopenTensorDescriptor_t desc;
    void *data;
    miopenDataType_t type;
    int rank, count, length[5], stride[5];
} array;

#define BOTH(a) (a).desc, (a).data

typedef enum { FIRST, LAST, GAPS, UNALIGNED } placing; /* channels first or last; padded rows; one element off */

/* Its values are small whole numbers that follow from the seed, so sums of their products are exact in every type. */
array make_array(miopenDataType_t type, placing place, int seed, int rank, const int *lengths);
#define ARRAY(type, place, seed, ...)                                                                                  \
    make_array(type, place, seed, LENGTH(((int[]){__VA_ARGS__})), (int[]){__VA_ARGS__})

void write_values(array a, const float *values);
void fill(array a, float value);
float *read_values(array a);
float *host_floats(int count);

/* Each value is within tolerance * (1 + |expected|), or both are NaN. */
#define assert_close(a, expected, tolerance) check_values(a, expected, tolerance, __FILE__, __LINE__)
#define assert_values(a, ...) assert_close(a, ((float[]){__VA_ARGS__}), 1e-5f)
void check_values(array a, const float *expected, float tolerance, const char *file, int line);

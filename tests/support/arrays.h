/* Short arrays on a device, for tests that know the right numbers by heart. */
#pragma once

#include "core/base.h"
#include <kiln/kiln.h>

/* cmocka's group set-up and tear-down. The first opens the best device, or KILN_DEVICE's, which may be simulated.
 * The second frees all arrays. */
int arrays_setup(void **state);
int arrays_teardown(void **state);
extern kiln_device *arrays_device;

#define NUMBERS(...) (const double[]){__VA_ARGS__}, COUNT(((const double[]){__VA_ARGS__}))

/* array_of(KILN_F16, NUMBERS(1, 2, 3)) */
void *array_of(u32 type, const double *values, i64 count);
void *array_filled(u32 type, double value, i64 count);
void array_read(u32 type, const void *array, double *values, i64 count);

/* Integers, NaN, infinities and 0 must be exact, and any other number within twice its type's bound. */
void assert_array(u32 type, const void *array, const double *want, i64 count);

/* Plans and executes a problem, bringing its workspace. */
kiln_status run_once(const void *description, void *args);

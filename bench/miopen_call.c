/* What libMIOpen adds to a repeated call: a tiny convolution through MIOpen's API, less the same through kiln's. The
 * handle holds a thousand other plans meanwhile. */
#include <err.h>
#include <kiln/kiln.h>
#include <math.h>
#include <miopen/miopen.h>
#include <stdio.h>
#include <time.h>

enum { PLANS = 1000, CALLS = 2000, ROUNDS = 50 };

static float one = 1, zero = 0, x[PLANS], w[1], y[PLANS];

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

int main(void) {
    miopenHandle_t handle;
    miopenTensorDescriptor_t image, filter;
    miopenConvolutionDescriptor_t settings;
    kiln_device *device;
    kiln_plan *plan;
    kiln_tensor single = KILN_DENSE(KILN_F32, 1, 1, 1, 1);
    kiln_conv conv = {sizeof conv, KILN_CONV_FORWARD, single, single, single};
    kiln_conv_args args = {sizeof args, .x = x, .w = w, .y = y};
    kiln_plan_options lean = {sizeof lean, .flags = KILN_LIMIT_WORKSPACE};
    int failed =
        kiln_device_select("cpu") || kiln_device_open(NULL, &device) || kiln_plan_create(device, &conv, &lean, &plan) ||
        miopenCreate(&handle) || miopenCreateTensorDescriptor(&image) || miopenCreateTensorDescriptor(&filter) ||
        miopenSet4dTensorDescriptor(filter, miopenFloat, 1, 1, 1, 1) || miopenCreateConvolutionDescriptor(&settings);
    if (failed) errx(1, "could not start: %s", kiln_last_error());
#define CALL miopenConvolutionForward(handle, &one, image, x, filter, w, settings, 0, &zero, image, y, NULL, 0)
    for (int width = PLANS; width > 0; width--)
        failed |= miopenSet4dTensorDescriptor(image, miopenFloat, 1, 1, 1, width) || CALL;

    double through = INFINITY, native = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        double start = microseconds();
        for (int i = 0; i < CALLS; i++) failed |= (int)CALL;
        double middle = microseconds();
        for (int i = 0; i < CALLS; i++) failed |= (int)kiln_execute(plan, &args, NULL);
        through = fmin(through, (middle - start) / CALLS);
        native = fmin(native, (microseconds() - middle) / CALLS);
    }
    if (failed) errx(1, "a call failed");
    printf("miopenConvolutionForward %.2f us, kiln_execute %.2f us, difference %.2f us\n", through, native,
           through - native);
}

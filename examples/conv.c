/* One convolution on the CPU: a Sobel filter finds the vertical edge in a 3x5 image. */
#include <kiln/kiln.h>
#include <stdio.h>

int main(void) {
    float x[3][5] = {{0, 0, 0, 1, 1}, {0, 0, 0, 1, 1}, {0, 0, 0, 1, 1}};
    float w[3][3] = {{-1, 0, 1}, {-2, 0, 2}, {-1, 0, 1}}, y[3];
    kiln_conv conv = {.size = sizeof conv,
                      .op = KILN_CONV_FORWARD,
                      .x = KILN_DENSE(KILN_F32, 1, 1, 3, 5), /* batch, channels, height, width */
                      .w = KILN_DENSE(KILN_F32, 1, 1, 3, 3),
                      .y = KILN_DENSE(KILN_F32, 1, 1, 1, 3)};
    kiln_plan_options no_workspace = {.size = sizeof no_workspace, .flags = KILN_LIMIT_WORKSPACE};
    kiln_conv_args args = {.size = sizeof args, .x = x, .w = w, .y = y};

    kiln_device *cpu = NULL;
    kiln_plan *plan = NULL;
    int failed = kiln_device_open("cpu", &cpu) || kiln_plan_create(cpu, &conv, &no_workspace, &plan) ||
                 kiln_execute(plan, &args, NULL);
    if (failed) fprintf(stderr, "%s\n", kiln_last_error());
    else printf("%g %g %g\n", y[0], y[1], y[2]); /* 0 4 4 */
    kiln_plan_destroy(plan);
    kiln_device_close(cpu);
    return failed;
}

/* A layer that is fed many lengths or image sizes must not keep compiling. */
#include "support/sizes.h"
#include "support/testing.h"

#include <fnmatch.h>

static void holds_to_few_kernels(const char *pattern) {
    int passes = 0;
    for (const sized_layer *layer = sized_layers; layer->name; layer++) {
        for (int pass = 0; pass < layer->passes && !fnmatch(pattern, layer->name, 0); pass++, passes++) {
            kiln_device *device;
            if (counting_device_open("sm:90", &device)) skip();
            assert_ok(plan_every_size(device, layer, KILN_F16, pass));
            if (kernel_count(device) > MOST_KERNELS_A_PASS)
                fail_msg("%s needs %d kernels for pass %d", layer->name, kernel_count(device), pass);
            kiln_device_close(device);
        }
    }
    assert_true(passes > 0);
}

static void convolution_has_few_kernels(void **state) {
    (void)state;
    holds_to_few_kernels("conv*");
}

static void batch_norm_has_few_kernels(void **state) {
    (void)state;
    holds_to_few_kernels("batch_norm *");
}

static void lstm_has_few_kernels(void **state) {
    (void)state;
    holds_to_few_kernels("lstm *");
}

static void attention_has_few_kernels(void **state) {
    (void)state;
    holds_to_few_kernels("attention *");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolution_has_few_kernels), cmocka_unit_test(batch_norm_has_few_kernels),
        cmocka_unit_test(lstm_has_few_kernels), cmocka_unit_test(attention_has_few_kernels)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The CPU's recurrences, where small random problems do not reach: steps long enough to be cut into parts, and a lone
 * sequence with more terms than one sum takes. */
#include "core/base.h"
#include "support/testing.h"

#include <omp.h>

static void verify_every_choice(kiln_device *cpu, const kiln_rnn *rnn) {
    kiln_choice choices[16];
    size_t count;
    assert_ok(kiln_find(cpu, rnn, NULL, choices, COUNT(choices), &count));
    assert_true(count > 1);
    for (size_t i = 0; i < count; i++) {
        kiln_plan *plan;
        kiln_plan_options options = {.size = sizeof options, .choice = choices[i].text};
        assert_ok(kiln_plan_create(cpu, rnn, &options, &plan));
        if (kiln_verify(plan, i, NULL)) fail_msg("%s: %s", choices[i].text, kiln_last_error());
        kiln_plan_destroy(plan);
    }
}

static void wide_layers_meet_the_reference(void **state) {
    (void)state;
    static const struct {
        u32 cell;
        i64 hidden, batch, steps;
    } networks[] = {{KILN_RNN_GRU, 331, 15, 3}, {KILN_RNN_TANH, 531, 1, 24}};
    kiln_device *cpu;
    assert_ok(kiln_device_open("cpu", &cpu));
    omp_set_num_threads(2);
    for (int i = 0; i < 2 * COUNT(networks); i++) {
        i64 hidden = networks[i / 2].hidden, batch = networks[i / 2].batch, steps = networks[i / 2].steps;
        verify_every_choice(cpu,
                            &(kiln_rnn){sizeof(kiln_rnn), i % 2 ? KILN_RNN_BACKWARD_DATA : KILN_RNN_FORWARD_TRAINING,
                                        networks[i / 2].cell, .layout = KILN_RNN_PADDED, .bias = 1, .hidden = hidden,
                                        .x = KILN_DENSE(KILN_F32, steps, batch, 45),
                                        .y = KILN_DENSE(KILN_F32, steps, batch, hidden)});
    }
    kiln_device_close(cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(wide_layers_meet_the_reference)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

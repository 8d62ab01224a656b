/* Recurrent networks: the flat layout, refusals, the reference's gradients against its own forward pass, and the CPU's
 * fused steps. */
#include "ops/rnn/rnn.h"
#include "support/testing.h"

#include <math.h>
#include <stdlib.h>

static kiln_device *cpu;

static void flat_layout_is_miopens(void **state) {
    (void)state;
    kiln_rnn lstm = {.size = sizeof lstm,
                     .cell = KILN_RNN_LSTM,
                     .layers = 2,
                     .directions = 2,
                     .bias = 1,
                     .hidden = 2,
                     .x = KILN_DENSE(KILN_F32, 1, 1, 3)};
    const kiln_rnn_offsets expected[] = {
        {0, 48, 176, 192, -1}, {24, 64, 184, 200, -1}, {80, 144, 208, 224, -1}, {112, 160, 216, 232, -1}};
    kiln_rnn_offsets found;
    for (int slice = 0; slice < 4; slice++) {
        assert_ok(kiln_rnn_locate(&lstm, slice, &found));
        assert_memory_equal(&found, &expected[slice], sizeof found);
    }
    assert_refused(kiln_rnn_locate(&lstm, 4, &found), KILN_BAD_ARGUMENT, "slice is 4");

    kiln_rnn_sizes with = {.size = sizeof with}, without = with;
    assert_ok(kiln_rnn_size(&lstm, &with));
    lstm.bias = 0;
    assert_ok(kiln_rnn_size(&lstm, &without));
    assert_int_equal(with.weight_elements, 240);
    assert_int_equal(without.weight_elements, 176);
    assert_int_equal(with.reserve_bytes, without.reserve_bytes);
}

static kiln_status run_reference(kiln_rnn rnn, u32 op, const kiln_rnn_args *args) {
    kiln_plan *plan;
    rnn.op = op;
    TRY(kiln_plan_create(cpu, &rnn, &(kiln_plan_options){.size = sizeof(kiln_plan_options), .choice = "reference"},
                         &plan));
    kiln_status status = kiln_execute(plan, args, NULL);
    kiln_plan_destroy(plan);
    return status;
}

static void bad_calls_are_refused(void **state) {
    (void)state;
    kiln_rnn rnn = {.size = sizeof rnn,
                    .cell = KILN_RNN_TANH,
                    .layout = KILN_RNN_PACKED,
                    .hidden = 1,
                    .steps = 2,
                    .batch = 2,
                    .x = KILN_DENSE(KILN_F32, 3, 1),
                    .y = KILN_DENSE(KILN_F32, 3, 1)};
    float x[3] = {0}, y[3], w[2] = {0};
    _Alignas(16) char reserve[1024];
    kiln_rnn_args args = {.size = sizeof args, .x = x, .y = y, .w = w, .lengths = (i32[]){1, 2}};
    assert_refused(run_reference(rnn, KILN_RNN_FORWARD, &args), KILN_BAD_ARGUMENT, "longest first");
    args.lengths = (i32[]){3, 0};
    assert_refused(run_reference(rnn, KILN_RNN_FORWARD, &args), KILN_BAD_ARGUMENT, "lengths[0] is 3");
    args.lengths = (i32[]){2, 2};
    assert_refused(run_reference(rnn, KILN_RNN_FORWARD, &args), KILN_BAD_ARGUMENT, "add up to 4");
    args.lengths = (i32[]){2, 1};
    assert_ok(run_reference(rnn, KILN_RNN_FORWARD, &args));
    args.reserve = reserve, args.reserve_bytes = 16;
    assert_refused(run_reference(rnn, KILN_RNN_FORWARD_TRAINING, &args), KILN_BAD_ARGUMENT, "has 16 bytes");
    args.weights = &(kiln_rnn_weights){.input = w};
    assert_refused(run_reference(rnn, KILN_RNN_FORWARD, &args), KILN_BAD_ARGUMENT, "both given");
    args.w = NULL;
    assert_refused(run_reference(rnn, KILN_RNN_FORWARD, &args), KILN_BAD_ARGUMENT, "recurrent is NULL");
    rnn.cx = KILN_DENSE(KILN_F32, 1, 2, 1);
    assert_refused(run_reference(rnn, KILN_RNN_FORWARD, &args), KILN_BAD_ARGUMENT, "only an LSTM");
}

/* ---- The loss is the outputs' dot product with fixed numbers, which are then their gradients. ---- */

enum { ROOM = 1024 };
typedef struct {
    double x[ROOM], hx[ROOM], cx[ROOM], w[ROOM];
} inputs;
typedef struct {
    double y[ROOM], hy[ROOM], cy[ROOM];
} outputs;

static double dot(const void *a, const void *b, size_t bytes) {
    double sum = 0;
    for (size_t i = 0; i < bytes / sizeof(double); i++) sum += ((const double *)a)[i] * ((const double *)b)[i];
    return sum;
}

static void randomise(void *numbers, size_t bytes, rng *r) {
    for (size_t i = 0; i < bytes / sizeof(double); i++) ((double *)numbers)[i] = random_real(r) / 2;
}

static double loss(kiln_rnn rnn, kiln_rnn_args args, inputs at, const inputs *way, double far, const outputs *d) {
    for (size_t i = 0; i < sizeof at / sizeof(double); i++) ((double *)&at)[i] += far * ((const double *)way)[i];
    outputs out = {0};
    args.x = at.x, args.hx = at.hx, args.cx = at.cx, args.w = at.w, args.y = out.y, args.hy = out.hy, args.cy = out.cy;
    assert_ok(run_reference(rnn, KILN_RNN_FORWARD_TRAINING, &args));
    return dot(&out, d, sizeof out);
}

static kiln_rnn small_network(rng *r) {
    kiln_rnn rnn = {.size = sizeof rnn,
                    .cell = (u32)random_between(r, KILN_RNN_RELU, KILN_RNN_GRU),
                    .gate_order = random_one_in(r, 2),
                    .layout = (u32)random_between(r, 0, KILN_RNN_PACKED),
                    .layers = (u32)random_between(r, 1, 3),
                    .directions = (u32)random_between(r, 1, 2),
                    .bias = random_one_in(r, 2),
                    .skip_input = random_one_in(r, 3),
                    .hidden = 3,
                    .steps = 4,
                    .batch = 3,
                    .dropout = random_one_in(r, 2) ? 0.4 : 0};
    rnn.projection = rnn.cell == KILN_RNN_LSTM && random_one_in(r, 2) ? 2 : 0;
    i64 input = rnn.skip_input ? 3 : 5, width = rnn.projection ? 2 : 3, slices = (i64)rnn.layers * rnn.directions;
    bool packed = rnn.layout == KILN_RNN_PACKED;
    rnn.x = packed ? KILN_DENSE(KILN_F64, 6, input) : KILN_DENSE(KILN_F64, 4, 3, input);
    rnn.y =
        packed ? KILN_DENSE(KILN_F64, 6, rnn.directions * width) : KILN_DENSE(KILN_F64, 4, 3, rnn.directions * width);
    rnn.hx = rnn.hy = KILN_DENSE(KILN_F64, slices, 3, width);
    if (rnn.cell == KILN_RNN_LSTM) rnn.cx = rnn.cy = KILN_DENSE(KILN_F64, slices, 3, 3);
    return rnn;
}

static void gradients_match_differences(void **state) {
    (void)state;
    for (u64 seed = 0; seed < 200; seed++) {
        rng r = {seed};
        kiln_rnn rnn = small_network(&r);
        inputs at, way, gradient = {0};
        outputs d;
        randomise(&at, sizeof at, &r), randomise(&way, sizeof way, &r), randomise(&d, sizeof d, &r);
        _Alignas(16) char reserve[32 << 10];
        kiln_rnn_args args = {.size = sizeof args,
                              .reserve = reserve,
                              .reserve_bytes = sizeof reserve,
                              .lengths = (i32[]){4, 2, 0},
                              .seed = seed};
        double slope = (loss(rnn, args, at, &way, 1e-7, &d) - loss(rnn, args, at, &way, -1e-7, &d)) / 2e-7;

        args.seed = 0, args.x = at.x, args.w = at.w, args.dy = d.y, args.dhy = d.hy, args.dcy = d.cy;
        args.dx = gradient.x, args.dhx = gradient.hx, args.dcx = gradient.cx, args.dw = gradient.w;
        assert_ok(run_reference(rnn, KILN_RNN_BACKWARD_DATA, &args));
        assert_ok(run_reference(rnn, KILN_RNN_BACKWARD_WEIGHTS, &args));
        double claimed = dot(&gradient, &way, sizeof way);
        if (!(fabs(claimed - slope) < 1e-5)) fail_msg("seed %d: the slope is %g, not %g", (int)seed, slope, claimed);
    }
}

/* Three layers take turns with their areas, and 300 inputs are two stretches of a sum. */
static void fused_steps_keep_the_bits(void **state) {
    (void)state;
    enum { STEPS = 3, BATCH = 13, WIDTH = 300, HIDDEN = 40, WEIGHTS = 150000, MOST_CHOICES = 8 };
    static float x[STEPS * BATCH * WIDTH], w[WEIGHTS], y[2][STEPS * BATCH * 2 * HIDDEN];
    kiln_rnn gru = {sizeof gru,
                    KILN_RNN_FORWARD,
                    KILN_RNN_GRU,
                    .layers = 3,
                    .directions = 2,
                    .bias = 1,
                    .hidden = HIDDEN,
                    .x = KILN_DENSE(KILN_F32, STEPS, BATCH, WIDTH),
                    .y = KILN_DENSE(KILN_F32, STEPS, BATCH, 2 * HIDDEN)};
    rng r = {1};
    for (int i = 0; i < COUNT(x); i++) x[i] = (float)random_real(&r);
    for (int i = 0; i < COUNT(w); i++) w[i] = (float)random_real(&r) / 8;
    kiln_choice choices[MOST_CHOICES];
    size_t count, fused = 0;
    assert_ok(kiln_find(cpu, &gru, NULL, choices, MOST_CHOICES, &count));
    for (size_t i = 0; i < count; i++) {
        kiln_plan *plan;
        assert_ok(kiln_plan_create(cpu, &gru,
                                   &(kiln_plan_options){sizeof(kiln_plan_options), .choice = choices[i].text}, &plan));
        size_t bytes = kiln_plan_workspace(plan);
        kiln_rnn_args args = {sizeof args, malloc(bytes), bytes, .w = w, .x = x, .y = y[i > 0]};
        assert_ok(kiln_execute(plan, &args, NULL));
        assert_memory_equal(y[0], args.y, sizeof *y);
        fused += strstr(choices[i].text, "fused") != NULL;
        free(args.workspace), kiln_plan_destroy(plan);
    }
    assert_true(fused > 0 && fused < count);
}

int main(void) {
    if (kiln_device_open("cpu", &cpu)) return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flat_layout_is_miopens), cmocka_unit_test(bad_calls_are_refused),
        cmocka_unit_test(gradients_match_differences), cmocka_unit_test(fused_steps_keep_the_bits)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    kiln_device_close(cpu);
    return failed;
}

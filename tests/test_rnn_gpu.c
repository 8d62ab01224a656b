/* What small random problems do not reach in the GPU's recurrent networks. It runs on a real GPU, or else on the
 * simulated one at smaller sizes. */
#include "ops/rnn/gpu_teams.h"
#include "support/gpu.h"
#include "support/testing.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static bool has_every_scope(void) { return simulated || device->gpu.capability == 90; }

typedef struct {
    const char *words; /* in the choice */
    u32 cell, type, layout, directions;
    i64 steps;
    struct {
        i64 hidden, batch;
    } real, simulated; /* 0 leaves the case out */
    u64 flags;
    i64 projection;
} network;

static kiln_rnn describe(const network *n, u32 op) {
    i64 hidden = simulated ? n->simulated.hidden : n->real.hidden,
        batch = simulated ? n->simulated.batch : n->real.batch;
    i64 width = n->projection ? n->projection : hidden, rows = n->steps * batch * 3 / 4;
    i64 input = simulated ? hidden : 8; /* skip input spares the simulator compiling the large products */
    bool packed = n->layout == KILN_RNN_PACKED;
    kiln_rnn rnn = {.size = sizeof rnn,
                    op,
                    n->cell,
                    .layout = n->layout,
                    .directions = n->directions,
                    .bias = 1,
                    .skip_input = simulated,
                    .hidden = hidden,
                    .projection = n->projection,
                    .steps = n->steps,
                    .batch = batch};
    rnn.x = packed ? KILN_DENSE(n->type, rows, input) : KILN_DENSE(n->type, n->steps, batch, input);
    rnn.y = packed ? KILN_DENSE(n->type, rows, n->directions * width)
                   : KILN_DENSE(n->type, n->steps, batch, n->directions * width);
    rnn.hx = rnn.hy = KILN_DENSE(n->type, n->directions, batch, width);
    if (n->cell == KILN_RNN_LSTM) rnn.cx = rnn.cy = KILN_DENSE(KILN_F32, n->directions, batch, hidden);
    return rnn;
}

/* The best plan whose choice has the words. NULL if there is none. */
static kiln_plan *plan_with(const kiln_rnn *rnn, const network *n) {
    kiln_plan_options options = {.size = sizeof options, .flags = n->flags};
    kiln_choice choices[16];
    size_t count;
    kiln_plan *plan = NULL;
    if (kiln_find(device, rnn, &options, choices, COUNT(choices), &count)) return NULL;
    for (size_t i = 0; i < count && !plan; i++) {
        options.choice = choices[i].text;
        if (strstr(options.choice, n->words) && kiln_plan_create(device, rnn, &options, &plan)) return NULL;
    }
    return plan;
}

enum { SPILLED = 1, SEVERAL_ROUNDS = 2, SPLIT = 4, BY_FMA = 8, MANY_COLUMNS = 16, DIRECT = 32, ALL_VARIANTS = 63 };

static int variants_of(const kiln_plan *plan) {
    const rnn_teams *t = (const rnn_teams *)plan->candidate.config;
    return (t->held < t->chunks) * SPILLED | (t->scope == RNN_GRID && t->teams > t->teams_at_once) * SEVERAL_ROUNDS |
           t->split * SPLIT | t->by_fma * BY_FMA | (t->columns > 8) * MANY_COLUMNS | t->direct * DIRECT;
}

typedef struct {
    int variants;
    char trouble[512];
} outcome;

static void check(const network *n, u32 op, outcome *out) {
    kiln_rnn rnn = describe(n, op);
    kiln_plan *plan = rnn.hidden ? plan_with(&rnn, n) : NULL;
    if (!plan) {
        if (rnn.hidden && has_every_scope())
            snprintf(out->trouble, sizeof out->trouble, "no plan has \"%s\" (%s)", n->words, kiln_last_error());
        return;
    }
    plan->problem->flops = fmin(plan->problem->flops, 1e8); /* or only a sample of the sequences is compared */
    if (kiln_verify(plan, 1, NULL))
        snprintf(out->trouble, sizeof out->trouble, "%s: %s", kiln_plan_describe(plan), kiln_last_error());
    log_line("checked %s", kiln_plan_describe(plan));
    out->variants = variants_of(plan);
    kiln_plan_destroy(plan);
}

static void every_scope_and_variant_is_right(void **state) {
    (void)state;
    enum { RELU = KILN_RNN_RELU, TANH, LSTM, GRU, EQUAL = KILN_RNN_EQUAL, PADDED, PACKED };
    static const network networks[] = {
        {"block=", LSTM, KILN_F16, PADDED, 1, 3, {176, 3}, {176, 1}},
        {"block=", GRU, KILN_BF16, PACKED, 2, 4, {128, 250}},
        {"block=", RELU, KILN_F32, PACKED, 1, 600, {100, 3}, {3, 2}}, /* a timeline of several uploads */
        {"block=", TANH, KILN_F32, PADDED, 1, 2, {24, 1100}, {16, 100}},
        {"block=", LSTM, KILN_F16, EQUAL, 2, 600, {12, 120}}, /* more than 65,535 rows */
        {"direct", GRU, KILN_F16, PADDED, 2, 5, {60, 2}, {40, 2}},
        {"cluster=", LSTM, KILN_F16, PADDED, 1, 7, {512, 32}},
        {"cluster=", LSTM, KILN_BF16, PACKED, 2, 5, {250, 37}, {50, 9}},
        {"cluster=", GRU, KILN_F32, EQUAL, 1, 200, {256, 1}},
        {"cluster=", GRU, KILN_F32, PADDED, 2, 4, {384, 29}, {40, 7}, KILN_ALLOW_TF32},
        {"cluster=", LSTM, KILN_F16, EQUAL, 1, 9, {650, 20}, {0}, KILN_UNALIGNED},
        {"grid=", LSTM, KILN_F16, PADDED, 1, 2, {1024, 64}},
        {"grid=", GRU, KILN_F16, PACKED, 2, 2, {1000, 45}, {70, 40}},
        {"grid=", GRU, KILN_F32, EQUAL, 1, 1, {1024, 140}},
        {"grid=", TANH, KILN_BF16, EQUAL, 1, 40, {1100, 3}, {20, 3}}, /* twice round the ring */
        {"grid=", LSTM, KILN_F32, PADDED, 2, 12, {650, 2}},
        {"steps", LSTM, KILN_F16, PADDED, 2, 3, {1024, 20}, {0}, .projection = 320},
        {"steps", GRU, KILN_F32, PACKED, 1, 2, {2100, 6}},
    };
    enum { PASSES = 3, CHECKS = PASSES * COUNT(networks) };
    outcome outcomes[CHECKS] = {0};
    /* Compiling and the reference take nearly all the time. */
#pragma omp parallel for schedule(dynamic) if (!simulated)
    for (int i = 0; i < CHECKS; i++)
        if (i % PASSES || !simulated) check(&networks[i / PASSES], KILN_RNN_FORWARD + i % PASSES, &outcomes[i]);
    int reached = 0;
    for (int i = 0; i < CHECKS; i++) {
        if (*outcomes[i].trouble) fail_msg("case %d, pass %d: %s", i / PASSES, i % PASSES, outcomes[i].trouble);
        reached |= outcomes[i].variants;
    }
    if (has_every_scope()) assert_int_equal(reached, ALL_VARIANTS);
}

/* Enough rows that the biases' gradients are summed in parts. */
static void long_bias_sums_are_right(void **state) {
    (void)state;
    const network gru = {"steps", KILN_RNN_GRU, KILN_F16, KILN_RNN_PADDED, 2, 40, {64, 100}, {8, 10}};
    kiln_rnn rnn = describe(&gru, KILN_RNN_BACKWARD_WEIGHTS);
    kiln_plan *plan = plan_with(&rnn, &gru);
    assert_ok(kiln_verify(plan, 1, NULL));
    kiln_plan_destroy(plan);
}

/* A slice of a GPU has fewer units; and one that is shared out may run fewer blocks at once than its units promise.
 * Then a grid that would wait for ever must be refused, and another candidate taken. */
static void a_smaller_gpu_gets_a_plan_that_ends(void **state) {
    (void)state;
    if (simulated) skip();
    const network lstm = {"", KILN_RNN_LSTM, KILN_F16, KILN_RNN_EQUAL, 1, 3, {1024, 256}};
    kiln_rnn rnn = describe(&lstm, KILN_RNN_FORWARD);
    const int units = device->units, claims[] = {units / 3, 8 * units};
    for (int i = 0; i < COUNT(claims); i++) {
        kiln_plan *plan = NULL;
        device->units = claims[i];
        kiln_status status = kiln_plan_create(device, &rnn, NULL, &plan);
        if (!status) status = kiln_verify(plan, 1, NULL);
        device->units = units;
        assert_ok(status);
        kiln_plan_destroy(plan);
    }
}

/* ---- Calls with the test's own data ---- */

enum {
    HIDDEN = 32,
    STEPS = 3,
    STATE = 2 * 2 * HIDDEN,
    ONE_Y = STEPS * 2 * HIDDEN,
    X = STEPS * 2 * HIDDEN,
    ROOM = 16384
};

typedef struct {
    u16 y[ONE_Y], h[STATE];
    float c[STATE];
} results;

static void *filled(u32 type, i64 count, u64 seed) {
    static char values[4 * ROOM];
    rng r = {seed};
    for (i64 i = 0; i < count; i++) number_store(type, values, i, random_real(&r) / 4);
    void *memory;
    assert_ok(kiln_alloc(device, (size_t)(count * type_bytes(type)), &memory));
    assert_ok(kiln_copy(device, memory, values, (size_t)(count * type_bytes(type)), NULL));
    return memory;
}

/* Gives the states, and the second sequence's y. In the hard way the states are updated in place, that y lies 2^31
 * elements after the first, and the first sequence's x starts with NaN. */
static results run_lstm(const char *words, bool hard) {
    const network lstm = {words, KILN_RNN_LSTM, KILN_F16, KILN_RNN_EQUAL, 2, STEPS, {HIDDEN, 2}, {HIDDEN, 2}};
    kiln_rnn rnn = describe(&lstm, KILN_RNN_FORWARD);
    rnn.y.stride[0] = 2 * (i64)HIDDEN, rnn.y.stride[1] = hard ? (i64)1 << 31 : ONE_Y;
    kiln_plan *plan = plan_with(&rnn, &lstm);
    void *y = NULL;
    assert_true(plan || !has_every_scope());
    if (!plan || kiln_alloc(device, kiln_tensor_bytes(&rnn.y), &y)) skip();
    void *memory[] = {filled(KILN_F16, X, 1),
                      filled(KILN_F16, ROOM, 2),
                      filled(KILN_F16, STATE, 3),
                      filled(KILN_F32, STATE, 4),
                      filled(KILN_F16, STATE, 5),
                      filled(KILN_F32, STATE, 6),
                      y,
                      NULL};
    assert_ok(kiln_alloc(device, kiln_plan_workspace(plan), &memory[7]));
    for (i64 i = 0; hard && i < rnn.x.shape[2]; i++)
        assert_ok(kiln_copy(device, (u16 *)memory[0] + i, &(u16){f16_from_f32(NAN)}, sizeof(u16), NULL));
    kiln_rnn_args args = {.size = sizeof args,
                          memory[7],
                          kiln_plan_workspace(plan),
                          .x = memory[0],
                          .w = memory[1],
                          .hx = memory[2],
                          .cx = memory[3],
                          .hy = memory[hard ? 2 : 4],
                          .cy = memory[hard ? 3 : 5],
                          .y = y};
    assert_ok(kiln_execute(plan, &args, NULL));
    results r;
    assert_ok(kiln_copy(device, r.y, (u16 *)y + rnn.y.stride[1], sizeof r.y, NULL));
    assert_ok(kiln_copy(device, r.h, args.hy, sizeof r.h, NULL));
    assert_ok(kiln_copy(device, r.c, args.cy, sizeof r.c, NULL));
    for (int i = 0; i < COUNT(memory); i++) kiln_free(device, memory[i]);
    kiln_plan_destroy(plan);
    return r;
}

static void aliases_far_offsets_and_a_neighbours_nan_change_nothing(void **state) {
    (void)state;
    static const char *const choices[] = {"steps", "block=", "grid=", "cluster="};
    for (int i = 0; i < (simulated ? 2 : COUNT(choices)); i++) {
        results plain = run_lstm(choices[i], false), hard = run_lstm(choices[i], true);
        for (int j = 0; j < ONE_Y; j++) assert_true(fabsf(f16_to_f32(plain.y[j]) - f16_to_f32(hard.y[j])) < 1e-3);
        for (int j = 0; j < STATE; j++) {
            if (j / HIDDEN % 2)
                assert_true(fabsf(f16_to_f32(plain.h[j]) - f16_to_f32(hard.h[j])) + fabsf(plain.c[j] - hard.c[j]) <
                            1e-3);
            else assert_true(isnan(f16_to_f32(hard.h[j])) && isnan(hard.c[j]));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_scope_and_variant_is_right),
        cmocka_unit_test(long_bias_sums_are_right),
        cmocka_unit_test(a_smaller_gpu_gets_a_plan_that_ends),
        cmocka_unit_test(aliases_far_offsets_and_a_neighbours_nan_change_nothing),
    };
    return cmocka_run_group_tests(tests, open_gpu, close_gpu);
}

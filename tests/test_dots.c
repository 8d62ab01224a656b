/* The solvers that multiply bf16 and i8 on a dot unit, on every unit that this machine has. */
#include "blocks/cpu/dots.h"
#include "core/number.h"
#include "ops/attention/attention.h"
#include "ops/conv/conv.h"
#include "support/testing.h"

#include <inttypes.h>
#include <kiln/kiln.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>

static kiln_device *devices[2]; /* with AVX-512-BF16 and VNNI, and with AMX */
static int device_count;

static int setup(void **state) {
    (void)state;
    for (cpu_dots dots = DOTS_BF16; dots <= DOTS_AMX; dots++) {
        kiln_device *device = NULL;
        if (kiln_device_open("cpu", &device)) return 1;
        if (device->cpu.dots < dots) kiln_device_close(device);
        else (devices[device_count++] = device)->cpu.dots = dots;
    }
    return 0;
}

static int teardown(void **state) {
    (void)state;
    for (int i = 0; i < device_count; i++) kiln_device_close(devices[i]);
    return 0;
}

/* Skips the test on a machine that has none. */
static int units(void) {
    if (!device_count) skip();
    return device_count;
}

static void shrink(kiln_device *device, rng *r) {
    device->cpu.l1_bytes = RANDOM_PICK(r, 4, 48) << 10, device->cpu.l2_bytes = RANDOM_PICK(r, 64, 128, 2048) << 10;
    omp_set_num_threads((int)RANDOM_PICK(r, 1, 2, 5));
}

/* Verifies the candidates whose text has `word` in it, and counts them. */
static int verify_candidates(kiln_device *device, const void *description, u64 flags, const char *word, u64 seed) {
    kiln_plan_options options = {.size = sizeof options, .flags = flags};
    kiln_choice choices[32];
    size_t count = 0;
    assert_ok(kiln_find(device, description, &options, choices, COUNT(choices), &count));
    int verified = 0;
    for (size_t i = 0; i < count; i++) {
        if (!strstr(choices[i].text, word)) continue;
        kiln_plan *plan = NULL;
        options.choice = choices[i].text;
        assert_ok(kiln_plan_create(device, description, &options, &plan));
        if (kiln_verify(plan, seed, &(kiln_report){.size = sizeof(kiln_report)})) {
            text name = {0};
            problem_describe(plan->problem, &name);
            fail_msg("seed %" PRIu64 ", %s: %s\n%s", seed, choices[i].text, kiln_last_error(), name.chars);
        }
        kiln_plan_destroy(plan);
        verified++;
    }
    return verified;
}

/* A small cache and many threads cut the self-test's problems as large ones are cut. */
static void random_convolutions_meet_the_reference(void **state) {
    (void)state;
    enum { PROBLEMS = 200 };
    int verified = 0;
    for (int seed = 0; seed < units() * PROBLEMS; seed++) {
        rng r = {mix_bits((u64)seed)};
        kiln_conv conv = {0};
        while (conv.x.type != KILN_BF16 && conv.x.type != KILN_I8) conv_sample(&r, &conv);
        shrink(devices[seed / PROBLEMS], &r);
        u64 flags = conv.op != KILN_CONV_BACKWARD_WEIGHTS && random_one_in(&r, 4) ? KILN_PACKED_WEIGHTS : 0;
        verified += verify_candidates(devices[seed / PROBLEMS], &conv, flags, "cpu_dots", (u64)seed);
    }
    assert_true(verified > units() * PROBLEMS / 2);
}

static void random_attention_meets_the_reference(void **state) {
    (void)state;
    enum { PROBLEMS = 60 };
    int verified = 0;
    for (int seed = 0; seed < units() * PROBLEMS; seed++) {
        rng r = {mix_bits((u64)seed)};
        kiln_attention attention = {0};
        kiln_gqa gqa = {0};
        while (attention.q.type != KILN_BF16) attention = (kiln_attention){0}, attention_sample(&r, &attention);
        while (gqa.q.type != KILN_BF16) gqa = (kiln_gqa){0}, gqa_sample(&r, &gqa);
        kiln_device *device = devices[seed / PROBLEMS];
        shrink(device, &r);
        verified += verify_candidates(device, seed % 3 ? (void *)&attention : &gqa, 0,
                                      dot_unit_of(device, KILN_BF16)->name, (u64)seed);
    }
    assert_true(verified > units() * PROBLEMS / 2);
}

/* More sequences than a strand has, and more terms than one product takes. */
static void large_recurrences_meet_the_reference(void **state) {
    (void)state;
    static const struct {
        u32 cell;
        i64 hidden, batch;
    } networks[] = {{KILN_RNN_LSTM, 139, 75}, {KILN_RNN_TANH, 531, 7}};
    for (int i = 0; i < units() * COUNT(networks) * 3; i++) {
        i64 hidden = networks[i / 3 % 2].hidden, batch = networks[i / 3 % 2].batch;
        kiln_rnn rnn = {sizeof rnn,
                        (u32[]){KILN_RNN_FORWARD_TRAINING, KILN_RNN_BACKWARD_DATA, KILN_RNN_BACKWARD_WEIGHTS}[i % 3],
                        networks[i / 3 % 2].cell,
                        .layout = KILN_RNN_PADDED,
                        .bias = 1,
                        .hidden = hidden,
                        .x = KILN_DENSE(KILN_BF16, 3, batch, 45),
                        .y = KILN_DENSE(KILN_BF16, 3, batch, hidden)};
        omp_set_num_threads(2);
        assert_true(verify_candidates(devices[i / 6], &rnn, 0, "rnn.cpu", (u64)i) > 0);
    }
}

/* ---- NaN ---- */

static void run_conv(kiln_device *device, const kiln_conv *conv, const char *choice, u16 *const data[3]) {
    kiln_plan *plan = NULL;
    assert_ok(kiln_plan_create(device, conv, &(kiln_plan_options){.size = sizeof(kiln_plan_options), .choice = choice},
                               &plan));
    size_t bytes = kiln_plan_workspace(plan);
    kiln_conv_args args = {sizeof args,        calloc(bytes + 1, 1), bytes,
                           .x = data[CONV_X],  .w = data[CONV_W],    .y = data[CONV_Y],
                           .dy = data[CONV_Y], .dx = data[CONV_X]};
    assert_ok(kiln_execute(plan, &args, NULL));
    free(args.workspace);
    kiln_plan_destroy(plan);
}

/* All else is 1, so the other results are whole numbers and have the reference's bits. */
static void assert_spreads_as_in_the_reference(kiln_device *device, const kiln_conv *conv) {
    const kiln_tensor *forms[] = {&conv->x, &conv->w, &conv->y};
    int input = conv->op == KILN_CONV_FORWARD ? CONV_X : CONV_Y, output = CONV_X + CONV_Y - input;
    u16 *data[3], *want = malloc(kiln_tensor_bytes(forms[output]));
    for (int i = 0; i < 3; i++) {
        data[i] = malloc(kiln_tensor_bytes(forms[i]));
        for (i64 j = 0; j < tensor_elements(forms[i]); j++) data[i][j] = bf16_from_f32(1);
    }
    for (i64 j = 1; j < 6; j++)
        data[input][tensor_elements(forms[input]) * j / 7] = bf16_from_f32(j % 2 ? NAN : INFINITY);
    run_conv(device, conv, "reference", data);
    memcpy(want, data[output], kiln_tensor_bytes(forms[output]));
    run_conv(device, conv, "conv.cpu_dots_data", data);
    for (i64 j = 0; j < tensor_elements(forms[output]); j++)
        assert_true(isnan(bf16_to_f32(want[j])) ? isnan(bf16_to_f32(data[output][j])) : want[j] == data[output][j]);
    for (int i = 0; i < 3; i++) free(data[i]);
    free(want);
}

/* Words and steps are padded, and a patch is used again, but no zero may meet a number that is not its own. */
static void nan_and_infinity_reach_only_their_outputs(void **state) {
    (void)state;
    for (int i = 0; i < units() * 16; i++) {
        i64 channels = i & 1 ? 3 : 75, taps = i & 1 ? 7 : 3, stride = i & 2 ? 2 : 1;
        kiln_conv conv = {sizeof conv,
                          i & 4 ? KILN_CONV_FORWARD : KILN_CONV_BACKWARD_DATA,
                          KILN_DENSE(KILN_BF16, 2, channels, 17, 19),
                          KILN_DENSE(KILN_BF16, 37, channels, taps, taps),
                          .stride = {stride, stride},
                          .pad = {taps / 2, taps / 2}};
        if (i & 8) conv.x = kiln_channels_last(conv.x);
        assert_ok(kiln_conv_output(&conv, &conv.y));
        devices[i / 16]->cpu.l2_bytes = 128 << 10;
        assert_spreads_as_in_the_reference(devices[i / 16], &conv);
    }
}

static void kiln_isa_caps_the_units(void **state) {
    (void)state;
    static const char *const caps[] = {"avx512", "avx512_vnni", "avx512_bf16", "amx"};
    for (int i = 0; i < units() + DOTS_BF16; i++) {
        kiln_device *device = NULL;
        setenv("KILN_ISA", caps[i], 1);
        assert_ok(kiln_device_open("cpu", &device));
        const dot_unit *for_i8 = dot_unit_of(device, KILN_I8), *for_bf16 = dot_unit_of(device, KILN_BF16);
        assert_string_equal(for_i8 ? for_i8->name : "avx512", caps[i == DOTS_BF16 ? DOTS_VNNI : i]);
        assert_string_equal(for_bf16 ? for_bf16->name : "avx512", caps[i == DOTS_VNNI ? DOTS_NONE : i]);
        assert_string_equal(device->isa, "avx512"); /* the key of tuning records */
        kiln_device_close(device);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_convolutions_meet_the_reference),
        cmocka_unit_test(random_attention_meets_the_reference), cmocka_unit_test(large_recurrences_meet_the_reference),
        cmocka_unit_test(nan_and_infinity_reach_only_their_outputs), cmocka_unit_test(kiln_isa_caps_the_units)};
    return cmocka_run_group_tests(tests, setup, teardown);
}

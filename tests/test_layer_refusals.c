/* What the layers refuse. Each case spoils one thing in a description that is good. */
#include "support/arrays.h"
#include "support/notation.h"
#include "support/testing.h"

#include <math.h>
#include <stdlib.h>

#define F32(...) KILN_DENSE(KILN_F32, __VA_ARGS__)

static kiln_status find(const void *described) {
    kiln_choice choice;
    size_t count;
    return kiln_find(arrays_device, described, NULL, &choice, 1, &count);
}

#define REFUSED_AS(status, change, words) (d = good, (change), refused(&d, status, words))
#define REFUSED(change, words) REFUSED_AS(KILN_BAD_ARGUMENT, change, words)

static void refused(const void *described, kiln_status status, const char *words) {
    assert_refused(find(described), status, words);
}

static void softmax(void **state) {
    (void)state;
    kiln_softmax d, good = {sizeof d, KILN_SOFTMAX_FORWARD, 2, .x = F32(2, 3), .y = F32(2, 3)};
    assert_ok(find(&good));
    REFUSED(d.axes = 0, "axes is 0x0");
    REFUSED(d.axes = 4, "of the 2 axes");
    REFUSED(d.log = 2, "log is 2");
    REFUSED(d.x = F32(3, 2), "x has shape");
    REFUSED(d.x.type = KILN_F16, "x is f16");
    REFUSED(d.op = KILN_SOFTMAX_BACKWARD, "dx");
}

static void reduce(void **state) {
    (void)state;
    kiln_reduce d, good = {sizeof d, KILN_REDUCE, KILN_REDUCE_MAX, 0, F32(2, 3), F32(2, 1), KILN_DENSE(KILN_I32, 2, 1)};
    assert_ok(find(&good));
    REFUSED(d.mode = 8, "mode is 8");
    REFUSED(d.mode = KILN_REDUCE_SUM, "takes no indices");
    REFUSED(d.y = F32(2, 2), "the same or 1");
    REFUSED(d.x = F32(2, 0), "no elements");
    REFUSED(d.indices.type = KILN_U8, "indices is u8");
    REFUSED_AS(KILN_UNSUPPORTED, d.x = F32(2, 1ll << 31), "2147483648 terms");
}

static void arithmetic(void **state) {
    (void)state;
    kiln_arithmetic d, good = {sizeof d, KILN_ARITHMETIC_TRANSFORM, F32(1, 3), .y = F32(2, 3)};
    assert_ok(find(&good));
    REFUSED(d.op = KILN_ARITHMETIC_MAX + 1, "none of its formulas");
    REFUSED(d.a = F32(3), "a has shape");
    REFUSED(d.y.type = KILN_I8, "a is f32, but y is i8");
    void *y = array_filled(KILN_I32, 7, 1);
    d = (kiln_arithmetic){sizeof d, KILN_ARITHMETIC_SET, .y = KILN_DENSE(KILN_I32, 1)};
    kiln_arithmetic_args args = {sizeof args, .y = y, .value = NAN};
    assert_refused(run_once(&d, &args), KILN_BAD_ARGUMENT, "NaN");
    assert_array(KILN_I32, y, NUMBERS(7));
}

static void dropout(void **state) {
    (void)state;
    kiln_dropout d, good = {sizeof d, KILN_DROPOUT_DRAW, F32(2, 2), F32(2, 2)};
    REFUSED(d.op = KILN_DROPOUT_APPLY, "mask");
    REFUSED(d.mask = F32(2, 2), "must be bool");
    REFUSED_AS(KILN_UNSUPPORTED, d.mask = ((kiln_tensor){KILN_BOOL, 2, {2, 2}, {1, 2}}), "row-major");
    void *x = array_filled(KILN_F32, 7, 4);
    kiln_dropout_args args = {sizeof args, .x = x, .y = x, .probability = 1.5};
    assert_refused(run_once(&good, &args), KILN_BAD_ARGUMENT, "probability is 1.5");
    args.probability = NAN;
    assert_refused(run_once(&good, &args), KILN_BAD_ARGUMENT, "probability is nan");
    assert_array(KILN_F32, x, NUMBERS(7, 7, 7, 7));
}

static void batch_norm(void **state) {
    (void)state;
    kiln_batch_norm d, good = {sizeof d, KILN_BATCH_NORM_TRAINING, F32(1, 2), F32(1, 2), .parameters = F32(1, 2)};
    REFUSED(d.parameters = F32(2), "parameters has shape");
    REFUSED(d.parameters.stride[1] = 0, "overlap");
    REFUSED(d.op = KILN_BATCH_NORM_INFERENCE, "running statistics");
    REFUSED_AS(KILN_UNSUPPORTED, d.function.mode = KILN_GELU, "only ReLU");
    void *x = array_filled(KILN_F32, 7, 2);
    kiln_batch_norm_args args = {sizeof args, .epsilon = -1, .x = x, .y = x};
    assert_refused(run_once(&good, &args), KILN_BAD_ARGUMENT, "epsilon is -1");
    assert_array(KILN_F32, x, NUMBERS(7, 7));
}

static void pooling(void **state) {
    (void)state;
    kiln_pooling d, good = {sizeof d, KILN_POOLING_FORWARD, .x = F32(1, 1, 300), .y = F32(1, 1, 1), .window = {300}};
    assert_ok(find(&good));
    REFUSED(d.window[0] = 0, "window[0] is 0");
    REFUSED(d.window[0] = 301, "over 301 places");
    REFUSED(d.stride[0] = -1, "stride[0] is -1");
    REFUSED(d.pad[0] = 1, "y has shape");
    REFUSED(d.x = F32(1, 300), "rank 2");
    REFUSED(d.indices = KILN_DENSE(KILN_U8, 1, 1, 1), "only 255");
    REFUSED(d.op = KILN_POOLING_BACKWARD, "needs indices");
    REFUSED_AS(KILN_UNSUPPORTED, d.dilation[0] = INT64_MAX, "2^30");
}

static void lrn(void **state) {
    (void)state;
    kiln_lrn d, good = {sizeof d, KILN_LRN_FORWARD, F32(1, 2), F32(1, 2), .after = 1, .offset = 1};
    REFUSED(d.before = -1, "before is -1");
    REFUSED(d.offset = 0, "offset is 0");
    REFUSED(d.weight = NAN, "weight is nan");
    REFUSED(d.mode = KILN_LRN_WITHIN_CHANNEL, "needs 4");
    REFUSED_AS(KILN_UNSUPPORTED, d.before = 31, "at most 31");
    void *x = array_filled(KILN_F32, 7, 2);
    kiln_lrn_args args = {sizeof args, .x = x, .y = x};
    assert_refused(run_once(&good, &args), KILN_BAD_ARGUMENT, "overlaps x");
}

static void ctc(void **state) {
    (void)state;
    kiln_ctc d,
        good = {sizeof d, KILN_CTC_LOSS, .x = F32(2, 1, 3), .labels = KILN_DENSE(KILN_I32, 1, 1), .loss = F32(1)};
    REFUSED(d.blank = 3, "blank is 3");
    REFUSED(d.input = KILN_CTC_PROBABILITIES, "input is 2");
    REFUSED(d.labels.type = KILN_I64, "must be i32");
    REFUSED(d.loss = F32(2), "loss has shape");

    const struct {
        double label, steps, labels;
        const char *words;
    } cases[] = {
        {0, 2, 1, "not the blank"}, {3, 2, 1, "is 3"}, {1, 3, 1, "input length 3"}, {1, 2, -1, "label length -1"}};
    kiln_device_info info = {sizeof info};
    assert_ok(kiln_device_describe(arrays_device, &info));
    bool on_cpu = !strcmp(info.name, "cpu");
    for (int i = 0; i < COUNT(cases); i++) {
        kiln_ctc_args args = {sizeof args,
                              .x = array_filled(KILN_F32, 0, 6),
                              .labels = array_filled(KILN_I32, cases[i].label, 1),
                              .input_lengths = array_filled(KILN_I32, cases[i].steps, 1),
                              .label_lengths = array_filled(KILN_I32, cases[i].labels, 1),
                              .loss = array_filled(KILN_F32, 7, 1)};
        if (on_cpu) assert_refused(run_once(&good, &args), KILN_BAD_ARGUMENT, cases[i].words);
        else assert_ok(run_once(&good, &args));
        assert_array(KILN_F32, args.loss, NUMBERS(on_cpu ? 7 : NAN));
    }
}

/* Gives one type to the tensors that a line leaves open, or to just the one in `only`. */
static void try_type(const problem_line *line, u32 type, const field *only) {
    description d = line_describe(line, only ? KILN_F32 : type, 2);
    if (only) ((kiln_tensor *)(d.bytes + only->offset))->type = type;
    kiln_plan *plan;
    kiln_status status = kiln_plan_create(arrays_device, &d, NULL, &plan);
    if (!status) status = kiln_verify(plan, 0, NULL);
    if (status != KILN_OK && status != KILN_BAD_ARGUMENT && status != KILN_UNSUPPORTED)
        fail_msg("%s in %s: %s", line->name, kiln_type_name(type), kiln_last_error());
    kiln_plan_destroy(plan);
}

static void a_rare_type_is_refused_or_right(void **state) {
    (void)state;
    int count;
    problem_line *lines = lines_read("passes.txt", &count);
    for (const problem_line *line = lines; line < lines + count; line++) {
        description d = line_describe(line, KILN_F32, 2);
        problem *p;
        assert_ok(problem_create(arrays_device, &d, &(kiln_plan_options){0}, &p));
        for (u32 type = KILN_F64; kiln_type_name(type); type++) {
            try_type(line, type, NULL);
            for (const field *f = fields_of(p->family); f->name; f++)
                if (f->kind == TENSOR_FIELD && ((kiln_tensor *)(d.bytes + f->offset))->type) try_type(line, type, f);
        }
        free(p);
    }
    free(lines);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(softmax), cmocka_unit_test(reduce),     cmocka_unit_test(arithmetic),
        cmocka_unit_test(dropout), cmocka_unit_test(batch_norm), cmocka_unit_test(pooling),
        cmocka_unit_test(lrn),     cmocka_unit_test(ctc),        cmocka_unit_test(a_rare_type_is_refused_or_right),
    };
    return cmocka_run_group_tests(tests, arrays_setup, arrays_teardown);
}

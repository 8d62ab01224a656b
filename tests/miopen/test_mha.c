/* Multi-head attention through Find 2.0, held to MIOpen's formulas with a different value for every scale. */
#include "support.h"

#define ID(name) miopenTensorMha##name

enum { HEADS = 4, QUERIES = 21, KEYS = 16, SIZE = 16, IDS = ID(Bias) + 1 };
static const float SCALE = 0.375f;

/* By id. An entry without a descriptor is left out of the problem, and one without data is left out of the run. */
typedef struct {
    array at[IDS];
    miopenDataType_t type[IDS];
    miopenMhaMask_t mask;
    const float *kept; /* not 0 where dropout keeps a score; NULL keeps all */
} attention;

/* ---- FP8, which lives in arrays of int8 ---- */

static bool is_fp8(miopenDataType_t type) { return type == miopenFloat8_fnuz || type == miopenBFloat8_fnuz; }

static float fp8_value(miopenDataType_t type, int code) {
    int bits = type == miopenFloat8_fnuz ? 3 : 2, bias = 64 >> bits;
    int exponent = (code & 127) >> bits, mantissa = code & ((1 << bits) - 1);
    float size = ldexpf((float)(exponent ? mantissa + (1 << bits) : mantissa), (exponent ? exponent : 1) - bias - bits);
    return code == -128 ? NAN : code < 0 ? -size : size;
}

static void set_values(const attention *a, int id, float *values) {
    for (int i = 0; is_fp8(a->type[id]) && i < a->at[id].count; i++) {
        int code = -127;
        while (code < 127 && fp8_value(a->type[id], code) != values[i]) code++;
        values[i] = (float)code;
    }
    write_values(a->at[id], values);
}

static float *values_of(const attention *a, int id) {
    float *values = read_values(a->at[id]);
    for (int i = 0; is_fp8(a->type[id]) && i < a->at[id].count; i++) values[i] = fp8_value(a->type[id], (int)values[i]);
    return values;
}

/* ---- Problems ---- */

static void add_tensor(attention *a, int id, miopenDataType_t type, placing place, int rows, int columns) {
    array *t = &a->at[id];
    *t = ARRAY(is_fp8(type) ? miopenInt8 : type, place, id, 2, HEADS / 2, rows, columns);
    assert_success(miopenSetTensorDescriptor(t->desc, a->type[id] = type, 4, t->length, t->stride));
    set_values(a, id, read_values(*t));
}

static void add_number(attention *a, int id, float value) {
    a->at[id] = ARRAY(a->type[id] = miopenFloat, FIRST, 0, 1, 1, 1, 1);
    fill(a->at[id], value);
}

static void add_counter(attention *a, int id, int64_t value) {
    a->at[id] = ARRAY(miopenInt32, FIRST, 0, 2);
    assert_success(miopenSet4dTensorDescriptor(a->at[id].desc, miopenInt64, 1, 1, 1, 1));
    assert_ok(kiln_copy(test_device(), a->at[id].data, &value, sizeof value, NULL));
}

static attention bare(miopenDataType_t type, placing place) {
    attention a = {0};
    const int by_query[] = {ID(Q), ID(O), ID(DQ)}, by_key[] = {ID(K), ID(V), ID(DK), ID(DV)};
    for (int i = 0; i < LENGTH(by_query); i++) add_tensor(&a, by_query[i], type, place, QUERIES, SIZE);
    for (int i = 0; i < LENGTH(by_key); i++) add_tensor(&a, by_key[i], type, place, KEYS, SIZE);
    add_tensor(&a, ID(DO), is_fp8(type) ? miopenBFloat8_fnuz : type, place, QUERIES, SIZE);
    add_tensor(&a, ID(M), miopenFloat, FIRST, QUERIES, 1);
    add_tensor(&a, ID(ZInv), miopenFloat, FIRST, QUERIES, 1);
    return a;
}

static attention complete(miopenDataType_t type) {
    attention a = bare(type, FIRST);
    add_tensor(&a, ID(Bias), miopenFloat, FIRST, QUERIES, KEYS);
    add_counter(&a, ID(DropoutSeed), 12345);
    add_counter(&a, ID(DropoutOffset), 678);
    add_number(&a, ID(DropoutProbability), 0);
    for (int id = ID(K); id < IDS; id++)
        if (!a.at[id].desc) add_number(&a, id, powf(1.19f, (float)(id * 5 % 9 - 4)) + (float)id / 200);
    add_number(&a, ID(DescaleO), 1 / *read_values(a.at[ID(ScaleO)]));
    return a;
}

static miopenStatus_t find(const attention *a, miopenProblemDirection_t pass, miopenFindOptions_t options,
                           miopenSolution_t *solution) {
    miopenMhaDescriptor_t mha;
    miopenProblem_t problem;
    assert_success(miopenCreateMhaDescriptor(&mha));
    assert_success(miopenSetMhaDescriptor(mha, SCALE));
    assert_success(miopenCreateMhaProblem(&problem, mha, pass));
    assert_success(miopenSetMhaDescriptor(mha, 100)); /* the problem has its own copy */
    for (int id = 0; id < IDS; id++)
        if (a->at[id].desc) assert_success(miopenSetProblemTensorDescriptor(problem, id, a->at[id].desc));
    *solution = NULL;
    miopenStatus_t status = miopenFindSolutions(handle, problem, options, solution, NULL, 1);
    assert_success(miopenDestroyProblem(problem));
    return status;
}

static miopenStatus_t run(attention *a, miopenSolution_t solution) {
    miopenTensorArgument_t arguments[IDS] = {{ID(Mask), NULL, &a->mask}};
    size_t count = 1, bytes;
    for (int id = 0; id < IDS; id++)
        if (a->at[id].data) arguments[count++] = (miopenTensorArgument_t){id, NULL, a->at[id].data};
    assert_success(miopenGetSolutionWorkspaceSize(solution, &bytes));
    return miopenRunSolution(handle, solution, count, arguments, device_memory(bytes), bytes);
}

/* Through a solution that has been saved and loaded. */
static void solve(attention *a, miopenProblemDirection_t pass, miopenFindOptions_t options) {
    miopenSolution_t solution;
    size_t size;
    assert_success(find(a, pass, options, &solution));
    assert_success(miopenGetSolutionSize(solution, &size));
    char *saved = (char *)host_floats((int)size);
    assert_success(miopenSaveSolution(solution, saved));
    assert_success(miopenDestroySolution(solution));
    assert_success(miopenLoadSolution(&solution, saved, size));
    assert_success(run(a, solution));
    assert_success(miopenDestroySolution(solution));
}

/* ---- The formulas ---- */

static float number(const attention *a, int id) { return a->at[id].data ? *read_values(a->at[id]) : 1; }

static float *real_values(const attention *a, int id, int descale) {
    float *values = values_of(a, id), factor = number(a, descale);
    for (int i = 0; i < a->at[id].count; i++) values[i] *= factor;
    return values;
}

static float dot(const float *x, int row, const float *y, int other) {
    float sum = 0;
    for (int d = 0; d < SIZE; d++) sum += x[row * SIZE + d] * y[other * SIZE + d];
    return sum;
}

static void add_row(float *sum, int row, float weight, const float *x, int other) {
    for (int d = 0; d < SIZE; d++) sum[row * SIZE + d] += weight * x[other * SIZE + d];
}

/* Real values, by id. The probabilities and their gradients stand at the ids of their amax. */
typedef struct {
    float *at[IDS];
} results;

static int key_of(int row, int j) { return row / QUERIES * KEYS + j; }

static void softmax_rows(const attention *a, results *r) {
    const float *q = real_values(a, ID(Q), ID(DescaleQ)), *k = real_values(a, ID(K), ID(DescaleK));
    const float *bias = a->at[ID(Bias)].data ? values_of(a, ID(Bias)) : NULL;
    for (int row = 0; row < HEADS * QUERIES; row++) {
        float z[KEYS], max = -INFINITY, sum = 0;
        for (int j = 0; j < KEYS; j++) {
            z[j] = SCALE * dot(q, row, k, key_of(row, j)) + (bias ? bias[row * KEYS + j] : 0);
            if (a->mask == miopenMhaMaskCausal && j > row % QUERIES) z[j] = -INFINITY;
            max = fmaxf(max, z[j]);
        }
        for (int j = 0; j < KEYS; j++) sum += expf(z[j] - max);
        for (int j = 0; j < KEYS; j++) r->at[ID(AmaxS)][row * KEYS + j] = expf(z[j] - max) / sum;
        r->at[ID(M)][row] = max, r->at[ID(ZInv)][row] = 1 / sum;
    }
}

static results formulas(const attention *a) {
    results r;
    for (int id = 0; id < IDS; id++) r.at[id] = host_floats(HEADS * QUERIES * SIZE);
    softmax_rows(a, &r);
    const float *q = real_values(a, ID(Q), ID(DescaleQ)), *k = real_values(a, ID(K), ID(DescaleK)),
                *v = real_values(a, ID(V), ID(DescaleV)), *o = real_values(a, ID(O), ID(DescaleO)),
                *d_o = real_values(a, ID(DO), ID(DescaleDO));
    float s_gain = number(a, ID(ScaleS)) * number(a, ID(DescaleS));
    float ds_gain = number(a, ID(ScaleDS)) * number(a, ID(DescaleDS));
    float chance = a->kept ? number(a, ID(DropoutProbability)) : 0;
    for (int i = 0; i < HEADS * QUERIES * KEYS; i++) {
        int row = i / KEYS, key = key_of(row, i % KEYS);
        float p = r.at[ID(AmaxS)][i], keep = !a->kept || a->kept[i] != 0 ? 1 / (1 - chance) : 0;
        float ds = r.at[ID(AmaxDS)][i] = SCALE * p * (keep * dot(d_o, row, v, key) - dot(d_o, row, o, row));
        add_row(r.at[ID(O)], row, keep * p * s_gain, v, key);
        add_row(r.at[ID(DV)], key, keep * p * s_gain, d_o, row);
        add_row(r.at[ID(DQ)], row, ds * ds_gain, k, key);
        add_row(r.at[ID(DK)], key, ds * ds_gain, q, row);
    }
    return r;
}

/* The relative L2 errors that kiln/attention.h allows. */
static float bound_of(miopenDataType_t type) {
    return type == miopenFloat         ? 1e-5f
           : type == miopenHalf        ? 1e-3f
           : type == miopenBFloat16    ? 8e-3f
           : type == miopenFloat8_fnuz ? 5e-2f
                                       : 1e-1f;
}

/* A `scale` of 0 stands for none. */
static void check_tensor(const attention *a, const results *r, int id, int scale) {
    const float *got = values_of(a, id), *want = r->at[id];
    float factor = number(a, scale), error = 0, size = 0;
    for (int i = 0; i < a->at[id].count; i++) {
        error = hypotf(error, got[i] - want[i] * factor);
        size = hypotf(size, want[i] * factor);
    }
    if (!(error <= bound_of(a->type[ID(Q)]) * size)) fail_msg("id %d has an error of %g", id, error / size);
}

static void check_amax(const attention *a, const results *r, int id, int of) {
    float most = 0;
    for (int i = 0; i < HEADS * QUERIES * SIZE; i++) most = fmaxf(most, fabsf(r->at[of][i]));
    if (a->at[id].data) assert_close(a->at[id], &most, bound_of(a->type[ID(Q)]));
}

static void check_both_passes(attention *a, miopenFindOptions_t options) {
    solve(a, miopenProblemDirectionForward, options);
    solve(a, miopenProblemDirectionBackward, options);
    results r = formulas(a);
    check_tensor(a, &r, ID(M), 0);
    check_tensor(a, &r, ID(ZInv), 0);
    check_amax(a, &r, ID(AmaxS), ID(AmaxS));
    check_amax(a, &r, ID(AmaxDS), ID(AmaxDS));
    const int outputs[][3] = {{ID(O), ID(ScaleO), ID(AmaxO)},
                              {ID(DQ), ID(ScaleDQ), ID(AmaxDQ)},
                              {ID(DK), ID(ScaleDK), ID(AmaxDK)},
                              {ID(DV), ID(ScaleDV), ID(AmaxDV)}};
    for (int i = 0; i < LENGTH(outputs); i++) {
        check_tensor(a, &r, outputs[i][0], outputs[i][1]);
        check_amax(a, &r, outputs[i][2], outputs[i][0]);
    }
}

/* ---- The tests ---- */

static void the_descriptor_keeps_a_finite_scale(void **state) {
    (void)state;
    miopenMhaDescriptor_t mha;
    miopenProblem_t problem;
    float scale;
    assert_success(miopenCreateMhaDescriptor(&mha));
    assert_success(miopenGetMhaDescriptor(mha, &scale));
    assert_true(scale == 1);
    assert_success(miopenSetMhaDescriptor(mha, -0.25f));
    assert_bad(miopenSetMhaDescriptor(mha, NAN), "finite");
    assert_success(miopenGetMhaDescriptor(mha, &scale));
    assert_true(scale == -0.25f);
    assert_bad(miopenGetMhaDescriptor(mha, NULL), "scale is NULL");
    assert_bad(miopenCreateMhaProblem(&problem, NULL, miopenProblemDirectionForward), "an MHA descriptor");
    assert_bad(miopenCreateMhaProblem(&problem, mha, miopenProblemDirectionBackwardWeights), "direction");
}

static void every_argument_counts_for_every_type(void **state) {
    (void)state;
    const miopenDataType_t types[] = {miopenFloat, miopenHalf, miopenBFloat16, miopenFloat8_fnuz, miopenBFloat8_fnuz};
    for (int i = 0; i < LENGTH(types); i++) {
        attention a = complete(types[i]);
        check_both_passes(&a, NULL);
        a.mask = miopenMhaMaskCausal;
        check_both_passes(&a, NULL);
    }
}

static void only_the_tensors_are_needed_in_any_layout(void **state) {
    (void)state;
    miopenFindOptions_t options;
    assert_success(miopenCreateFindOptions(&options));
    assert_success(miopenSetFindOptionWorkspaceLimit(options, 0));
    for (placing place = FIRST; place <= UNALIGNED; place++) {
        attention a = bare(miopenFloat, place);
        assert_success(miopenSetFindOptionTuning(options, place == FIRST));
        check_both_passes(&a, options);
    }
    assert_success(miopenDestroyFindOptions(options));
}

static void a_number_counts_without_a_descriptor(void **state) {
    (void)state;
    attention a = complete(miopenFloat);
    for (int id = 0; id < IDS; id++)
        if (a.at[id].count == 1) a.at[id].desc = NULL;
    check_both_passes(&a, NULL);
}

/* With the identity for V, O is the probabilities after dropout. */
static const float *dropout_mask(attention a) {
    add_tensor(&a, ID(V), miopenFloat, FIRST, KEYS, SIZE);
    float *identity = host_floats(HEADS * KEYS * SIZE);
    for (int row = 0; row < HEADS * KEYS; row++) identity[row * SIZE + row % KEYS] = 1;
    set_values(&a, ID(V), identity);
    solve(&a, miopenProblemDirectionForward, NULL);
    return values_of(&a, ID(O));
}

static void both_passes_drop_the_same_keys(void **state) {
    (void)state;
    enum { SCORES = HEADS * QUERIES * KEYS };
    attention a = complete(miopenFloat);
    add_number(&a, ID(DropoutProbability), 0.25f);
    a.kept = dropout_mask(a);
    int dropped = 0;
    for (int i = 0; i < SCORES; i++) dropped += a.kept[i] == 0;
    assert_in_range(dropped, SCORES / 5, SCORES * 3 / 10);
    check_both_passes(&a, NULL);
    for (int id = ID(DropoutSeed); id <= ID(DropoutOffset); id++) {
        attention other = a;
        add_counter(&other, id, -1);
        assert_memory_not_equal(dropout_mask(other), a.kept, SCORES * sizeof(float));
    }
}

static void a_search_refuses_what_makes_no_sense(void **state) {
    (void)state;
    const miopenProblemDirection_t forward = miopenProblemDirectionForward;
    const attention good = complete(miopenFloat);
    miopenSolution_t solution;
    attention a = good;
    a.at[ID(ZInv)].desc = NULL;
    assert_fails(find(&a, miopenProblemDirectionBackward, NULL, &solution), miopenStatusInvalidValue,
                 "miopenTensorMhaZInv");
    a = good, a.at[miopenTensorConvolutionX] = a.at[ID(Q)];
    assert_fails(find(&a, forward, NULL, &solution), miopenStatusInvalidValue, "no tensor with id 1");
    a = good, a.at[ID(O)] = a.at[ID(K)];
    assert_bad(find(&a, forward, NULL, &solution), "o has shape");
    a = good, a.at[ID(ScaleO)] = a.at[ID(DropoutSeed)];
    assert_bad(find(&a, forward, NULL, &solution), "miopenTensorMhaScaleO must be a miopenFloat");
    a = bare(miopenInt8, FIRST);
    assert_fails(find(&a, forward, NULL, &solution), miopenStatusSuccess, "integers");
    assert_null(solution);
}

static void a_run_refuses_what_makes_no_sense(void **state) {
    (void)state;
    const attention good = bare(miopenFloat, FIRST);
    const float *before = values_of(&good, ID(O));
    miopenSolution_t solution;
    assert_success(find(&good, miopenProblemDirectionForward, NULL, &solution));
    attention a = good;
    a.at[ID(V)].data = NULL;
    assert_fails(run(&a, solution), miopenStatusInvalidValue, "miopenTensorMhaV");
    a = good, a.mask = (miopenMhaMask_t)2;
    assert_bad(run(&a, solution), "the mask is 2");
    a = good, add_tensor(&a, ID(Bias), miopenFloat, FIRST, QUERIES, KEYS);
    assert_fails(run(&a, solution), miopenStatusInvalidValue, "no descriptor for miopenTensorMhaBias");
    assert_close(good.at[ID(O)], before, 0);
    assert_success(miopenDestroySolution(solution));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_descriptor_keeps_a_finite_scale),
        TEST(every_argument_counts_for_every_type),
        TEST(only_the_tensors_are_needed_in_any_layout),
        TEST(a_number_counts_without_a_descriptor),
        TEST(both_passes_drop_the_same_keys),
        TEST(a_search_refuses_what_makes_no_sense),
        TEST(a_run_refuses_what_makes_no_sense),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

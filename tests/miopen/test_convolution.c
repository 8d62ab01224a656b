/* Convolution through the run calls, Find 1.0 and Immediate mode. */
#include "layer.h"

#include <pthread.h>

enum { GEMM = miopenConvolutionAlgoGEMM };

static const geometry LINE = {
    .axes = 1, .batch = 1, .inputs = 1, .outputs = 1, .size = {4}, .taps = {2}, .type = miopenFloat};

/* ---- Running ---- */

static void values_worked_by_hand(void **state) {
    (void)state;
    layer l = make_layer(LINE);
    write_values(l.x, (float[]){1, 2, 3, 4});
    write_values(l.w, (float[]){10, 1});
    assert_success(layer_run(l, miopenProblemDirectionForward, GEMM, &ONE, &ZERO, 0));
    assert_values(l.y, 12, 23, 34);
    assert_success(layer_run(l, miopenProblemDirectionBackwardWeights, GEMM, &ONE, &ZERO, 0));
    assert_values(l.w, 160, 229);
    write_values(l.w, (float[]){10, 1});
    assert_success(layer_run(l, miopenProblemDirectionBackward, GEMM, &ONE, &ZERO, 0));
    assert_values(l.x, 120, 242, 363, 34);
    free_layer(l);

    geometry g = LINE;
    g.transposed = true, g.size[0] = 2, g.stride[0] = 3, g.output_pad[0] = 1;
    l = make_layer(g);
    write_values(l.x, (float[]){1, 2});
    write_values(l.w, (float[]){10, 1});
    assert_success(layer_run(l, miopenProblemDirectionForward, GEMM, &ONE, &ZERO, 0));
    assert_values(l.y, 10, 1, 0, 20, 2, 0);
    free_layer(l);
}

static void each_geometry_runs_without_find_or_workspace(void **state) {
    (void)state;
    static const geometry cases[] = {
        {2, 2, 6, 4, 2, {7, 6}, {3, 2}, {1, 0}, {2, 1}, {2, 3}, .type = miopenFloat, .place = {LAST, FIRST, GAPS}},
        {2, 2, 6, 4, 2, {4, 3}, {3, 2}, {1, 0}, {2, 3}, {1, 2}, {1, 2}, .transposed = true, .type = miopenFloat},
        {2, 1, 8, 8, 8, {6, 6}, {3, 3}, {1, 1}, .type = miopenHalf, .place = {LAST, LAST, LAST}},
        {3, 2, 3, 4, 1, {4, 5, 3}, {2, 3, 1}, {1, 0, 0}, {1, 2, 1}, .type = miopenBFloat16},
        {2, 2, 8, 8, 1, {4, 8}, {1, 1}, .type = miopenHalf, .place = {UNALIGNED, UNALIGNED, UNALIGNED}},
        /* The filter does not fit. */
        {2, 2, 3, 2, 1, {2, 6}, {5, 2}, {1, 0}, {2, 1}, .type = miopenFloat}};
    for (int i = 0; i < LENGTH(cases); i++) {
        layer l = make_layer(cases[i]);
        EACH_PASS (pass) assert_computes(l, pass, layer_run(l, pass, (int)pass + 3, &ONE, &ZERO, 0));
        free_layer(l);
    }
}

static void int8_has_only_a_forward_pass(void **state) {
    (void)state;
    geometry g = USUAL;
    g.type = miopenInt8;
    layer l = make_layer(g);
    assert_success(layer_run(l, miopenProblemDirectionForward, GEMM, &ONE, &ZERO, 0));
    assert_close(l.y, result_of(l, miopenProblemDirectionForward), 0);
    assert_bad(layer_run(l, miopenProblemDirectionBackwardWeights, GEMM, &ONE, &ZERO, 0), "miopenInt8");
    assert_fails(layer_run(l, miopenProblemDirectionBackward, GEMM, &ONE, &ZERO, 0), miopenStatusNotImplemented, "i8");
    size_t solutions;
    assert_fails(LAYER_QUERY(l, miopenProblemDirectionBackward, GetSolutionCount, &solutions),
                 miopenStatusNotImplemented, "i8");
    assert_fails(layer_find(l, miopenProblemDirectionBackward, 1, &(int){0}, &(miopenConvAlgoPerf_t){0}, 0, false),
                 miopenStatusUnknownError, "i8");
    free_layer(l);
}

static void each_pass_blends_with_unaligned_scalars(void **state) {
    (void)state;
    _Alignas(float) char scalars[9];
    memcpy(scalars + 1, (float[]){0.5f, -2}, 8);
    EACH_PASS (pass) {
        layer l = make_layer(USUAL);
        array out = output_of(l, pass);
        float *expected = result_of(l, pass), *before = read_values(out);
        for (int i = 0; i < out.count; i++) expected[i] = 0.5f * expected[i] - 2 * before[i];
        assert_success(layer_run(l, pass, GEMM, scalars + 1, scalars + 5, 0));
        assert_close(out, expected, 1e-4f);
        free_layer(l);
    }
}

static void floats_keep_their_low_bits_by_default(void **state) {
    (void)state;
    layer l = make_layer((geometry){2, 2, 64, 64, 1, {8, 8}, {1, 1}, .type = miopenFloat, .place = {LAST, LAST, LAST}});
    fill(l.x, 1 + 0x1p-13f); /* TF32 would make it 1 */
    fill(l.w, 1);
    assert_success(layer_run(l, miopenProblemDirectionForward, GEMM, &ONE, &ZERO, 1 << 20));
    assert_close(l.y, result_of(l, miopenProblemDirectionForward), 1e-6f);
    assert_success(miopenSetConvolutionAttribute(l.conv, MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE, 0));
    assert_success(layer_run(l, miopenProblemDirectionForward, GEMM, &ONE, &ZERO, 1 << 20));
    assert_close(l.y, result_of(l, miopenProblemDirectionForward), 1e-3f);
    free_layer(l);
}

static void plans_follow_the_strides_and_never_the_data(void **state) {
    (void)state;
    for (placing place = FIRST; place <= UNALIGNED; place++) {
        geometry g = USUAL;
        g.place[0] = place;
        layer l = make_layer(g);
        assert_computes(l, 0, layer_run(l, 0, GEMM, &ONE, &ZERO, 0));
        fill(l.w, 3);
        assert_computes(l, 0, layer_run(l, 0, GEMM, &ONE, &ZERO, 0));
        free_layer(l);
    }
}

static void a_bad_call_writes_nothing(void **state) {
    (void)state;
    layer l = make_layer(USUAL), bad = l;
    const float *before = read_values(l.y);
    assert_bad(layer_run(l, 0, 6, &ONE, &ZERO, 0), "algo is 6");
    assert_bad(layer_run(l, 0, GEMM, &ONE, NULL, 0), "beta is NULL");
    bad.conv = NULL;
    EACH_PASS (pass) assert_bad(layer_run(bad, pass, GEMM, &ONE, &ZERO, 0), "convDesc is NULL");
    bad = l, bad.w.data = NULL;
    assert_bad(layer_run(bad, 0, GEMM, &ONE, &ZERO, 0), "w is NULL");
    assert_bad(layer_find(bad, 0, 1, &(int){0}, &(miopenConvAlgoPerf_t){0}, 0, false), "NULL");
    assert_bad(layer_find(l, 0, 0, &(int){0}, &(miopenConvAlgoPerf_t){0}, 0, false), "requestAlgoCount is 0");
    assert_bad(LAYER_QUERY(l, 0, GetWorkSpaceSize, NULL), "workSpaceSize is NULL");
    bad = l, bad.x = ARRAY(miopenFloat, FIRST, 0, 2, 8, 9, 13);
    assert_bad(layer_run(bad, 0, GEMM, &ONE, &ZERO, 0), "[2,24,5,15]");
    bad.x = ARRAY(miopenFloat, LAST, 0, 2, 7, 9, 12);
    assert_bad(layer_run(bad, 0, GEMM, &ONE, &ZERO, 0), "7 channels");
    bad.x = ARRAY(miopenHalf, FIRST, 0, 2, 8, 9, 12);
    assert_bad(layer_run(bad, 0, GEMM, &ONE, &ZERO, 0), "x is f16");
    bad.x = ARRAY(miopenFloat, FIRST, 0, 2, 8, 9);
    assert_bad(layer_run(bad, 0, GEMM, &ONE, &ZERO, 0), "x has rank 3");
    assert_close(l.y, before, 0);
    free_layer(l);
}

static void a_transposed_pass_takes_its_size_from_y(void **state) {
    (void)state;
    geometry g = LINE;
    g.transposed = true, g.stride[0] = 2, g.dilation[0] = 3;
    layer l = make_layer(g);
    assert_int_equal(l.y.count, 10);
    l.y = ARRAY(miopenFloat, FIRST, 0, 1, 1, 11);
    EACH_PASS (pass) assert_computes(l, pass, layer_run(l, pass, GEMM, &ONE, &ZERO, 0));
    l.y = ARRAY(miopenFloat, FIRST, 0, 1, 1, 12);
    assert_bad(layer_run(l, 0, GEMM, &ONE, &ZERO, 0), "a y of 12 comes from an x of 5, but x has 4");
    free_layer(l);
}

static void the_fused_call_adds_z_and_bias(void **state) {
    (void)state;
    layer l = make_layer(LINE);
    array bias = ARRAY(miopenFloat, FIRST, 0, 1, 1, 1), z = ARRAY(miopenFloat, GAPS, 0, 1, 1, 3);
    miopenActivationDescriptor_t relu;
    assert_success(miopenCreateActivationDescriptor(&relu));
    assert_success(miopenSetActivationDescriptor(relu, miopenActivationRELU, 0, 0, 0));
    write_values(l.x, (float[]){1, 2, 3, 4});
    write_values(l.w, (float[]){10, 1});
    write_values(z, (float[]){1, 2, 3});
    fill(bias, -50);
#define FUSED(alpha1, alpha2, ...)                                                                                     \
    miopenConvolutionBiasActivationForward(handle, alpha1, BOTH(l.x), BOTH(l.w), l.conv, 0, NULL, 0, alpha2,           \
                                           __VA_ARGS__, relu, BOTH(l.y))
    assert_success(FUSED(&(float){2}, &(float){10}, BOTH(z), BOTH(bias)));
    assert_values(l.y, 0, 16, 48);
    assert_success(FUSED(NULL, NULL, BOTH(l.y), BOTH(bias)));
    assert_values(l.y, 0, 0, 32);
    fill(z, NAN);
    assert_success(FUSED(NULL, &ZERO, BOTH(z), NULL, NULL));
    assert_values(l.y, 12, 23, 34);
    assert_bad(FUSED(NULL, NULL, NULL, z.data, NULL, NULL), "zDesc is NULL");
#undef FUSED
    assert_success(miopenDestroyActivationDescriptor(relu));
    free_layer(l);
}

/* ---- Find 1.0 ---- */

static void check_find(layer l, miopenProblemDirection_t pass, size_t workspace, size_t most_memory) {
    miopenConvAlgoPerf_t found[5];
    int count = 0, seen = 0;
    const float *before = read_values(output_of(l, pass));
    assert_success(layer_find(l, pass, LENGTH(found), &count, found, workspace, false));
    assert_close(output_of(l, pass), before, 0);
    assert_in_range(count, 1, LENGTH(found));
    for (int i = 0; i < count; i++) {
        int algorithm = (int)found[i].fwd_algo;
        assert_in_range(algorithm, GEMM, miopenConvolutionAlgoWinograd);
        assert_false(seen & 1 << algorithm);
        seen |= 1 << algorithm;
        assert_true(found[i].time > 0 && found[i].time >= found[i ? i - 1 : 0].time);
        assert_true(found[i].memory <= most_memory);
        assert_computes(l, pass, layer_run(l, pass, algorithm, &ONE, &ZERO, found[i].memory));
        assert_computes(l, pass, layer_run(l, pass, algorithm, &ONE, &ZERO, found[i].memory / 2));
    }
}

static void find_keeps_its_promises_in_each_mode(void **state) {
    (void)state;
    static const miopenConvolutionFindMode_t modes[] = {miopenConvolutionFindModeFast, miopenConvolutionFindModeDefault,
                                                        miopenConvolutionFindModeNormal};
    layer l = make_layer(USUAL);
    EACH_PASS (pass) {
        size_t promised;
        assert_success(LAYER_QUERY(l, pass, GetWorkSpaceSize, &promised));
        for (int i = 0; i < LENGTH(modes); i++) {
            assert_success(miopenSetConvolutionFindMode(l.conv, modes[i]));
            check_find(l, pass, promised + (1 << 20), promised);
        }
        check_find(l, pass, 0, 0);
    }
    free_layer(l);
}

typedef struct {
    int allocations, releases;
    bool refuses;
} ledger;

static void *allocate(void *context, size_t bytes) {
    ledger *book = context;
    void *memory = NULL;
    if (!book->refuses && !kiln_alloc(test_device(), bytes, &memory)) book->allocations++;
    return memory;
}

static void release(void *context, void *memory) {
    ((ledger *)context)->releases++;
    kiln_free(test_device(), memory);
}

/* Whether a Find measures shows in whether it allocates. */
static bool measures(layer l, miopenConvolutionFindMode_t mode, bool exhaustive, ledger *book, float *time) {
    int count, before = book->allocations;
    miopenConvAlgoPerf_t found;
    assert_success(miopenSetConvolutionFindMode(l.conv, mode));
    assert_success(layer_find(l, 0, 1, &count, &found, 1 << 24, exhaustive));
    assert_int_equal(count, 1);
    assert_int_equal(book->releases, book->allocations);
    *time = found.time;
    return book->allocations > before;
}

static void find_measures_on_the_allocators_memory(void **state) {
    (void)state;
    layer l = make_layer(USUAL);
    ledger book = {0};
    float measured, time;
    assert_success(miopenSetAllocator(handle, allocate, release, &book));
    assert_false(measures(l, miopenConvolutionFindModeFast, false, &book, &time));
    assert_true(measures(l, miopenConvolutionFindModeFast, true, &book, &time));
    assert_true(measures(l, miopenConvolutionFindModeNormal, false, &book, &measured));
    assert_false(measures(l, miopenConvolutionFindModeDefault, false, &book, &time));
    assert_true(fabsf(time - measured) < 1e-6f + 1e-6f * measured); /* a record holds whole nanoseconds */
    book.refuses = true;
    assert_false(measures(l, miopenConvolutionFindModeNormal, false, &book, &time));
    book.refuses = false;
    assert_success(miopenSetAllocator(handle, NULL, release, &book));
    assert_false(measures(l, miopenConvolutionFindModeNormal, false, &book, &time));
    free_layer(l);
}

/* ---- Immediate mode ---- */

static void check_solution(layer l, miopenProblemDirection_t pass, miopenConvSolution_t s) {
    size_t bytes;
    miopenConvAlgorithm_t algorithm;
    assert_in_range(s.solution_id, 1, INT32_MAX);
    assert_success(miopenGetSolverIdConvAlgorithm(s.solution_id, &algorithm));
    assert_int_equal(algorithm, s.algorithm);
    assert_success(LAYER_QUERY(l, pass, GetSolutionWorkspaceSize, s.solution_id, &bytes));
    assert_int_equal(bytes, s.workspace_size);
    assert_success(LAYER_QUERY(l, pass, CompileSolution, s.solution_id));
    assert_computes(l, pass, layer_immediate(l, pass, s.solution_id, bytes));
    assert_computes(l, pass, layer_immediate(l, pass, s.solution_id, 0));
}

static void each_listed_solution_runs_on_a_new_handle(void **state) {
    (void)state;
    layer l = make_layer((geometry){2, 2, 8, 8, 8, {7, 9}, {3, 3}, {1, 1}, .type = miopenFloat});
    EACH_PASS (pass) {
        size_t most, count;
        miopenConvSolution_t solutions[10];
        assert_success(LAYER_QUERY(l, pass, GetSolutionCount, &most));
        assert_in_range(most, 1, LENGTH(solutions));
        assert_success(LAYER_QUERY(l, pass, GetSolution, 1, &count, solutions));
        assert_int_equal(count, 1);
        assert_success(LAYER_QUERY(l, pass, GetSolution, LENGTH(solutions), &count, solutions));
        assert_int_equal(count, most);
        assert_success(miopenDestroy(handle));
        assert_success(miopenCreate(&handle));
        for (size_t i = 0; i < count; i++) {
            assert_true(!i || (solutions[i].time >= solutions[i - 1].time &&
                               solutions[i].solution_id != solutions[i - 1].solution_id));
            check_solution(l, pass, solutions[i]);
        }
    }
    free_layer(l);
}

static void each_call_checks_the_id(void **state) {
    (void)state;
    layer l = make_layer(USUAL);
    size_t bytes;
    assert_success(layer_run(l, 0, GEMM, &ONE, &ZERO, 0));
    for (uint64_t id = 0; id < 8; id++) assert_bad(layer_immediate(l, 0, id, 0), "names no solver");
    EACH_PASS (pass) {
        assert_bad(LAYER_QUERY(l, pass, GetSolutionWorkspaceSize, UINT64_MAX, &bytes), "18446744073709551615");
        assert_bad(LAYER_QUERY(l, pass, CompileSolution, 0x40000000), "names no solver");
    }
    assert_fails(miopenGetSolverIdConvAlgorithm(85, &(miopenConvAlgorithm_t){0}), miopenStatusInvalidValue, "85");
    free_layer(l);
}

/* ---- The cache ---- */

enum { LONGEST = 1500 }; /* lines, each with a plan and a choice: more than the cache holds */

typedef struct {
    layer l;
    int failures;
} worker;

static void *run_each_length(void *context) {
    worker *w = context;
    for (int length = 2; length <= LONGEST; length++)
        w->failures += miopenSetTensorDescriptor(w->l.x.desc, miopenFloat, 3, (int[]){1, 1, length}, NULL) ||
                       miopenSetTensorDescriptor(w->l.y.desc, miopenFloat, 3, (int[]){1, 1, length - 1}, NULL) ||
                       miopenConvolutionForward(handle, &ONE, BOTH(w->l.x), BOTH(w->l.w), w->l.conv, 0, &ONE,
                                                BOTH(w->l.y), NULL, 0);
    return NULL;
}

static void threads_share_a_handle_whose_cache_overflows(void **state) {
    (void)state;
    geometry g = LINE;
    g.size[0] = LONGEST;
    worker workers[2] = {{make_layer(g)}, {make_layer(g)}};
    pthread_t threads[2];
    float *expected = result_of(workers[0].l, miopenProblemDirectionForward);
    for (int i = 0; i < LONGEST - 1; i++) expected[i] *= (float)(LONGEST - 1 - i);
    for (int i = 0; i < 2; i++) {
        fill(workers[i].l.y, 0);
        assert_int_equal(pthread_create(&threads[i], NULL, run_each_length, &workers[i]), 0);
    }
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(workers[i].failures, 0);
        assert_close(workers[i].l.y, expected, 1e-4f);
        free_layer(workers[i].l);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(values_worked_by_hand),
        TEST(each_geometry_runs_without_find_or_workspace),
        TEST(int8_has_only_a_forward_pass),
        TEST(each_pass_blends_with_unaligned_scalars),
        TEST(floats_keep_their_low_bits_by_default),
        TEST(plans_follow_the_strides_and_never_the_data),
        TEST(a_bad_call_writes_nothing),
        TEST(a_transposed_pass_takes_its_size_from_y),
        TEST(the_fused_call_adds_z_and_bias),
        TEST(find_keeps_its_promises_in_each_mode),
        TEST(find_measures_on_the_allocators_memory),
        TEST(each_listed_solution_runs_on_a_new_handle),
        TEST(each_call_checks_the_id),
        TEST(threads_share_a_handle_whose_cache_overflows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

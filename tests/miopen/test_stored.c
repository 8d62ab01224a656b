/* Solutions that kiln 0.1 saved on a CPU and on a GPU. Users have such files: never change them. Each must load, save
 * unchanged and run on any device, whether or not its choice is on offer there. */
#include "layer.h"

#include <stdio.h>

static const char *const DEVICES[] = {"cpu", "gpu"};

static void run_stored(const char *name, const char *device, const miopenTensorArgument_t *arguments, size_t count) {
    char path[512], stored[4096], saved[sizeof stored];
    snprintf(path, sizeof path, TESTS_DIR "/data/%s-%s-v1.solution", name, device);
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t size = fread(stored, 1, sizeof stored, file), bytes;
    fclose(file);

    miopenSolution_t solution;
    assert_success(miopenLoadSolution(&solution, stored, size));
    assert_success(miopenSaveSolution(solution, saved));
    assert_memory_equal(saved, stored, size);
    assert_success(miopenGetSolutionWorkspaceSize(solution, &bytes));
    assert_success(miopenRunSolution(handle, solution, count, arguments, device_memory(bytes), bytes));
    assert_success(miopenDestroySolution(solution));
}

static void convolutions_run(void **state) {
    (void)state;
    static const char *const names[] = {"conv-forward", "conv-data", "conv-weights"};
    EACH_PASS (pass) {
        layer l = make_layer((geometry){2,
                                        2,
                                        8,
                                        8,
                                        pass == miopenProblemDirectionBackwardWeights ? 8 : 1,
                                        {6, 6},
                                        {3, 3},
                                        {1, 1},
                                        .type = pass == miopenProblemDirectionBackward ? miopenFloat : miopenHalf});
        miopenTensorArgument_t arguments[] = {{miopenTensorConvolutionX, &l.x.desc, l.x.data},
                                              {miopenTensorConvolutionW, &l.w.desc, l.w.data},
                                              {miopenTensorConvolutionY, &l.y.desc, l.y.data}};
        for (int i = 0; i < LENGTH(DEVICES); i++)
            assert_computes(l, pass, (run_stored(names[pass], DEVICES[i], arguments, 3), miopenStatusSuccess));
        free_layer(l);
    }
}

/* Programs keep these numbers in their own files. No problem has all five solvers. */
static void released_solution_ids_run(void **state) {
    (void)state;
    static const uint64_t ids[] = {0x40704801, 0x406fa189, 0x405395a9, 0x40731880, 0x405e48a1};
    layer l = make_layer(USUAL);
    for (int i = 0; i < LENGTH(ids); i++)
        assert_computes(l, miopenProblemDirectionForward, layer_immediate(l, miopenProblemDirectionForward, ids[i], 0));
    free_layer(l);
}

static void attention_runs_with_its_stored_scale(void **state) {
    (void)state;
    enum { ROWS = 8, SIZE = 16 };
    array q = ARRAY(miopenHalf, FIRST, 1, 1, 2, ROWS, SIZE), k = ARRAY(miopenHalf, FIRST, 2, 1, 2, ROWS, SIZE);
    array v = ARRAY(miopenHalf, FIRST, 3, 1, 2, ROWS, SIZE), o = ARRAY(miopenHalf, FIRST, 4, 1, 2, ROWS, SIZE);
    float *qs = read_values(q), *ks = read_values(k), *vs = read_values(v), *want = host_floats(o.count);
    for (int at = 0; at < o.count; at++) {
        double sum = 0, weights = 0;
        for (int key = at / SIZE / ROWS * ROWS, end = key + ROWS; key < end; key++) {
            double score = 0;
            for (int d = 0; d < SIZE; d++) score += 0.25 * qs[at / SIZE * SIZE + d] * ks[key * SIZE + d];
            sum += exp(score) * vs[key * SIZE + at % SIZE], weights += exp(score);
        }
        want[at] = (float)(sum / weights);
    }
    miopenTensorArgument_t arguments[] = {{miopenTensorMhaQ, NULL, q.data},
                                          {miopenTensorMhaK, NULL, k.data},
                                          {miopenTensorMhaV, NULL, v.data},
                                          {miopenTensorMhaO, NULL, o.data}};
    for (int i = 0; i < LENGTH(DEVICES); i++) {
        fill(o, 100);
        run_stored("mha", DEVICES[i], arguments, 4);
        assert_close(o, want, 3e-3f);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(convolutions_run), TEST(released_solution_ids_run),
                                       TEST(attention_runs_with_its_stored_scale)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

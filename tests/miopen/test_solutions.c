/* Find 2.0: problems, options, and running, saving and loading solutions. */
#include "layer.h"

/* Format 1, which must load for ever: the forward pass of USUAL, with a choice that no device offers. */
static const char STORED[] =
    "\x6b\x69\x6c\x6e\x2e\x73\x6f\x6c\x01\x00\x00\x00\x92\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x14\x00\x00\x00"
    "\x00\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x05\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00"
    "\x02\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00"
    "\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\xff\xff\x00\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x03\x00\x00\x00"
    "\x01\x00\x00\x00\x01\x00\x00\x00\x01\x00\x00\x00\x04\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x60\x03\x00\x00"
    "\x00\x00\x00\x00\x08\x00\x00\x00\x00\x00\x00\x00\x6c\x00\x00\x00\x00\x00\x00\x00\x09\x00\x00\x00\x00\x00\x00\x00"
    "\x0c\x00\x00\x00\x00\x00\x00\x00\x0c\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00"
    "\x01\x00\x00\x00\x01\x00\x00\x00\x04\x00\x00\x00\x18\x00\x00\x00\x00\x00\x00\x00\x30\x00\x00\x00\x00\x00\x00\x00"
    "\x08\x00\x00\x00\x00\x00\x00\x00\x06\x00\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00"
    "\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x03\x00\x00\x00\x01\x00\x00\x00"
    "\x01\x00\x00\x00\x04\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x90\x06\x00\x00\x00\x00\x00\x00\x18\x00\x00\x00"
    "\x00\x00\x00\x00\x46\x00\x00\x00\x00\x00\x00\x00\x05\x00\x00\x00\x00\x00\x00\x00\x0e\x00\x00\x00\x00\x00\x00\x00"
    "\x0e\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xd0\x3f\x00\x10\x00\x00"
    "\x00\x00\x00\x00\x1a\x00\x00\x00\x63\x6f\x6e\x76\x2e\x72\x65\x74\x69\x72\x65\x64\x5f\x67\x65\x6d\x6d\x20\x74\x69"
    "\x6c\x65\x3d\x37\x78\x37\x0d\x4e\xb8\x83";
enum { STORED_BYTES = sizeof STORED - 1, STORED_WORKSPACE = 4096 };

static miopenProblem_t make_problem(layer l, miopenProblemDirection_t pass) {
    miopenProblem_t problem;
    assert_success(miopenCreateConvProblem(&problem, l.conv, pass));
    assert_success(miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionX, l.y.desc)); /* the last wins */
    assert_success(miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionX, l.x.desc));
    assert_success(miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionW, l.w.desc));
    assert_success(miopenSetProblemTensorDescriptor(problem, miopenTensorConvolutionY, l.y.desc));
    return problem;
}

static miopenSolution_t find_best(layer l, miopenProblemDirection_t pass) {
    miopenProblem_t problem = make_problem(l, pass);
    miopenSolution_t solution = NULL;
    assert_success(miopenSetConvolutionGroupCount(l.conv, 1000)); /* the problem has its own copy */
    assert_success(miopenFindSolutions(handle, problem, NULL, &solution, NULL, 1));
    assert_success(miopenSetConvolutionGroupCount(l.conv, l.g.groups));
    assert_success(miopenDestroyProblem(problem));
    return solution;
}

static size_t workspace_of(miopenSolution_t solution) {
    size_t bytes;
    assert_success(miopenGetSolutionWorkspaceSize(solution, &bytes));
    return bytes;
}

static miopenStatus_t run(layer l, miopenSolution_t solution) {
    miopenTensorArgument_t arguments[] = {{miopenTensorConvolutionY, NULL, l.y.data},
                                          {miopenTensorMhaMask},
                                          {miopenTensorConvolutionW, &l.w.desc, l.w.data},
                                          {miopenTensorConvolutionX, NULL, l.x.data}};
    size_t bytes = workspace_of(solution);
    return miopenRunSolution(handle, solution, LENGTH(arguments), arguments, device_memory(bytes), bytes);
}

static miopenSolution_t save_and_load(miopenSolution_t solution) {
    size_t size;
    assert_success(miopenGetSolutionSize(solution, &size));
    char *data = malloc(size);
    assert_success(miopenSaveSolution(solution, data));
    assert_success(miopenDestroySolution(solution));
    assert_success(miopenLoadSolution(&solution, data, size));
    free(data);
    return solution;
}

static void solutions_run_before_and_after_saving(void **state) {
    (void)state;
    for (int transposed = 0; transposed < 2; transposed++) {
        geometry g = USUAL;
        g.transposed = transposed, g.output_pad[0] = transposed;
        layer l = make_layer(g);
        assert_success(miopenSetConvolutionFindMode(l.conv, miopenConvolutionFindModeFast));
        EACH_PASS (pass) {
            miopenSolution_t solution = find_best(l, pass);
            uint64_t id, loaded_id;
            float time, loaded_time;
            assert_computes(l, pass, run(l, solution));
            assert_success(miopenGetSolutionSolverId(solution, &id));
            assert_success(miopenGetSolutionTime(solution, &time));
            assert_computes(l, pass, layer_immediate(l, pass, id, workspace_of(solution)));

            solution = save_and_load(solution);
            assert_computes(l, pass, run(l, solution));
            assert_success(miopenGetSolutionSolverId(solution, &loaded_id));
            assert_success(miopenGetSolutionTime(solution, &loaded_time));
            assert_true(loaded_id == id && loaded_time == time && time > 0);
            assert_success(miopenDestroySolution(solution));
        }
        free_layer(l);
    }
}

/* Finds solutions that come in the order of their workspace, and gives the largest need. */
static size_t most_workspace(layer l, miopenFindOptions_t options) {
    miopenProblem_t problem = make_problem(l, miopenProblemDirectionBackwardWeights);
    miopenSolution_t solutions[5];
    size_t count, most = 0;
    assert_success(miopenFindSolutions(handle, problem, options, solutions, &count, LENGTH(solutions)));
    assert_in_range(count, 1, LENGTH(solutions));
    for (size_t i = 0; i < count; i++) {
        assert_true(workspace_of(solutions[i]) >= most);
        most = workspace_of(solutions[i]);
        assert_computes(l, miopenProblemDirectionBackwardWeights, run(l, solutions[i]));
        assert_success(miopenDestroySolution(solutions[i]));
    }
    assert_success(miopenDestroyProblem(problem));
    return most;
}

static void options_limit_and_order_the_workspace(void **state) {
    (void)state;
    layer l = make_layer((geometry){2, 8, 4, 4, 4, {24, 24}, {3, 3}, .type = miopenFloat});
    miopenFindOptions_t options;
    assert_success(miopenSetConvolutionFindMode(l.conv, miopenConvolutionFindModeFast));
    assert_success(miopenCreateFindOptions(&options));
    assert_bad(miopenSetFindOptionResultsOrder(options, 2), "order is 2");
    assert_success(miopenSetFindOptionResultsOrder(options, miopenFindResultsOrderByWorkspaceSize));
    assert_success(miopenSetFindOptionPreallocatedTensor(options, miopenTensorConvolutionX, l.x.data));
    assert_success(miopenSetFindOptionAttachBinaries(options, 1));
    size_t unlimited = most_workspace(l, options);
    assert_success(miopenSetFindOptionWorkspaceLimit(options, 0));
    assert_int_equal(most_workspace(l, options), 0);

    /* Only an ample workspace shares the first search's tuning record, which an earlier run may have left. */
    size_t ample;
    assert_success(LAYER_QUERY(l, miopenProblemDirectionBackwardWeights, GetWorkSpaceSize, &ample));
    assert_success(miopenSetFindOptionPreallocatedWorkspace(options, device_memory(ample), ample));
    assert_int_equal(most_workspace(l, options), unlimited);
    assert_success(miopenSetFindOptionPreallocatedWorkspace(options, device_memory(unlimited), unlimited));
    assert_success(miopenSetFindOptionTuning(options, 1));
    assert_true(most_workspace(l, options) <= unlimited);
    assert_success(miopenDestroyFindOptions(options));
    free_layer(l);
}

static void a_problem_needs_exactly_its_tensors(void **state) {
    (void)state;
    layer l = make_layer(USUAL);
    miopenProblem_t problem;
    miopenSolution_t solution;
    assert_bad(miopenCreateConvProblem(&problem, l.conv, 3), "direction is 3");
    assert_success(miopenCreateConvProblem(&problem, l.conv, miopenProblemDirectionForward));
    assert_fails(miopenFindSolutions(handle, problem, NULL, &solution, NULL, 1), miopenStatusInvalidValue,
                 "miopenTensorConvolutionX");
    assert_success(miopenDestroyProblem(problem));
    assert_bad(miopenFindSolutions(handle, problem, NULL, &solution, NULL, 1), "destroyed");

    problem = make_problem(l, miopenProblemDirectionForward);
    assert_fails(miopenSetProblemTensorDescriptor(problem, miopenTensorMhaMask, l.x.desc), miopenStatusInvalidValue,
                 "2147483649");
    assert_success(miopenSetProblemTensorDescriptor(problem, miopenTensorMhaK, l.x.desc));
    assert_fails(miopenFindSolutions(handle, problem, NULL, &solution, NULL, 1), miopenStatusInvalidValue, "id 4");
    assert_success(miopenDestroyProblem(problem));
    free_layer(l);
}

static void a_problem_without_solvers_has_no_solutions(void **state) {
    (void)state;
    geometry g = USUAL;
    g.type = miopenInt32;
    layer l = make_layer(g);
    miopenProblem_t problem = make_problem(l, miopenProblemDirectionForward);
    miopenSolution_t solution;
    size_t count = 1;
    assert_fails(miopenFindSolutions(handle, problem, NULL, &solution, &count, 1), miopenStatusSuccess, "i32");
    assert_int_equal(count, 0);
    assert_success(miopenDestroyProblem(problem));
    free_layer(l);
}

static void a_run_checks_its_arguments(void **state) {
    (void)state;
    layer l = make_layer(USUAL);
    const float *before = read_values(l.y);
    miopenSolution_t s;
    assert_success(miopenLoadSolution(&s, STORED, STORED_BYTES));
    void *workspace = device_memory(STORED_WORKSPACE);
    miopenTensorArgument_t a[] = {{miopenTensorConvolutionX, NULL, l.x.data},
                                  {miopenTensorConvolutionW, NULL, l.w.data},
                                  {miopenTensorConvolutionY, NULL, l.y.data},
                                  {miopenTensorConvolutionW, NULL, l.w.data}};
    assert_fails(miopenRunSolution(handle, s, 2, a, workspace, STORED_WORKSPACE), miopenStatusInvalidValue,
                 "miopenTensorConvolutionY");
    assert_bad(miopenRunSolution(handle, s, 4, a, workspace, STORED_WORKSPACE), "arguments 1 and 3");
    assert_bad(miopenRunSolution(handle, s, 3, a, workspace, STORED_WORKSPACE - 1), "4095 bytes");
    assert_bad(miopenRunSolution(handle, s, 3, NULL, workspace, STORED_WORKSPACE), "tensors is NULL");
    array other = ARRAY(miopenFloat, LAST, 0, 2, 8, 9, 12);
    a[0].descriptor = &other.desc;
    assert_bad(miopenRunSolution(handle, s, 3, a, workspace, STORED_WORKSPACE), "argument 0 differs");
    assert_close(l.y, before, 0);
    assert_success(miopenDestroySolution(s));
    free_layer(l);
}

static void the_stored_solution_loads_runs_and_saves_unchanged(void **state) {
    (void)state;
    layer l = make_layer(USUAL);
    miopenSolution_t solution;
    char padded[STORED_BYTES + 7] = {0}, saved[STORED_BYTES];
    memcpy(padded + 1, STORED, STORED_BYTES);
    assert_success(miopenLoadSolution(&solution, padded + 1, sizeof padded - 1));
    assert_computes(l, miopenProblemDirectionForward, run(l, solution));

    float time;
    uint64_t id;
    size_t size;
    assert_success(miopenGetSolutionTime(solution, &time));
    assert_success(miopenGetSolutionSolverId(solution, &id));
    assert_success(miopenGetSolutionSize(solution, &size));
    assert_true(time == 250);
    assert_int_equal(id, 0x4076a898);
    assert_int_equal(workspace_of(solution), STORED_WORKSPACE);
    assert_int_equal(size, STORED_BYTES);
    assert_success(miopenSaveSolution(solution, saved));
    assert_memory_equal(saved, STORED, STORED_BYTES);
    assert_success(miopenDestroySolution(solution));
    free_layer(l);
}

static void damage_is_noticed(void **state) {
    (void)state;
    miopenSolution_t s;
    char data[STORED_BYTES];
    assert_bad(miopenLoadSolution(&s, NULL, 0), "data is NULL");
    for (size_t at = 0; at < STORED_BYTES; at++) {
        assert_fails(miopenLoadSolution(&s, STORED, at), miopenStatusUnknownError, "cut short");
        memcpy(data, STORED, sizeof data);
        data[at] ^= 0x10;
        miopenStatus_t status = at < 8    ? miopenStatusInvalidValue
                                : at < 12 ? miopenStatusVersionMismatch
                                          : miopenStatusUnknownError;
        assert_fails(miopenLoadSolution(&s, data, sizeof data), status, "solution");
    }
    memcpy(data, STORED, sizeof data);
    data[15] = 1;
    assert_fails(miopenLoadSolution(&s, data, sizeof data), miopenStatusUnknownError, "the limit is 65536");
}

static void reseal(char *data) {
    uint32_t crc = UINT32_MAX;
    for (int bit = 0; bit < 8 * (STORED_BYTES - 4); bit++)
        crc = crc >> 1 ^ ((crc ^ (uint32_t)data[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
    for (int i = 0; i < 4; i++) data[STORED_BYTES - 4 + i] = (char)(~crc >> 8 * i);
}

static void nonsense_with_a_good_checksum_is_refused(void **state) {
    (void)state;
    /* The direction, the counts of settings, spatial axes and tensors, and one's id, type, vector, rank.
     */
    static const int fields[] = {20, 24, 32, 108, 112, 116, 120, 124};
    miopenSolution_t s;
    char data[STORED_BYTES];
    for (int i = 0; i < LENGTH(fields); i++) {
        memcpy(data, STORED, sizeof data);
        data[fields[i]] = 100;
        reseal(data);
        assert_fails(miopenLoadSolution(&s, data, sizeof data), miopenStatusUnknownError, "malformed");
    }
    data[16] = 100;
    reseal(data);
    assert_fails(miopenLoadSolution(&s, data, sizeof data), miopenStatusVersionMismatch, "operator 100");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(solutions_run_before_and_after_saving),
        TEST(options_limit_and_order_the_workspace),
        TEST(a_problem_needs_exactly_its_tensors),
        TEST(a_problem_without_solvers_has_no_solutions),
        TEST(a_run_checks_its_arguments),
        TEST(the_stored_solution_loads_runs_and_saves_unchanged),
        TEST(damage_is_noticed),
        TEST(nonsense_with_a_good_checksum_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

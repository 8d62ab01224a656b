/* Convolution as a Find 2.0 problem. */
#include "conv/conv.h"
#include "find/find.h"

#include <string.h>

#define NAMED(id) id, #id

static convolution settings_of(const find_problem *problem) {
    convolution c;
    memcpy(&c, problem->settings, sizeof c);
    return c;
}

static miopenStatus_t check(const find_problem *problem) {
    TRY(check_range(problem->direction, miopenProblemDirectionForward, miopenProblemDirectionBackwardWeights,
                    "direction"));
    convolution c = settings_of(problem);
    return convolution_check(&c);
}

static miopenStatus_t open_pass(context *h, const find_problem *problem, pass *p) {
    static const uint32_t ops[] = {[miopenProblemDirectionForward] = KILN_CONV_FORWARD,
                                   [miopenProblemDirectionBackward] = KILN_CONV_BACKWARD_DATA,
                                   [miopenProblemDirectionBackwardWeights] = KILN_CONV_BACKWARD_WEIGHTS};
    *p = (pass){.handle = h, .problem = {.op = ops[problem->direction]}};
    TRY(problem_tensor(problem, NAMED(miopenTensorConvolutionX), &p->problem.x));
    TRY(problem_tensor(problem, NAMED(miopenTensorConvolutionW), &p->problem.w));
    TRY(problem_tensor(problem, NAMED(miopenTensorConvolutionY), &p->problem.y));
    convolution c = settings_of(problem);
    return pass_complete(&c, p);
}

static miopenStatus_t find(context *h, const find_problem *problem, bool exhaustive, uint64_t workspace_limit,
                           choices *out) {
    for (int id = miopenTensorConvolutionY + 1; id < TENSOR_IDS; id++)
        if (problem->tensors[id].rank)
            return failure(miopenStatusInvalidValue, "a convolution has no tensor with id %d", id);
    pass p;
    TRY(open_pass(h, problem, &p));
    return pass_find(&p, exhaustive, workspace_limit, out);
}

static miopenStatus_t run(context *h, const find_solution *s, const run_arguments *arguments) {
    pass p;
    void *x, *w, *y;
    TRY(open_pass(h, &s->problem, &p));
    TRY(argument_buffer(arguments, NAMED(miopenTensorConvolutionX), &x));
    TRY(argument_buffer(arguments, NAMED(miopenTensorConvolutionW), &w));
    TRY(argument_buffer(arguments, NAMED(miopenTensorConvolutionY), &y));
    /* Each buffer stands for a tensor or its gradient; a pass ignores the pointers that it has no use for. */
    kiln_conv_args args = {.workspace = arguments->workspace,
                           .workspace_bytes = arguments->workspace_bytes,
                           .x = x,
                           .w = w,
                           .y = y,
                           .dx = x,
                           .dw = w,
                           .dy = y};
    return pass_run(&p, &s->choice, args);
}

const problem_type conv_problem_type = {
    .code = 1, .check = check, .search = find, .run = run, .solver_id = conv_solution_id};

miopenStatus_t miopenCreateConvProblem(miopenProblem_t *problem, miopenConvolutionDescriptor_t operatorDesc,
                                       miopenProblemDirection_t direction) {
    OPEN(convolution, c, operatorDesc);
    return problem_create(&conv_problem_type, direction, c, sizeof *c, problem);
}

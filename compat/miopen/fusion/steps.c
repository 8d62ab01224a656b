/* From a chain to native calls. A convolution takes in the bias and the activation that follow it, and a batch norm
 * the activation. Whatever is left runs in place on the output, so no chain needs a tensor of its own. */
#include "fusion/fusion.h"

#include "activation.h"
#include "batch_norm.h"
#include "bias.h"

static const blend PLAIN = {1, 0};

static bool is_backward(const fused_op *op) {
    return op->kind == FUSED_ACTIVATION_BACKWARD || op->kind == FUSED_NORM_BACKWARD;
}

miopenStatus_t fusion_check_chain(const fusion_plan *plan) {
    if (!plan->count) return bad_parameter("the fusion plan has no operations");
    if (plan->direction != miopenVerticalFusion)
        return failure(miopenStatusUnsupportedOp, "only vertical fusion is supported");
    for (int i = 1; i < plan->count; i++) {
        const fused_op *op = &plan->ops[i], *before = op - 1;
        bool follows = is_backward(before) ? i == 1 && is_backward(op) && op->kind != before->kind
                                           : !is_backward(op) && op->kind != FUSED_CONV;
        if (!follows)
            return failure(miopenStatusUnsupportedOp, "operation %d is %s, which cannot follow %s", i,
                           fused_kind_name(op->kind), fused_kind_name(before->kind));
    }
    return miopenStatusSuccess;
}

typedef struct {
    const fusion_call *call;
    fused_steps *steps;
    int next;             /* the first operation that has no step yet */
    const kiln_tensor *x; /* what the next step reads: the input at first, and then the output */
    const void *x_data;
} chain;

static const fused_args *args_of(const chain *c, const fused_op *op) { return &c->call->args->of[op->place]; }
static bool is_plain(blend b) { return b.alpha == 1 && b.beta == 0; }

static kiln_function function_of(const chain *c, const fused_op *op) {
    const fused_args *a = args_of(c, op);
    return activation_function(op->activation, a->a, a->b, a->c);
}

/* `operands` are the addresses of its tensors other than the chain's input and output. */
static fused_step *add_step(chain *c, blend factors, uintptr_t operands) {
    fused_step *s = &c->steps->items[c->steps->count++];
    *s = (fused_step){.factors = factors};
    s->job = (job){
        .problem = &s->problem, .addresses = operands | ADDRESSES(c->x_data, c->call->output_data), .borrows = true};
    return s;
}

/* The next operation, if it is of this kind and has no factors that would need a step of its own. */
static const fused_op *fusible(const chain *c, fused_kind kind) {
    const fusion_plan *plan = c->call->plan;
    const fused_op *op = c->next < plan->count ? &plan->ops[c->next] : NULL;
    return op && op->kind == kind && is_plain(args_of(c, op)->factors) ? op : NULL;
}

static bool norm_can_fuse(kiln_function f) {
    return f.mode == KILN_IDENTITY || f.mode == KILN_RELU || f.mode == KILN_CLIPPED_RELU || f.mode == KILN_CLAMP;
}

/* ---- Forward ---- */

static miopenStatus_t add_conv(chain *c, const fused_op *op) {
    const fusion_call *call = c->call;
    pass p = {.problem = {.op = KILN_CONV_FORWARD, .x = *c->x, .w = op->operand, .y = call->output}};
    TRY(pass_complete(&op->conv, &p));
    const void *w = args_of(c, op)->data, *b = NULL;
    const fused_op *bias = fusible(c, FUSED_BIAS);
    if (bias) {
        TRY(bias_flatten(&bias->operand, "bDesc", &call->output, &p.problem.bias));
        b = args_of(c, bias)->data, c->next++;
    }
    const fused_op *activation = fusible(c, FUSED_ACTIVATION);
    if (activation) p.problem.function = function_of(c, activation), c->next++;

    fused_step *s = add_step(c, args_of(c, op)->factors, ADDRESSES(w, b));
    s->problem.conv = p.problem, s->job.flags = p.job.flags;
    s->args.conv = (kiln_conv_args){
        sizeof(kiln_conv_args), call->workspace, call->workspace_bytes,  &s->factors.alpha, &s->factors.beta,
        .x = c->x_data,         .w = w,          .y = call->output_data, .bias = b};
    return miopenStatusSuccess;
}

static miopenStatus_t add_bias(chain *c, const fused_op *op) {
    const fused_args *a = args_of(c, op);
    fused_step *s = add_step(c, a->factors, ADDRESSES(a->data));
    s->problem.bias = (kiln_bias){sizeof(kiln_bias), KILN_BIAS_FORWARD, *c->x, c->call->output};
    s->args.bias =
        (kiln_bias_args){sizeof(kiln_bias_args), .alpha = &s->factors.alpha, .beta = &s->factors.beta, .x = c->x_data,
                         .bias = a->data,        .y = c->call->output_data};
    return bias_flatten(&op->operand, "bDesc", &c->call->output, &s->problem.bias.bias);
}

static void add_activation(chain *c, const fused_op *op) {
    fused_step *s = add_step(c, args_of(c, op)->factors, 0);
    s->problem.activation =
        (kiln_activation){sizeof(kiln_activation), KILN_ACTIVATION_FORWARD, function_of(c, op), *c->x, c->call->output};
    s->args.activation = (kiln_activation_args){sizeof(kiln_activation_args), .alpha = &s->factors.alpha,
                                                .beta = &s->factors.beta, .x = c->x_data, .y = c->call->output_data};
}

static miopenStatus_t parameters_of(const chain *c, const fused_op *op, kiln_tensor *out) {
    if (!op->operand.type) return batch_norm_parameters(op->norm_mode, c->x, out);
    *out = op->operand;
    return batch_norm_check(op->norm_mode, c->x, out);
}

/* A step with all but its op and its data tensors. */
static fused_step *add_norm_step(chain *c, const fused_op *op, const kiln_tensor *parameters) {
    const fused_args *a = args_of(c, op);
    fused_step *s = add_step(c, a->factors, ADDRESSES(a->norm.x));
    s->problem.norm = (kiln_batch_norm){sizeof(kiln_batch_norm), .parameters = *parameters,
                                        .running_type = op->running && a->has_running ? parameters->type : 0,
                                        .saved_type = a->has_saved ? parameters->type : 0};
    kiln_batch_norm_args *args = &s->args.norm;
    *args = a->norm;
    args->size = sizeof *args, args->alpha = &s->factors.alpha, args->beta = &s->factors.beta;
    return s;
}

static miopenStatus_t add_norm(chain *c, const fused_op *op) {
    kiln_tensor parameters;
    TRY(parameters_of(c, op, &parameters));
    fused_step *s = add_norm_step(c, op, &parameters);
    kiln_batch_norm *d = &s->problem.norm;
    d->op = op->kind == FUSED_NORM_INFERENCE ? KILN_BATCH_NORM_INFERENCE : KILN_BATCH_NORM_TRAINING;
    d->x = *c->x, d->y = c->call->output;
    s->args.norm.x = c->x_data, s->args.norm.y = c->call->output_data;
    /* kiln blends after the function, but the chain asks for that before it. */
    const fused_op *activation = is_plain(s->factors) ? fusible(c, FUSED_ACTIVATION) : NULL;
    if (activation && norm_can_fuse(function_of(c, activation)))
        d->function = batch_norm_function(function_of(c, activation)), c->next++;
    return miopenStatusSuccess;
}

static miopenStatus_t forward_steps(chain *c) {
    const fusion_plan *plan = c->call->plan;
    while (c->next < plan->count) {
        const fused_op *op = &plan->ops[c->next++];
        if (op->kind == FUSED_CONV) TRY(add_conv(c, op));
        else if (op->kind == FUSED_BIAS) TRY(add_bias(c, op));
        else if (op->kind == FUSED_ACTIVATION) add_activation(c, op);
        else TRY(add_norm(c, op));
        c->x = &c->call->output, c->x_data = c->call->output_data;
    }
    return miopenStatusSuccess;
}

/* ---- Backward ---- */

static bool y_decides_gradient(kiln_function f) {
    if (f.mode == KILN_LEAKY_RELU || f.mode == KILN_ELU) return f.a >= 0;
    return f.mode != KILN_ABS && f.mode != KILN_POWER && f.mode != KILN_CLIPPED_RELU && f.mode != KILN_CLAMP;
}

/* Leaves the batch norm's result in the output, for an activation whose gradient needs its own input. */
static void rebuild_normalised(chain *c, const kiln_batch_norm_args *norm, const kiln_tensor *parameters) {
    static const float minus_one = -1;
    const void *operands[] = {norm->saved_mean, norm->saved_inverse_deviation, norm->scale, norm->bias};
    const uint32_t ops[] = {KILN_ARITHMETIC_ADD, KILN_ARITHMETIC_MULTIPLY, KILN_ARITHMETIC_MULTIPLY,
                            KILN_ARITHMETIC_ADD};
    const fusion_call *call = c->call;
    for (int i = 0; i < COUNT(ops); i++) {
        fused_step *s = add_step(c, PLAIN, ADDRESSES(norm->x, operands[i]));
        s->problem.arithmetic = (kiln_arithmetic){sizeof(kiln_arithmetic), ops[i], i ? call->output : call->input,
                                                  *parameters, call->output};
        s->args.arithmetic =
            (kiln_arithmetic_args){sizeof(kiln_arithmetic_args), .gamma = i ? NULL : &minus_one,
                                   .a = i ? call->output_data : norm->x, .b = operands[i], .y = call->output_data};
    }
}

/* Reads the activation's input from the output if it was `rebuilt` there, and otherwise its y. */
static void add_activation_gradient(chain *c, const fused_op *op, bool rebuilt) {
    const fusion_call *call = c->call;
    const fused_args *a = args_of(c, op);
    fused_step *s = add_step(c, a->factors, ADDRESSES(a->data));
    kiln_activation *d = &s->problem.activation;
    *d = (kiln_activation){sizeof *d, KILN_ACTIVATION_BACKWARD, function_of(c, op), .dy = call->input,
                           .dx = call->output};
    if (rebuilt) d->x = call->output;
    else d->y = call->input;
    s->args.activation = (kiln_activation_args){
        sizeof(kiln_activation_args), .alpha = &s->factors.alpha, .beta = &s->factors.beta, .x = call->output_data,
        .y = (void *)a->data,         .dy = call->input_data,     .dx = call->output_data};
    c->x = &call->output, c->x_data = call->output_data;
}

/* The activation's gradient, where the batch norm cannot take it in. A plan being compiled has no data yet. */
static miopenStatus_t add_gradient_apart(chain *c, const fused_op *activation, const kiln_batch_norm_args *norm,
                                         const kiln_tensor *parameters) {
    const void *output = c->call->output_data;
    bool rebuild = !y_decides_gradient(function_of(c, activation));
    if (output && rebuild && output == c->call->input_data)
        return bad_parameter("the gradient of this activation after a batch norm cannot be taken in place");
    if (output && output == norm->x)
        return bad_parameter("the output is the batch norm's x, which this chain reads after it has written there");
    if (rebuild) rebuild_normalised(c, norm, parameters);
    add_activation_gradient(c, activation, rebuild);
    return miopenStatusSuccess;
}

static miopenStatus_t add_norm_gradient(chain *c, const fused_op *op, const fused_op *activation) {
    const fusion_call *call = c->call;
    kiln_tensor parameters;
    TRY(parameters_of(c, op, &parameters));
    kiln_function f = activation ? function_of(c, activation) : (kiln_function){0};
    if (activation && (args_of(c, op)->factors.beta != 0 || args_of(c, activation)->factors.beta != 0))
        return failure(miopenStatusUnsupportedOp, "beta must be 0 in a backward chain of two operations");
    bool fused = !activation || (norm_can_fuse(f) && is_plain(args_of(c, activation)->factors));
    if (!fused) TRY(add_gradient_apart(c, activation, &args_of(c, op)->norm, &parameters));
    fused_step *s = add_norm_step(c, op, &parameters);
    kiln_batch_norm *d = &s->problem.norm;
    d->op = KILN_BATCH_NORM_TRAINING_BACKWARD;
    d->x = call->input, d->y = *c->x, d->dx = call->output;
    if (fused) d->function = batch_norm_function(f);
    s->args.norm.dy = c->x_data, s->args.norm.dx = call->output_data;
    return miopenStatusSuccess;
}

static miopenStatus_t backward_steps(chain *c) {
    const fusion_plan *plan = c->call->plan;
    const fused_op *norm = NULL, *activation = NULL;
    for (int i = 0; i < plan->count; i++)
        *(plan->ops[i].kind == FUSED_NORM_BACKWARD ? &norm : &activation) = &plan->ops[i];
    if (norm) return add_norm_gradient(c, norm, activation);
    if (!y_decides_gradient(function_of(c, plan->ops)))
        return failure(miopenStatusUnsupportedOp,
                       "the gradient of activation %d needs its x, which only a batch norm in the plan can give",
                       (int)plan->ops->activation);
    add_activation_gradient(c, plan->ops, false);
    return miopenStatusSuccess;
}

miopenStatus_t fusion_steps(const fusion_call *call, fused_steps *out) {
    chain c = {call, out, .x = &call->input, .x_data = call->input_data};
    out->count = 0;
    return is_backward(call->plan->ops) ? backward_steps(&c) : forward_steps(&c);
}

/* The CTC loss: checking a description and a call, and making up random ones. */
#include "ops/ctc/ctc.h"

#include "blocks/walk.h"
#include <inttypes.h>

#define ARG(field) offsetof(kiln_ctc_args, field)

_Static_assert((int)CTC_PROBABILITIES == KILN_CTC_PROBABILITIES, "kernels have their own names for the forms");

enum { MOST_SIZE = 1 << 24 };

static double trial_x(const problem *p, i64 index, rng *r) {
    (void)p, (void)index;
    return 2 * random_real(r) - 2;
}

static double trial_label(const problem *p, i64 index, rng *r) {
    (void)index;
    const ctc_shape *s = &as_ctc(p)->shape;
    i64 label = random_between(r, 0, max_of(s->classes - 2, 0));
    return (double)(label + (label >= s->blank));
}

static double trial_length(i64 most, rng *r) {
    return (double)random_between(r, random_one_in(r, 8) ? 0 : most * 3 / 4, most);
}

static double trial_input_length(const problem *p, i64 index, rng *r) {
    (void)index;
    return trial_length(as_ctc(p)->shape.steps, r);
}

static double trial_label_length(const problem *p, i64 index, rng *r) {
    (void)index;
    return trial_length(as_ctc(p)->shape.classes > 1 ? as_ctc(p)->shape.most_labels : 0, r);
}

static kiln_status check_inputs(kiln_ctc *d, problem *p) {
    TRY(problem_add(p, CTC_X, INPUT, "x", &d->x, ARG(x)));
    TRY(problem_add(p, CTC_LABELS, INPUT, "labels", &d->labels, ARG(labels)));
    TRY(tensor_check_float(&d->x, "ctc", "x"));
    if (d->x.rank != 3) return bad_argument("ctc: x has rank %u, but needs steps, a batch and classes", d->x.rank);
    if (d->labels.type != KILN_I32 || d->labels.rank != 2 || d->labels.shape[0] != d->x.shape[1])
        return bad_argument("ctc: the labels are %s%s, but must be i32 with a row for each of %" PRId64 " samples",
                            kiln_type_name(d->labels.type), tensor_shape(&d->labels).chars, d->x.shape[1]);
    if (d->blank < 0 || d->blank >= d->x.shape[2])
        return bad_argument("ctc: the blank is %" PRId64 ", but there are %" PRId64 " classes", d->blank,
                            d->x.shape[2]);
    const i64 *shape = d->x.shape, labels = d->labels.shape[1];
    if (max_of(max_of(shape[0], shape[1]), max_of(shape[2], labels)) > MOST_SIZE ||
        shape[0] * shape[1] > MAX_ELEMENTS / (labels + 1))
        return failure(
            KILN_UNSUPPORTED,
            "ctc: x is %s and the labels are %s, but no size may pass 2^24, nor steps times samples times labels 2^46",
            tensor_shape(&d->x).chars, tensor_shape(&d->labels).chars);
    kiln_tensor lengths = KILN_DENSE(KILN_I32, shape[1]);
    TRY(problem_add(p, CTC_INPUT_LENGTHS, INPUT, "input_lengths", &lengths, ARG(input_lengths)));
    TRY(problem_add(p, CTC_LABEL_LENGTHS, INPUT, "label_lengths", &lengths, ARG(label_lengths)));
    p->operands[CTC_X].trial_value = trial_x;
    p->operands[CTC_LABELS].trial_value = trial_label;
    p->operands[CTC_INPUT_LENGTHS].trial_value = trial_input_length;
    p->operands[CTC_LABEL_LENGTHS].trial_value = trial_label_length;
    return KILN_OK;
}

static kiln_status check_outputs(kiln_ctc *d, problem *p) {
    TRY(problem_add(p, CTC_LOSS, OUTPUT, "loss", &d->loss, ARG(loss)));
    TRY(tensor_check_float(&d->loss, "ctc", "loss"));
    TRY(tensor_check_same_shape(&d->loss, &p->operands[CTC_INPUT_LENGTHS].tensor, "ctc", "loss", "the batch"));
    if (!d->dx.type) return KILN_OK;
    TRY(problem_add(p, CTC_DX, OUTPUT, "dx", &d->dx, ARG(dx)));
    return tensor_check_alike(&d->dx, &d->x, "ctc", "dx", "x");
}

static kiln_status check(void *description, problem *base) {
    kiln_ctc *d = description;
    ctc_problem *p = (ctc_problem *)base;
    if (d->op != KILN_CTC_LOSS) return bad_argument("ctc: op 0x%x is not KILN_CTC_LOSS", d->op);
    if (d->input > KILN_CTC_LOG_PROBABILITIES) return bad_argument("ctc: input is %u, but must be 0 or 1", d->input);
    if (d->gradient > KILN_CTC_PROBABILITIES)
        return bad_argument("ctc: gradient is %u, but must be 0, 1 or 2", d->gradient);
    TRY(check_inputs(d, base));
    TRY(check_outputs(d, base));
    for (int i = 0; i < CTC_OPERANDS; i++) base->operands[i].any_alignment = true, base->operands[i].normal = 1;
    p->has_gradient = d->dx.type != 0;
    p->shape = (ctc_shape){.x_stride = {d->x.stride[0], d->x.stride[1], d->x.stride[2]},
                           .dx_stride = {d->dx.stride[0], d->dx.stride[1], d->dx.stride[2]},
                           .label_stride = {d->labels.stride[0], d->labels.stride[1]},
                           .loss_stride = d->loss.stride[0],
                           .steps = (i32)d->x.shape[0],
                           .batch = (i32)d->x.shape[1],
                           .classes = (i32)d->x.shape[2],
                           .most_labels = (i32)d->labels.shape[1],
                           .blank = (i32)d->blank,
                           .input = (i32)d->input,
                           .gradient = (i32)d->gradient};
    base->flops = (double)p->shape.steps * p->shape.batch * (4.0 * p->shape.classes + 16.0 * p->shape.most_labels);
    return KILN_OK;
}

static void describe(const problem *p, text *out) {
    const ctc_shape *s = &as_ctc(p)->shape;
    text_printf(out, " input=%d gradient=%d blank=%d", s->input, s->gradient, s->blank);
}

static kiln_status bind(const problem *p, const void *args, call *c) {
    (void)args;
    const ctc_shape *s = &as_ctc(p)->shape;
    for (int n = 0; p->device->kind == DEVICE_CPU && n < s->batch; n++) {
        int steps = ctc_length(c, CTC_INPUT_LENGTHS, n), labels = ctc_length(c, CTC_LABEL_LENGTHS, n);
        if (steps < 0 || steps > s->steps)
            return bad_argument("ctc: sample %d has input length %d, but x has %d steps", n, steps, s->steps);
        if (labels < 0 || labels > s->most_labels)
            return bad_argument("ctc: sample %d has label length %d, but there is room for %d", n, labels,
                                s->most_labels);
        for (int i = 0; i < labels; i++) {
            int label = ctc_class(s, c, n, 2 * i + 1);
            if (label < 0 || label >= s->classes || label == s->blank)
                return bad_argument(
                    "ctc: label %d of sample %d is %d, but must be one of %d classes and not the blank, %d", i, n,
                    label, s->classes, s->blank);
        }
    }
    return KILN_OK;
}

static void sample(rng *r, void *description) {
    kiln_ctc *d = description;
    i64 steps = random_between(r, 0, RANDOM_PICK(r, 5, 40, 40, 400)), batch = random_between(r, 1, steps > 40 ? 2 : 9);
    i64 classes = RANDOM_PICK(r, 1, 2, 5, 29, 29, 130), labels = random_between(r, 0, steps * 2 / 3 + 1);
    kiln_tensor x = KILN_DENSE((u32)RANDOM_PICK(r, KILN_F32, KILN_F32, KILN_F16, KILN_BF16), steps, batch, classes);
    *d = (kiln_ctc){.size = sizeof *d,
                    .op = KILN_CTC_LOSS,
                    .input = random_one_in(r, 2),
                    .gradient = (u32)random_between(r, 0, KILN_CTC_PROBABILITIES),
                    .blank = random_between(r, 0, classes - 1)};
    d->x = walk_sample_strides(x, true, r);
    d->labels = walk_sample_strides(KILN_DENSE(KILN_I32, batch, labels), true, r);
    d->loss = walk_sample_strides(KILN_DENSE(random_one_in(r, 2) ? KILN_F32 : x.type, batch), false, r);
    if (!random_one_in(r, 5)) d->dx = walk_sample_strides(x, false, r);
}

const family ctc_family = {.name = "ctc",
                           .first_op = KILN_CTC_LOSS,
                           .description_size = sizeof(kiln_ctc),
                           .problem_size = sizeof(ctc_problem),
                           .args_size = sizeof(kiln_ctc_args),
                           .needs_workspace = true,
                           .selftest_problems = 10,
                           .check = check,
                           .describe = describe,
                           .bind = bind,
                           .reference = ctc_reference,
                           .sample = sample};

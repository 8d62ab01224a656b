/* The CTC loss on a GPU: the workspace, and the three launches of gpu.cu. */
#include "blocks/gpu/gpu.h"
#include "ops/ctc/ctc.h"
#include "ops/ctc/gpu_args.h"

enum { STAGES = 3, LEAST_THREADS = 128 };
static const double STEP_SECONDS = 0.1e-6;

typedef struct {
    const kernel *kernel[STAGES];
    launch_shape shape[STAGES];
} state;

static i64 states_of(const ctc_problem *p) { return 2 * (i64)p->shape.most_labels + 1; }
static i64 sweeps_of(const ctc_problem *p) { return (i64)p->shape.batch * (1 + p->has_gradient); }

/* 0 if they do not fit. */
static int shared_front_bytes(const ctc_problem *p) {
    i64 bytes = 2 * states_of(p) * (i64)sizeof(chance);
    return bytes <= p->base.device->gpu.shared_bytes ? (int)bytes : 0;
}

static void *take(char *workspace, size_t *used, i64 count, size_t bytes) {
    size_t at = *used;
    *used += (size_t)round_up(count * (i64)bytes, WORKSPACE_ALIGNMENT);
    return workspace ? workspace + at : NULL;
}

/* Gives the bytes used. The workspace may be NULL. */
static size_t share_out(const ctc_problem *p, char *workspace, ctc_args *args) {
    i64 rows = (i64)p->shape.batch * p->shape.steps, states = states_of(p);
    size_t used = 0;
    args->totals = take(workspace, &used, p->shape.batch, sizeof(chance));
    args->arrivals = take(workspace, &used, p->has_gradient ? 2 * rows * states : 0, sizeof(chance));
    args->fronts = take(workspace, &used, shared_front_bytes(p) ? 0 : 2 * sweeps_of(p) * states, sizeof(chance));
    args->normalisers = take(workspace, &used, rows, sizeof(normaliser));
    args->log_p = take(workspace, &used, rows * (p->shape.most_labels + 1), sizeof(float));
    args->repeats = take(workspace, &used, (i64)p->shape.batch * p->shape.most_labels, sizeof(i32));
    return used;
}

static void propose(const problem *p, proposals *out) {
    size_t bytes = share_out(as_ctc(p), NULL, &(ctc_args){0});
    double moving = (problem_bytes(p) + 2 * (double)bytes) / p->device->gpu.memory_rate;
    offer(out, NULL, 0, STAGES * LAUNCH_SECONDS + as_ctc(p)->shape.steps * STEP_SECONDS + moving, bytes, "%s", "");
}

static kiln_status build(kiln_plan *plan) {
    const ctc_problem *p = as_ctc(plan->problem);
    state *s = plan->state;
    i64 lanes = (i64)p->shape.batch * p->shape.steps * p->base.device->gpu.wave;
    int threads = (int)min_of(CTC_MOST_THREADS, max_of(LEAST_THREADS, power_of_two_above(states_of(p))));
    s->shape[0] = s->shape[2] = (launch_shape){ceil_div(lanes, CTC_ROW_THREADS), CTC_ROW_THREADS};
    s->shape[1] = (launch_shape){sweeps_of(p), threads, shared_front_bytes(p)};
    for (int i = 0; i < STAGES - !p->has_gradient; i++) {
        kernel_prefix prefix = {0};
        prefix_const(&prefix, "STAGE", i + 1);
        if (i == 1) {
            prefix_type(&prefix, "loss_elem", p->base.operands[CTC_LOSS].tensor.type);
            PREFIX_CONSTS(&prefix, {"THREADS", threads}, {"HAS_GRADIENT", p->has_gradient},
                          {"FRONTS_ARE_SHARED", shared_front_bytes(p) > 0});
        } else {
            prefix_type(&prefix, "elem", p->base.operands[CTC_X].tensor.type);
        }
        TRY(kernel_get(p->base.device, "ops/ctc/gpu.cu", "ctc", &prefix, &s->kernel[i]));
    }
    return KILN_OK;
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const ctc_problem *p = as_ctc(plan->problem);
    const state *s = plan->state;
    ctc_args args = {.shape = p->shape, .states = (i32)states_of(p)};
    memcpy(args.data, c->data, sizeof args.data);
    share_out(p, c->workspace, &args);
    for (int i = 0; i < STAGES && s->kernel[i]; i++) TRY(kernel_launch(s->kernel[i], s->shape[i], &args, c->stream));
    return KILN_OK;
}

const solver ctc_gpu = {.name = "ctc.gpu",
                        .family = &ctc_family,
                        .kind = DEVICE_GPU,
                        .propose = propose,
                        .state_size = sizeof(state),
                        .build = build,
                        .run = run};

#include "ops/conv/gpu_fold.h"

#include "ops/conv/gpu.h"

enum { IMAGE, WEIGHTS, RUN = 8, LARGEST_CELL = 1 << 20 };

/* Either the channels fill no run, or x has to be copied anyway and the filter reads little of it. */
static bool suits(const conv_problem *p) {
    bool backward = p->pass == PASS_BACKWARD_DATA, is = p->groups == 1 && !(p->base.flags & KILN_UNALIGNED);
    double cell = (double)(backward ? p->filters : p->channels), share = 1;
    bool few = cell < RUN;
    for (const conv_axis *a = p->axis; a < p->axis + 3; a++) {
        is &= a->dilation == 1 && (!backward || a->stride == 1);
        cell *= (double)min_of(a->stride, a->taps), share *= (double)a->taps / (double)a->stride;
    }
    return is && cell < LARGEST_CELL && (few || (!backward && p->x.channel != 1 && share <= 0.5));
}

/* The forward pass from y to x, with the taps reversed. */
static void turn_forward(conv_problem *q, fold_job *w) {
    const conv_problem p = *q;
    q->pass = PASS_FORWARD, q->output = CONV_Y;
    q->base.operands[CONV_Y] = p.base.operands[CONV_X];
    q->channels = p.filters, q->filters = p.channels, q->x = p.y, q->y = p.x;
    q->w.outer = p.w.channel, q->w.channel = p.w.outer;
    for (int a = 0; a < 3; a++) {
        const conv_axis *c = &p.axis[a];
        q->axis[a] = (conv_axis){c->y, c->x, c->taps, 1, 1, c->taps - 1 - c->pad};
        q->w.spatial[a] = -p.w.spatial[a];
        w->origin += (c->taps - 1) * p.w.spatial[a];
    }
}

/* Gives the elements in one image of the copy. */
static i64 describe_job(const conv_problem *q, int which, fold_job *job) {
    const conv_strides *t = which == IMAGE ? &q->x : &q->w;
    i64 cell = q->channels, cells = 1;
    for (int a = 0; a < 3; a++) {
        const conv_axis *c = &q->axis[2 - a];
        i64 count = ceil_div(c->taps, c->stride) + (which == IMAGE ? c->y - 1 : 0), places = min_of(c->stride, c->taps);
        /* What lies past the last tap must not reach the zeros that round the filter up. */
        i64 size = which == IMAGE ? min_of(c->x, (c->y - 1) * c->stride + c->taps - c->pad) : c->taps;
        job->axis[a] = (fold_axis){divisor_of(count), divisor_of(places), c->stride, which == IMAGE ? -c->pad : 0, size,
                                   t->spatial[2 - a]};
        cell *= places, cells *= count;
    }
    i64 runs = ceil_div(cell, RUN), near = runs % 2 ? runs : 2;
    job->channels = divisor_of(q->channels), job->cell = divisor_of(runs * RUN);
    job->near_runs = divisor_of(near), job->far_runs = divisor_of(runs / near);
    job->channel_stride = t->channel, job->image_stride = t->outer;
    job->images = which == IMAGE ? q->batch : q->filters;
    return cells * job->cell.value;
}

/* The copy as a tensor of rank 5, whose pixels on the innermost axis are `width` windows of cells. */
static kiln_tensor copy_of(const fold_job *job, u32 type, i64 width) {
    const fold_axis *a = job->axis;
    i64 cell = job->cell.value, line = a[0].cells.value * cell, plane = a[1].cells.value * line;
    return (kiln_tensor){type,
                         5,
                         {job->images, line - (width - 1) * cell, a[2].cells.value, a[1].cells.value, width},
                         {a[2].cells.value * plane, 1, plane, line, cell}};
}

bool fold_of(const conv_problem *p, fold_plan *plan, conv_problem *q) {
    if (!suits(p)) return false;
    *plan = (fold_plan){.shape = {.threads = FOLD_THREADS, .early = true}};
    *q = *p;
    fold_job *jobs = plan->args.job;
    if (p->pass == PASS_BACKWARD_DATA) turn_forward(q, &jobs[WEIGHTS]);
    for (int i = IMAGE; i <= WEIGHTS; i++) {
        i64 elements = describe_job(q, i, &jobs[i]), images = round_up(jobs[i].images, FOLD_IMAGES);
        if ((double)elements * (double)images > (double)MAX_ELEMENTS) return false;
        plan->wide |= elements * images > NARROW_INDEX_LIMIT;
        if (i == WEIGHTS && q->output == CONV_W) break;
        plan->bytes[i] = (size_t)round_up(2 * elements * jobs[i].images, WORKSPACE_ALIGNMENT);
        plan->shape.blocks += ceil_div(elements / RUN * images / FOLD_IMAGES, FOLD_THREADS);
        if (i == IMAGE) plan->args.first_blocks = plan->shape.blocks;
    }
    for (int i = CONV_X; i <= CONV_Y; i++)
        plan->wide |= tensor_span(&p->base.operands[i].tensor) > NARROW_INDEX_LIMIT / 2;
    plan->seconds =
        LAUNCH_SECONDS + 2.5 * (double)(plan->bytes[IMAGE] + plan->bytes[WEIGHTS]) / p->base.device->gpu.memory_rate;

    const kiln_tensor *x = &q->base.operands[CONV_X].tensor, *w = &q->base.operands[CONV_W].tensor;
    q->base.operands[CONV_X].tensor = copy_of(&jobs[IMAGE], p->type, q->axis[2].y);
    q->base.operands[CONV_W].tensor = copy_of(&jobs[WEIGHTS], p->type, 1);
    q->x = conv_strides_of(x), q->w = conv_strides_of(w), q->channels = w->shape[1];
    for (int a = 0; a < 3; a++) q->axis[a] = (conv_axis){x->shape[2 + a], q->axis[a].y, w->shape[2 + a], 1, 1, 0};
    return true;
}

kiln_status fold_build(fold_plan *plan, const conv_problem *p) {
    kernel_prefix prefix = {0}, unfolding = {0};
    prefix_index(&prefix, plan->wide);
    TRY(kernel_get(p->base.device, "ops/conv/gpu_fold.cu", "conv_fold", &prefix, &plan->fold));
    if (p->output != CONV_W) return KILN_OK;
    epilogue_form epilogue = conv_epilogue_form(p);
    prefix_index(&unfolding, plan->wide);
    epilogue_prefix(&unfolding, &epilogue);
    return kernel_get(p->base.device, "ops/conv/gpu_unfold.cu", "conv_unfold", &unfolding, &plan->unfold);
}

kiln_status fold_run(const fold_plan *plan, char *workspace, void *read[2], void *stream) {
    fold_args args = plan->args;
    void **input = read + (plan->unfold != NULL); /* in backward weights, y comes first */
    for (int i = IMAGE; i <= WEIGHTS && plan->bytes[i]; workspace += plan->bytes[i++])
        args.job[i].from = input[i], args.job[i].to = input[i] = workspace;
    return kernel_launch(plan->fold, plan->shape, &args, stream);
}

kiln_status unfold_run(const fold_plan *plan, const void *sums, i64 parts, epilogue_args epilogue, void *stream) {
    unfold_args args = {plan->args.job[WEIGHTS], parts, .epilogue = epilogue};
    args.w.from = sums;
    args.part_size = args.w.images * args.w.cell.value;
    for (int a = 0; a < 3; a++) args.part_size *= args.w.axis[a].cells.value;
    launch_shape shape = {ceil_div(args.part_size * UNFOLD_LANES, FOLD_THREADS), FOLD_THREADS, 4 * FOLD_THREADS,
                          .early = true};
    return kernel_launch(plan->unfold, shape, &args, stream);
}

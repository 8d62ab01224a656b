/* Putting a convolution in the terms of gpu_window.h. */
#include "ops/conv/gpu_window.h"

#include <stdlib.h>

enum { MOST_OUTSIDE = 64 /* rows or columns that a thread starts before the image */, MOST_SETTING = 1024 };

bool window_is_too_large(const conv_problem *p) {
    i64 apart = max_of(max_of(llabs(p->x.spatial[1]), llabs(p->x.spatial[2])),
                       max_of(llabs(p->y.spatial[1]), llabs(p->y.spatial[2])));
    for (int i = 0; i < p->base.operand_count; i++) {
        const kiln_tensor *t = &p->base.operands[i].tensor;
        i64 room = NARROW_INDEX_LIMIT - max_of(tensor_span(t), tensor_elements(t));
        if (room < 0 || apart > room / MOST_OUTSIDE) return true;
    }
    for (const conv_axis *a = p->axis; a < p->axis + 3; a++)
        if (max_of(max_of(a->stride, a->dilation), max_of(a->taps, llabs(a->pad))) > MOST_SETTING) return true;
    return false;
}

static window_axis axis_of(const conv_axis *a, bool backward) {
    if (!backward) return (window_axis){a->x, a->y, a->taps, a->stride, 1, a->dilation, a->pad};
    return (window_axis){a->y, a->x, a->taps, 1, a->stride, a->dilation, (a->taps - 1) * a->dilation - a->pad};
}

static bool is_missing(const conv_axis *a) { return a->x == 1 && a->y == 1 && a->taps == 1 && !a->pad; }

static window_strides strides_of(conv_strides s, int batch_axis) {
    window_strides to = {(i32)s.outer, (i32)s.channel, {(i32)s.spatial[0], (i32)s.spatial[1], (i32)s.spatial[2]}};
    if (batch_axis >= 0) to.axis[batch_axis] = to.outer;
    return to;
}

/* The longest aligned run, dividing `most`, along the channels or along the columns. */
static int run_in(window_strides s, bool channels, i64 size, i64 most) {
    if ((channels ? s.channel : s.axis[2]) != 1) return 1;
    i64 others = gcd_of(gcd_of(s.outer, channels ? s.axis[2] : s.channel), gcd_of(s.axis[0], s.axis[1]));
    return (int)gcd_of(gcd_of(most, size), others);
}

static window_image image_of(const conv_problem *p, window_strides s, i64 group, i64 columns) {
    int widest = widest_access(&p->base, p->type);
    return (window_image){s, group, 16 / type_bytes(p->type), run_in(s, true, p->groups * group, widest),
                          run_in(s, false, columns, widest)};
}

static void set_images(const conv_problem *p, window_problem *w) {
    bool backward = p->pass == PASS_BACKWARD_DATA;
    int batch_axis = !is_missing(&p->axis[0]) ? -1 : is_missing(&p->axis[1]) ? ROW_AXIS : LAYER_AXIS;
    for (int a = 0; a < 3; a++) {
        i64 size = a == batch_axis ? p->batch : 1;
        w->axis[a] = a <= batch_axis ? (window_axis){size, size, 1, 1, 1, 1, 0} : axis_of(&p->axis[a], backward);
    }
    w->outer = batch_axis < 0 ? p->batch : 1;
    window_strides x = strides_of(p->x, batch_axis), y = strides_of(p->y, batch_axis);
    w->in = image_of(p, backward ? y : x, backward ? p->filters : p->channels, w->axis[2].in);
    w->out = image_of(p, backward ? x : y, backward ? p->channels : p->filters, w->axis[2].out);
    if (!p->has_residual) return;
    w->residual = strides_of(p->residual, batch_axis);
    window_image residual = image_of(p, w->residual, w->out.group, w->axis[2].out);
    w->out.channel_run = (int)min_of(w->out.channel_run, residual.channel_run);
    w->out.column_run = (int)min_of(w->out.column_run, residual.column_run);
}

static window_filter filter_of(const conv_problem *p) {
    window_filter f = {.stride = strides_of(p->w, -1), .group = p->groups > 1 ? (i32)(p->filters * p->w.outer) : 0};
    if (p->pass != PASS_BACKWARD_DATA) return f;
    f.stride.outer = (i32)p->w.channel, f.stride.channel = (i32)p->w.outer;
    for (int a = 0; a < 3; a++) {
        f.origin += (i32)((p->axis[a].taps - 1) * p->w.spatial[a]);
        f.stride.axis[a] = -f.stride.axis[a];
    }
    return f;
}

bool window_problem_of(const conv_problem *p, window_problem *w) {
    if (!p->base.flops || !conv_x_pixels(p) || window_is_too_large(p)) return false;
    *w = (window_problem){.conv = p, .weights = p->pass == PASS_BACKWARD_WEIGHTS, .w = filter_of(p)};
    set_images(p, w);
    return true;
}

void window_prefix(kernel_prefix *prefix, const window_problem *w, i64 rows) {
    const window_axis *down = &w->axis[ROW_AXIS], *across = &w->axis[COLUMN_AXIS];
    epilogue_form epilogue = conv_epilogue_form(w->conv);
    prefix_index(prefix, false);
    prefix_type(prefix, "elem", w->conv->type);
    epilogue_prefix(prefix, &epilogue);
    PREFIX_CONSTS(prefix, {"ROW_TAPS", down->taps}, {"ROW_STRIDE", down->stride}, {"ROW_PHASES", down->phases},
                  {"ROW_DILATION", down->dilation}, {"ROW_LEAD", lead_of(down, first_met(down))},
                  {"ROW_SPAN", span_met(down, rows)}, {"COLUMN_TAPS", across->taps}, {"COLUMN_STRIDE", across->stride},
                  {"COLUMN_PHASES", across->phases}, {"COLUMN_DILATION", across->dilation});
}

size_t window_partial_bytes(const window_problem *w, i64 splits, double *seconds) {
    if (!w->weights) return 0;
    gemm g = conv_weights_as_product(w->conv);
    size_t bytes = gemm_partial_bytes(&g, splits);
    *seconds += 1.5 * LAUNCH_SECONDS + 2 * (double)bytes / w->conv->base.device->gpu.memory_rate;
    return bytes;
}

kiln_status window_build_finish(const window_problem *w, i64 splits, gemm_plan *finish, window_partial *partial) {
    if (!w->weights) return KILN_OK;
    gemm g = conv_weights_as_product(w->conv);
    TRY(gemm_build_finish(finish, &g, splits, w->conv->base.device));
    *partial = (window_partial){NULL, (i32)finish->args.partial_pitch, (i32)finish->args.partial_size};
    return KILN_OK;
}

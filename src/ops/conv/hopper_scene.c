/* Whether the copy engine can read a convolution's inputs, and how they look to it. */
#include "ops/conv/gpu_staging.h"
#include "ops/conv/hopper.h"

#define FARTHEST ((i64)1 << 28) /* that a coordinate may go, so that sums of a few fit in 32 bits */

static bool is_plain(const conv_axis *a) {
    return a->taps == 1 && !a->pad && a->x == a->y && (a->stride == 1 || a->x == 1);
}

static void join_axes(scene *s) {
    for (int low = 0, high = 1; high < PIXEL_AXES; high++) {
        conv_axis *l = &s->axis[low], *h = &s->axis[high];
        if (is_plain(h) && h->x == 1) continue;
        bool joins = is_plain(l) && is_plain(h) && l->x * h->x < FARTHEST;
        for (int i = CONV_X; i <= CONV_Y && l->x > 1; i += 2)
            joins &= s->stride[i].axis[high] == s->stride[i].axis[low] * l->x;
        if (!joins) {
            low = high;
            continue;
        }
        for (int i = CONV_X; i <= CONV_Y && l->x == 1; i += 2) s->stride[i].axis[low] = s->stride[i].axis[high];
        *l = (conv_axis){l->x * h->x, l->x * h->x, 1, 1, 1, 0};
        *h = (conv_axis){1, 1, 1, 1, 1, 0};
    }
}

static sliding sliding_of(const conv_axis *a, conv_pass pass) {
    if (pass != PASS_BACKWARD_DATA) return (sliding){a->y, 1, a->taps, a->stride, a->dilation, a->x};
    i64 common = gcd_of(a->stride, a->dilation);
    return (sliding){a->x, a->stride, ceil_div(a->taps, a->stride / common), 1, a->dilation / common, a->y};
}

static bool is_whole_runs(i64 stride, i64 size) {
    return size == 1 || (stride > 0 && stride % 8 == 0 && stride < (i64)1 << 38);
}

/* `inner` is an axis, or -1 for the channels. */
static bool is_readable(const scene *s, int index, int inner) {
    const conv_problem *p = s->p;
    const pixel_strides *t = &s->stride[index];
    bool staged = s->staging >> (index == conv_inputs(p)[1]) & 1;
    i64 channels = index == CONV_W ? p->channels : p->base.operands[index].tensor.shape[1];
    bool is = (staged || !(p->base.flags & KILN_UNALIGNED)) &&
              (inner < 0 ? t->channel == 1 || channels == 1 : is_whole_runs(t->channel, channels));
    for (int a = 0; a < PIXEL_AXES; a++) {
        const conv_axis *axis = &s->axis[a];
        i64 size = index == CONV_X   ? axis->x
                   : index == CONV_Y ? axis->y
                   : a == BATCH      ? p->groups * p->filters
                                     : axis->taps;
        is &= a == inner ? t->axis[a] == 1 : is_whole_runs(t->axis[a], size);
    }
    return is;
}

static bool inputs_are_readable(scene *s) {
    const int *input = conv_inputs(s->p);
    if (is_readable(s, input[0], -1) && is_readable(s, input[1], -1)) return true;
    s->pixels_inner = true;
    for (int a = 0; a < PIXEL_AXES; a++) s->pixels_inner &= is_plain(&s->axis[a]);
    return s->pixels_inner && is_readable(s, input[0], 0) && is_readable(s, input[1], input[1] == CONV_W ? -1 : 0);
}

bool scene_of(const conv_problem *p, int staging, scene *s) {
    bool backward = p->pass == PASS_BACKWARD_DATA;
    *s = (scene){p, staging, .rows = backward ? p->channels : p->filters, .depth = backward ? p->filters : p->channels,
                 .tap_axis = -1};
    for (int i = CONV_X; i <= CONV_Y; i++) {
        kiln_tensor t = staged_tensor(p, staging, i);
        s->stride[i] = pixel_strides_of(conv_strides_of(&t));
    }
    for (int a = 0; a < BATCH; a++) s->axis[a] = p->axis[2 - a];
    s->axis[BATCH] = (conv_axis){p->batch, p->batch, 1, 1, 1, 0};
    join_axes(s);

    i64 phases = 0;
    bool fits = p->groups * max_of(p->channels, p->filters) < FARTHEST;
    for (int a = 0; a < PIXEL_AXES; a++) {
        const conv_axis *axis = &s->axis[a];
        s->slide[a] = sliding_of(axis, p->pass);
        phases += s->slide[a].phases;
        fits &= axis->x < FARTHEST && axis->y + 2 * (i64)BOX_WIDEST < FARTHEST / axis->stride &&
                axis->pad + (axis->taps + 4) * axis->dilation < FARTHEST;
    }
    /* Sharing along the height leaves whole lines of the output in a tile. */
    static const int by_preference[] = {2, 0, 1};
    for (int i = 0; i < COUNT(by_preference); i++) {
        const sliding *slide = &s->slide[by_preference[i]];
        bool widens = p->pass == PASS_BACKWARD_WEIGHTS && s->depth < BOX_WIDEST; /* a tile, even with no box shared */
        if (slide->taps > 1 && (slide->stride == 1 || widens)) s->tap_axis = by_preference[i];
    }
    return fits && phases <= BOX_PHASES && inputs_are_readable(s);
}

sum_strides output_strides(const scene *s) {
    const pixel_strides *t = &s->stride[s->p->output];
    sum_strides out = {.row = t->channel, .bytes = type_bytes(s->p->type)};
    memcpy(out.column, t->axis, sizeof out.column);
    if (s->p->output == CONV_W) out.row = t->axis[BATCH], out.column[BATCH] = t->channel;
    out.group = s->p->groups > 1 ? s->rows * out.row : 0;
    return out;
}

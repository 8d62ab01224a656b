/* Looking for boxes that cover a convolution's pixels with little to spare. */
#include "ops/conv/hopper.h"

#include <math.h>

enum { MOST_EXTENTS = 96, LONGEST_STEP = 128 /* pixels in a step of backward weights */ };

/* The extents worth trying on one axis, from the shortest, each with its share of the cost. */
typedef struct {
    int count, extent[MOST_EXTENTS];
    float cost[MOST_EXTENTS];
} extent_list;

double share_inside(const scene *s, int axis, i64 extent) {
    const conv_axis *a = &s->axis[axis];
    double reach = (double)((a->taps - 1) * a->dilation), size = (double)s->slide[axis].size;
    double pad = s->p->pass == PASS_BACKWARD_DATA ? reach - (double)a->pad : (double)a->pad / (double)a->stride;
    if (a->taps == 1 || pad < (double)extent) return 1;
    /* The taps that lie in the padding, at both ends, grow with the depth into it. */
    double taps_outside = fmin(pad / (double)a->dilation + 1, (double)a->taps);
    return fmax(1 - taps_outside / (double)a->taps * (pad + 1 - (double)extent) / size, 0.5);
}

/* Longer boxes read whole lines of memory, which matters most where the output is channels-first. */
static double shape_cost(const scene *s, int a, int taps, i64 extent) {
    const sliding *slide = &s->slide[a];
    double cost = a == s->tap_axis && taps > 1 ? 1 + 0.1 * (double)((taps - 1) * slide->step) / (double)extent : 1;
    if (s->p->output == CONV_W || s->stride[s->p->output].channel == 1)
        return cost * (1 + (a ? 0 : 0.01 / (double)extent));
    if (a > 1) return cost * (extent > 1 ? 1.02 : 1);
    if (a || extent == slide->size) return cost;
    return cost * (1 + 4.0 / (double)extent + 0.6 / (double)gcd_of(extent, 16));
}

static void list_extents(const scene *s, int a, int taps, extent_list *list) {
    bool weights = s->p->output == CONV_W;
    i64 size = ceil_div(s->slide[a].size, s->slide[a].phases), most = weights ? LONGEST_STEP : 2 * BOX_WIDEST;
    if (s->pixels_inner && a) most = 1;
    list->count = 0;
    for (i64 extent = 1, last_tiles = 0; extent <= most && list->count < MOST_EXTENTS;) {
        i64 tiles = ceil_div(size, extent);
        bool is_round = extent % 8 == 0 && (last_tiles != 1 || (weights && extent < 2 * size + 32));
        bool wanted = s->pixels_inner && !a ? (weights ? extent == BOX_LINE : is_round)
                                            : tiles != last_tiles || (weights && !a && !(extent & (extent - 1))) ||
                                                  (is_round && extent < size + 8);
        if (wanted && (extent <= 16 || extent % 8 == 0 || tiles * extent < size + tiles)) {
            list->extent[list->count] = (int)extent;
            list->cost[list->count++] = (float)((double)(tiles * extent) / (double)size * share_inside(s, a, extent) *
                                                shape_cost(s, a, taps, extent));
            last_tiles = tiles;
        }
        i64 next = tiles > 1 ? ceil_div(size, tiles - 1) : most + 1,
            next_round = extent < 8 ? power_of_two_above(extent + 1) : extent / 8 * 8 + 8;
        extent = extent >= 16 && size > 2 * most ? next_round + (next_round > 256 ? next_round % 16 : 0)
                                                 : min_of(next, next_round);
    }
}

int search_boxes(const scene *s, int taps, hopper_tiling *tilings) {
    extent_list lists[PIXEL_AXES];
    for (int a = 0; a < PIXEL_AXES; a++) list_extents(s, a, taps, &lists[a]);
    bool weights = s->p->output == CONV_W;
    int most = weights ? LONGEST_STEP : 2 * BOX_WIDEST, count = 0;
    float best[MOST_BOXES];
    for (int i = 0; i < MOST_BOXES; i++) best[i] = INFINITY;

    const extent_list *w = &lists[0], *h = &lists[1], *d = &lists[2], *n = &lists[3];
    for (int i = 0; i < n->count; i++) {
        for (int j = 0; j < d->count && n->extent[i] * d->extent[j] <= most; j++) {
            int outer = n->extent[i] * d->extent[j];
            for (int k = 0; k < h->count && outer * h->extent[k] <= most; k++) {
                float outer_cost = n->cost[i] * d->cost[j] * h->cost[k];
                for (int m = 0, pixels; m < w->count && (pixels = outer * h->extent[k] * w->extent[m]) <= most; m++) {
                    int eights = (pixels + 7) / 8;
                    float cost = outer_cost * w->cost[m] * (float)(8 * eights);
                    if ((weights && pixels % 16) || cost >= best[eights - 1] * (float)pixels) continue;
                    best[eights - 1] = cost / (float)pixels;
                    tilings[eights - 1] =
                        (hopper_tiling){{w->extent[m], h->extent[k], d->extent[j], n->extent[i]}, .taps = taps};
                }
            }
        }
    }
    for (int i = 0; i < MOST_BOXES; i++)
        if (best[i] < INFINITY) tilings[count++] = tilings[i];
    return count;
}

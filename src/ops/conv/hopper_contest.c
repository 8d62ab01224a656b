/* Trying tilings against the cost model, and keeping the quickest few. */
#include "ops/conv/hopper.h"

#include <math.h>

enum { FEWEST_STEPS = 2 };

static bool enter(contest *c, const hopper_tiling *t, boxes_load *load) {
    const scene *s = c->scene;
    const kiln_device *device = s->p->base.device;
    bool partial = tiling_parts(t) > 1 || c->always_partial;
    if ((partial && !c->out[1].part) || !tiling_load(s, t, &c->out[partial], load)) return false;
    if (t->boxed && !load->boxed) return false;
    double partial_sums = partial ? (double)c->out[1].part * tiling_parts(t) : 0;
    load->bytes = c->bytes + (s->p->output == CONV_W ? 10 : 14) * partial_sums;
    double inside = 1, rounds = (double)ceil_div(load->jobs, device->units);
    for (int a = 0; a < BATCH; a++) inside *= share_inside(s, a, t->extent[a]);
    load->steps *= inside + (1 - inside) / rounds; /* the longest job sets the pace of a single round */
    double seconds = boxes_seconds(load, device) + (partial ? 1.2 * LAUNCH_SECONDS : 0);
    contest_entry *best = c->best[partial];
    int at = MOST_KEPT;
    for (; at && seconds < best[at - 1].seconds; at--)
        if (at < MOST_KEPT) best[at] = best[at - 1];
    if (at < MOST_KEPT) best[at] = (contest_entry){*t, seconds};
    return true;
}

/* Unsplit, and split so that the jobs fill the units once or twice. */
static void enter_splits(contest *c, hopper_tiling t) {
    boxes_load load = {0};
    t.splits = 1;
    enter(c, &t, &load);
    if (!load.jobs) return;
    if (c->out[0].row == 1) t.boxed = true, enter(c, &t, &(boxes_load){0}), t.boxed = false;
    i64 units = c->scene->p->base.device->units, jobs = load.jobs, last = 1;
    double steps = load.steps * load.reuses;
    i64 fewest = (i64)ceil(steps * load.slices * 16 / LONGEST_SUM);
    for (i64 rounds = 1; rounds <= 2; rounds++) {
        i64 splits = max_of(fewest, min_of(rounds * units / jobs, (i64)fmin(load.steps, steps / FEWEST_STEPS)));
        if (splits > last && splits < 1 << 16) last = t.splits = (int)splits, enter(c, &t, &(boxes_load){0});
        if (units % jobs < units / 8) break;
    }
}

static void enter_data_passes(contest *c, int taps) {
    hopper_tiling tilings[MOST_BOXES];
    for (int i = search_boxes(c->scene, taps, tilings); i--;) {
        for (tilings[i].share = SHARE_ROWS; tilings[i].share <= SHARE_COLUMNS; tilings[i].share++)
            if (tilings[i].share == SHARE_COLUMNS ||
                (c->scene->rows > BOX_LINE && tiling_pixels(&tilings[i]) <= BOX_WIDEST))
                enter_splits(c, tilings[i]);
    }
}

static void enter_weights(contest *c, int taps) {
    const scene *s = c->scene;
    hopper_tiling tilings[MOST_BOXES];
    for (int i = search_boxes(s, taps, tilings); i--;) {
        hopper_tiling t = tilings[i];
        for (int most = BOX_LINE; most <= (taps > 1 ? BOX_LINE : 2 * BOX_WIDEST) && most - BOX_LINE < s->depth;
             most += BOX_LINE) {
            t.channels = taps > 1 ? BOX_LINE : (int)round_up(ceil_div(s->depth, ceil_div(s->depth, most)), 8);
            if (t.channels <= most - BOX_LINE) continue;
            for (t.share = SHARE_ROWS; t.share <= SHARE_STEPS; t.share++) {
                if (t.share == SHARE_COLUMNS ? t.channels > BOX_LINE
                                             : t.share == SHARE_ROWS || tiling_pixels(&t) % 32 == 0)
                    enter_splits(c, t);
            }
        }
    }
}

void hold_contest(contest *c) {
    const scene *s = c->scene;
    for (int i = 0; i < MOST_KEPT; i++) c->best[0][i].seconds = c->best[1][i].seconds = INFINITY;
    bool weights = s->p->output == CONV_W;
    i64 taps = s->tap_axis < 0 ? 1 : s->slide[s->tap_axis].taps;
    if (weights) taps = ceil_div(taps, ceil_div(taps, BOX_WIDEST / BOX_LINE));
    (weights ? enter_weights : enter_data_passes)(c, 1);
    if (taps > 1 && taps <= BOX_LONGEST) (weights ? enter_weights : enter_data_passes)(c, (int)taps);
}

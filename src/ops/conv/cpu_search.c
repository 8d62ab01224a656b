/* Finding good tilings for the direct solvers in little time.
 *
 * The tilings of one way (a use of the lanes, and a supply of the weights or a choice of source) form a small lattice.
 * Judging all would take a millisecond, so the search walks downhill from a guess, always on from the best point that
 * still has an untried neighbour, until its budget is spent. */
#include "ops/conv/cpu_search.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PIXELS, BLOCK, SHAPE, NARROWING, SLAB, UNFOLDED, HALVINGS, COORDINATES };
enum { MOST_TRIALS = 64, SPARE_TRIALS = 24, MOST_SLAB_CHANNELS = 1024 };

static const i64 pixel_counts[] = {1, 16, 32, 48, 64, 96, 128, 200, 256, 400, 512, 800, 1200, 2048, 4096, 8192};

/* A tile's innermost axis takes all that it can, or shares with the next ones and is so many times as long as they. */
static const struct { int sides, stretch; } shapes[] = {{1, 1}, {2, 2}, {2, 1}, {3, 3}};

/* The last three trade pixels for channels, which keeps the number of tasks. */
static const i8 moves[][COORDINATES] = {{[PIXELS] = 1},
                                        {[PIXELS] = -1},
                                        {[BLOCK] = 1},
                                        {[BLOCK] = -1},
                                        {[SHAPE] = 1},
                                        {[SHAPE] = -1},
                                        {[NARROWING] = 1},
                                        {[NARROWING] = -1},
                                        {[SLAB] = 1},
                                        {[SLAB] = -1},
                                        {[UNFOLDED] = 1},
                                        {[UNFOLDED] = -1},
                                        {[HALVINGS] = 1},
                                        {[HALVINGS] = -1},
                                        {[PIXELS] = 2, [HALVINGS] = 1},
                                        {2, -1},
                                        {-2, 1}};

typedef struct {
    i8 at[COORDINATES];
    i8 way;
} lattice_point;

typedef struct {
    lattice_point point;
    i32 tile[BOX_AXES];
    int next_move, moves_left;
    double seconds;
} trial;

typedef struct {
    layout l;
    i8 ends[COORDINATES]; /* of the lattice */
    int trials;
    tiling base, best;
    judgement least;
} way;

typedef struct {
    tiling_judge *judge;
    way ways[MOST_WAYS];
    trial trials[MOST_TRIALS];
    int count;
} search;

/* ---- The lattice ---- */

static void shape_tile(layout *l, i64 pixels, int sides, int stretch) {
    for (int i = WIDTH; i >= OUTER; i--, sides--, stretch = 1) {
        double side = sides == 3 ? cbrt((double)pixels) : sqrt((double)pixels);
        i64 most = sides > 1 ? (i64)(stretch * side) : pixels;
        i64 size = l->g.target.size[i], down = l->g.rule[i].down;
        i64 unit = i == WIDTH && most >= 4 * LINE_FLOATS * down ? LINE_FLOATS * down : most >= down ? down : 1;
        l->t.tile[i] = size > 1 ? (i32)min_of(size, even_block(size, most, unit)) : 1;
        pixels = max_of(pixels / l->t.tile[i], 1);
    }
}

/* All taps, unless one source channel's would fill a quarter of the scratch. */
static void shape_chunk(layout *l) {
    i64 room = min_of(MOST_TERMS, l->g.room / 4 / max_of(l->width, LINE_FLOATS));
    for (int i = WIDTH; i > OUTER; i--) {
        i64 taps = l->g.weights.size[i], most = min_of(room, MOST_AXIS_TAPS);
        l->t.chunk[i] = (i32)(taps && taps <= most ? taps : even_block(taps, most, 1));
        room /= l->t.chunk[i];
    }
    l->t.chunk[OUTER] = 1;
}

static void set_tiling(way *w, const i8 *at) {
    layout *l = &w->l;
    l->t = w->base;
    l->t.panel = l->g.product->panel >> at[HALVINGS];
    l->t.unfolded = (u8)at[UNFOLDED];
    layout_set_panel(l);
    shape_chunk(l);
    shape_tile(l, pixel_counts[at[PIXELS]], shapes[at[SHAPE]].sides, shapes[at[SHAPE]].stretch);
    l->t.tile[GROUP] = (i32)even_block(l->g.target.size[GROUP], l->bundle << 2 * at[SLAB], l->bundle);
    l->t.tile[CHANNEL] = (i32)even_block(l->g.target.size[CHANNEL], l->panel << at[BLOCK], l->panel);
}

/* The number of sizes that start at `least` and grow by `factor` until they reach `whole` or would pass `most`. */
static i8 steps_to(i64 least, i64 factor, i64 whole, i64 most) {
    i8 steps = 1;
    for (; least < whole && least * factor <= most; least *= factor) steps++;
    return steps;
}

static void measure_lattice(way *w) {
    const layout *l = &w->l;
    const geometry *g = &l->g;
    const problem *p = &g->problem->base;
    int windowed = 0; /* the innermost axes among which are all that have several taps */
    for (int i = WIDTH; i > OUTER; i--) windowed = g->weights.size[i] > 1 ? WIDTH + 1 - i : windowed;
    i64 whole = g->product->panel, channels = g->target.size[CHANNEL], groups = g->target.size[GROUP];
    w->ends[PIXELS] = COUNT(pixel_counts);
    w->ends[BLOCK] = steps_to(l->panel, 2, channels, 16 * whole);
    w->ends[SHAPE] = (i8)(windowed > 1 ? windowed + 1 : 1);
    w->ends[NARROWING] = l->t.splits ? 6 : 1;
    /* Several bundles make longer runs of a channels-last tensor. Lanes hold them in order only if they have one
     * channel. */
    i64 widest = l->bundle > 1 && l->panel > 1 ? 1 : MOST_SLAB_CHANNELS / max_of(channels, g->source.size[CHANNEL]);
    w->ends[SLAB] = steps_to(l->bundle, 4, groups, widest);
    w->ends[UNFOLDED] = (i8)(l->t.lanes == ACROSS_PIXELS ? windowed + 1 : 1);
    /* Narrow panels give many threads weights of their own. Packed weights keep one form for all batch sizes. */
    bool narrows = l->t.lanes == ACROSS_CHANNELS && !conv_is_packed(g->problem) && p->threads > 2;
    w->ends[HALVINGS] = 1;
    for (i64 panel = whole; narrows && panel > g->product->lanes && ceil_div(channels, panel) * groups < p->threads;
         panel /= 2)
        w->ends[HALVINGS]++;
}

/* ---- The walk ---- */

/* Whether the way's current tiling, which is that of `point`, has had its trial. */
static bool is_known(const search *s, lattice_point point) {
    const i32 *tile = s->ways[point.way].l.t.tile;
    for (const trial *t = s->trials; t < s->trials + s->count; t++) {
        const i8 *a = t->point.at, *b = point.at;
        if (t->point.way == point.way && !memcmp(t->tile, tile, sizeof t->tile) && a[NARROWING] == b[NARROWING] &&
            a[UNFOLDED] == b[UNFOLDED] && a[HALVINGS] == b[HALVINGS])
            return true;
    }
    return false;
}

/* Judges the way's current tiling. If that is good, the move that led to it is the first to be tried again. */
static void add_trial(search *s, lattice_point point, int move) {
    way *w = &s->ways[point.way];
    trial *t = &s->trials[s->count++];
    *t = (trial){point, .next_move = move, .moves_left = COUNT(moves)};
    memcpy(t->tile, w->l.t.tile, sizeof t->tile);
    judgement j = s->judge(&w->l, point.at[NARROWING]);
    t->seconds = j.seconds;
    w->trials++;
    if (j.seconds < w->least.seconds) w->least = j, w->best = w->l.t;
}

/* Makes the trial's next move, as often as it takes to change the tiling. False if that gave nothing new. */
static bool move_on(search *s, trial *from) {
    int move = from->next_move;
    from->next_move = (move + 1) % COUNT(moves), from->moves_left--;
    lattice_point point = from->point;
    way *w = &s->ways[point.way];
    do {
        for (int i = 0; i < COORDINATES; i++) {
            point.at[i] = (i8)(point.at[i] + moves[move][i]);
            if (point.at[i] < 0 || point.at[i] >= w->ends[i]) return false;
        }
        set_tiling(w, point.at);
    } while ((moves[move][PIXELS] || moves[move][SHAPE]) && !memcmp(from->tile, w->l.t.tile, sizeof from->tile));
    if (is_known(s, point)) return false;
    add_trial(s, point, move);
    return true;
}

/* Starts with a few hundred pixels, or as many as give each thread a task, and shrinks until the buffers fit. */
static void start_way(search *s, int index) {
    way *w = &s->ways[index];
    const geometry *g = &w->l.g;
    lattice_point point = {.way = (i8)index};
    set_tiling(w, point.at);
    measure_lattice(w);
    const i64 *size = g->target.size;
    double pixels = (double)size[OUTER] * (double)size[DEPTH] * (double)size[HEIGHT] * (double)size[WIDTH];
    double panels = (double)ceil_div(size[CHANNEL], w->l.panel) * (double)ceil_div(size[GROUP], w->l.bundle);
    double most = w->l.t.lanes == ACROSS_PIXELS && size[CHANNEL] < LINE_FLOATS ? 2048 : 256;
    if (!w->l.t.splits) most = smaller(most, pixels * panels / g->problem->base.threads);
    while ((double)pixel_counts[point.at[PIXELS] + 1] <= most) point.at[PIXELS]++;
    point.at[BLOCK] = (i8)(w->ends[BLOCK] > 1);
    point.at[SHAPE] = (i8)(w->ends[SHAPE] > 1 && llabs(g->source.stride[WIDTH]) > 1);
    point.at[SLAB] = (i8)(llabs(g->source.stride[WIDTH]) > 1 ? w->ends[SLAB] / 2 : 0);
    for (int attempt = 0; attempt < 4 && w->least.seconds == INFINITY; attempt++) {
        set_tiling(w, point.at);
        add_trial(s, point, 0);
        point.at[PIXELS] = (i8)(attempt == 2 ? 0 : point.at[PIXELS] * 2 / 3);
        point.at[BLOCK] = point.at[SLAB] = 0;
    }
}

/* A way that has had many trials lets the others have some. */
static trial *most_promising(search *s, int way_count) {
    double handicap[MOST_WAYS], least = INFINITY;
    for (int i = 0; i < way_count; i++) handicap[i] = 1 + 0.02 * s->ways[i].trials;
    trial *best = NULL;
    for (trial *t = s->trials; t < s->trials + s->count; t++)
        if (t->moves_left && t->seconds * handicap[t->point.way] < least)
            best = t, least = t->seconds * handicap[t->point.way];
    return best;
}

static void offer_way(proposals *out, const way *w) {
    static const char *const lanes[] = {"channels", "pixels", "groups"};
    static const char *const supplies[] = {"", " in_place", " ahead"};
    const tiling *t = &w->best;
    char splits[32] = "";
    if (t->splits) snprintf(splits, sizeof splits, " source=%c splits=%d", t->backward ? 'y' : 'x', t->splits);
    offer(out, t, sizeof *t, w->least.seconds, w->least.workspace,
          "lanes=%s tile=%dx%dx%dx%dx%dx%d panel=%d chunk=%d unfold=%d%s%s", lanes[t->lanes], t->tile[OUTER],
          t->tile[DEPTH], t->tile[HEIGHT], t->tile[WIDTH], t->tile[GROUP], t->tile[CHANNEL], t->panel, t->chunk[OUTER],
          t->unfolded, supplies[t->supply], splits);
}

void tilings_offer(const conv_problem *p, const tiling *ways, int count, tiling_judge *judge, proposals *out) {
    search s; /* too large to clear */
    s.judge = judge, s.count = 0;
    for (int i = 0; i < count; i++) {
        s.ways[i] = (way){{geometry_of(p, ways[i].backward)}, .base = ways[i], .least = {INFINITY}};
        start_way(&s, i);
    }
    /* Depthwise convolution has a better solver, which needs the time. */
    bool is_spare = p->channels == 1 && p->filters == 1 && p->groups >= ISA_PICK(p->base.device, product_kernel)->lanes;
    int budget = is_spare ? SPARE_TRIALS : MOST_TRIALS;
    for (trial *from; s.count < budget && (from = most_promising(&s, count));)
        while (from->moves_left && !move_on(&s, from)) continue;
    for (int i = 0; i < count; i++)
        if (s.ways[i].least.seconds < INFINITY) offer_way(out, &s.ways[i]);
}

/* The halo tiles on offer. A layer gets four at most, so that images of many sizes share few kernels. */
#include "ops/conv/gpu_halo.h"

enum { MOST_SUM_TILES = 16, MOST_WAVES = 16 };

/* The kinds of layer, and what a tile may ask of one. */
enum {
    BANDS = 1 << 0,
    GROUPS = 1 << 1,
    ONE_GROUP = 1 << 2,
    FEW_OUTPUTS = 1 << 3,
    DATA = 1 << 4,
    WEIGHTS = 1 << 5,
    FIRST = 1 << 6, /* the channels */
    LAST = 1 << 7,
    FLAT = 1 << 8, /* its filter has one row */
    SMALL = 1 << 9,
    LARGE = 1 << 10, /* its filter takes several steps */
};

/* `planes` are the block's in all, for 16-bit numbers. They come from several units, or are a slice of one. */
static const struct {
    int needs, rows, planes, m_tiles, jobs, stages;
    bool direct;
} menu[] = {
    {BANDS | DATA | FIRST | SMALL, 14, 4, 1, 1, 1, true},
    {BANDS | DATA | FIRST | SMALL, 7, 4, 1, 1, 2, true},
    {BANDS | DATA | FIRST | LARGE, 7, 2, 2, 1, 2, true},
    {BANDS | DATA | FIRST | FLAT, 8, 2, 2, 1, 2, true},
    {BANDS | DATA | FIRST | FLAT, 1, 2, 4, 1, 2, true},
    {BANDS | DATA | FIRST, 7, 8, 1, 2, 1},
    {BANDS | WEIGHTS | FIRST | SMALL, 14, 4, 1, 1, 1},
    {BANDS | WEIGHTS | FIRST | SMALL, 7, 2, 2, 1, 2},
    {BANDS | WEIGHTS | FIRST | LARGE, 7, 1, 4, 1, 1},
    {BANDS | WEIGHTS | FIRST | LARGE, 7, 4, 2, 1, 2},
    {BANDS | WEIGHTS | FIRST | FLAT, 8, 1, 2, 1, 2},
    {BANDS | WEIGHTS | FIRST | FLAT, 1, 1, 16, 1, 2},
    {BANDS | LAST, 7, 8, 1, 1, 1},
    {BANDS | LAST, 7, 16, 1, 2, 1},
    {BANDS | WEIGHTS | LAST, 7, 8, 2, 1, 1},

    {GROUPS | DATA | LAST, 7, 4, 2, 1, 2},
    {GROUPS | DATA | LAST, 7, 4, 4, 1, 1},
    {GROUPS | DATA | LAST, 4, 4, 2, 1, 2},
    {GROUPS | DATA | FIRST, 14, 1, 4, 1, 1},
    {GROUPS | DATA | FIRST, 7, 1, 4, 1, 1},
    {GROUPS | WEIGHTS | LAST, 7, 4, 2, 2, 2},
    {GROUPS | WEIGHTS | LAST, 4, 4, 4, 1, 2},
    {GROUPS | WEIGHTS | FIRST, 14, 1, 4, 1, 1},
    {GROUPS | WEIGHTS | FIRST, 7, 2, 4, 1, 1},
    {GROUPS | FLAT, 1, 4, 4, 1, 1},

    {FEW_OUTPUTS | DATA | LAST, 8, 4, 8, 1, 2, true},
    {FEW_OUTPUTS | DATA | LAST, 16, 2, 8, 1, 1, true},
    {FEW_OUTPUTS | DATA | LAST, 4, 8, 4, 1, 2, true},
    {FEW_OUTPUTS | DATA | FIRST, 8, 4, 8, 1, 1, true},
    {FEW_OUTPUTS | DATA | FIRST, 4, 4, 8, 1, 1, true},
    {FEW_OUTPUTS | DATA | FIRST, 8, 2, 8, 1, 1, true},
    {FEW_OUTPUTS | DATA, 1, 8, 8, 1, 1, true},
    {FEW_OUTPUTS | WEIGHTS, 8, 8, 4, 1, 1},
    {FEW_OUTPUTS | WEIGHTS, 8, 4, 4, 1, 1},
    {FEW_OUTPUTS | WEIGHTS, 4, 8, 2, 2, 1},

    {ONE_GROUP | DATA | LAST, 4, 2, 8, 1, 2},
    {ONE_GROUP | DATA, 4, 4, 8, 1, 1},
    {ONE_GROUP | DATA, 2, 4, 4, 1, 1},
    {ONE_GROUP | WEIGHTS | LAST, 4, 4, 4, 2, 2},
    {ONE_GROUP | WEIGHTS, 4, 4, 8, 2, 1},
    {ONE_GROUP | WEIGHTS, 4, 4, 2, 3, 1},
};

static int kind_of(const halo_problem *h) {
    const window_problem *w = &h->window;
    bool last = has_channel_runs(&w->in) || (h->banded && has_channel_runs(&w->out));
    int layer = h->banded ? BANDS : w->conv->groups > 1 ? GROUPS : w->out.group < 8 ? FEW_OUTPUTS : ONE_GROUP;
    int filter = w->axis[ROW_AXIS].taps == 1 ? FLAT : h->packs > 2 && w->axis[ROW_AXIS].taps > 7 ? LARGE : SMALL;
    return layer | (w->weights ? WEIGHTS : DATA) | (last ? LAST : FIRST) | filter;
}

/* A stride multiplies the input's rows, and phases or many outputs multiply the sums. */
static int rows_for(const halo_problem *h, int rows) {
    const window_axis *a = &h->window.axis[ROW_AXIS];
    i64 most = min_of(ceil_div(rows, a->stride), MOST_SUM_TILES / h->n_tiles / (halo_splits_f32(h) ? 2 : 1));
    return (int)round_up(max_of(most, 1), a->phases);
}

/* Only one group's last slice may be short: another's would hold the next group's channels. */
static void set_channels(const halo_problem *h, halo_tile *t, int planes) {
    t->units = 1, t->planes = h->unit_planes;
    if (h->window.conv->groups > 1 || h->banded) {
        bool runs = h->banded && (has_channel_runs(&h->window.in) || has_channel_runs(&h->window.out));
        if (h->window.in.pack == 4) planes *= 2;
        while (2 * t->units * t->planes <= planes && (t->units < h->units || (runs && t->units < 8))) t->units *= 2;
        while (t->planes > 8 || h->unit_planes % t->planes) t->planes--;
    } else t->planes = (int)ceil_div(h->unit_planes, ceil_div(h->unit_planes, planes));
}

/* Backward weights shares its tasks among as few blocks as have room for them. False if there is none. */
static bool set_waves(const halo_problem *h, halo_tile *t) {
    i64 shared = h->window.weights ? halo_tasks(h, *t) : t->units;
    while (shared % t->jobs) t->jobs--;
    i64 waves = shared / t->jobs * (h->window.weights ? 1 : t->m_tiles);
    for (t->waves = (int)min_of(waves, MOST_WAVES); t->waves; t->waves--) {
        if (waves % t->waves == 0 && halo_resident(h, *t)) return h->window.weights || t->waves == waves;
    }
    return false;
}

static bool same_tile(halo_tile a, halo_tile b) {
    return a.rows == b.rows && a.units * a.planes == b.units * b.planes && a.m_tiles == b.m_tiles &&
           a.waves == b.waves && a.stages == b.stages && a.direct == b.direct;
}

int halo_tiles(const halo_problem *h, halo_tile tiles[HALO_MOST_TILES]) {
    int kind = kind_of(h), count = 0;
    for (int i = 0; i < COUNT(menu); i++) {
        if (menu[i].needs & ~kind) continue;
        halo_tile t = {.rows = rows_for(h, menu[i].rows),
                       .m_tiles = menu[i].m_tiles,
                       .jobs = menu[i].jobs,
                       .stages = menu[i].stages,
                       .direct = menu[i].direct};
        set_channels(h, &t, menu[i].planes);
        bool fresh = set_waves(h, &t);
        for (int j = 0; j < count; j++) fresh &= !same_tile(t, tiles[j]);
        if (fresh) tiles[count++] = t;
    }
    return count;
}

/* Moving blocks of the source, the target and the weights to and from Winograd's points. A channels-last f32 tensor is
 * transformed where it lies, and any other goes through a buffer. */
#include "ops/conv/cpu_epilogue.h"
#include "ops/conv/cpu_packed.h"
#include "ops/conv/cpu_winograd.h"

typedef enum { SOURCE, TARGET, WEIGHTS } side;

float *mover_open(winograd_mover *m, const winograd *w, const call *c, float *scratch) {
    m->w = w, m->call = c;
    m->lines = (tile_line *)scratch;
    m->staging = scratch + w->line_floats;
    lookahead_clear(&m->ahead);
    /* Idle lanes must not hold subnormal numbers, which some machines multiply slowly. */
    if (w->g.target.size[CHANNEL] % w->g.product->lanes || (w->width > w->s.panel && !is_plain(w->g.problem, c)))
        memset(m->staging, 0, (size_t)w->staging_floats * sizeof(float));
    return m->staging + w->staging_floats;
}

box_block winograd_chunk(const winograd *w, const box_block *block, i64 channel) {
    const i64 *size = w->g.weights.size;
    i64 channels = channel + w->s.chunk < winograd_whole_channels(w) ? w->s.chunk : size[OUTER] - channel;
    return (box_block){{channel, 0, 0, 0, block->start[GROUP], block->start[CHANNEL]},
                       {channels, size[DEPTH], size[HEIGHT], size[WIDTH], 1, block->size[CHANNEL]}};
}

void expect_panel(winograd_mover *m, const float *points, i64 rows) {
    i64 bytes = m->w->s.panel * (i64)sizeof(float), stride = m->w->width * (i64)sizeof(float);
    if (bytes == stride) lookahead_add(&m->ahead, points, rows * bytes, 1, 0);
    else lookahead_add(&m->ahead, points, bytes, rows, stride);
}

/* ---- Lines ---- */

/* The `index`-th of a series that takes `ways` neighbours, `unit` apart, and then moves on by `length` times as far. */
static i64 interleaved(i64 index, i64 ways, i64 unit, i64 length) {
    return (ways == 1 ? index * length : index / ways * ways * length + index % ways) * unit;
}

/* The tap of a piece that reads the lowest position of the source. In a backward pass that is its last. */
static i64 lowest_tap(const winograd *w, int axis, i64 phase, i64 piece) {
    const winograd_axis *a = &w->axis[axis];
    tap_rule r = w->g.rule[axis];
    i64 first = 0;
    while (r.down > 1 && (phase + first * r.dilation + r.origin) % r.down) first++;
    return first + interleaved(piece, a->gap.tap / a->phases, a->phases, a->taps) +
           (r.dilation < 0) * (a->taps - 1) * a->gap.tap;
}

/* A bit for each of `count` positions, `gap` apart, that lies in [0, size). */
static u32 present_bits(i64 first, i64 gap, i64 count, i64 size) {
    u32 bits = 0;
    for (i64 i = 0; i < count; i++, first += gap) bits |= (u32)(first >= 0 && first < size) << i;
    return bits;
}

/* What one step on an axis adds to a line. */
typedef struct {
    i64 element, phase, tile, piece;
} line_steps;

/* Lists the lines of one axis. The elements are those of `held`, which for the target and the weights is `block`. */
static i64 list_axis(const winograd *w, side s, int axis, const box_block *block, const box_block *held,
                     line_steps steps, tile_line *lines) {
    const winograd_axis *a = &w->axis[axis];
    tap_rule r = w->g.rule[axis];
    i64 tiles = s == WEIGHTS ? 1 : winograd_tiles(a, block->size[axis]), pieces = s == TARGET ? 1 : a->pieces;
    i64 gap = s == SOURCE ? a->gap.source : s == TARGET ? a->gap.pixel : r.dilation < 0 ? -a->gap.tap : a->gap.tap;
    i64 elements = s == SOURCE ? a->points : s == TARGET ? a->outputs : a->taps;
    for (i64 phase = 0; phase < a->phases; phase++) {
        for (i64 piece = 0; piece < pieces; piece++) {
            i64 tap = s == TARGET ? 0 : lowest_tap(w, axis, phase, piece);
            i64 origin = ((block->start[axis] + phase) * r.up + tap * r.dilation + r.origin) / r.down;
            for (i64 tile = 0; tile < tiles; tile++) {
                i64 along = interleaved(tile, a->gap.pixel / a->phases, 1, a->outputs);
                i64 first = s == SOURCE   ? origin + along * r.up - held->start[axis]
                            : s == TARGET ? phase + along * a->phases
                                          : tap;
                lines[(phase * tiles + tile) * pieces + piece] =
                    (tile_line){first * steps.element, phase * steps.phase + tile * steps.tile,
                                (i32)(piece * steps.piece), present_bits(first, gap, elements, held->size[axis])};
            }
        }
    }
    return a->phases * tiles * pieces;
}

/* All of a transform but its bases and its channels. `stride` is that of the elements. */
static transform plan_transform(const winograd_mover *m, side s, const box_block *block, const box_block *held,
                                const i64 *stride) {
    const winograd *w = m->w;
    const winograd_axis *inner = &w->axis[w->row_axis];
    transform t = {.kind = s == SOURCE ? INTERPOLATE : EVALUATE,
                   .points = (int)inner->points,
                   .elements = (int)(s == SOURCE   ? inner->points
                                     : s == TARGET ? inner->outputs
                                                   : inner->taps),
                   .point_stride = s == SOURCE   ? w->source_point
                                   : s == TARGET ? w->sum_point
                                                 : w->weight_point};
    line_steps steps = {0, winograd_phase_points(w) * t.point_stride, s == SOURCE ? w->row : w->width, 1};
    tile_line *lines = m->lines;
    for (int i = WIDTH; i > OUTER; i--) {
        const winograd_axis *a = &w->axis[i];
        i64 tap_gap = w->g.rule[i].dilation < 0 ? -a->gap.tap : a->gap.tap;
        int to = i == w->row_axis ? WIDTH : i == WIDTH ? w->row_axis : i; /* the kernel's rows are its widths */
        t.step[to] = (s == SOURCE ? a->gap.source : s == TARGET ? a->gap.pixel : tap_gap) * stride[i];
        steps.element = stride[i];
        t.lines[to] = lines;
        lines += t.count[to] = list_axis(w, s, i, block, held, steps, lines);
        steps.phase *= a->phases, steps.piece *= a->pieces;
        if (s != WEIGHTS) steps.tile *= winograd_tiles(a, block->size[i]);
    }
    t.count[OUTER] = block->size[OUTER], t.step[OUTER] = stride[OUTER], t.outer_point = steps.tile;
    return t;
}

static void run_transform(const winograd_mover *m, transform *t, float *elements, float *points, i64 channels) {
    t->element_base = elements, t->point_base = points, t->channels = channels;
    ISA_PICK(m->w->g.problem->base.device, conv_transform)->run(t);
}

/* Channels-last strides for a block, and its floats. */
static i64 staging_strides(const box_block *block, i64 pixel, i64 stride[BOX_AXES]) {
    stride[GROUP] = stride[CHANNEL] = 1;
    for (int i = WIDTH; i >= OUTER; i--) stride[i] = pixel, pixel *= block->size[i];
    return pixel;
}

/* Gives the block where it lies if `stride` is the tensor's own, or else its copy. */
static float *fetch(const winograd_mover *m, const tensor_view *v, const box_block *block, const i64 *stride) {
    box b = box_of(v, block, stride);
    if (stride == v->stride) return (float *)m->call->data[v->operand] + b.offset;
    m->w->g.box->load(m->staging, m->call->data[v->operand], &b);
    return m->staging;
}

/* ---- The source ---- */

static box_block source_of(const winograd *w, const box_block *block, i64 channel, i64 end) {
    box_block weights = winograd_chunk(w, block, channel);
    weights.size[OUTER] = end - channel;
    return reach_of(&w->g, block, &weights);
}

void expect_source(winograd_mover *m, const box_block *block, i64 channel, i64 end) {
    box_block reach = source_of(m->w, block, channel, end);
    expect_block(&m->w->g, &m->ahead, m->call, &m->w->g.source, &reach);
}

void source_to_points(winograd_mover *m, const box_block *block, i64 channel, i64 end, float *points) {
    const winograd *w = m->w;
    const tensor_view *v = &w->g.source;
    box_block reach = source_of(w, block, channel, end);
    i64 staged[BOX_AXES];
    staging_strides(&reach, spread(round_up(w->widest_chunk, w->g.product->lanes)), staged);
    const i64 *stride = is_direct_view(v) ? v->stride : staged;
    transform t = plan_transform(m, SOURCE, block, &reach, stride);
    while (channel < end) {
        reach.start[CHANNEL] = channel;
        channel += t.piece_stride = reach.size[CHANNEL] = winograd_chunk(w, block, channel).size[OUTER];
        run_transform(m, &t, fetch(m, v, &reach, stride), points, reach.size[CHANNEL]);
        points += w->pieces * reach.size[CHANNEL];
    }
}

/* ---- The target ---- */

static bool is_met_in_place(const winograd *w, const box_block *block) {
    return is_direct_view(&w->g.target) && block->size[CHANNEL] >= w->g.product->lanes;
}

void target_to_points(winograd_mover *m, const box_block *block, float *points) {
    const tensor_view *v = &m->w->g.target;
    i64 staged[BOX_AXES];
    staging_strides(block, m->w->width, staged);
    const i64 *stride = is_met_in_place(m->w, block) ? v->stride : staged;
    transform t = plan_transform(m, TARGET, block, block, stride);
    run_transform(m, &t, fetch(m, v, block, stride), points, block->size[CHANNEL]);
}

void target_from_points(winograd_mover *m, const box_block *block, float *points) {
    const conv_problem *p = m->w->g.problem;
    const tensor_view *v = &m->w->g.target;
    bool in_place = is_met_in_place(m->w, block) && is_plain(p, m->call);
    i64 staged[BOX_AXES], floats = round_up(staging_strides(block, m->w->width, staged), LINE_FLOATS);
    transform t = plan_transform(m, TARGET, block, block, in_place ? v->stride : staged);
    t.kind = COLLECT;
    run_transform(m, &t, in_place ? fetch(m, v, block, v->stride) : m->staging, points, block->size[CHANNEL]);
    sum_block sums = {m->staging, NULL, floats, staged, v, *block};
    if (!in_place) finish_sums(p, m->call, &sums);
}

/* ---- The weights ---- */

static bool is_packed(const winograd *w) { return conv_is_packed(w->g.problem); }

i64 winograd_weight_strides(const winograd *w, i64 stride[BOX_AXES]) {
    box_block one = winograd_chunk(w, &(box_block){0}, 0);
    one.size[OUTER] = 1;
    return staging_strides(&one, w->width, stride);
}

/* Those of a chunk's filters that lie in one panel of the packed weights, from the `first` on. */
static box_block packed_part(const winograd *w, box_block chunk, i64 first) {
    chunk.start[CHANNEL] += first;
    chunk.size[CHANNEL] = min_of(chunk.size[CHANNEL] - first, w->packed.panel);
    return chunk;
}

void expect_weights_of(winograd_mover *m, const box_block *chunk) {
    const winograd *w = m->w;
    if (!is_packed(w)) expect_block(&w->g, &m->ahead, m->call, &w->g.weights, chunk);
    for (i64 first = 0; is_packed(w) && first < chunk->size[CHANNEL]; first += w->packed.panel) {
        box_block part = packed_part(w, *chunk, first);
        box b = {KILN_F32, BOX_AXES, packed_offset(&w->packed, &part)};
        for (int i = 0; i < BOX_AXES; i++) b.axis[i] = (box_axis){part.size[i], 0, w->packed.weight_stride[i]};
        w->g.box->expect(&m->ahead, m->call->data[CONV_W], &b);
    }
}

void weights_to_points(winograd_mover *m, const box_block *chunk, float *points) {
    const winograd *w = m->w;
    const tensor_view *v = &w->g.weights;
    i64 staged[BOX_AXES];
    winograd_weight_strides(w, staged);
    bool in_place = is_direct_view(v) && chunk->size[CHANNEL] >= w->g.product->lanes;
    const i64 *stride = is_packed(w) ? w->packed.weight_stride : in_place ? v->stride : staged;
    transform t = plan_transform(m, WEIGHTS, chunk, chunk, stride);
    t.piece_stride = chunk->size[OUTER] * w->width;
    /* A few channels at a time, so that their copy stays in the level-1 cache. */
    box_block few = *chunk;
    for (i64 done = 0; done < chunk->size[OUTER]; done += LINE_FLOATS, few.start[OUTER] += LINE_FLOATS) {
        t.count[OUTER] = few.size[OUTER] = min_of(LINE_FLOATS, chunk->size[OUTER] - done);
        float *to = points + done * w->width;
        if (!is_packed(w)) run_transform(m, &t, fetch(m, v, &few, stride), to, few.size[CHANNEL]);
        for (i64 first = 0; is_packed(w) && first < few.size[CHANNEL]; first += w->packed.panel) {
            box_block part = packed_part(w, few, first);
            float *from = (float *)m->call->data[CONV_W] + packed_offset(&w->packed, &part);
            run_transform(m, &t, from, to + first, part.size[CHANNEL]);
        }
    }
}

void weights_from_points(winograd_mover *m, const box_block *chunk, float *points, float *buffer) {
    i64 stride[BOX_AXES];
    winograd_weight_strides(m->w, stride);
    transform t = plan_transform(m, WEIGHTS, chunk, chunk, stride);
    t.kind = COLLECT;
    t.piece_stride = chunk->size[OUTER] * m->w->width;
    run_transform(m, &t, buffer, points, chunk->size[CHANNEL]);
}

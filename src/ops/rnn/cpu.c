/* Recurrent networks on a CPU: planning, and the parallel region. cpu.h describes the scheme. */
#include "ops/rnn/cpu.h"

#include "blocks/cpu/product.h"
#include "blocks/cpu/tasks.h"
#include <math.h>

enum { FLOPS_FOR_A_THREAD = 1 << 18 };

static bool recurs(const rnn_problem *p) { return p->pass != RNN_BACKWARD_WEIGHTS; }

static i64 widest_input(const rnn_problem *p) { return max_of(p->input, rnn_input_width(p, p->layers - 1)); }

/* ---- The workspace ---- */

static i64 take(i64 *used, i64 count, i64 unit) {
    i64 start = *used;
    *used += round_up(count, unit);
    return start;
}

static void lay_out_floats(const rnn_problem *p, rnn_cpu_layout *l) {
    bool forward = rnn_is_forward(p);
    l->stage[RNN_CPU_RECURRENT] =
        forward ? (rnn_cpu_stage){p->gates, p->hidden, p->width} : (rnn_cpu_stage){1, p->width, p->gates * p->hidden};
    if (p->projects)
        l->stage[RNN_CPU_PROJECTION] =
            forward ? (rnn_cpu_stage){1, p->width, p->hidden} : (rnn_cpu_stage){1, p->hidden, p->width};
    if (l->split.fused) l->stage[RNN_CPU_INPUT] = (rnn_cpu_stage){p->gates, p->hidden, widest_input(p)};
    for (int i = 0; i < RNN_CPU_STAGES; i++) {
        rnn_cpu_stage s = l->stage[i];
        i64 floats = l->split.packs ? s.gates * round_up(s.units, RNN_CPU_LINE) * rnn_packed_depth(l, i) : 0;
        l->packed_at[i] = take(&l->direction_floats, floats, RNN_CPU_LINE);
    }
    l->bias_at = take(&l->direction_floats, 4 * round_up(p->hidden, RNN_CPU_LINE), RNN_CPU_LINE);

    for (int i = 0; i < 2; i++) l->left_at[i] = take(&l->state_floats, l->stage[RNN_CPU_RECURRENT].depth, RNN_CPU_LINE);
    l->cell_at = take(&l->state_floats, p->cell == KILN_RNN_LSTM ? p->hidden : 0, RNN_CPU_LINE);
    l->middle_at = take(&l->state_floats, l->stage[RNN_CPU_PROJECTION].depth, RNN_CPU_LINE);
    l->carry_at = take(&l->state_floats, forward ? 0 : p->width, RNN_CPU_LINE);
    l->state_floats |= RNN_CPU_LINE; /* an odd number of lines spreads the sequences over the cache's sets */
}

/* The most weights that a thread has in a strand. */
static double share_weights(const rnn_cpu_layout *l) {
    i64 weights = 0;
    for (const rnn_cpu_stage *s = l->stage; s < l->stage + RNN_CPU_STAGES; s++)
        weights += s->gates * round_up(ceil_div(s->units, l->split.shares), RNN_CPU_LINE) * s->depth;
    return (double)weights;
}

static double share_bytes(const rnn_problem *p, const rnn_cpu_layout *l) {
    return share_weights(l) * type_bytes(l->split.packs && !l->dots ? KILN_F32 : p->type);
}

matmul rnn_cpu_matmul(const rnn_problem *p, const rnn_cpu_layout *l, const rnn_product *m) {
    matrix a = {p->type, m->a.data, m->a.row, m->a.column}, b = {p->type, m->b.data, m->b.row, m->b.column};
    matrix c = {p->type, m->c.data, m->c.row, m->c.column};
    return (matmul){m->rows, m->columns, m->depth, a, b, c, m->accumulate, l->dots, matmul_side(p->base.device)};
}

static i64 scratch_floats(const rnn_problem *p, const rnn_cpu_layout *l) {
    i64 most = 0;
    for (rnn_product_kind kind = 0; kind < RNN_PRODUCT_KINDS; kind++) {
        rnn_product form;
        if (!rnn_product_form(p, kind, &form)) continue;
        matmul m = rnn_cpu_matmul(p, l, &form);
        most = max_of(most, matmul_scratch_floats(&m, l->split.threads));
    }
    return most;
}

static int count_parts(const rnn_problem *p, const rnn_cpu_layout *l) {
    enum { MOST_PARTS = 8, LEAST_PRODUCTS = 1 << 20 };
    if (l->split.shares == 1 || !l->split.runs) return 1;
    i64 blocks = ceil_div(l->stage[RNN_CPU_RECURRENT].units, (i64)RNN_CPU_PART_LINES * RNN_CPU_LINE * l->split.shares);
    double products = share_weights(l) * (double)p->batch / (double)l->split.runs;
    return (int)fmax(fmin(products / LEAST_PRODUCTS, (double)min_of(blocks, MOST_PARTS)), 1);
}

static rnn_cpu_layout lay_out(const rnn_problem *p, rnn_cpu_split split) {
    rnn_cpu_layout l = {split, .bytes = (i64)rnn_walk_bytes(p)};
    const dot_unit *dots = dot_unit_of(p->base.device, p->type);
    if (split.packs && dots && dot_cost(dots) < 1) l.dots = dots;
    if (recurs(p)) lay_out_floats(p, &l);
    l.streams = 2 * share_bytes(p, &l) > (double)p->base.device->cpu.l2_bytes;
    l.parts = count_parts(p, &l);
    const i64 f32 = sizeof(float), unit = WORKSPACE_ALIGNMENT;
    l.starts = take(&l.bytes, p->layout == KILN_RNN_PACKED ? p->steps * (i64)sizeof(i64) : 0, unit);
    l.legs = take(&l.bytes, p->directions * split.runs * split.shares * l.parts * (i64)sizeof(relay_leg), unit);
    l.directions = take(&l.bytes, p->directions * l.direction_floats * f32, unit);
    l.states = take(&l.bytes, p->directions * p->batch * l.state_floats * f32, unit);
    l.scratch = l.directions;
    l.bytes = max_of(l.bytes, l.scratch + scratch_floats(p, &l) * f32);
    return l;
}

/* ---- Planning ---- */

/* Bytes a second from a core's cache and from beyond it, and the seconds that a crew takes to meet. */
static const double NEAR_RATE = 60e9, FAR_RATE = 12e9, MEETING = 0.3e-6;

/* A thread's time for one step of one strand. */
static double step_seconds(const rnn_problem *p, const rnn_cpu_layout *l) {
    const kiln_device *device = p->base.device;
    double sequences = (double)ceil_div(p->batch, l->split.runs), weights = share_weights(l), seconds = 0;
    for (int i = 0; l->split.shares > 1 && i <= p->projects; i++)
        seconds += MEETING + sequences * (double)l->stage[i].depth * sizeof(float) / FAR_RATE;
    double bytes = share_bytes(p, l);
    double multiplying = 2 * sequences * weights / ISA_PICK(device, product_kernel)->flops;
    if (l->dots) multiplying *= dot_cost(l->dots) * ceil(sequences / l->dots->rows) * l->dots->rows / sequences;
    seconds += l->split.packs ? fmax(multiplying, bytes / NEAR_RATE) : multiplying / 2 + sequences * bytes / NEAR_RATE;
    /* Unless the last cache is slow, the lookahead of many sequences hides a share that is a little too large. */
    bool hides = sequences > MATMUL_FEW_ROWS && !l->dots && !device->cpu.slow_last_cache;
    return seconds + fmax(bytes - (hides ? 1.1 : 0.7) * (double)device->cpu.l2_bytes, 0) / FAR_RATE;
}

/* The weights of an average layer, as a share of those of the widest. */
static double weight_share(const rnn_problem *p) {
    double inputs = (double)(p->input + (p->layers - 1) * rnn_input_width(p, 1)) / (double)p->layers;
    return (inputs + (double)p->width) / (double)(widest_input(p) + p->width);
}

static double call_seconds(const rnn_problem *p, rnn_cpu_split split) {
    rnn_cpu_layout l = lay_out(p, split);
    double seconds = p->base.flops / ISA_PICK(p->base.device, product_kernel)->flops / split.threads;
    if (!split.runs) return seconds;
    i64 strands = ceil_div(p->directions * split.runs, split.threads / split.shares);
    double packing = 2 * (double)(p->directions * l.bias_at) * sizeof(float) / FAR_RATE / split.threads;
    double steps = packing + (double)(strands * p->steps) * step_seconds(p, &l);
    if (split.fused) return steps * (double)p->layers * weight_share(p);
    double u_bytes = (double)(p->rows * p->directions * p->gates * p->hidden * type_bytes(p->type));
    return seconds / 2 + (double)p->layers * (steps + u_bytes / FAR_RATE / split.threads);
}

/* Only where the sums are those of the large product, bit for bit, since the choice depends on the threads. */
static bool can_fuse(const rnn_problem *p, rnn_cpu_split split) {
    return rnn_is_forward(p) && p->type == KILN_F32 && !p->projects && !p->skip_input && split.packs && split.runs &&
           p->batch / split.runs > MATMUL_FEW_ROWS && p->rows > MATMUL_FEW_ROWS && p->input &&
           widest_input(p) < 2 * MATMUL_PART_TERMS;
}

/* A few sequences, or a few steps of a stream, may not repay packing. The two ways sum in different orders, so the
 * choice is made as if for one thread. */
static bool should_pack(const rnn_problem *p) {
    if (!rnn_is_forward(p) || p->batch > MATMUL_FEW_ROWS) return true;
    return call_seconds(p, (rnn_cpu_split){1, 1, 1, true}) < call_seconds(p, (rnn_cpu_split){1, 1, 1, false});
}

/* As few runs of sequences as will do, and then enough more that every crew gets as many strands. */
static i64 count_runs(const rnn_problem *p, i64 crews) {
    i64 runs = round_up(ceil_div(p->batch, RNN_CPU_SEQUENCES), crews / gcd_of(crews, p->directions));
    return recurs(p) ? min_of(runs, p->batch) : 0;
}

static void offer_split(const rnn_problem *p, rnn_cpu_split split, proposals *out) {
    offer(out, &split, sizeof split, call_seconds(p, split), (size_t)lay_out(p, split).bytes, "crew=%d%s", split.shares,
          split.fused   ? " fused"
          : split.packs ? ""
                        : " unpacked");
}

static void propose(const problem *base, proposals *out) {
    const rnn_problem *p = as_rnn(base);
    /* For a team of any other size OpenMP would end some threads, and start them again for the next call. */
    int threads = base->flops < FLOPS_FOR_A_THREAD * (1.5 + base->threads / 4.0) ? 1 : base->threads;
    i64 most_shares = recurs(p) ? min_of(threads, ceil_div(max_of(p->hidden, p->width), RNN_CPU_LINE)) : 1;
    for (int shares = 1; shares <= most_shares; shares++) {
        bool power_of_two = !(shares & (shares - 1));
        if (!power_of_two && threads % shares && shares < most_shares) continue;
        rnn_cpu_split split = {count_runs(p, threads / shares), shares, threads, should_pack(p)};
        offer_split(p, split, out);
        split.fused = can_fuse(p, split);
        if (split.fused) offer_split(p, split, out);
    }
}

static kiln_status build(kiln_plan *plan) {
    *(rnn_cpu_layout *)plan->state = lay_out(as_rnn(plan->problem), *(const rnn_cpu_split *)plan->candidate.config);
    return KILN_OK;
}

static kiln_status run(const kiln_plan *plan, const call *c) {
    const rnn_problem *p = as_rnn(plan->problem);
    const rnn_cpu_layout *l = plan->state;
    i64 *starts = p->layout == KILN_RNN_PACKED && p->steps ? (i64 *)(c->workspace + l->starts) : NULL;
    if (starts) rnn_fill_starts(p, c, starts);
    rnn_job job = {ISA_PICK(p->base.device, rnn_cpu_engine),
                   plan,
                   c,
                   {p->steps, p->batch, c->data[RNN_LENGTHS], starts},
                   l->split.fused};
#pragma omp parallel num_threads(threads_up_to(l->split.threads))
    {
        (void)rnn_walk(&job); /* no piece can fail */
        if (l->dots) l->dots->rest();
    }
    return KILN_OK;
}

const solver rnn_cpu = {.name = "rnn.cpu",
                        .family = &rnn_family,
                        .kind = DEVICE_CPU,
                        .propose = propose,
                        .state_size = sizeof(rnn_cpu_layout),
                        .build = build,
                        .run = run};

/* Recurrent networks whose R fits on the chip: one launch for all of a layer's steps. See gpu_persistent.cu. */
#include "ops/rnn/gpu_teams.h"

typedef struct {
    rnn_gpu engine;
    const kernel *kernel, *blank;
} state;

static const rnn_teams *teams_of(const kiln_plan *plan) { return (const rnn_teams *)plan->candidate.config; }

/* Teams that span the grid must all be resident, so they go in several launches if they are many. */
static i64 teams_in_launch(const rnn_teams *t) {
    return t->scope == RNN_GRID ? min_of(t->teams, t->teams_at_once) : t->teams;
}
static i64 ring_bytes(const rnn_teams *t) {
    return t->scope == RNN_GRID ? teams_in_launch(t) * RNN_RING * t->vector_bytes : 0;
}

static launch_shape shape_of(const rnn_teams *t, i64 teams) {
    return (launch_shape){teams * t->blocks, t->waves_m * t->waves_k * 32, t->shared_bytes,
                          .cluster = t->scope == RNN_CLUSTER ? t->blocks : 0, .cooperative = t->scope == RNN_GRID};
}

static const char *reason_against(const rnn_problem *p) {
    if (p->base.device->gpu.matrix_unit != MATRIX_MMA) return "it needs NVIDIA's matrix unit";
    if (p->projects) return "it takes no projection";
    return p->pass == RNN_BACKWARD_WEIGHTS || !p->batch ? "there is no recurrence" : NULL;
}

static void propose(const problem *base, proposals *out) {
    static const char *const names[] = {"block", "cluster", "grid"};
    const rnn_problem *p = as_rnn(base);
    if (reason_against(p)) {
        decline(out, reason_against(p));
        return;
    }
    rnn_gpu_needs needs = rnn_gpu_needs_of(p);
    int offered = 0;
    for (int scope = 0; scope < RNN_SCOPES; scope++) {
        rnn_teams layouts[RNN_MOST_LAYOUTS];
        int count = rnn_team_layouts(p, scope, layouts);
        for (const rnn_teams *t = layouts; t < layouts + count; t++, offered++)
            offer(out, t, sizeof *t, needs.seconds + (double)p->layers * t->seconds,
                  rnn_gpu_workspace(needs, ring_bytes(t)), "%s=%d columns=%d waves=%dx%d%s", names[scope], t->blocks,
                  t->columns, t->waves_m, t->waves_k, t->direct ? " direct" : "");
    }
    if (!offered) decline(out, "the recurrent weights do not fit on the chip");
}

static kiln_status build(kiln_plan *plan) {
    const rnn_problem *p = as_rnn(plan->problem);
    const rnn_teams *t = teams_of(plan);
    state *s = plan->state;
    kernel_prefix prefix = {0};
    rnn_gpu_prefix(&prefix, p, true, true);
    prefix_type(&prefix, "elem", p->type);
    prefix_index(&prefix, rnn_gpu_is_wide(p));
    PREFIX_CONSTS(&prefix, {"SCOPE", t->scope}, {"BLOCKS", t->blocks}, {"UNITS", t->units}, {"COLUMNS", t->columns},
                  {"WAVES_M", t->waves_m}, {"WAVES_K", t->waves_k}, {"TILES", t->tiles}, {"CHUNKS", t->chunks},
                  {"HELD", t->held}, {"ROOM", t->room}, {"AHEAD", t->ahead}, {"CHAINS", t->chains}, {"SPLIT", t->split},
                  {"BY_FMA", t->by_fma}, {"DIRECT", t->direct},
                  {"WEIGHT_RUN", rnn_is_forward(p) ? gcd_of(widest_access(&p->base, p->type), p->hidden) : 1});
    TRY(kernel_get(p->base.device, "ops/rnn/gpu_persistent.cu", "rnn_persistent", &prefix, &s->kernel));
    TRY(kernel_check_room(s->kernel, shape_of(t, teams_in_launch(t))));
    if (t->scope == RNN_GRID)
        TRY(kernel_get(p->base.device, "ops/rnn/gpu_blank.cu", "rnn_blank", &(kernel_prefix){0}, &s->blank));
    return rnn_gpu_build(plan);
}

/* Forward, W x has just been written. Backward, other layers have run since the reserve space was. */
static bool outgrows_cache(const rnn_problem *p) {
    i64 bytes = p->rows * p->directions * p->gates * p->hidden * type_bytes(p->type);
    return bytes > (rnn_is_forward(p) ? 20 : 4) << 20;
}

static kiln_status recur(const rnn_job *job, const rnn_layer *layer) {
    const rnn_teams *t = teams_of(job->plan);
    const state *s = job->plan->state;
    rnn_blank_args blank = {rnn_gpu_scratch(job), ring_bytes(t) / 16};
    launch_shape blanking = {ceil_div(blank.pieces, RNN_HELPER_THREADS), RNN_HELPER_THREADS};
    rnn_persistent_args args = {*layer, 0, t->slice, outgrows_cache(as_rnn(job->plan->problem)), blank.rings};
    for (; args.first_team < t->teams; args.first_team += teams_in_launch(t)) {
        TRY(kernel_launch(s->blank, blanking, &blank, job->call->stream));
        launch_shape shape = shape_of(t, min_of(teams_in_launch(t), t->teams - args.first_team));
        TRY(kernel_launch(s->kernel, shape, &args, job->call->stream));
    }
    return KILN_OK;
}

static kiln_status run(const kiln_plan *plan, const call *c) { return rnn_gpu_run(plan, c, recur); }

const solver rnn_gpu_persistent = {.name = "rnn.persistent",
                                   .family = &rnn_family,
                                   .kind = DEVICE_GPU,
                                   .propose = propose,
                                   .state_size = sizeof(state),
                                   .build = build,
                                   .run = run};

/* Recurrent networks whose R fits on the chip: one launch for all of a layer's steps. See gpu_persistent.cu. */
#include "blocks/gpu/upload.h"
#include "ops/rnn/gpu_teams.h"

typedef struct {
    rnn_gpu engine;
    const kernel *kernel;
} state;

static const rnn_teams *teams_of(const kiln_plan *plan) { return (const rnn_teams *)plan->candidate.config; }

/* Teams that span the grid must all be resident, so they go in several launches if they are many. */
static i64 teams_in_launch(const rnn_teams *t) {
    return t->scope == RNN_GRID ? min_of(t->teams, t->teams_at_once) : t->teams;
}
static i64 counter_words(const rnn_teams *t) {
    return t->scope == RNN_GRID ? teams_in_launch(t) * RNN_COUNTER_WORDS : 0;
}

static launch_shape shape_of(const rnn_teams *t, i64 teams) {
    return (launch_shape){teams * t->blocks, t->waves_m * t->waves_k * 32, t->shared_bytes,
                          .cluster = t->scope == RNN_CLUSTER ? t->blocks : 0, .cooperative = t->scope == RNN_GRID};
}

static const char *reason_against(const rnn_problem *p) {
    if (!p->base.device->gpu.matrix_unit || p->base.device->gpu.wave != 32) return "it needs NVIDIA's matrix unit";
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
        for (const rnn_teams *t = layouts; t < layouts + count; t++, offered++) {
            i64 scratch = scope == RNN_GRID ? 4 * counter_words(t) + teams_in_launch(t) * 2 * t->vector_bytes : 0;
            offer(out, t, sizeof *t, needs.seconds + (double)p->layers * t->seconds, rnn_gpu_workspace(needs, scratch),
                  "%s=%d columns=%d waves=%dx%d", names[scope], t->blocks, t->columns, t->waves_m, t->waves_k);
        }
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
                  {"HELD", t->held}, {"ROOM", t->room}, {"AHEAD", t->ahead}, {"CHAINS", t->chains},
                  {"SPLIT", rnn_splits_f32(p)},
                  {"WEIGHT_RUN", rnn_is_forward(p) ? gcd_of(widest_access(&p->base, p->type), p->hidden) : 1});
    TRY(kernel_get(p->base.device, "ops/rnn/gpu_persistent.cu", "rnn_persistent", &prefix, &s->kernel));
    TRY(kernel_check_room(s->kernel, shape_of(t, teams_in_launch(t))));
    return rnn_gpu_build(plan);
}

static kiln_status recur(const rnn_job *job, const rnn_layer *layer) {
    const rnn_teams *t = teams_of(job->plan);
    const state *s = job->plan->state;
    rnn_persistent_args args = {*layer, .slice = t->slice, .counters = (u32 *)rnn_gpu_scratch(job)};
    if (t->scope == RNN_GRID) args.exchange = (char *)(args.counters + counter_words(t));
    for (; args.first_team < t->teams; args.first_team += teams_in_launch(t)) {
        upload zeros = {s->engine.upload, job->call->stream, {args.counters}};
        for (i64 i = 0; i < counter_words(t); i++) TRY(upload_put(&zeros, 0));
        TRY(upload_flush(&zeros));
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

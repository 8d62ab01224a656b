/* Compiling and launching a matrix product. */
#include "blocks/gpu/gemm.h"

#include <stdio.h>

enum { PARTIAL_RUN = 4, FINISH_THREADS = 256, MOST_FINISH_LANES = 32 };

i64 gemm_partial_pitch(const gemm *g) { return round_up(gemm_size(g, GEMM_N), PARTIAL_RUN); }
static i64 partial_size(const gemm *g) { return gemm_size(g, GEMM_G) * gemm_size(g, GEMM_M) * gemm_partial_pitch(g); }

size_t gemm_partial_bytes(const gemm *g, i64 splits) {
    return (size_t)round_up(splits * partial_size(g) * 4, WORKSPACE_ALIGNMENT);
}

static void describe_views(gemm_plan *plan, const gemm *g) {
    plan->swapped = g->swapped;
    memcpy(plan->args.view, g->view, sizeof g->view);
    for (int a = 0; a < GEMM_AXES; a++) {
        plan->args.axis[a].size = gemm_size(g, a);
        for (int d = 0; d < GEMM_DIGITS; d++) plan->args.axis[a].digit[d] = divisor_of(g->size[a][d]);
    }
}

/* What gemm_view.cuh needs. A kernel that only writes partial sums is told of no epilogue, so that more share it. */
static void prefix_output(kernel_prefix *prefix, const gemm *g, bool partial, int run) {
    prefix_index(prefix, g->wide);
    epilogue_prefix(prefix, partial ? &(epilogue_form){.out_type = KILN_F32} : &g->epilogue);
    prefix_const(prefix, "M_DIGITS", g->digits[GEMM_M]);
    prefix_const(prefix, "N_DIGITS", g->digits[GEMM_N]);
    prefix_const(prefix, "G_DIGITS", g->digits[GEMM_G]);
    prefix_const(prefix, "OUT_BOUNDS", partial ? 0 : (i64)g->view[GEMM_OUT].bounds);
    prefix_const(prefix, "OUT_RUN", run);
}

kiln_status gemm_build_finish(gemm_plan *plan, const gemm *g, i64 splits, kiln_device *device) {
    describe_views(plan, g);
    gemm_args *args = &plan->args;
    int run = g->access[GEMM_OUT].run < PARTIAL_RUN ? 1 : PARTIAL_RUN;
    i64 columns = gemm_size(g, GEMM_N) / run, runs = columns * gemm_size(g, GEMM_M) * gemm_size(g, GEMM_G), lanes = 1;
    while (lanes < MOST_FINISH_LANES && 4 * lanes < splits && runs * lanes < 1024 * (i64)device->units) lanes *= 2;
    args->splits = splits;
    args->partial_pitch = gemm_partial_pitch(g);
    args->partial_size = partial_size(g);
    args->finish_run = run, args->finish_lanes = lanes;
    args->finish_columns = divisor_of(columns);
    args->finish_rows = divisor_of(gemm_size(g, GEMM_M));
    args->finish_turn = divisor_of(gemm_finish_turn(g));
    plan->finish_shape = (launch_shape){.blocks = ceil_div(runs * lanes, FINISH_THREADS),
                                        .threads = FINISH_THREADS,
                                        .shared_bytes = FINISH_THREADS * run * 4,
                                        .early = true};

    kernel_prefix prefix = {0};
    prefix_output(&prefix, g, false, PARTIAL_RUN);
    prefix_type(&prefix, "sum_type", g->type == KILN_I8 ? KILN_I32 : KILN_F32);
    prefix_const(&prefix, "THREADS", FINISH_THREADS);
    return kernel_get(device, "blocks/gpu/gemm_finish.cu", "gemm_finish", &prefix, &plan->finish);
}

static void prefix_product(kernel_prefix *prefix, const gemm *g, const gemm_tiling *t) {
    prefix_output(prefix, g, t->partial, t->partial ? PARTIAL_RUN : g->access[GEMM_OUT].run);
    prefix_type(prefix, "elem", g->type);
    PREFIX_CONSTS(
        prefix, {"ALLOW_TF32", g->tf32}, {"K_DIGITS", g->digits[GEMM_K]}, {"TILE_M", t->tile.m}, {"TILE_N", t->tile.n},
        {"TILE_K", t->tile.k_bytes / type_bytes(g->type)}, {"WAVES_M", t->tile.waves_m}, {"WAVES_N", t->tile.waves_n},
        {"WAVES_K", t->tile.waves_k}, {"STAGES", t->tile.stages}, {"HOPPER", t->tile.hopper}, {"RESIDENT", t->resident},
        {"LONG_SUM", t->long_sum}, {"PARTIAL", t->partial}, {"A_RUN", g->access[GEMM_A].run},
        {"B_RUN", g->access[GEMM_B].run}, {"A_ALONG_K", g->access[GEMM_A].along_k},
        {"B_ALONG_K", g->access[GEMM_B].along_k}, {"A_BOUNDS", (i64)g->view[GEMM_A].bounds},
        {"B_BOUNDS", (i64)g->view[GEMM_B].bounds}, {"A_REUSED", g->reused[GEMM_A]}, {"B_REUSED", g->reused[GEMM_B]});
}

kiln_status gemm_build(gemm_plan *plan, const gemm *g, const gemm_tiling *t, kiln_device *device,
                       const gemm_kernel *custom) {
    describe_views(plan, g);
    gemm_args *args = &plan->args;
    gemm_tile tile = t->tile;
    i64 down = ceil_div(gemm_size(g, GEMM_M), tile.m), across = ceil_div(gemm_size(g, GEMM_N), tile.n);
    args->groups = divisor_of(gemm_size(g, GEMM_G));
    args->near_is_n = across <= down;
    args->near_tiles = divisor_of(min_of(across, down));
    args->far_tiles = divisor_of(max_of(across, down));
    args->split_length = round_up(ceil_div(gemm_size(g, GEMM_K), t->splits), tile.k_bytes / type_bytes(g->type));
    args->jobs = gemm_size(g, GEMM_G) * down * across * t->splits;
    bool stays = tile.hopper && args->jobs <= INT32_MAX; /* more jobs than that are refused at the launch */
    plan->product_shape =
        (launch_shape){.blocks = stays ? min_of(args->jobs, (i64)device->units * t->resident) : args->jobs,
                       .threads = gemm_threads(tile, device),
                       .shared_bytes = gemm_shared_bytes(tile),
                       .early = !g->portable_only};

    kernel_prefix prefix = custom && custom->prefix ? *custom->prefix : (kernel_prefix){0};
    prefix_product(&prefix, g, t);
    if (custom) prefix_const(&prefix, "SWAPPED", g->swapped);
    gemm_kernel which = custom ? *custom : (gemm_kernel){"blocks/gpu/gemm.cu", "gemm"};
    TRY(kernel_get(device, which.path, which.entry, &prefix, &plan->product));
    return t->partial ? gemm_build_finish(plan, g, t->splits, device) : KILN_OK;
}

void gemm_bind(const gemm_plan *plan, gemm_args *args, const void *a, const void *b, epilogue_args epilogue,
               void *workspace) {
    *args = plan->args;
    args->a = plan->swapped ? b : a;
    args->b = plan->swapped ? a : b;
    args->epilogue = epilogue;
    args->partial = workspace;
}

kiln_status gemm_launch(const gemm_plan *plan, const gemm_args *args, void *stream) {
    if (plan->product) TRY(kernel_launch(plan->product, plan->product_shape, args, stream));
    return plan->finish ? kernel_launch(plan->finish, plan->finish_shape, args, stream) : KILN_OK;
}

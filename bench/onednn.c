/* Forward convolution with packed weights against oneDNN 3 called directly, on a list like conv.tsv. Each side has its
 * best layouts, and neither packing nor reordering is timed. docs/benchmark.md says how to build and run it. */
#include <dnnl.h>
#include <dnnl_debug.h>
#include <err.h>
#include <fnmatch.h>
#include <kiln/kiln.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { X, W, Y, TENSORS, ROUTES = 4 /* kiln in two layouts, and oneDNN with two algorithms */, LEAST_ROUNDS = 3 };

#define KILN(call) ((call) ? errx(1, "%s", kiln_last_error()) : (void)0)
#define DNNL(call) check_dnnl(call, #call)

static void check_dnnl(dnnl_status_t status, const char *call) {
    if (status != dnnl_success) errx(1, "%s: %s", call, dnnl_status2str(status));
}

static kiln_device *cpu;
static dnnl_engine_t engine;
static dnnl_stream_t stream;

/* One way to run a problem. Its tensors are oneDNN's memory objects, also for kiln, so that oneDNN can reorder them. */
typedef struct {
    dnnl_memory_t tensors[TENSORS];
    kiln_plan *plan;
    kiln_packed *packed;
    kiln_conv_args args;
    dnnl_primitive_t primitive;
    const char *name;
    double seconds;
} route;

static int parse_sizes(char *text, int64_t sizes[3]) {
    int count = 0;
    do sizes[count++] = strtoll(text, &text, 10);
    while (count < 3 && *text++ == 'x');
    return count;
}

/* A channels-first problem, or false if the line is not one. */
static int parse_row(const char *line, char name[static 128], kiln_conv *c) {
    char group[48], layer[64], fields[10][32];
    int64_t numbers[5][3];
    if (sscanf(line, "%47s %63s %*d %31s %31s %31s %31s %31s %31s %31s %31s %31s %31s", group, layer, fields[0],
               fields[1], fields[2], fields[3], fields[5], fields[6], fields[7], fields[8], fields[9], fields[4]) != 12)
        return 0;
    snprintf(name, 128, "%s/%s", group, layer);
    for (int i = 0; i < 5; i++) parse_sizes(fields[i], numbers[i]);
    int64_t channels = *numbers[1], filters = *numbers[2];
    *c = (kiln_conv){sizeof *c, KILN_CONV_FORWARD, .groups = *numbers[3], .transposed = *numbers[4]};
    if (c->groups < 1) errx(1, "%s has no groups", name);
    int64_t x[5] = {*numbers[0], channels}, w[5] = {filters, channels / c->groups};
    if (c->transposed) w[0] = channels, w[1] = filters / c->groups;
    uint32_t rank = 2 + (uint32_t)parse_sizes(fields[5], x + 2);
    parse_sizes(fields[6], w + 2), parse_sizes(fields[7], c->stride);
    parse_sizes(fields[8], c->pad), parse_sizes(fields[9], c->dilation);
    c->x = kiln_dense(KILN_F32, rank, x), c->w = kiln_dense(KILN_F32, rank, w);
    KILN(kiln_conv_output(c, &c->y));
    return 1;
}

/* oneDNN's weights are ([groups,] filters, channels, taps...), transposed or not. */
static dnnl_memory_desc_t describe(const kiln_conv *c, int which, int any_layout) {
    const kiln_tensor *t = which == X ? &c->x : which == W ? &c->w : &c->y;
    int grouped = which == W && c->groups > 1, rank = (int)t->rank + grouped;
    dnnl_dims_t sizes = {c->groups}, strides = {t->shape[0] / c->groups * t->stride[0]};
    for (int i = 0; i < (int)t->rank; i++) {
        int to = grouped + (which == W && c->transposed && i < 2 ? 1 - i : i);
        sizes[to] = t->shape[i] / (which == W && !i ? c->groups : 1), strides[to] = t->stride[i];
    }
    dnnl_memory_desc_t d;
    if (any_layout) DNNL(dnnl_memory_desc_create_with_tag(&d, rank, sizes, dnnl_f32, dnnl_format_tag_any));
    else DNNL(dnnl_memory_desc_create_with_strides(&d, rank, sizes, dnnl_f32, strides));
    return d;
}

static void allocate_like_kiln(const kiln_conv *c, dnnl_memory_t tensors[TENSORS]) {
    for (int i = 0; i < TENSORS; i++) {
        dnnl_memory_desc_t d = describe(c, i, 0);
        DNNL(dnnl_memory_create(&tensors[i], d, engine, DNNL_MEMORY_ALLOCATE));
        dnnl_memory_desc_destroy(d);
    }
}

static float *data_of(dnnl_memory_t m) {
    void *data;
    DNNL(dnnl_memory_get_data_handle(m, &data));
    return data;
}

static void reorder(dnnl_memory_t from, dnnl_memory_t to) {
    const_dnnl_memory_desc_t source, target;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t primitive;
    DNNL(dnnl_memory_get_memory_desc(from, &source));
    DNNL(dnnl_memory_get_memory_desc(to, &target));
    DNNL(dnnl_reorder_primitive_desc_create(&description, source, engine, target, engine, NULL));
    DNNL(dnnl_primitive_create(&primitive, description));
    DNNL(dnnl_primitive_execute(primitive, stream, 2, (dnnl_exec_arg_t[]){{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}));
    DNNL(dnnl_stream_wait(stream));
    dnnl_primitive_destroy(primitive), dnnl_primitive_desc_destroy(description);
}

static route open_kiln(kiln_conv c, int channels_last, dnnl_memory_t given[TENSORS]) {
    if (channels_last) c.x = kiln_channels_last(c.x), c.y = kiln_channels_last(c.y);
    route r = {.name = channels_last ? "last" : "first"};
    allocate_like_kiln(&c, r.tensors);
    reorder(given[X], r.tensors[X]);
    KILN(kiln_plan_create(cpu, &c, &(kiln_plan_options){sizeof(kiln_plan_options), .flags = KILN_PACKED_WEIGHTS},
                          &r.plan));
    KILN(kiln_pack_weights(r.plan, data_of(given[W]), &r.packed, NULL));
    r.args = (kiln_conv_args){sizeof r.args, .workspace_bytes = kiln_plan_workspace(r.plan), .x = data_of(r.tensors[X]),
                              .y = data_of(r.tensors[Y]), .packed_w = r.packed};
    KILN(kiln_alloc(cpu, r.args.workspace_bytes, &r.args.workspace));
    return r;
}

/* The route has no name if oneDNN lacks the algorithm for this problem. */
static route open_onednn(const kiln_conv *c, int winograd, dnnl_memory_t given[TENSORS]) {
    dnnl_memory_desc_t d[] = {describe(c, X, 1), describe(c, W, 1), describe(c, Y, 1)};
    dnnl_dims_t steps, gaps, pads;
    for (int i = 0; i < 3; i++) steps[i] = c->stride[i], gaps[i] = c->dilation[i] - 1, pads[i] = c->pad[i];
    dnnl_alg_kind_t algorithm = c->transposed ? (winograd ? dnnl_deconvolution_winograd : dnnl_deconvolution_direct)
                                              : (winograd ? dnnl_convolution_winograd : dnnl_convolution_direct);
    dnnl_primitive_desc_t description;
    dnnl_status_t status = (c->transposed ? dnnl_deconvolution_forward_primitive_desc_create
                                          : dnnl_convolution_forward_primitive_desc_create)(
        &description, engine, dnnl_forward_inference, algorithm, d[X], d[W], NULL, d[Y], steps, gaps, pads, pads, NULL);
    for (int i = 0; i < TENSORS; i++) dnnl_memory_desc_destroy(d[i]);
    route r = {0};
    if (winograd && status == dnnl_unimplemented) return r;
    DNNL(status);
    static const dnnl_query_t queries[] = {dnnl_query_src_md, dnnl_query_weights_md, dnnl_query_dst_md};
    for (int i = 0; i < TENSORS; i++) {
        const_dnnl_memory_desc_t chosen = dnnl_primitive_desc_query_md(description, queries[i], 0);
        DNNL(dnnl_memory_create(&r.tensors[i], chosen, engine, DNNL_MEMORY_ALLOCATE));
        if (i != Y) reorder(given[i], r.tensors[i]);
    }
    DNNL(dnnl_primitive_create(&r.primitive, description));
    dnnl_primitive_desc_destroy(description);
    const_dnnl_primitive_desc_t kept;
    DNNL(dnnl_primitive_get_primitive_desc(r.primitive, &kept));
    DNNL(dnnl_primitive_desc_query(kept, dnnl_query_impl_info_str, 0, (void *)&r.name));
    return r;
}

static void close_route(route *r) {
    for (int i = 0; i < TENSORS; i++) dnnl_memory_destroy(r->tensors[i]);
    kiln_free(cpu, r->args.workspace), kiln_packed_destroy(r->packed), kiln_plan_destroy(r->plan);
    dnnl_primitive_destroy(r->primitive);
}

/* The seconds of one call, among so many. */
static double run(const route *r, int calls) {
    dnnl_exec_arg_t args[] = {
        {DNNL_ARG_SRC, r->tensors[X]}, {DNNL_ARG_WEIGHTS, r->tensors[W]}, {DNNL_ARG_DST, r->tensors[Y]}};
    double start = omp_get_wtime();
    for (int i = 0; i < calls; i++) {
        if (r->plan) KILN(kiln_execute(r->plan, &r->args, NULL));
        else DNNL(dnnl_primitive_execute(r->primitive, stream, TENSORS, args));
    }
    DNNL(dnnl_stream_wait(stream));
    return (omp_get_wtime() - start) / calls;
}

/* The routes take turns of at least a millisecond, and each one's best counts. */
static void time_routes(route routes[ROUTES], double seconds) {
    for (route *r = routes; r < routes + ROUTES; r++) r->seconds = r->name ? run(r, 1) : INFINITY;
    double start = omp_get_wtime();
    for (int round = 0; round < LEAST_ROUNDS || omp_get_wtime() - start < seconds; round++)
        for (route *r = routes; r < routes + ROUTES; r++)
            if (r->name) r->seconds = fmin(r->seconds, run(r, (int)ceil(1e-3 / r->seconds)));
}

static void fill(float *data, size_t count) {
    uint64_t state = count;
    for (size_t i = 0; i < count; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        data[i] = (float)(int32_t)(state >> 32) * 0x1p-31f;
    }
}

static double distance(const float *got, const float *want, size_t count) {
    double error = 0, norm = 0;
    for (size_t i = 0; i < count; i++) error += pow(got[i] - want[i], 2), norm += pow(want[i], 2);
    return sqrt(error / norm);
}

/* Prints a row, and gives the ratios for channels-last and for kiln's better layout. */
static void compare(const char *name, const kiln_conv *c, double seconds, double ratios[2]) {
    dnnl_memory_t given[TENSORS];
    allocate_like_kiln(c, given);
    fill(data_of(given[X]), kiln_tensor_bytes(&c->x) / sizeof(float));
    fill(data_of(given[W]), kiln_tensor_bytes(&c->w) / sizeof(float));
    route routes[] = {open_kiln(*c, 0, given), open_kiln(*c, 1, given), open_onednn(c, 0, given),
                      open_onednn(c, 1, given)};
    time_routes(routes, seconds);
    const route *peer = &routes[routes[3].seconds < routes[2].seconds ? 3 : 2];
    double error = 0;
    for (int i = 1; i < 3; i++) {
        reorder(routes[i].tensors[Y], given[Y]);
        error = fmax(error, distance(data_of(given[Y]), routes[0].args.y, kiln_tensor_bytes(&c->y) / sizeof(float)));
    }
    if (!(error <= 1e-5)) errx(1, "%s: the results are %.1e apart", name, error);
    ratios[0] = peer->seconds / routes[1].seconds, ratios[1] = fmax(ratios[0], peer->seconds / routes[0].seconds);
    printf("%-36s %10.1f %10.1f %10.1f %6.2f %6.2f  %s\n", name, routes[0].seconds * 1e6, routes[1].seconds * 1e6,
           peer->seconds * 1e6, ratios[0], ratios[1], peer->name);
    fflush(stdout);
    for (int i = 0; i < ROUTES; i++) close_route(&routes[i]);
    for (int i = 0; i < TENSORS; i++) dnnl_memory_destroy(given[i]);
}

int main(int count, char **arguments) {
    if (count < 2 || count > 4) errx(2, "usage: onednn PROBLEMS.tsv [GROUP/NAME-PATTERN [SECONDS]]");
    FILE *list = fopen(arguments[1], "r");
    if (!list) err(1, "%s", arguments[1]);
    KILN(kiln_device_open("cpu", &cpu));
    DNNL(dnnl_engine_create(&engine, dnnl_cpu, 0));
    DNNL(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    const dnnl_version_t *version = dnnl_version();
    printf("oneDNN %d.%d.%d, %d threads\n", version->major, version->minor, version->patch, omp_get_max_threads());
    printf("%-36s %10s %10s %10s %6s %6s  %s\n", "problem", "first_us", "last_us", "peer_us", "last", "better", "peer");
    char line[512], name[128];
    double logs[2] = {0}, ratios[2];
    int rows = 0;
    for (kiln_conv c; fgets(line, sizeof line, list);) {
        if (!parse_row(line, name, &c) || (count > 2 && fnmatch(arguments[2], name, 0))) continue;
        compare(name, &c, count > 3 ? strtod(arguments[3], NULL) : 0.3, ratios);
        logs[0] += log(ratios[0]), logs[1] += log(ratios[1]), rows++;
    }
    fclose(list);
    if (!rows) errx(1, "no problem is left to run");
    printf("%d problems: ratio %.2f channels-last, %.2f in kiln's better layout\n", rows, exp(logs[0] / rows),
           exp(logs[1] / rows));
    return 0;
}

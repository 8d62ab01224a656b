/* kiln demo: plans, checks and times each row of a table. */
#include "demo.h"

#include <inttypes.h>
#include <omp.h>
#include <string.h>

#define ROW_START "%-26s %-16s %-24s "

typedef struct {
    kiln_plan *plan;
    char *failure; /* why there is no plan */
} planned;

static const struct argp_option options[] = {DEVICE_OPTION, {0}};

static error_t parse(int key, char *value, struct argp_state *state) {
    if (key != 'd') return ARGP_ERR_UNKNOWN;
    *(char **)state->input = value;
    return 0;
}

/* Planning for a GPU is mostly compiling, which takes one core for each kernel. */
static void plan_all(kiln_device *device, const demo *d, planned *plans) {
    int done = 0;
    progress_show("planning", 0);
#pragma omp parallel for schedule(dynamic)
    for (int i = 0; i < d->count; i++) {
        kiln_plan_options settings = {.size = sizeof settings, .flags = d->rows[i].flags};
        if (kiln_plan_create(device, &d->rows[i].problem, &settings, &plans[i].plan))
            plans[i].failure = strdup(kiln_last_error());
#pragma omp critical
        progress_show("planning", (double)++done / d->count);
    }
    progress_clear();
}

static void print_problem(const demo_row *row) {
    const kiln_tensor *t = &row->input;
    char input[KILN_MAX_RANK * 21 + 16];
    int at = sprintf(input, "%-3s ", kiln_type_name(t->type));
    for (uint32_t i = 0; i < t->rank; i++) at += sprintf(input + at, "%s%" PRId64, i ? "x" : "", t->shape[i]);
    if (t->rank > 2 && t->stride[1] == 1 && t->shape[1] > 1) sprintf(input + at, " CL");
    printf(ROW_START, row->operation, row->model, input);
}

static void print_result(const demo_row *row, const char *choice, const kiln_report *r) {
    printf("%-20.*s %9.1f us ", (int)strcspn(choice, " "), choice, r->seconds * 1e6);
    double tera = r->flops / r->seconds / 1e12;
    if (row->rate == RATE_BYTES) printf("%7.0f GB/s   ", r->bytes / r->seconds / 1e9);
    else printf("%7.*f %-7s", tera < 10 ? 3 : 1, tera, row->rate == RATE_FLOPS ? "TFLOP/s" : "TOP/s");
    if (r->error) printf("  %.0e\n", r->error);
    else puts("  exact");
}

static bool run_row(const demo_row *row, const planned *p) {
    kiln_report report = {.size = sizeof report};
    bool passed = p->plan && !kiln_verify(p->plan, 0, &report);
    print_problem(row);
    if (passed) print_result(row, kiln_plan_describe(p->plan), &report);
    else printf("FAILED: %s\n", p->failure ? p->failure : kiln_last_error());
    return passed;
}

int demo_main(int argc, char **argv) {
    char *name = NULL;
    struct argp parser = {options, parse, .doc = "Time each operation on real model shapes, and check its result."};
    argp_parse(&parser, argc, argv, 0, NULL, &name);

    double start = omp_get_wtime();
    kiln_device_info info;
    kiln_device *device = announce_device(name, &info);
    static demo d;
    d.gpu = strcmp(info.name, "cpu") != 0;
    d.type = d.gpu ? KILN_F16 : KILN_F32;
    demo_add_rows(&d);
    planned plans[DEMO_MOST_ROWS] = {0};
    plan_all(device, &d, plans);
    double planning = omp_get_wtime() - start;

    printf(ROW_START "%-20s %12s %7s %14s\n", "operation", "model", "input", "solver", "time", "rate", "error");
    int failed = 0;
    for (int i = 0; i < d.count; i++) {
        failed += !run_row(&d.rows[i], &plans[i]);
        kiln_plan_destroy(plans[i].plan);
        free(plans[i].failure);
    }
    kiln_device_close(device);
    puts("\nCL is channels-last. Times are with warm caches. Error is relative L2, against the formula in double.");
    printf("%d passed, %d failed, in %.1f s (%.1f s of it planning)\n", d.count - failed, failed,
           omp_get_wtime() - start, planning);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

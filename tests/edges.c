/* edges DEVICE TYPE FILE SIZE [NAMES [GIGABYTES]]: holds each solver's best candidate to the reference, on the problems
 * of a file in data/ whose names match a shell pattern. Those that need more memory are skipped. SIZE decides N:
 *
 *     65536     that number
 *     below31   the most that keeps every tensor below 2^31 elements; likewise for other powers, or a whole count
 *     above32   enough to take the largest a sixteenth past 2^32
 *     far32     3, and each tensor that has N gets a stride past 2^32 on that axis */
#include "support/devices.h"
#include "support/huge.h"
#include "support/notation.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SKIPPED = 77, MOST_SOLVERS = 8 };
enum { MOST_OPEN = 5 }; /* each trial takes up to 11,000 of the 65,530 mappings that Linux allows a process */

static kiln_device *device;
static u32 type = KILN_F32;
static double most_bytes;

typedef struct {
    const problem_line *line;
    i64 n;
    problem *problem;
    kiln_plan *plans[MOST_SOLVERS];
    int count;
} job;

static kiln_status make_problem(const description *d, problem **p) {
    return problem_create(device, d, &(kiln_plan_options){0}, p);
}

/* Each tensor gets a stride of its own, on the axes that differ from those for another N. */
static void spread(description *d, const description *other, i64 stride) {
    problem *p;
    if (make_problem(d, &p)) return;
    for (const field *f = fields_of(p->family); f->name; f++) {
        kiln_tensor *t = (kiln_tensor *)(d->bytes + f->offset);
        const kiln_tensor *like = (const kiln_tensor *)(other->bytes + f->offset);
        for (u32 i = 0; f->kind == TENSOR_FIELD && i < t->rank; i++)
            if (t->shape[i] != like->shape[i] && t->type == type) t->stride[i] = stride += 1024;
    }
    free(p);
}

static kiln_status describe(job *j, const char *size) {
    i64 number = strtoll(size + strcspn(size, "0123456789"), NULL, 10), power = number < 63 ? (i64)1 << number : number;
    j->n = *size == 'f' ? 3 : number;
    if (*size == 'b') j->n = line_rows_below(j->line, device, type, power);
    if (*size == 'a') j->n = line_rows_below(j->line, device, type, power + power / 16);
    description d = line_describe(j->line, type, j->n), other = line_describe(j->line, type, 8);
    if (*size == 'f') spread(&d, &other, power);
    return make_problem(&d, &j->problem);
}

static kiln_status plan_each_solver(job *j) {
    candidate_list list;
    TRY(candidates_propose(j->problem, NULL, &list));
    kiln_status status = KILN_OK;
    for (int i = 0; !status && i < list.count && j->count < MOST_SOLVERS; i++) {
        bool seen = list.items[i].choice.seconds > 20 * list.items[0].choice.seconds + 1e-2; /* or far too slow */
        for (int k = 0; k < j->count; k++) seen |= j->plans[k]->candidate.solver == list.items[i].solver;
        if (!seen && !(status = plan_build(j->problem, &list.items[i], &j->plans[j->count]))) j->count++;
    }
    free(list.items);
    return status;
}

/* With kiln's last sentence. Gives 1, for counting. */
static int report_failure(const job *j, const kiln_plan *plan) {
    printf("FAILED %s N=%" PRId64 " %s: %s\n", j->line->name, j->n, kiln_plan_describe(plan), kiln_last_error());
    return 1;
}

static int check_plan(const job *j, huge_trial *t, const kiln_plan *plan) {
    kiln_report r = {0};
    if (huge_check(t, plan, &r)) return report_failure(j, plan);
    printf("ok %s N=%" PRId64 " %s: %.3f ms, %.2f TFLOP/s, %.0f GB/s, workspace %zu, %zu results, error %.1e\n",
           j->line->name, j->n, kiln_plan_describe(plan), r.seconds * 1e3, j->problem->flops / r.seconds / 1e12,
           problem_bytes(j->problem) / r.seconds / 1e9, kiln_plan_workspace(plan), (size_t)t->verifier.count, r.error);
    return 0;
}

/* Gives the number of failures. Threads compute references side by side, and take turns with the device's memory. */
static int check_plans(const job *j) {
    double bytes = 0;
    for (int i = 0; i < j->count; i++) bytes = (double)max_of((i64)bytes, (i64)kiln_plan_workspace(j->plans[i]));
    bytes += huge_bytes(j->problem);
    if (bytes > most_bytes) return printf("skipped %s, which needs %.1f GB\n", j->line->name, bytes / 1e9), 0;
    huge_trial t;
    int failures = huge_open(&t, j->problem) ? report_failure(j, NULL) : 0;
#pragma omp critical(device_memory)
    {
        for (int i = 0, count = failures ? 0 : j->count; i < count; i++) failures += check_plan(j, &t, j->plans[i]);
        huge_close(&t);
    }
    return failures;
}

static int check_line(const problem_line *line, const char *size) {
    job j = {line};
    int failures = describe(&j, size) || plan_each_solver(&j) ? report_failure(&j, NULL) : check_plans(&j);
    plans_destroy(j.plans, j.count);
    free(j.problem);
    return failures;
}

int main(int argc, char **argv) {
    if (argc < 5) return fprintf(stderr, "usage: edges DEVICE TYPE FILE SIZE [NAMES [GIGABYTES]]\n"), 2;
    while (kiln_type_name(type) && strcmp(kiln_type_name(type), argv[2]) != 0) type++;
    kiln_status status = test_device_open(argv[1], &device);
    if (status) return puts(kiln_last_error()), status == KILN_NO_DEVICE ? SKIPPED : 1;
    most_bytes = argc > 6 ? strtod(argv[6], NULL) * 1e9 : (double)device->memory_bytes / 2;
    if (!most_bytes) most_bytes = 4e9;
    setvbuf(stdout, NULL, _IOLBF, 0);
    int line_count, count = 0, failures = 0;
    problem_line *lines = lines_read(argv[3], &line_count);
    bool on_gpu = device->kind == DEVICE_GPU;
#pragma omp parallel for schedule(dynamic) reduction(+ : count, failures) num_threads(MOST_OPEN) if (on_gpu)
    for (int i = 0; i < line_count; i++)
        if (argc < 6 || !fnmatch(argv[5], lines[i].name, FNM_EXTMATCH))
            count++, failures += check_line(&lines[i], argv[4]);
    printf("%d problems, %d failures\n", count, failures);
    free(lines);
    kiln_device_close(device);
    return failures || !count;
}

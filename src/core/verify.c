#include "core/verify.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* Up to this much arithmetic and this many results, the reference computes them all. Past either it computes a sample,
 * which finds only faults that repeat, and a share of that effort does so too. */
static const double REFERENCE_FLOPS = 4e8, REFERENCE_RESULTS = 2e6, SAMPLE_SHARE = 0.125;
/* One element may be this many bounds off, relative to its own size plus the output's root mean square.
 * The L2 error alone would miss a single wrong element in a large output. */
enum { WORST_ELEMENT_FACTOR = 8 };

static void keep_result(sink *s, int index, i64 offset, double value) {
    verifier *v = (verifier *)s;
    size_t at = atomic_fetch_add(&v->count, 1);
    if (at < v->capacity) v->results[at] = (struct expected){offset, value, index};
}

static bool is_prime(i64 n) {
    for (i64 d = 2; d * d <= n; d++)
        if (n % d == 0) return false;
    return true;
}

i64 prime_from(i64 n) {
    while (!is_prime(n)) n++;
    return n;
}

static i64 sample_step(double flops, double outputs) {
    if (flops <= REFERENCE_FLOPS && outputs <= REFERENCE_RESULTS) return 1;
    double by_flops = fmin(flops / (SAMPLE_SHARE * REFERENCE_FLOPS), outputs / 64);
    i64 step = (i64)fmax(by_flops, outputs / (SAMPLE_SHARE * REFERENCE_RESULTS));
    return prime_from(max_of(step, 1)); /* so that the sample does not keep to one column */
}

static i64 output_elements(const problem *p) {
    i64 outputs = 0;
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].role >= OUTPUT) outputs += tensor_elements(&p->operands[i].tensor);
    return outputs;
}

kiln_status verifier_expect(verifier *v, const call *on_host, i64 step) {
    const problem *p = v->trial.problem;
    v->sink = (sink){.step = step, .put = keep_result};
    v->capacity = (size_t)min_of(output_elements(p), 8 * (i64)REFERENCE_RESULTS);
    if (!v->results) v->results = malloc((v->capacity + 1) * sizeof *v->results);
    if (!v->results) return out_of_memory("the reference's results");
    atomic_init(&v->count, 0);
    if (v->capacity) TRY(p->family->reference(p, on_host, &v->sink));
    if (v->count > v->capacity) v->count = v->capacity;
    return KILN_OK;
}

kiln_status verifier_open(verifier *v, const problem *p, size_t workspace_bytes, u64 seed) {
    v->results = NULL;
    TRY(trial_open(&v->trial, p, NULL, workspace_bytes, seed, true));
    call on_host = v->trial.call;
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].role) on_host.data[i] = v->trial.buffers[i].image + v->trial.buffers[i].origin;
    return verifier_expect(v, &on_host, sample_step(p->flops, (double)output_elements(p)));
}

void verifier_close(verifier *v) {
    trial_close(&v->trial);
    free(v->results);
}

/* What the result would be with no error but its storage: the nearest integer, or the end of the range. */
static double storable(u32 type, double value) {
    double stored;
    number_store(type, &stored, 0, value);
    double rounded = number_load(type, &stored, 0);
    return type_is_integer(type) || fabs(rounded) == type_saturation(type) ? rounded : value;
}

kiln_status verifier_compare(const verifier *v, int index, const char *origin, kiln_report *report) {
    const operand *o = &v->trial.problem->operands[index];
    double wrong = 0, norm = 0, count = 0;
    for (int pass = 0; pass < 2; pass++) { /* the second pass knows the root mean square */
        double usual = sqrt(fmax(norm, o->normal * o->normal) / fmax(count, 1));
        for (const struct expected *e = v->results; e < v->results + v->count; e++) {
            if (e->operand != index) continue;
            double got = number_load(o->tensor.type, origin, e->offset), want = storable(o->tensor.type, e->value);
            if (!isfinite(want) && (got == want || (isnan(got) && isnan(want)))) continue;
            double off = fabs(got - want), underflow = type_smallest(o->tensor.type) / 2;
            off = off <= underflow ? 0 : off - underflow; /* no relative bound can hold among subnormals */
            if (!isfinite(off) || (pass && off > WORST_ELEMENT_FACTOR * o->bound * (fabs(want) + usual)))
                return failure(KILN_WRONG_RESULT, "%s at offset %" PRId64 " is %.9g, but should be %.9g", o->name,
                               e->offset, got, want);
            if (!pass) wrong += off * off, norm += want * want, count++;
        }
    }
    double error = wrong ? sqrt(wrong / fmax(norm, o->normal * o->normal)) : 0;
    if (error * report->bound >= report->error * o->bound) report->error = error, report->bound = o->bound;
    if (error <= o->bound) return KILN_OK;
    return failure(KILN_WRONG_RESULT, "%s has a relative error of %.3g, and its bound is %.3g", o->name, error,
                   o->bound);
}

/* Fails if `got` differs from the buffer's first contents anywhere but in the elements of `written`. Spoils `got`. */
static kiln_status check_untouched(const trial_buffer *b, char *got, const kiln_tensor *written, const char *name) {
    i64 elements = tensor_elements(written), bytes = type_bytes(written->type);
    bool full = elements == tensor_span(written);
    for (i64 i = 0; i < (full ? 1 : elements); i++) {
        i64 at = (i64)b->origin + (full ? tensor_lowest(written) : tensor_offset(written, i)) * bytes;
        memcpy(got + at, b->image + at, (size_t)(full ? elements * bytes : bytes));
    }
    if (!memcmp(got, b->image, b->bytes)) return KILN_OK;
    size_t at = 0;
    while (got[at] == b->image[at]) at++;
    return failure(KILN_WRONG_RESULT, "byte %" PRId64 " from the start of %s was written, and should not be",
                   (i64)(at - b->origin), name);
}

/* Restores the buffers that the plan may write (or all), runs it, and brings every buffer back. */
static kiln_status run_afresh(const trial *t, const kiln_plan *plan, bool restore_all, char *const *got) {
    const problem *p = t->problem;
    for (int i = 0; i < p->operand_count; i++)
        if (p->operands[i].role >= (restore_all ? INPUT : OUTPUT))
            TRY(kiln_copy(p->device, t->buffers[i].memory, t->buffers[i].image, t->buffers[i].bytes, NULL));
    if (restore_all) TRY(kiln_copy(p->device, t->workspace.memory, t->workspace.image, t->workspace.bytes, NULL));
    TRY(trial_run(t, plan));
    for (int i = 0; i < p->operand_count; i++)
        if (got[i]) TRY(kiln_copy(p->device, got[i], t->buffers[i].memory, t->buffers[i].bytes, NULL));
    return KILN_OK;
}

static kiln_status check_plan(const verifier *v, const kiln_plan *plan, char *const *got, char *const *again,
                              char *workspace, kiln_report *report) {
    const trial *t = &v->trial;
    const problem *p = t->problem;
    TRY(run_afresh(t, plan, true, got));
    TRY(run_afresh(t, plan, false, again)); /* this time the workspace holds what the first run left */
    for (int i = 0; i < p->operand_count; i++) {
        const operand *o = &p->operands[i];
        const trial_buffer *b = &t->buffers[i];
        if (o->role >= OUTPUT) {
            TRY(verifier_compare(v, i, got[i] + b->origin, report));
            if (p->flags & KILN_ALLOW_ANY_ORDER) TRY(verifier_compare(v, i, again[i] + b->origin, report));
            else if (memcmp(got[i], again[i], b->bytes) != 0)
                return failure(KILN_WRONG_RESULT, "%s has other bits on a second run", o->name);
        }
        if (o->role) TRY(check_untouched(b, got[i], o->role >= OUTPUT ? &o->tensor : &(kiln_tensor){0}, o->name));
    }
    TRY(kiln_copy(p->device, workspace, t->workspace.memory, t->workspace.bytes, NULL));
    kiln_tensor scratch = KILN_DENSE(KILN_I8, (i64)kiln_plan_workspace(plan));
    return check_untouched(&t->workspace, workspace, &scratch, "the workspace");
}

kiln_status verifier_check(verifier *v, const kiln_plan *plan, kiln_report *report) {
    const problem *p = v->trial.problem;
    char *got[MAX_OPERANDS] = {0}, *again[MAX_OPERANDS] = {0}, *workspace = malloc(v->trial.workspace.bytes);
    bool allocated = workspace;
    for (int i = 0; i < p->operand_count; i++) {
        if (p->operands[i].role) allocated &= !!(got[i] = malloc(v->trial.buffers[i].bytes));
        if (p->operands[i].role >= OUTPUT) allocated &= !!(again[i] = malloc(v->trial.buffers[i].bytes));
    }
    report->error = report->bound = 0;
    kiln_status status = allocated ? check_plan(v, plan, got, again, workspace, report) : out_of_memory("the results");
    for (int i = 0; i < p->operand_count; i++) free(got[i]), free(again[i]);
    free(workspace);
    return status;
}

kiln_status kiln_verify(const kiln_plan *plan, uint64_t seed, kiln_report *theirs) {
    if (!plan) return bad_argument("kiln_verify: the plan is NULL");
    const problem *p = plan->problem;
    kiln_report report = {.flops = p->flops, .bytes = problem_bytes(p)};
    if (theirs) TRY(write_sized(theirs, theirs->size, &report, sizeof report, sizeof report.size, "report"));
    verifier v;
    kiln_status status = verifier_open(&v, p, kiln_plan_workspace(plan), seed);
    if (!status) status = verifier_check(&v, plan, &report);
    v.trial.call.alpha = 1, v.trial.call.beta = 0; /* the time is that of a plain call */
    if (!status && theirs) status = trial_time(&v.trial, plan, &report.seconds);
    verifier_close(&v);
    if (theirs) write_sized(theirs, theirs->size, &report, sizeof report, sizeof report.size, "report");
    return status;
}

kiln_status kiln_time(const kiln_plan *plan, kiln_report *theirs) {
    if (!plan || !theirs) return bad_argument("kiln_time: the %s is NULL", plan ? "report" : "plan");
    kiln_report report = {.flops = plan->problem->flops, .bytes = problem_bytes(plan->problem)};
    trial t;
    kiln_status status = trial_open(&t, plan->problem, NULL, kiln_plan_workspace(plan), 0, false);
    if (!status) status = trial_time(&t, plan, &report.seconds);
    trial_close(&t);
    return status ? status : write_sized(theirs, theirs->size, &report, sizeof report, sizeof report.size, "report");
}

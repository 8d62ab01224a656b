/* Holds kernels to a GPU that is not here: they compile, spill nothing, fit its shared memory and use its matrix unit.
 * On a simulated one they are held to the reference instead.
 *
 *     targets TARGET                                    every solver once, and the fit of many more
 *     targets TARGET FAMILY|all PROBLEMS [SEED [MOST]]  the MOST best candidates of random problems (default: 1)
 *     targets TARGET layers PATTERN TYPE [MOST]         likewise for those layers of support/sizes.c */
#include "core/number.h"
#include "core/verify.h"
#include "support/devices.h"
#include "support/inspector.h"
#include "support/sizes.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SKIPPED = 77, LAYER_SIZE = 97 /* images of 56 x 56, or 292 keys */, MOST_DRAWS = 500 };

typedef struct {
    const char *name;
    const char *f16, *bf16, *i8, *f32; /* the instruction for products of each type; NULL where it is plain FMA */
} target;

static const target targets[] = {
    {"sm:75"},
    {"sm:80", "HMMA.16816.F32 ", "HMMA.16816.F32.BF16", "IMMA.16832", "HMMA.1688.F32.TF32"},
    {"sm:89", "HMMA.16816.F32 ", "HMMA.16816.F32.BF16", "IMMA.16832", "HMMA.1688.F32.TF32"},
    {"sm:90", "HGMMA.64x", "HGMMA.64x", "IMMA.16832", "HMMA.1688.F32.TF32"},
    {"sm:120", "HMMA.16816.F32 ", "HMMA.16816.F32.BF16", "IMMA.16832", "HMMA.1688.F32.TF32"},
    {"gfx:90a", "v_mfma_f32_16x16x16f16", "v_mfma_f32_16x16x16bf16_1k", "v_mfma_i32_16x16x16i8",
     "v_mfma_f32_16x16x4f32"},
    {"gfx:942", "v_mfma_f32_16x16x16_f16", "v_mfma_f32_16x16x16_bf16", "v_mfma_i32_16x16x32_i8",
     "v_mfma_f32_16x16x4_f32"},
    {"gfx:1030"},
    {"gfx:1100", "v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16", "v_wmma_i32_16x16x16_iu8"},
    {"gfx:1201", "v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16", "v_wmma_i32_16x16x16_iu8"},
    {"sim:32"},
    {"sim:64"},
};

static bool simulated;
static int passed, failed;

static void note(const char *what, const problem *p, kiln_status status) {
    ++*(status ? &failed : &passed);
    if (!status) return;
    text name = {0};
    printf("FAILED %s: %s\n", what, kiln_last_error());
    if (p) problem_describe(p, &name);
    if (name.chars) printf("    %s\n", name.chars);
    text_free(&name);
    fflush(stdout);
}

static kiln_status verify(const problem *p, const candidate *c) {
    kiln_plan *plan;
    TRY(plan_build(p, c, &plan));
    kiln_status status = kiln_verify(plan, 1, NULL);
    kiln_plan_destroy(plan);
    return status;
}

/* Launches touch no memory, so one trial with no workspace serves them all. */
static void inspect(const problem *p, const candidate *candidates, int count, const char *instruction) {
    trial t;
    kiln_status status = trial_open(&t, p, NULL, 0, 0, false);
    if (status) note("making up data", p, status);
    for (const candidate *c = candidates; !status && c < candidates + count; c++)
        note(c->choice.text, p, inspector_check(&t, c, instruction));
    trial_close(&t);
}

/* Frees the problem. `choice` may be NULL. */
static void check_best(problem *p, const char *choice, int most, const char *instruction) {
    candidate_list list = {0};
    kiln_status status = problem_is_empty(p) ? KILN_OK : candidates_propose(p, choice, &list);
    if (status) note("planning", p, status);
    int count = status ? 0 : (int)min_of(list.count, most);
    for (int i = 0; simulated && i < count; i++) note(list.items[i].choice.text, p, verify(p, &list.items[i]));
    if (!simulated && count) inspect(p, list.items, count, instruction);
    free(list.items);
    free(p);
}

static void check_sample(kiln_device *device, const family *f, u64 seed, const char *choice, int most) {
    problem *p;
    kiln_status status = problem_sample(device, f, seed, &p);
    if (status) note("drawing a problem", NULL, status);
    else check_best(p, choice, most, NULL);
}

static void check_samples(kiln_device *device, const char *name, u64 problems, u64 seed, int most) {
    for (const family *const *f = families; *f; f++)
        for (u64 i = 0; i < problems && (!strcmp(name, "all") || !strcmp(name, (*f)->name)); i++)
            check_sample(device, *f, seed + i, NULL, most);
}

static void check_description(kiln_device *device, const void *description, int most, const char *instruction) {
    problem *p;
    kiln_status status = problem_create(device, description, &(kiln_plan_options){0}, &p);
    if (status) note("describing a layer", NULL, status);
    else check_best(p, NULL, most, instruction);
}

static void check_layers(kiln_device *device, const char *pattern, u32 type, int most) {
    for (const sized_layer *l = sized_layers; l->name; l++)
        for (int pass = 0; pass < l->passes && !fnmatch(pattern, l->name, 0); pass++) {
            sized_problem description = l->describe(l, type, pass, LAYER_SIZE);
            check_description(device, &description, most, NULL);
        }
}

static void check_pass(kiln_device *device, const char *name, u32 type, int pass, const char *instruction) {
    const sized_layer *l = sized_layers;
    while (l->name && strcmp(l->name, name) != 0) l++;
    if (!l->name) {
        note(name, NULL, bad_argument("there is no such layer"));
        return;
    }
    sized_problem description = l->describe(l, type == KILN_I8 ? KILN_F16 : type, pass, LAYER_SIZE);
    if (type == KILN_I8) description.conv.x.type = description.conv.w.type = type, description.conv.y.type = KILN_I32;
    check_description(device, &description, 1, instruction);
}

/* What is chosen for layers of real sizes, with each type once. */
static void check_matrix_instructions(kiln_device *device, const target *t) {
    check_pass(device, "conv dense strided last", KILN_F16, 0, t->f16);
    check_pass(device, "conv dense 1x1 last", KILN_I8, 0, t->i8);
    check_pass(device, "attention causal", KILN_BF16, 0, t->bf16);
    check_pass(device, "attention full", KILN_F16, 1, t->f16);
    check_pass(device, "lstm large", KILN_F32, 0, t->f32);
    if (device->gpu.capability != 90) return;
    check_pass(device, "conv narrow depthwise 3x3 last", KILN_BF16, 0, NULL); /* the walk nearest to spilling */
    /* The squad that only feeds this kernel gives up all but 24 registers, so the others spill nothing. */
    inspector_allowed_scratch = 16;
    check_pass(device, "attention full", KILN_F8_E4M3, 0, "QGMMA.64x");
    inspector_allowed_scratch = 0;
}

/* A kernel's key starts with its file. */
static bool has_file_of(const kiln_device *device, const kernel *wanted) {
    for (const kernel *k = device->gpu.kernels; k; k = k->next)
        if (!strncmp(k->key, wanted->key, strcspn(wanted->key, " ") + 1)) return true;
    return false;
}

/* Launches every candidate of a problem on `dry`, which compiles nothing. Up to `*allowed` that bring a kernel file
 * that `device` has not seen are compiled there. Tells whether the solver `wanted` had one. */
static bool check_new_files(kiln_device *device, kiln_device *dry, const solver *wanted, u64 seed, int *allowed) {
    problem *p = NULL;
    candidate_list list = {0};
    trial t = {0};
    bool offered = false;
    kiln_status status = problem_sample(dry, wanted->family, seed, &p);
    if (status) return note("drawing a problem", NULL, status), false;
    if (!problem_is_empty(p) && !candidates_propose(p, wanted->name, &list)) {
        note("making up data", p, status = trial_open(&t, p, NULL, 0, 0, false));
        for (const candidate *c = list.items; !status && c < list.items + list.count; c++) {
            const kernel *known = dry->gpu.kernels;
            bool is_new = false;
            note(c->choice.text, p, inspector_check(&t, c, NULL));
            for (const kernel *k = dry->gpu.kernels; k != known; k = k->next) is_new |= !has_file_of(device, k);
            if (is_new && *allowed && (*allowed)--) check_sample(device, wanted->family, seed, c->choice.text, 1);
            offered = true;
        }
        trial_close(&t);
    }
    free(list.items), free(p);
    return offered;
}

/* NVRTC takes long, so of its targets only Hopper gets the files that a solver does not always need. */
static void check_every_solver(kiln_device *device, const target *t) {
    bool every_file = !device->gpu.capability || device->gpu.capability == 90;
    kiln_device *dry;
    kiln_status status = inspector_open(t->name, false, &dry);
    note("opening", NULL, status);
    if (status) return;
    /* Each target gets other problems. A simulated one starts with those of its sweeps, and so shares their kernels. */
    u64 seed = 1000 * (u64)(simulated ? device->gpu.wave == 64 : t - targets);
    for (const solver *const *s = solvers; *s; s++) {
        if ((*s)->kind != DEVICE_GPU || (*s)->only_huge) continue;
        int taken = 0, allowed = every_file ? INT_MAX : 1;
        for (int draw = 0; draw < MOST_DRAWS && taken < (every_file ? 40 : 10); draw++)
            taken += check_new_files(device, dry, *s, seed + (u64)draw, &allowed);
        if (!taken && device->gpu.capability == 90) /* it has all that any solver needs */
            note((*s)->name, NULL, failure(KILN_UNSUPPORTED, "it took no problem"));
    }
    if (!simulated) check_layers(dry, "*", KILN_F16, INT_MAX);
    kiln_device_close(dry);
}

static u32 type_named(const char *name) {
    u32 type = KILN_BF16;
    while (type && strcmp(name, kiln_type_name(type)) != 0) type--;
    return type;
}

static int number_at(int argc, char **argv, int at, int otherwise) {
    return at < argc ? (int)strtol(argv[at], NULL, 10) : otherwise;
}

int main(int argc, char **argv) {
    const target *t = targets;
    while (argc > 1 && t < targets + COUNT(targets) && strcmp(t->name, argv[1]) != 0) t++;
    bool layers = argc > 2 && !strcmp(argv[2], "layers");
    if (argc == 2 ? t == targets + COUNT(targets) : argc < 4 + layers)
        return fputs("usage: see the top of tests/targets.c\n", stderr), 2;
    kiln_device *device;
    simulated = !strncmp(argv[1], "sim:", 4);
    kiln_status status = simulated ? test_device_open(argv[1], &device) : inspector_open(argv[1], true, &device);
    if (status) return puts(kiln_last_error()), status == KILN_NO_DEVICE ? SKIPPED : 1;

    int most = number_at(argc, argv, 5, 1);
    if (argc == 2 && !simulated) check_matrix_instructions(device, t);
    if (argc == 2) check_every_solver(device, t);
    else if (layers) check_layers(device, argv[3], type_named(argv[4]), most);
    else check_samples(device, argv[2], (u64)number_at(argc, argv, 3, 0), (u64)number_at(argc, argv, 4, 0), most);
    kiln_device_close(device);
    printf("%d passed, %d failed\n", passed, failed);
    return failed || !passed;
}

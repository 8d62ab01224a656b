/* kiln selftest: every solver against the reference, summed up by solver. */
#include "cli.h"

#include <inttypes.h>
#include <string.h>
#include <sys/utsname.h>

enum { MOST_SOLVERS = 256, GPU_CANDIDATES = 2 };

typedef struct {
    char name[64];
    int passed, failed;
    double worst; /* the largest error among those that passed, as a share of its bound */
} score;

typedef struct {
    kiln_selftest_options options;
    const char *device;
    bool verbose;
    score scores[MOST_SOLVERS];
    size_t count;
} selftest;

static const struct argp_option options[] = {
    DEVICE_OPTION,
    {"family", 'f', "NAME", 0, "Only this family of operations, such as conv", 0},
    {"problems", 'n', "COUNT", 0, "Random problems for each family (default: enough to reach every solver)", 0},
    {"seed", 's', "NUMBER", 0, "The first problem's seed; the next has one more (default: 0)", 0},
    {"candidates", 'c', "COUNT", 0,
     "Most tilings checked on one problem, or 0 for all (default: 2 on a GPU, where each is compiled, and all on a "
     "CPU)",
     0},
    {"verbose", 'v', NULL, 0, "Print every check", 0},
    {0},
};

static error_t parse(int key, char *value, struct argp_state *state) {
    selftest *s = state->input;
    switch (key) {
    case 'd': s->device = value; break;
    case 'f': s->options.family = value; break;
    case 'n': s->options.problems = (uint32_t)parse_number(state, "--problems", value, 1, UINT32_MAX); break;
    case 's': s->options.seed = parse_number(state, "--seed", value, 0, UINT64_MAX); break;
    case 'c': s->options.candidates = parse_number(state, "--candidates", value, 0, UINT32_MAX); break;
    case 'v': s->verbose = true; break;
    default: return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static score *score_of(selftest *s, const char *choice) {
    char name[sizeof s->scores->name];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(choice, " "), choice);
    for (size_t i = 0; i < s->count; i++)
        if (!strcmp(s->scores[i].name, name)) return &s->scores[i];
    if (s->count < MOST_SOLVERS) memcpy(s->scores[s->count++].name, name, sizeof name);
    return &s->scores[s->count - 1];
}

static void print_failure(const selftest *s, const kiln_selftest_event *e) {
    printf("FAILED  %s: %s\n        %s\n", e->choice, e->failure, e->problem);
    printf("        to repeat: kiln selftest --device %s --family %s --problems 1 --seed %" PRIu64
           " --candidates 0\n\n",
           s->device, e->family, e->seed);
}

static void observe(const kiln_selftest_event *e, void *context) {
    selftest *s = context;
    score *solver = score_of(s, e->choice);
    if (!e->problem) return;
    if (e->failure || s->verbose) progress_clear();
    if (e->failure) {
        solver->failed++;
        print_failure(s, e);
    } else {
        solver->passed++;
        if (e->error > solver->worst * e->bound) solver->worst = e->error / e->bound;
        if (s->verbose)
            printf("ok      %s: error %.1e, seed %" PRIu64 "\n        %s\n", e->choice, e->error, e->seed, e->problem);
    }
    progress_show(e->family, e->progress);
}

static int by_name(const void *a, const void *b) { return strcmp(((const score *)a)->name, ((const score *)b)->name); }

static void print_summary(selftest *s) {
    qsort(s->scores, s->count, sizeof(score), by_name);
    int passed = 0, failed = 0, unreached = 0;
    printf("%s%-28s %7s %7s  %s\n", s->verbose ? "\n" : "", "solver", "passed", "failed", "worst error");
    for (const score *solver = s->scores; solver < s->scores + s->count; solver++) {
        printf("%-28s %7d %7d", solver->name, solver->passed, solver->failed);
        if (solver->passed) printf("  %3.0f%% of the bound", 100 * solver->worst);
        puts(solver->passed || solver->failed ? "" : "  no problem reached it");
        passed += solver->passed, failed += solver->failed, unreached += !solver->passed && !solver->failed;
    }
    printf("\n%d passed, %d failed", passed, failed);
    if (unreached) printf("; %d of the solvers went unchecked", unreached);
    puts("");
}

/* With the failures and the summary, all that a bug report needs. Paths are left out, as they may name the user. */
static void print_setting(const selftest *s, const kiln_device *device) {
    static const char *const variables[] = {"KILN_ISA", "KILN_MATRIX_UNIT", "OMP_NUM_THREADS",
                                            "HSA_OVERRIDE_GFX_VERSION", "HSA_XNACK"};
    struct utsname system;
    if (!uname(&system)) printf("system      %s %s %s\n", system.sysname, system.release, system.machine);
    printf("options     --seed %" PRIu64 " --candidates %" PRIu64, s->options.seed, s->options.candidates);
    if (s->options.problems) printf(" --problems %u", s->options.problems);
    if (s->options.family) printf(" --family %s", s->options.family);
    puts("");
    for (size_t i = 0; i < COUNT(variables); i++)
        if (getenv(variables[i])) printf("variable    %s=%s\n", variables[i], getenv(variables[i]));
    print_device(device);
    puts("");
}

int selftest_main(int argc, char **argv) {
    selftest s = {.options = {.size = sizeof s.options, .candidates = UINT64_MAX, .observe = observe, .context = &s}};
    struct argp parser = {options, parse, .doc = "Check every solver against the reference, on random problems."};
    argp_parse(&parser, argc, argv, 0, NULL, &s);

    setvbuf(stdout, NULL, _IOLBF, 0); /* a fault on a GPU may end the process, and the report must survive it */
    kiln_device_info info;
    kiln_device *device = announce_device(s.device, &info);
    s.device = info.name;
    if (s.options.candidates == UINT64_MAX) s.options.candidates = strcmp(info.name, "cpu") ? GPU_CANDIDATES : 0;
    print_setting(&s, device);
    kiln_status status = kiln_selftest(device, &s.options);
    kiln_device_close(device);
    if (status != KILN_WRONG_RESULT) require(status);
    progress_clear();
    print_summary(&s);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

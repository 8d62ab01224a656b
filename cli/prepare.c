/* kiln tune and kiln compile: the work that a program's first calls would wait for, done ahead from its log. */
#include "driver/command.h"

#include <ctype.h>
#include <omp.h>
#include <string.h>

typedef struct {
    const char *path, *device;
    char target[32];
    bool best;
} settings;

static const struct argp_option tune_options[] = {DEVICE_OPTION, {0}};
static const struct argp_option compile_options[] = {
    DEVICE_OPTION,
    {"target", 't', "ARCH", 0, "For a GPU that need not be here, such as sm_90 or gfx942", 0},
    {"best", 'b', NULL, 0, "Only each problem's best candidate, and not all that Find would measure", 0},
    {0},
};

/* sm_90a, sm_90, sm90, 90 and 9.0 all name the device sm:90, and gfx90a and gfx90a:xnack- name gfx:90a. */
static void parse_target(const struct argp_state *state, const char *value, settings *s) {
    size_t digits = strncmp(value, "gfx", 3) ? 0 : strspn(value + 3, "0123456789abcdef");
    if (digits >= 3 && digits <= 4 && strchr(":", value[3 + digits])) {
        snprintf(s->target, sizeof s->target, "gfx:%.*s", (int)digits, value + 3);
        return;
    }
    const char *at = strncasecmp(value, "sm", 2) ? value : value + 2 + strspn(value + 2, "_:");
    int capability = 0;
    for (; (isdigit((unsigned char)*at) || *at == '.') && capability < 1000; at++)
        if (*at != '.') capability = 10 * capability + *at - '0';
    if (!capability || (*at && strcmp(at, "a") != 0))
        argp_error(state, "--target is \"%s\", but must be an architecture such as sm_90 or gfx942", value);
    snprintf(s->target, sizeof s->target, "sm:%d", capability);
}

static error_t parse(int key, char *value, struct argp_state *state) {
    settings *s = state->input;
    switch (key) {
    case 'd': s->device = value; break;
    case 't': parse_target(state, value, s); break;
    case 'b': s->best = true; break;
    case ARGP_KEY_ARG:
        if (s->path) return ARGP_ERR_UNKNOWN;
        s->path = value;
        break;
    case ARGP_KEY_END:
        if (!s->path) argp_error(state, "name a file of MIOpenDriver commands, or - for standard input");
        if (s->device && *s->target) argp_error(state, "give --device or --target, not both");
        break;
    default: return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

/* `purpose` is the first line of the help. */
#define HELP(purpose)                                                                                                  \
    purpose "\vFILE may be a raw log, as MIOPEN_ENABLE_LOGGING_CMD=1 prints it, or - for standard input."

/* ---- Compiling ---- */

typedef struct {
    size_t problem;
    kiln_choice choice;
} task;

/* Marks a problem as failed, and reports its first failure. */
static void fail(const command_log *log, size_t problem, bool *failed) {
    if (!failed[problem]) log_complain(log, log->passes[problem]->line, kiln_last_error());
    failed[problem] = true;
}

static task *list_tasks(kiln_device *device, const command_log *log, bool best, bool *failed, size_t *count) {
    static kiln_choice choices[MOST_CANDIDATES];
    task *tasks = NULL;
    *count = 0;
    for (size_t i = 0, found; i < log->count; i++) {
        const pass *p = &log->passes[i]->pass;
        kiln_plan_options options = {.size = sizeof options, .effort = KILN_SHORTLIST, .flags = p->flags};
        if (kiln_find(device, &p->problem, &options, choices, best ? 1 : MOST_CANDIDATES, &found)) {
            fail(log, i, failed);
            continue;
        }
        tasks = must(reallocarray(tasks, *count + found, sizeof *tasks));
        for (size_t j = 0; j < found; j++) tasks[(*count)++] = (task){i, choices[j]};
    }
    return tasks;
}

/* Gives a flag for each problem that failed. */
static bool *compile_all(kiln_device *device, const command_log *log, bool best) {
    bool *failed = must(calloc(log->count, sizeof *failed));
    size_t count, done = 0;
    progress_show("compiling", 0);
    task *tasks = list_tasks(device, log, best, failed, &count);
#pragma omp parallel for schedule(dynamic)
    for (size_t i = 0; i < count; i++) {
        kiln_status status = compile_choice(device, &log->passes[tasks[i].problem]->pass, &tasks[i].choice);
#pragma omp critical
        {
            /* Planning passes over a candidate for which the device turns out to have no room. */
            if (status && status != KILN_UNSUPPORTED) fail(log, tasks[i].problem, failed);
            progress_show("compiling", (double)++done / (double)count);
        }
    }
    progress_clear();
    free(tasks);
    return failed;
}

static int finish(const char *verb, kiln_device *device, command_log *log, bool *failed, double start) {
    size_t failures = 0;
    for (size_t i = 0; i < log->count; i++) failures += failed[i];
    printf("%s %zu of %zu problems in %.1f s", verb, log->count - failures, log->count, omp_get_wtime() - start);
    if (log->malformed) printf("; malformed commands: %ld", log->malformed);
    puts("");
    bool kept = print_cache(device);
    if (!kept) fputs("kiln: nothing was kept; set KILN_CACHE_DIR to a folder that can be written\n", stderr);
    int status = failures || log->malformed || !kept ? EXIT_FAILURE : EXIT_SUCCESS;
    free(failed);
    log_free(log);
    kiln_device_close(device);
    return status;
}

int compile_main(int argc, char **argv) {
    settings s = {0};
    struct argp parser = {compile_options, parse, "FILE",
                          HELP("Compile into the cache the GPU kernels for the MIOpenDriver commands in FILE.")};
    argp_parse(&parser, argc, argv, 0, NULL, &s);
    static command_log log;
    log = log_read(s.path);
    double start = omp_get_wtime();
    kiln_device_info info;
    kiln_device *device = open_device(*s.target ? s.target : s.device, &info);
    if (!strcmp(info.name, "cpu")) {
        fputs("kiln: the device is a CPU, which needs nothing compiled; name a GPU, as in --target sm_90\n", stderr);
        exit(EXIT_USAGE);
    }
    print_device_line(&info);
    return finish("Compiled", device, &log, compile_all(device, &log, s.best), start);
}

/* ---- Tuning ---- */

int tune_main(int argc, char **argv) {
    settings s = {0};
    struct argp parser = {
        tune_options, parse, "FILE",
        HELP("Measure the candidates for the MIOpenDriver commands in FILE, and record the winners.")};
    argp_parse(&parser, argc, argv, 0, NULL, &s);
    static command_log log;
    log = log_read(s.path);
    double start = omp_get_wtime();
    kiln_device_info info;
    kiln_device *device = announce_device(s.device, &info);
    bool *failed = compile_all(device, &log, false);

    /* One at a time, because two measurements would disturb each other. */
    printf("%6s  %-14s %-17s%12s  %s\n", "line", "command", "pass", "us", "winner");
    for (size_t i = 0, count; i < log.count; i++) {
        const logged_pass *p = log.passes[i];
        kiln_plan_options options = {.size = sizeof options, .effort = KILN_MEASURE, .flags = p->pass.flags};
        kiln_choice winner;
        progress_show("measuring", (double)i / (double)log.count);
        if (!failed[i] && kiln_find(device, &p->pass.problem, &options, &winner, 1, &count)) fail(&log, i, failed);
        progress_clear();
        if (!failed[i])
            printf("%6ld  %-14s %-17s%12.1f  %s\n", p->line, p->word, p->pass.name, winner.seconds * 1e6, winner.text);
    }
    puts("");
    return finish("Tuned", device, &log, failed, start);
}

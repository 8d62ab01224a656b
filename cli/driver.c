/* kiln driver: checks and times what a MIOpenDriver command line describes. */
#include "driver/command.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { ALL_OPTION = 256, JSON_OPTION };

typedef struct {
    const char *device;
    bool all, json;
} settings;

typedef struct {
    kiln_choice choice;
    kiln_report report;
    char failure[512]; /* empty if it ran, and was right if it was checked */
} result;

static const struct argp_option options[] = {
    DEVICE_OPTION,
    {"all", ALL_OPTION, NULL, 0, "Run every candidate, and list them from the fastest", 0},
    {"json", JSON_OPTION, NULL, 0, "Print one JSON object", 0},
    {0},
};

static error_t parse(int key, char *value, struct argp_state *state) {
    settings *s = state->input;
    switch (key) {
    case 'd': s->device = value; break;
    case ALL_OPTION: s->all = true; break;
    case JSON_OPTION: s->json = true; break;
    default: return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

/* How many words one of kiln's own options takes up, or 0. Short ones count only before the command has begun. */
static int own_words(const char *word, bool begun) {
    if (!strcmp(word, "--device") || (!begun && !strcmp(word, "-d"))) return 2;
    return !strcmp(word, "--all") || !strcmp(word, "--json") || !strcmp(word, "--help") ||
           !strncmp(word, "--device=", strlen("--device=")) || (!begun && *word == '-');
}

/* Takes kiln's options out from among MIOpenDriver's, and gives the rest as one line. */
static char *split_arguments(int argc, char **argv, settings *s) {
    char *line;
    size_t length;
    FILE *joined = must(open_memstream(&line, &length));
    int kept = 1;
    for (int i = 1; i < argc;) {
        int own = own_words(argv[i], ftell(joined) > 0);
        if (!own) fprintf(joined, "%s ", argv[i++]);
        while (own-- && i < argc) argv[kept++] = argv[i++];
    }
    fclose(joined);
    struct argp parser = {
        options, parse, "COMMAND [FLAG VALUE]...",
        "Check and time a problem that is given by MIOpenDriver's arguments.\v"
        "COMMAND is conv, rnn, rnn_seq, activ, pool, bnorm or softmax, with a suffix such as fp16 for "
        "the type. A whole line of a MIOpen log will do. For example:\n\n"
        "  kiln driver convfp16 -n 8 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 -q 1 -F 1"};
    argp_parse(&parser, kept, argv, 0, NULL, s);
    return line;
}

/* ---- Running ---- */

static void run(kiln_device *device, const command *c, const pass *p, result *r) {
    kiln_plan_options chosen = {.size = sizeof chosen, .flags = p->flags, .choice = r->choice.text};
    kiln_plan *plan;
    r->report = (kiln_report){.size = sizeof r->report};
    kiln_status status = kiln_plan_create(device, &p->problem, &chosen, &plan);
    if (!status) status = c->verify ? kiln_verify(plan, 0, &r->report) : kiln_time(plan, &r->report);
    if (status) snprintf(r->failure, sizeof r->failure, "%s", kiln_last_error());
    kiln_plan_destroy(plan);
}

static int fastest_first(const void *a, const void *b) {
    const result *x = a, *y = b;
    double first = *x->failure ? INFINITY : x->report.seconds, second = *y->failure ? INFINITY : y->report.seconds;
    return (first > second) - (first < second);
}

/* The candidate that a program would get, or all of them. */
static size_t list_candidates(kiln_device *device, const settings *s, const command *c, const pass *p,
                              kiln_choice *choices) {
    bool is_conv = p->problem.conv.op >= KILN_CONV_FORWARD && p->problem.conv.op <= KILN_CONV_BACKWARD_WEIGHTS;
    kiln_plan_options how = {.size = sizeof how, .flags = p->flags, .choice = is_conv ? c->choice : NULL};
    size_t count;
    if (is_conv && c->find && !s->all) how.effort = KILN_MEASURE;
    if (!s->all && !c->search) {
        kiln_plan *plan;
        require(kiln_plan_create(device, &p->problem, &how, &plan));
        *choices = (kiln_choice){.workspace_bytes = kiln_plan_workspace(plan)};
        snprintf(choices->text, sizeof choices->text, "%s", kiln_plan_describe(plan));
        kiln_plan_destroy(plan);
        return 1;
    }
    require(kiln_find(device, &p->problem, &how, choices, s->all ? MOST_CANDIDATES : 1, &count));
    return count;
}

static result *run_pass(kiln_device *device, const settings *s, const command *c, const pass *p, size_t *count) {
    static kiln_choice choices[MOST_CANDIDATES];
    progress_show(p->name, 0);
    *count = list_candidates(device, s, c, p, choices);
    /* The device keeps the kernels, so the plans that follow find them compiled. */
#pragma omp parallel for schedule(dynamic) if (*count > 1)
    for (size_t i = 0; i < *count; i++) compile_choice(device, p, &choices[i]);
    result *results = must(calloc(*count, sizeof *results));
    for (size_t i = 0; i < *count; i++) {
        progress_show(p->name, (double)i / (double)*count);
        results[i].choice = choices[i];
        run(device, c, p, &results[i]);
    }
    progress_clear();
    qsort(results, *count, sizeof *results, fastest_first);
    return results;
}

/* ---- Printing ---- */

static void print_row(const command *c, const char *name, const result *r) {
    const kiln_report *t = &r->report;
    printf("%-17s", name);
    if (*r->failure) {
        printf("FAILED  %s: %s\n", r->choice.text, r->failure);
        return;
    }
    printf("%12.1f %9.3f %8.1f %11" PRIu64, t->seconds * 1e6, t->flops / t->seconds / 1e12, t->bytes / t->seconds / 1e9,
           r->choice.workspace_bytes);
    if (c->verify) printf(" %8.1e", t->error);
    else printf(" %8s", "-");
    printf("  %s\n", r->choice.text);
}

static void print_string(const char *before, const char *text) {
    printf("%s\"", before);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        printf(*c < ' ' || *c > '~' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    putchar('"');
}

static void print_object(const command *c, const char *name, size_t rank, const result *r) {
    print_string("{\"pass\": ", name);
    print_string(", \"choice\": ", r->choice.text);
    printf(", \"rank\": %zu, \"workspace_bytes\": %" PRIu64 ", \"ok\": %s", rank, r->choice.workspace_bytes,
           *r->failure ? "false" : "true");
    const kiln_report *t = &r->report;
    if (*r->failure) print_string(", \"failure\": ", r->failure);
    else printf(", \"seconds\": %.6g, \"flops\": %.17g, \"bytes\": %.17g", t->seconds, t->flops, t->bytes);
    if (!*r->failure && c->verify) printf(", \"error\": %.3g, \"bound\": %.3g", t->error, t->bound);
    putchar('}');
}

static void print_head(const settings *s, const command *c, const kiln_device_info *info) {
    if (s->json) {
        print_string("{\"version\": ", kiln_version());
        print_string(", \"device\": ", info->name);
        print_string(", \"model\": ", info->model);
        print_string(", \"command\": ", c->word);
        printf(", \"results\": [");
    } else {
        print_device_line(info);
        printf("%-17s%12s %9s %8s %11s %8s  %s\n", c->word, "us", "TFLOP/s", "GB/s", "workspace", "error", "choice");
    }
}

static void read_command(char *line, command *c) {
    line_kind kind = command_parse(line, c);
    if (kind == GOOD_COMMAND) return;
    if (kind == MALFORMED_COMMAND) fprintf(stderr, "kiln driver: %s\n", c->error);
    else
        fprintf(stderr,
                "kiln driver: \"%.60s\" does not start a command; one is conv, rnn, rnn_seq, activ, pool, bnorm or "
                "softmax, and then flags with their values\n",
                c->word ? c->word : "");
    exit(EXIT_USAGE);
}

int driver_main(int argc, char **argv) {
    static settings s;
    static command c;
    static char *line;
    line = split_arguments(argc, argv, &s);
    read_command(line, &c);
    kiln_device_info info;
    kiln_device *device = open_device(s.device, &info);

    /* All runs come first, so that a problem that is refused leaves no half of a JSON object. */
    static result *results[MOST_PASSES];
    size_t counts[MOST_PASSES] = {0}, printed = 0, failed = 0;
    for (int i = 0; i < c.pass_count; i++) results[i] = run_pass(device, &s, &c, &c.passes[i], &counts[i]);
    print_head(&s, &c, &info);
    for (int i = 0; i < c.pass_count; i++)
        for (size_t rank = 0; rank < counts[i]; rank++) {
            const result *r = &results[i][rank];
            failed += *r->failure != 0;
            if (s.json) {
                printf(printed++ ? ",\n  " : "\n  ");
                print_object(&c, c.passes[i].name, rank + 1, r);
            } else print_row(&c, rank ? "" : c.passes[i].name, r);
        }
    if (s.json) puts("\n]}");
    else printf("\n%s\n", failed ? "FAILED" : c.verify ? "Verified against the formula in double." : "Not verified.");
    kiln_device_close(device);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

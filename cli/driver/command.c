#include "command.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

/* Quotes come along when a line is copied from a script or a bug report. */
static const char SEPARATORS[] = " \t\r\n\"'`";

/* A name that starts with another comes before it. */
static const operation *const operations[] = {&conv_operation, &rnn_seq_operation, &rnn_operation,    &activ_operation,
                                              &pool_operation, &bnorm_operation,   &softmax_operation};

static const struct {
    const char *text;
    kiln_type type, parameters;
} suffixes[] = {{"", KILN_F32, KILN_F32},         {"fp16", KILN_F16, KILN_F16},       {"bfp16", KILN_BF16, KILN_BF16},
                {"fp16fp32", KILN_F16, KILN_F32}, {"bfp16fp32", KILN_BF16, KILN_F32}, {"int8", KILN_I8, KILN_I32}};

void command_fail(command *c, const char *format, ...) {
    if (*c->error) return;
    va_list values;
    va_start(values, format);
    vsnprintf(c->error, sizeof c->error, format, values);
    va_end(values);
}

void command_check(command *c, kiln_status status) {
    if (status) command_fail(c, "%s", kiln_last_error());
}

pass *command_add(command *c, const char *name, uint64_t flags) {
    assert(c->pass_count < MOST_PASSES);
    pass *p = &c->passes[c->pass_count++];
    p->name = name;
    p->flags = flags;
    return p;
}

/* ---- Values ---- */

static const flag *flag_named(const operation *o, const char *name) {
    const flag *f = o->flags;
    while (f->name && strcmp(f->name, name) != 0) f++;
    return f;
}

bool flag_given(const command *c, const char *name) {
    return c->given[flag_named(c->operation, name) - c->operation->flags];
}

const char *flag_text(command *c, const char *name) {
    const flag *f = flag_named(c->operation, name);
    assert(f->name);
    const char *given = c->given[f - c->operation->flags];
    return given ? given : f->initial ? f->initial : "";
}

static void refuse_value(command *c, const char *name, const char *wanted) {
    command_fail(c, "-%c (--%s) is \"%.60s\", but must be %s", flag_named(c->operation, name)->letter, name,
                 flag_text(c, name), wanted);
}

int64_t flag_whole(command *c, const char *name, int64_t low, int64_t high) {
    const char *text = flag_text(c, name);
    char *end, wanted[80];
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end != text && !*end && !errno && value >= low && value <= high) return value;
    snprintf(wanted, sizeof wanted, "a whole number from %" PRId64 " to %" PRId64, low, high);
    refuse_value(c, name, wanted);
    return low;
}

int64_t flag_size(command *c, const char *name) { return flag_whole(c, name, 1, INT32_MAX); }

int64_t axis_flag(command *c, const char *stem, char axis, int64_t least) {
    char name[32];
    snprintf(name, sizeof name, "%s_%c", stem, axis);
    return flag_whole(c, name, least, INT32_MAX);
}

double flag_real(command *c, const char *name) {
    const char *text = flag_text(c, name);
    char *end;
    double value = strtod(text, &end);
    if (end != text && !*end && !isnan(value)) return value;
    refuse_value(c, name, "a number");
    return 0;
}

int flag_choice(command *c, const char *name, const char *words) {
    const char *text = flag_text(c, name), *word = words;
    for (int place = 0; *word; place++) {
        size_t length = strcspn(word, "|");
        if (length == strlen(text) && !strncasecmp(word, text, length)) return place;
        word += length + (word[length] != 0);
    }
    refuse_value(c, name, words);
    return 0;
}

kiln_tensor laid_out(command *c, kiln_tensor t, const char *layout) {
    const char *axes = t.rank == 5 ? "NCDHW" : t.rank == 4 ? "NCHW" : "NCW";
    if (!*layout || *c->error) return t;
    kiln_tensor stored = t;
    int axis_at[5] = {0};
    uint32_t seen = 0;
    for (uint32_t i = 0; i < t.rank && strlen(layout) == t.rank; i++) {
        const char *letter = strchr(axes, toupper((unsigned char)layout[i]));
        if (!letter) break;
        axis_at[i] = (int)(letter - axes);
        stored.shape[i] = t.shape[axis_at[i]];
        seen |= 1u << axis_at[i];
    }
    if (seen + 1 != 1u << t.rank) {
        command_fail(c, "the layout is \"%.20s\", but must be the letters %s in some order", layout, axes);
        return t;
    }
    stored = kiln_dense(t.type, t.rank, stored.shape);
    for (uint32_t i = 0; i < t.rank; i++) t.stride[axis_at[i]] = stored.stride[i];
    return t;
}

/* Above any size or stride that kiln takes, and far from overflowing. */
#define MOST_IN_LIST ((int64_t)1 << 48)

int64_t read_list(const char **text, char separator, int64_t *values, int64_t capacity) {
    for (int64_t count = 0;; ++*text) {
        char *end;
        errno = 0;
        int64_t value = strtoll(*text, &end, 10);
        if (!isdigit((unsigned char)**text) || errno || value > MOST_IN_LIST) return -1;
        if (count < capacity) values[count] = value;
        count++;
        *text = end;
        if (*end != separator) return count;
    }
}

int64_t padding_for(command *c, int64_t pad, int64_t input, int64_t window, int64_t stride) {
    enum { AS_GIVEN, VALID, SAME } mode = flag_choice(c, "pad_mode", "default|valid|same");
    int64_t lacking = window - (input % stride ? input % stride : stride);
    return mode == AS_GIVEN ? pad : mode == SAME && lacking > 0 ? lacking / 2 : 0;
}

/* ---- Lines ---- */

/* A comment, a pipe or a redirection ends the command. */
static char *next_word(char **rest) {
    char *word = strtok_r(NULL, SEPARATORS, rest);
    return word && (strchr("#|;&>", *word) || !strncmp(word, "2>", 2)) ? NULL : word;
}

/* Every command of AMD's driver has these, and none has an effect here. */
static bool is_general(const char *word) {
    return !strcmp(word, "--tuning_policy") || !strcmp(word, "--gpubuffer_check") || !strcmp(word, "--init_output_nan");
}

static void read_flags(command *c, char **rest) {
    for (char *word; !*c->error && (word = next_word(rest));) {
        char *value = NULL;
        const flag *f = c->operation->flags;
        if (!strncmp(word, "--", 2)) {
            if ((value = strchr(word, '='))) *value++ = 0;
            f = flag_named(c->operation, word + 2);
        } else {
            while (f->name && strcmp(word, (char[]){'-', f->letter, 0}) != 0) f++;
        }
        if (!value) value = strtok_r(NULL, SEPARATORS, rest);
        if (!f->name && !is_general(word)) command_fail(c, "%s has no flag \"%.60s\"", c->operation->name, word);
        else if (!value) command_fail(c, "%s has no value", word);
        else if (f->name) c->given[f - c->operation->flags] = value;
    }
}

static const operation *operation_starting(const char *word) {
    for (size_t i = 0; i < COUNT(operations); i++)
        if (!strncmp(word, operations[i]->name, strlen(operations[i]->name))) return operations[i];
    return NULL;
}

static void read_suffix(command *c) {
    const char *suffix = c->word + strlen(c->operation->name);
    for (size_t i = 0; i < COUNT(suffixes); i++)
        if (!strcmp(suffix, suffixes[i].text)) c->type = suffixes[i].type, c->parameters = suffixes[i].parameters;
    if (!c->type)
        command_fail(c, "\"%.40s\" is not a type that kiln's %s takes; after the name may come fp16 or bfp16%s", suffix,
                     c->operation->name, c->operation == &conv_operation ? ", or int8" : "");
}

/* What follows the program's name, or NULL if the line has none. */
static char *after_program(char *line) {
    static const char *const programs[] = {"MIOpenDriver.exe", "MIOpenDriver", "kiln driver"};
    for (size_t i = 0; i < COUNT(programs); i++)
        for (char *at = line; (at = strcasestr(at, programs[i]));) {
            at += strlen(programs[i]);
            if (*at && strchr(SEPARATORS, *at)) return at;
        }
    return NULL;
}

line_kind command_parse(char *line, command *c) {
    memset(c, 0, sizeof *c);
    for (char *at = line; (at = strstr(at, "\xc2\xa0"));) memset(at, ' ', 2); /* web pages' non-breaking space */
    if (line[strspn(line, SEPARATORS)] == '#') return NO_COMMAND;
    char *arguments = after_program(line), *rest;
    c->word = strtok_r(arguments ? arguments : line, SEPARATORS, &rest);
    if (!c->word) return NO_COMMAND;
    /* Prose may mention the program, or start with a word such as "convolution". */
    char next = rest[strspn(rest, SEPARATORS)];
    c->operation = operation_starting(c->word);
    if (!c->operation) return arguments && (next == '-' || !next) ? OTHER_COMMAND : NO_COMMAND;
    read_suffix(c);
    if (!arguments && next != '-' && (next || !c->type)) return NO_COMMAND;
    read_flags(c, &rest);
    if (!*c->error) c->verify = flag_whole(c, "verify", 0, INT32_MAX);
    if (!*c->error) c->operation->translate(c);
    return *c->error ? MALFORMED_COMMAND : GOOD_COMMAND;
}

kiln_status compile_choice(kiln_device *device, const pass *p, const kiln_choice *choice) {
    kiln_plan_options options = {.size = sizeof options, .flags = p->flags, .choice = choice->text};
    kiln_plan *plan;
    kiln_status status = kiln_plan_create(device, &p->problem, &options, &plan);
    kiln_plan_destroy(plan);
    return status;
}

/* Picking the commands out of a log, a script or a bug report. */
#include "command.h"

#include <errno.h>
#include <search.h>
#include <string.h>

enum { LONGEST_LINE = 1 << 20 };
static const char BYTE_ORDER_MARK[] = "\xef\xbb\xbf";

void log_complain(const command_log *log, long line, const char *sentence) {
    progress_clear();
    fprintf(stderr, "kiln: %s, line %ld: %s\n", log->name, line, sentence);
}

static _Noreturn void give_up(const command_log *log, const char *reason) {
    fprintf(stderr, "kiln: %s: %s\n", log->name, reason);
    exit(EXIT_FAILURE);
}

static int by_problem(const void *a, const void *b) {
    const pass *x = a, *y = b;
    if (x->flags != y->flags) return x->flags < y->flags ? -1 : 1;
    return memcmp(&x->problem, &y->problem, sizeof x->problem);
}

/* A training run's log repeats each line at every step. */
static void add_new_passes(command_log *log, void **seen, const command *c, long line) {
    for (const pass *p = c->passes; p < c->passes + c->pass_count; p++) {
        if (tfind(p, seen, by_problem)) continue;
        logged_pass *entry = must(malloc(sizeof *entry));
        memcpy(&entry->pass, p, sizeof *p);
        entry->line = line;
        snprintf(entry->word, sizeof entry->word, "%s", c->word);
        must(tsearch(entry, seen, by_problem));
        log->passes = must(reallocarray(log->passes, log->count + 1, sizeof(logged_pass *)));
        log->passes[log->count++] = entry;
    }
}

/* The next character, with a line feed for each kind of line end. A progress bar ends its lines in a lone CR. */
static int read_character(const command_log *log, FILE *file, long number) {
    int c = getc_unlocked(file);
    if (c == '\r' && (c = getc_unlocked(file)) != '\n') ungetc(c, file), c = '\n';
    if (c == EOF && ferror(file)) give_up(log, strerror(errno));
    if (!c && number == 1) give_up(log, "it is not UTF-8 text; if it is UTF-16, save it as UTF-8");
    return c ? c : ' ';
}

/* One line, joined with the next while it ends in a backslash. It gives the whole length, but keeps only the start of a
 * line that is too long. */
static size_t read_line(const command_log *log, FILE *file, long *number, char line[LONGEST_LINE + 1]) {
    size_t length = 0;
    for (bool goes_on = true; goes_on;) {
        size_t start = length;
        ++*number;
        for (int c; (c = read_character(log, file, *number)) != '\n' && c != EOF; length++)
            if (length < LONGEST_LINE) line[length] = (char)c;
        if (length > LONGEST_LINE) break;
        while (length > start && strchr(" \t", line[length - 1])) length--;
        goes_on = length > start && line[length - 1] == '\\';
        if (goes_on) line[length - 1] = ' ';
    }
    line[length < LONGEST_LINE ? length : LONGEST_LINE] = 0;
    return length;
}

/* Terminals' colour codes, which loggers put around their lines. */
static void blank_colours(char *line) {
    for (char *at = line; (at = strstr(at, "\033["));) {
        size_t length = 2 + strspn(at + 2, "0123456789;");
        memset(at, ' ', length + (at[length] != 0));
    }
}

static void keep(void *entry) { (void)entry; }

command_log log_read(const char *path) {
    bool piped = !strcmp(path, "-");
    command_log log = {.name = piped ? "standard input" : path};
    FILE *file = piped ? stdin : fopen(path, "r");
    if (!file) give_up(&log, strerror(errno));
    static command c;
    static char line[LONGEST_LINE + 1];
    void *seen = NULL;
    long number = 0, others = 0, first = 1;
    for (; !feof(file); first = number + 1) {
        size_t length = read_line(&log, file, &number, line);
        blank_colours(line);
        size_t mark = strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) ? 0 : strlen(BYTE_ORDER_MARK);
        line_kind kind = command_parse(line + mark, &c);
        if (length > LONGEST_LINE && (kind == GOOD_COMMAND || kind == MALFORMED_COMMAND)) {
            snprintf(c.error, sizeof c.error, "the line has %zu bytes, and the limit is %d", length, LONGEST_LINE);
            kind = MALFORMED_COMMAND;
        }
        if (kind == GOOD_COMMAND) add_new_passes(&log, &seen, &c, first);
        if (kind == MALFORMED_COMMAND) log_complain(&log, first, c.error);
        if (kind == OTHER_COMMAND && !others++) {
            command_fail(&c, "skipping \"%.40s\" and any other command that kiln driver does not take", c.word);
            log_complain(&log, first, c.error);
        }
        log.malformed += kind == MALFORMED_COMMAND;
    }
    tdestroy(seen, keep);
    if (!piped) fclose(file);
    if (!log.count) give_up(&log, "it has no usable command; MIOPEN_ENABLE_LOGGING_CMD=1 makes a program print them");
    return log;
}

void log_free(command_log *log) {
    for (size_t i = 0; i < log->count; i++) free(log->passes[i]);
    free(log->passes);
}

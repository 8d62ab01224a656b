/* Picking the commands out of a log, a script or a bug report. */
#include "command.h"

#include <errno.h>
#include <search.h>
#include <string.h>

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

/* One line, joined with the next while it ends in a backslash. NULL at the end. The caller frees it. */
static char *read_line(const command_log *log, FILE *file, long *number) {
    char *line = NULL, *part = NULL;
    size_t capacity = 0, length = 0;
    for (ssize_t got; (got = getline(&part, &capacity, file)) > 0;) {
        ++*number;
        if (memchr(part, 0, (size_t)got)) {
            if (*number == 1) give_up(log, "it is not UTF-8 text; if it is UTF-16, save it as UTF-8");
            for (char *at = part; (at = memchr(at, 0, (size_t)(part + got - at)));) *at = ' ';
        }
        while (got && strchr(" \t\r\n", part[got - 1])) got--;
        line = must(realloc(line, length + (size_t)got + 1));
        memcpy(line + length, part, (size_t)got);
        length += (size_t)got;
        line[length] = 0;
        if (!got || line[length - 1] != '\\') break;
        line[length - 1] = ' ';
    }
    free(part);
    if (ferror(file)) give_up(log, strerror(errno));
    return line;
}

static void keep(void *entry) { (void)entry; }

command_log log_read(const char *path) {
    bool piped = !strcmp(path, "-");
    command_log log = {.name = piped ? "standard input" : path};
    FILE *file = piped ? stdin : fopen(path, "r");
    if (!file) give_up(&log, strerror(errno));
    static command c;
    void *seen = NULL;
    long number = 0, others = 0, first = 1;
    for (char *line; (line = read_line(&log, file, &number)); free(line), first = number + 1) {
        size_t mark = strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) ? 0 : strlen(BYTE_ORDER_MARK);
        line_kind kind = command_parse(line + mark, &c);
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

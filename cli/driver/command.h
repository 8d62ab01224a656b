/* MIOpenDriver's command lines, as `kiln driver`, `kiln tune` and `kiln compile` read them. A command becomes the very
 * problems that libMIOpen plans for the calls that it stands for, so they share tuning records and kernels. */
#pragma once

#include "../cli.h"

enum { MOST_FLAGS = 64, MOST_PASSES = 5 };

typedef struct {
    const char *name;
    uint64_t flags; /* kiln_plan_flags; a workspace limit is 0 */
    union {
        kiln_activation activation;
        kiln_batch_norm batch_norm;
        kiln_bias bias;
        kiln_conv conv;
        kiln_pooling pooling;
        kiln_rnn rnn;
        kiln_softmax softmax;
    } problem;
} pass;

typedef struct {
    char letter;
    const char *name, *initial;
} flag;

typedef struct command command;

typedef struct {
    const char *name;
    const flag *flags; /* up to one with no name */
    void (*translate)(command *c);
} operation;

extern const operation activ_operation, bnorm_operation, conv_operation, pool_operation, rnn_operation,
    rnn_seq_operation, softmax_operation;

struct command {
    const operation *operation;
    const char *word;              /* such as convfp16 */
    kiln_type type, parameters;    /* what its suffix asks for */
    const char *given[MOST_FLAGS]; /* by the flags' order; they point into the line */
    pass passes[MOST_PASSES];
    int pass_count;
    bool verify, find, search; /* whether to check results, to measure the candidates, and to do so afresh */
    const char *choice;        /* a solver or candidate of kiln's that is asked for, or NULL */
    char error[400];           /* the first thing wrong, or empty */
};

typedef enum { NO_COMMAND, OTHER_COMMAND, MALFORMED_COMMAND, GOOD_COMMAND } line_kind;

/* Cuts the line into words in place. OTHER_COMMAND is one of MIOpenDriver's that kiln does not take. */
line_kind command_parse(char *line, command *c);

/* ---- For the operations. After an error these give harmless values, so a translation need never stop. ---- */

void command_fail(command *c, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Fails with kiln's sentence. */
void command_check(command *c, kiln_status status);
/* A zeroed pass. */
pass *command_add(command *c, const char *name, uint64_t flags);

bool flag_given(const command *c, const char *name);
const char *flag_text(command *c, const char *name);
int64_t flag_whole(command *c, const char *name, int64_t low, int64_t high);
/* A whole number from 1 up. */
int64_t flag_size(command *c, const char *name);
/* The flag <stem>_<axis>, such as pad_h. */
int64_t axis_flag(command *c, const char *stem, char axis, int64_t least);
double flag_real(command *c, const char *name);
/* The place of the value among words that are separated by '|'. */
int flag_choice(command *c, const char *name, const char *words);
/* The same shape, with the strides of a layout such as NHWC. An empty one means channels-first. */
kiln_tensor laid_out(command *c, kiln_tensor t, const char *layout);
/* Reads whole numbers between separators, up to the end of the text or another character. Gives how many, or -1 if
 * one is missing or too large. It keeps the first `capacity`, and leaves *text at what follows. */
int64_t read_list(const char **text, char separator, int64_t *values, int64_t capacity);
/* The padding at each end for -z, which may override -p. */
int64_t padding_for(command *c, int64_t pad, int64_t input, int64_t window, int64_t stride);

/* ---- Planning ---- */

enum { MOST_CANDIDATES = 512 };

/* Builds one candidate, which leaves its kernels with the device and in the cache. */
kiln_status compile_choice(kiln_device *device, const pass *p, const kiln_choice *choice);

/* ---- log.c: files of commands ---- */

typedef struct {
    pass pass;
    long line;
    char word[24];
} logged_pass;

typedef struct {
    const char *name;     /* for messages */
    logged_pass **passes; /* each problem once, in the order of the file */
    size_t count;
    long malformed;
} command_log;

/* Reads a file, or standard input for "-", and reports malformed commands. It ends the program if there is no file or
 * no command in it. */
command_log log_read(const char *path);
/* Reports on stderr what went wrong with one of its lines. */
void log_complain(const command_log *log, long line, const char *sentence);
void log_free(command_log *log);

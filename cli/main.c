/* The `kiln` command: finds the sub-command and hands over to it. */
#include "cli.h"

#include <string.h>

typedef struct {
    const char *name;
    int (*main)(int argc, char **argv);
    const char *summary;
} command;

static const command commands[] = {
    {"info", info_main, "Show the devices, their compilers and the cache"},
    {"demo", demo_main, "Time and check each operation on model shapes"},
    {"selftest", selftest_main, "Check every solver against the reference"},
    {"run", run_main, "Start a program built for MIOpen and HIP on kiln"},
    {"driver", driver_main, "Check and time a MIOpenDriver command"},
    {"tune", tune_main, "Measure the commands in a log, and record the winners"},
    {"compile", compile_main, "Compile the GPU kernels for the commands in a log"},
    {"cache", cache_main, "Show or clear the cache"},
};

static void print_version(FILE *to, struct argp_state *state) {
    (void)state;
    fprintf(to, "kiln %s\n", kiln_version());
}

static int run(const command *c, int argc, char **argv) {
    char title[32];
    snprintf(title, sizeof title, "kiln %s", c->name);
    argv[0] = title;
    return c->main(argc, argv);
}

static error_t parse(int key, char *word, struct argp_state *state) {
    if (key == ARGP_KEY_NO_ARGS) argp_state_help(state, stderr, ARGP_HELP_STD_HELP | ARGP_HELP_EXIT_ERR);
    if (key != ARGP_KEY_ARG) return ARGP_ERR_UNKNOWN;
    for (const command *c = commands; c < commands + COUNT(commands); c++) {
        if (strcmp(word, c->name) != 0) continue;
        *(int *)state->input = run(c, state->argc - state->next + 1, state->argv + state->next - 1);
        state->next = state->argc;
        return 0;
    }
    argp_error(state, "there is no command \"%s\"", word);
    return 0;
}

int main(int argc, char **argv) {
    argp_program_version_hook = print_version;
    argp_err_exit_status = EXIT_USAGE;
    setvbuf(stdout, NULL, _IOLBF, 0); /* so that a log shows results as they come */

    struct argp_option help[COUNT(commands) + 3] = {{.doc = "Commands:"}};
    for (size_t i = 0; i < COUNT(commands); i++)
        help[i + 1] = (struct argp_option){
            .name = commands[i].name, .flags = OPTION_DOC | OPTION_NO_USAGE, .doc = commands[i].summary};
    help[COUNT(commands) + 1] = (struct argp_option){.doc = "Options:", .group = -1};
    struct argp parser = {help, parse, "COMMAND [ARGUMENT...]",
                          "Deep-learning primitives for CPUs and GPUs.\v`kiln COMMAND --help' describes a command."};

    int status = EXIT_FAILURE;
    argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, &status);
    if (!fflush(stdout) && !ferror(stdout)) return status;
    fputs("kiln: could not write to standard output\n", stderr);
    return EXIT_FAILURE;
}

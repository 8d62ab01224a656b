/* kiln run: starts a program on the stand-ins for MIOpen and HIP. */
#include "cli.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 }; /* as a shell's */

typedef struct {
    const char *device;
    bool preload;
    char **program;
} settings;

static const struct argp_option options[] = {
    DEVICE_OPTION,
    {"preload", 'p', NULL, 0, "Load the stand-ins first, for a program whose RPATH leads to another MIOpen", 0},
    {0},
};

static error_t parse(int key, char *value, struct argp_state *state) {
    settings *s = state->input;
    switch (key) {
    case 'd': s->device = value; break;
    case 'p': s->preload = true; break;
    case ARGP_KEY_ARGS: s->program = state->argv + state->next; break;
    case ARGP_KEY_NO_ARGS: argp_error(state, "name the program to start"); break;
    default: return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

static void prepend(const char *variable, const char *folder, const char *file) {
    const char *rest = getenv(variable);
    char *value;
    bool more = rest && *rest;
    must(asprintf(&value, "%s%s%s%s", folder, file, more ? ":" : "", more ? rest : "") < 0 ? NULL : value);
    setenv(variable, value, 1);
    free(value);
}

/* On an AMD GPU the program keeps the real HIP runtime, which its own kernels need. */
static bool runs_on_amd(void) {
    const char *named = getenv("KILN_DEVICE");
    if (named && *named) return !strncmp(named, "hip", 3);
    kiln_device *device;
    bool found = !kiln_device_open("hip", &device);
    kiln_device_close(device);
    return found;
}

int run_main(int argc, char **argv) {
    settings s = {0};
    struct argp parser = {options, parse, "[--] PROGRAM [ARGUMENT...]",
                          "Start a program that was built for MIOpen and HIP, with kiln's libraries in their place."};
    argp_parse(&parser, argc, argv, ARGP_IN_ORDER, NULL, &s);
    if (s.device) {
        require(kiln_device_select(s.device));
        setenv("KILN_DEVICE", s.device, 1);
    }

    /* They lie beside libkiln, in the build tree and when installed. */
    Dl_info library;
    char path[PATH_MAX] = ".", folder[PATH_MAX + 16];
    bool found = dladdr(kiln_version(), &library) && realpath(library.dli_fname, path);
    bool amd = runs_on_amd();
    snprintf(folder, sizeof folder, "%s/kiln/%s", dirname(path), amd ? "rocm" : "compat");
    if (!found || access(folder, X_OK)) {
        fprintf(stderr, "kiln: the stand-ins are not in %s: %s\n", folder, strerror(errno));
        return EXIT_FAILURE;
    }
    prepend("LD_LIBRARY_PATH", folder, "");
    if (s.preload && !amd) prepend("LD_PRELOAD", folder, "/libamdhip64.so.6");
    if (s.preload) prepend("LD_PRELOAD", folder, "/libMIOpen.so.1");
    execvp(s.program[0], s.program);
    int error = errno;
    fprintf(stderr, "kiln: cannot start %s: %s\n", s.program[0], strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}

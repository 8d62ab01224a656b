/* released FOLDER: libkiln and the HIP stand-in still have all that the baselines list, and may have more. The headers
 * are checked as this compiles, and the libraries in FOLDER as it runs. miopen/abi.c does the same for libMIOpen. */
#include <hip/hip_runtime_api.h>
#include <kiln/kiln.h>

#include "entries.h"
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "hip.def"
#include "kiln.def"

#undef FUNCTION
#undef TYPE
#undef SIZE
#undef GROWS
#undef VALUE
#undef FIELD
#define FUNCTION(name, type) #name,
#define TYPE(...)
#define SIZE(...)
#define GROWS(...)
#define VALUE(...)
#define FIELD(...)

static const char *const kiln_names[] = {
#include "kiln.def"
    NULL};
static const char *const hip_names[] = {
#include "hip.def"
    "hipGetDeviceProperties", "hipGetDevicePropertiesR0000", NULL};

static int count_missing(const char *folder, const char *soname, const char *const *names) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", folder, soname);
    void *library = dlopen(path, RTLD_NOW);
    if (!library) return puts(dlerror()), 1;
    int missing = 0;
    for (const char *const *name = names; *name; name++) {
        const char *version = strstr(*name, "R0600") ? "hip_6.0" : "hip_4.2";
        if (names == hip_names ? dlvsym(library, *name, version) : dlsym(library, *name)) continue;
        printf("%s lacks %s\n", soname, *name);
        missing++;
    }
    return missing;
}

int main(int argc, char **argv) {
    return argc != 2 || count_missing(argv[1], "libkiln.so.0", kiln_names) ||
           count_missing(argv[1], "kiln/compat/libamdhip64.so.5", hip_names) ||
           count_missing(argv[1], "kiln/compat/libamdhip64.so.6", hip_names) ||
           count_missing(argv[1], "kiln/compat/libamdhip64.so.7", hip_names);
}

/* Binding a vendor's shared library at run time. */
#pragma once

#include <dlfcn.h>
#include <stddef.h>

/* For an X-macro list of FUNCTION(name, parameters...), all of which return an int status. */
#define DECLARE_FUNCTION(name, ...) int (*name)(__VA_ARGS__);
#define NAME_FUNCTION(name, ...) #name,

/* Fills a struct of function pointers in the order of `names`, which ends with NULL. Gives the first name that the
 * library lacks, or NULL. */
static inline const char *library_bind(void *library, const char *const *names, void *functions) {
    for (void **slot = functions; *names; names++)
        if (!(*slot++ = dlsym(library, *names))) return *names;
    return NULL;
}

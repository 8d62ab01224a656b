/* Handles, descriptors and the like. What the caller holds is not an address but a token: the number of a slot in one
 * table, and how often that slot has been used. So a NULL, destroyed, made-up or wrong-kind one is refused without
 * being followed, even after its memory has gone to another object. */
#pragma once

#include "status.h"

typedef struct {
    const char *name; /* for sentences: "a tensor descriptor" */
    size_t size;
    void (*release)(void *object); /* frees what the object owns; may be NULL */
} object_kind;

/* Makes a copy of `initial`, and stores its token in the caller's variable at `place`. */
miopenStatus_t object_create(const object_kind *kind, const void *initial, void *place);
/* Accepts NULL. */
miopenStatus_t object_destroy(const object_kind *kind, const void *token);
/* The object, or NULL after printing what is wrong with the argument called `name`. It takes no lock. */
void *object_find(const object_kind *kind, const void *token, const char *name);

/* Declares `variable` as the object of kind <type>_kind that the token stands for, or returns BadParm. */
#define OPEN_NAMED(type, variable, token, name)                                                                        \
    type *const variable = object_find(&type##_kind, token, name);                                                     \
    if (!(variable)) return miopenStatusBadParm
#define OPEN(type, variable, token) OPEN_NAMED(type, variable, token, #token)
/* For an argument that a call has no use for: it may be NULL, but otherwise must be sound. */
#define UNREAD(type, token)                                                                                            \
    TRY((token) && !object_find(&type##_kind, token, #token) ? miopenStatusBadParm : miopenStatusSuccess)

/* Asking kiln for the ways to solve a problem, as the Find calls and Immediate mode do. */
#pragma once

#include "run.h"

enum { MOST_CHOICES = 256 };

/* Fastest first. A search that succeeds gives at least one. */
typedef struct {
    size_t count;
    kiln_choice items[MOST_CHOICES];
} choices;

typedef enum {
    SEARCH_ESTIMATE, /* compiles and runs nothing */
    SEARCH_ONCE,     /* gives one choice: the recorded winner, which is measured first if there is none */
    SEARCH_AFRESH,   /* measures whatever is recorded */
} search_effort;

miopenStatus_t search(context *h, const job *j, search_effort effort, uint64_t workspace_limit, choices *out);
/* A workspace that is enough for whatever a search may give. */
miopenStatus_t search_workspace(context *h, const job *j, size_t *bytes);

/* Keeps only the first of the choices to which `group_of` gives the same number. */
void choices_keep_first(choices *list, uint64_t (*group_of)(const kiln_choice *));

static inline float choice_milliseconds(const kiln_choice *choice) { return (float)(choice->seconds * 1e3); }
/* The length of the solver's name, which starts the text, and a hash of that name which never changes. */
size_t choice_solver_length(const kiln_choice *choice);
uint32_t choice_solver_hash(const kiln_choice *choice);

/* MIOpen's callers name a choice by a number, an algorithm or a solution id. The handle keeps what each stands for. */
void choice_remember(context *h, const job *j, uint64_t number, const kiln_choice *choice);
bool choice_recall(context *h, const job *j, uint64_t number, kiln_choice *choice);

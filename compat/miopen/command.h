/* MIOPEN_ENABLE_LOGGING_CMD: each call as a MIOpenDriver command, which `kiln driver`, `tune` and `compile` read. */
#pragma once

#include "run.h"

bool commands_wanted(void);
/* `args` are the native arguments, or NULL for a search. An operation that has no command prints nothing. */
void command_log(const job *j, const void *args);

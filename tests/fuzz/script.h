/* Sequences of MIOpen's calls, any of them in any order. A line of the input is a function's name without "miopen", a
 * space, and one character for each argument, which `draw` turns into a value of that argument's type:
 *
 *     a number      0 to 9 stand for themselves, and other characters for small, negative and huge ones
 *     an object     the one that was made so many-th among its type, alive or not; - is NULL
 *     an array      a character for each element, and a comma
 *     a pointer     . is a fresh buffer of ones, 0 one of zeros, u a misaligned one, a letter a shared one, - NULL */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Tells whether the call succeeded. A name that is none stands for some function, so that every line is a call. */
bool script_call(const char *line, size_t length);
/* Destroys what the calls made, and resets the buffers. */
void script_reset(void);

#ifdef __cplusplus
}
#endif

/* What the cmocka programs share. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>
#include <kiln/kiln.h>

#define assert_ok(call)                                                                                                \
    do {                                                                                                               \
        if (call) fail_msg("%s: %s", #call, kiln_last_error());                                                        \
    } while (0)

/* The call fails with this status, and its sentence holds these words. */
#define assert_refused(call, status, words)                                                                            \
    do {                                                                                                               \
        assert_int_equal(call, status);                                                                                \
        if (!strstr(kiln_last_error(), words)) fail_msg("\"%s\" lacks \"%s\"", kiln_last_error(), words);              \
    } while (0)

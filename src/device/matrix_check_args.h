#pragma once

enum { CHECK_COLS = 32, CHECK_SHARED_BYTES = 2 * 16 * CHECK_COLS * 4 };

typedef struct {
    u32 *wrong; /* for each lane: how many of its results are */
} matrix_check_args;

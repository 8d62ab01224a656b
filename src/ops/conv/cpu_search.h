#pragma once

#include "ops/conv/cpu_tiling.h"

enum { MOST_WAYS = 9 };

typedef struct {
    double seconds; /* INFINITY if the tiling does not fit */
    size_t workspace;
} judgement;

/* Finishes a tiling whose lanes, tile and taps are set. Backward weights halves its chunk `narrowing` times. */
typedef judgement tiling_judge(layout *l, int narrowing);

/* Offers the best tiling that it finds for each way. A way has `backward`, `lanes` and `supply` set, and in backward
 * weights `splits`, which is 1 or stands for several. */
void tilings_offer(const conv_problem *p, const tiling *ways, int count, tiling_judge *judge, proposals *out);

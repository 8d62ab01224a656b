/* The ways to lay a persistent recurrence over a GPU, and what each would cost. The names are gpu_persistent.cu's. */
#pragma once

#include "ops/rnn/gpu.h"

typedef struct {
    int scope, blocks, units, columns;
    int waves_m, waves_k, tiles, chunks, held, room, ahead, chains;
    bool split, by_fma, direct, wide;
    int vector_bytes, shared_bytes;
    i64 slice; /* sequences of a team, at most `columns` */
    i64 teams; /* in all */
    i64 teams_at_once;
    double seconds; /* for one layer */
} rnn_teams;

enum { RNN_MOST_LAYOUTS = 2 };

/* Writes the fastest few of a scope, best first, and gives how many. */
int rnn_team_layouts(const rnn_problem *p, int scope, rnn_teams *best);

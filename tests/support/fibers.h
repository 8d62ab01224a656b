/* The threads of a simulated GPU, as fibers on one host thread. Shared with the simulated kernels' prelude. */
#pragma once

enum { SIM_EXCHANGE_WORDS = 32, SIM_MOST_TOGETHER = 8 };

typedef union {
    unsigned word[SIM_EXCHANGE_WORDS];
    float number[SIM_EXCHANGE_WORDS];
    const void *pointer;
} sim_slot;

/* What a running kernel sees. */
typedef struct {
    int thread, block, blocks;
    char *shared;
    void (*block_barrier)(void);
    sim_slot *(*my_slot)(void);        /* to fill before an exchange */
    const sim_slot *(*exchange)(void); /* waits for the whole wave, and gives each lane's slot */
    void (*copy_async)(void *to, const void *from, int bytes); /* zeros if `from` is NULL */
    void (*copy_commit)(void);
    void (*copy_wait)(int pending);
    void (*poll)(void); /* lets other threads and blocks run, between looks at what they write */
    void (*cluster_barrier)(void);
    char *(*shared_of)(int rank);
} sim_machine;

extern sim_machine fibers_machine;

/* Blocks that run together: one, a cluster, or a cooperative grid. */
typedef struct {
    void (*entry)(const void *args);
    const void *args;
    int first_block, blocks, threads, wave;
    char *shared[SIM_MOST_TOGETHER];
} sim_team;

/* Runs them to their end, and gives NULL or what went wrong. Not re-entrant. */
const char *fibers_run(const sim_team *team);

/* The threads of a simulated GPU block, as fibers on one host thread. Shared with the simulated kernels' prelude. */
#pragma once

enum { SIM_EXCHANGE_WORDS = 24 };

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
} sim_machine;

extern sim_machine fibers_machine;

/* Runs one block to its end, and gives NULL or what went wrong. Not re-entrant. */
const char *fibers_run_block(void (*entry)(const void *args), const void *args, int threads, int wave);

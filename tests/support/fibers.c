/* The schedule is as hostile as a GPU's may be: each wave runs as far as it can before the next one starts, in an order
 * that changes from block to block, and so does each block; an asynchronous copy spoils its target at once but lands
 * only when waited for. */
#include "support/fibers.h"

#include <stdbool.h>
#include <string.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, MOST_FIBERS = 4096, STACK_BYTES = 64 << 10, MOST_COPIES = 1024 };

typedef enum { FRESH, READY, POLLING, AT_EXCHANGE, AT_BARRIER, AT_CLUSTER_BARRIER, DONE } fiber_state;

typedef struct {
    void *to;
    const void *from;
    int bytes, group;
} late_copy;

typedef struct {
    fiber_state state;
    void *resume[5]; /* for __builtin_setjmp, which unlike swapcontext makes no system call */
    int exchanges, groups, first_copy, copies;
    late_copy copy[MOST_COPIES]; /* a ring */
    _Alignas(64) char stack[STACK_BYTES];
} fiber;

static fiber fibers[MOST_FIBERS];
static sim_slot slots[2][MOST_FIBERS]; /* a lane may fill its next slot while slower lanes still read the last */
static void *scheduler[5];
static sim_team team;
static int current; /* rank * threads + thread */
static const char *trouble;
static bool moved; /* some fiber has passed an exchange or a barrier */

static fiber *me(void) { return &fibers[current]; }
__attribute__((noinline)) static void jump(void **to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void pause_as(fiber_state state) {
    me()->state = state;
    if (!__builtin_setjmp(me()->resume)) jump(scheduler);
}

static void fiber_main(void) {
    team.entry(team.args);
    pause_as(DONE);
}

static void start(fiber *f) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = f->stack, .ss_size = sizeof f->stack};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

__attribute__((noinline)) static void resume(int index) {
    current = index;
    fibers_machine.thread = index % team.threads;
    if (__builtin_setjmp(scheduler)) return;
    if (me()->state == FRESH) start(me());
    jump(me()->resume);
}

static void block_barrier(void) { pause_as(AT_BARRIER); }
static void cluster_barrier(void) { pause_as(AT_CLUSTER_BARRIER); }
static void poll(void) { pause_as(POLLING); }
static char *shared_of(int rank) { return team.shared[rank]; }
static sim_slot *my_slot(void) { return &slots[me()->exchanges % 2][current]; }

static const sim_slot *exchange(void) {
    pause_as(AT_EXCHANGE);
    return &slots[me()->exchanges++ % 2][current - current % team.wave];
}

static void copy_async(void *to, const void *from, int bytes) {
    fiber *f = me();
    if (((size_t)to | (size_t)from) % (size_t)bytes) trouble = "an asynchronous copy is misaligned";
    if (f->copies - f->first_copy == MOST_COPIES) trouble = "a thread has too many copies in flight";
    memset(to, 0xff, (size_t)bytes);
    f->copy[f->copies++ % MOST_COPIES] = (late_copy){to, from, bytes, f->groups};
}

static void copy_commit(void) { me()->groups++; }

static void copy_wait(int pending) {
    for (fiber *f = me(); f->first_copy < f->copies; f->first_copy++) {
        const late_copy *c = &f->copy[f->first_copy % MOST_COPIES];
        if (c->group >= f->groups - pending) break;
        if (c->from) memcpy(c->to, c->from, (size_t)c->bytes);
        else memset(c->to, 0, (size_t)c->bytes);
    }
}

sim_machine fibers_machine = {.block_barrier = block_barrier,
                              .my_slot = my_slot,
                              .exchange = exchange,
                              .copy_async = copy_async,
                              .copy_commit = copy_commit,
                              .copy_wait = copy_wait,
                              .poll = poll,
                              .cluster_barrier = cluster_barrier,
                              .shared_of = shared_of};

static int count_in(fiber_state state, int first, int count) {
    int found = 0;
    for (int i = first; i < first + count; i++) found += fibers[i].state == state;
    return found;
}

/* Lets these fibers go on if each that has not ended stands at this kind of meeting. */
static bool release(fiber_state state, int first, int count) {
    int waiting = count_in(state, first, count);
    if (!waiting || (waiting < count && waiting + count_in(DONE, first, count) < count)) return false;
    if (state == AT_EXCHANGE && waiting < count) return false;
    for (int i = first; i < first + count; i++)
        if (fibers[i].state == state) fibers[i].state = READY;
    return moved = true;
}

static void run_wave(int first, bool backwards) {
    do {
        for (int i = 0; i < team.wave; i++) {
            int lane = first + (backwards ? team.wave - 1 - i : i);
            if (fibers[lane].state <= POLLING) resume(lane);
        }
    } while (!trouble && release(AT_EXCHANGE, first, team.wave));
    if (count_in(AT_EXCHANGE, first, team.wave) && !count_in(POLLING, first, team.wave))
        trouble = "only some lanes of a wave reached an exchange";
}

static void run_block(int rank) {
    fibers_machine.block = team.first_block + rank;
    fibers_machine.shared = team.shared[rank];
    bool backwards = fibers_machine.block % 2;
    do {
        for (int i = 0; i < team.threads && !trouble; i += team.wave)
            run_wave(rank * team.threads + (backwards ? team.threads - team.wave - i : i), backwards);
    } while (!trouble && release(AT_BARRIER, rank * team.threads, team.threads));
}

const char *fibers_run(const sim_team *given) {
    team = *given, trouble = NULL;
    int count = team.blocks * team.threads;
    if (team.threads < 1 || team.threads > MOST_THREADS || team.threads % team.wave)
        return "a block must be 1024 threads or fewer, in whole waves";
    if (count > MOST_FIBERS) return "too many threads must run together";
    for (fiber *f = fibers; f < fibers + count; f++)
        f->state = FRESH, f->exchanges = f->groups = f->first_copy = f->copies = 0;
    for (int idle = 0; !trouble && count_in(DONE, 0, count) < count; idle = moved ? 0 : idle + 1) {
        if (idle > team.blocks) return "its threads wait for each other for ever";
        moved = false;
        for (int rank = team.blocks - 1; rank >= 0; rank--) run_block(rank);
        release(AT_CLUSTER_BARRIER, 0, count);
    }
    return trouble;
}

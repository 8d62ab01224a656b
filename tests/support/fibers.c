/* The schedule is as hostile as a GPU's may be: each wave runs as far as it can before the next one starts, in an order
 * that changes from block to block, and an asynchronous copy spoils its target at once but lands only when waited for.
 */
#include "support/fibers.h"

#include <string.h>
#include <ucontext.h>

enum { MOST_THREADS = 1024, STACK_BYTES = 64 << 10, MOST_COPIES = 1024 };

typedef enum { FRESH, AT_EXCHANGE, AT_BARRIER, DONE } fiber_state;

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

static fiber fibers[MOST_THREADS];
static sim_slot slots[2][MOST_THREADS]; /* a lane may fill its next slot while slower lanes still read the last */
static void *scheduler[5];
static struct {
    void (*entry)(const void *);
    const void *args;
    int wave;
    const char *trouble;
} block;

static fiber *me(void) { return &fibers[fibers_machine.thread]; }
__attribute__((noinline)) static void jump(void **to) { __builtin_longjmp(to, 1); }

__attribute__((noinline)) static void pause_as(fiber_state state) {
    me()->state = state;
    if (!__builtin_setjmp(me()->resume)) jump(scheduler);
}

static void fiber_main(void) {
    block.entry(block.args);
    pause_as(DONE);
}

static void start(fiber *f) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = f->stack, .ss_size = sizeof f->stack};
    makecontext(&context, fiber_main, 0);
    setcontext(&context);
}

__attribute__((noinline)) static void resume(int thread) {
    fibers_machine.thread = thread;
    if (__builtin_setjmp(scheduler)) return;
    if (me()->state == FRESH) start(me());
    jump(me()->resume);
}

static void block_barrier(void) { pause_as(AT_BARRIER); }
static sim_slot *my_slot(void) { return &slots[me()->exchanges % 2][fibers_machine.thread]; }

static const sim_slot *exchange(void) {
    pause_as(AT_EXCHANGE);
    return &slots[me()->exchanges++ % 2][fibers_machine.thread - fibers_machine.thread % block.wave];
}

static void copy_async(void *to, const void *from, int bytes) {
    fiber *f = me();
    if (((size_t)to | (size_t)from) % (size_t)bytes) block.trouble = "an asynchronous copy is misaligned";
    if (f->copies - f->first_copy == MOST_COPIES) block.trouble = "a thread has too many copies in flight";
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
                              .copy_wait = copy_wait};

/* Runs a wave until each of its lanes has ended or stands at the block's barrier, and counts the latter. */
static int run_wave(int first, int backwards) {
    for (;;) {
        int exchanging = 0, waiting = 0;
        for (int i = 0; i < block.wave; i++) {
            int thread = first + (backwards ? block.wave - 1 - i : i);
            if (fibers[thread].state != DONE) resume(thread);
            exchanging += fibers[thread].state == AT_EXCHANGE;
            waiting += fibers[thread].state == AT_BARRIER;
        }
        if (exchanging && exchanging < block.wave) block.trouble = "only some lanes of a wave reached an exchange";
        if (!exchanging || block.trouble) return waiting;
    }
}

const char *fibers_run_block(void (*entry)(const void *), const void *args, int threads, int wave) {
    if (threads < 1 || threads > MOST_THREADS || threads % wave)
        return "a block must be 1024 threads or fewer, in whole waves";
    block.entry = entry, block.args = args, block.wave = wave, block.trouble = NULL;
    for (fiber *f = fibers; f < fibers + threads; f++)
        f->state = FRESH, f->exchanges = f->groups = f->first_copy = f->copies = 0;
    int backwards = fibers_machine.block % 2;
    for (int waiting = 1; waiting && !block.trouble;) {
        waiting = 0;
        for (int i = 0; i < threads && !block.trouble; i += wave)
            waiting += run_wave(backwards ? threads - wave - i : i, backwards);
    }
    return block.trouble;
}

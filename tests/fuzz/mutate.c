/* fuzz_NAME RUNS FILE...: runs a target on each seed, and then on RUNS mutations of them that are always the same.
 * It stands in for libFuzzer where the compiler has none. */
#include "core/random.h"
#include "fuzz.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST = 4096 };

typedef struct {
    u8 bytes[LONGEST];
    size_t size;
} sample;

static void mutate(sample *s, rng *r) {
    size_t at = (size_t)random_between(r, 0, (i64)s->size - 1), from = (size_t)random_between(r, 0, (i64)s->size - 1);
    size_t length = (size_t)min_of(random_between(r, 1, 16), (i64)s->size - max_of((i64)at, (i64)from));
    switch (random_between(r, 0, 7)) {
    case 0: s->bytes[at] ^= 1 << random_between(r, 0, 7); break;
    case 1: s->bytes[at] = (u8)random_between(r, '0', '9'); break;
    case 2: memmove(s->bytes + at, s->bytes + from, length); break;
    case 3: s->size = random_one_in(r, 4) ? at + 1 : s->size; break;
    default: s->bytes[at] = (u8)random_bits(r);
    }
}

static sample current;

static void keep_current(int number) {
    static const char note[] = "the input is now in the file failed-input\n";
    int file = open("failed-input", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (write(file, current.bytes, current.size) < 0 || write(STDERR_FILENO, note, sizeof note - 1) < 0) _exit(1);
    raise(number);
}

/* On a copy of the exact size, so that a read past the end shows. */
static void run(const sample *s) {
    current = *s;
    u8 *exact = memcpy(malloc(s->size), s->bytes, s->size);
    LLVMFuzzerTestOneInput(exact, s->size);
    free(exact);
}

int main(int argc, char **argv) {
    if (argc < 3) return fprintf(stderr, "usage: %s RUNS FILE...\n", argv[0]), 2;
    for (const int *number = (const int[]){SIGABRT, SIGFPE, SIGSEGV, 0}; *number; number++)
        sigaction(*number, &(struct sigaction){.sa_handler = keep_current, .sa_flags = SA_RESETHAND}, NULL);
    long runs = strtol(argv[1], NULL, 10);
    for (int i = 2; i < argc; i++) {
        sample seed;
        FILE *file = fopen(argv[i], "rb");
        if (!file || !(seed.size = fread(seed.bytes, 1, LONGEST, file))) return perror(argv[i]), 2;
        fclose(file);
        run(&seed);
        rng r = {seed.size};
        for (long n = 0; n < runs / (argc - 2); n++) {
            sample changed = seed;
            for (i64 edits = random_between(&r, 1, 8); edits--;) mutate(&changed, &r);
            run(&changed);
        }
    }
    return 0;
}

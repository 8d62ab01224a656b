/* A GPU simulated on the host: the same kernel source and launch code, built by the host's C++ compiler. */
#include "device/backends.h"
#include "support/devices.h"
#include "support/fibers.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/store.h"

enum { SHARED_GUARD = 1024, MOST_SHARED = 227 << 10, LONGEST_FILE = 16 << 20 };

static const struct {
    const char *name;
    int wave;
    matrix_kind unit;
} models[] = {{"32", 32, MATRIX_MMA},           {"64", 64, MATRIX_MFMA},    {"gfx11", 32, MATRIX_WMMA_GFX11},
              {"gfx12", 32, MATRIX_WMMA_GFX12}, {"fma32", 32, MATRIX_NONE}, {"fma64", 64, MATRIX_NONE}};

int simulator_index(const char *model) {
    for (int i = 0; i < COUNT(models); i++)
        if (!strcmp(models[i].name, model)) return i;
    return -1;
}

/* There are few units, so that small problems are split as large ones would be. */
static kiln_status simulator_open(kiln_device *device, int index) {
    if (index < 0) return bad_argument("the simulated GPUs are sim:32, 64, gfx11, gfx12, fma32 and fma64");
    bool nvidia = models[index].unit == MATRIX_MMA;
    text *prelude = device->state = calloc(1, sizeof *prelude);
    if (!prelude) return out_of_memory("a device");
    if (!store_read(TESTS_DIR, "support", "simulator.cuh", LONGEST_FILE, prelude))
        return failure(KILN_NO_DEVICE, "cannot read the simulator's prelude in " TESTS_DIR);
    device->kind = DEVICE_GPU;
    snprintf(device->name, sizeof device->name, "sim:%s", models[index].name);
    snprintf(device->model, sizeof device->model, "simulated GPU");
    snprintf(device->isa, sizeof device->isa, "sim%s", models[index].name);
    snprintf(device->compiler, sizeof device->compiler, "c++");
    device->units = SIM_MOST_TOGETHER;
    device->gpu.cluster = nvidia ? 4 : 0;
    device->gpu.cooperative = nvidia;
    device->gpu.wave = models[index].wave;
    device->gpu.matrix_unit = models[index].unit;
    device->gpu.shared_bytes = nvidia ? MOST_SHARED : 64 << 10;
    device->gpu.matrix_flops = 4e11, device->gpu.vector_flops = 5e10, device->gpu.memory_rate = 2e9;
    device->gpu.can_compile = true;
    device->gpu.prelude = prelude->chars;
    return KILN_OK;
}

static void simulator_close(kiln_device *device) {
    if (device->state) text_free(device->state);
    free(device->state);
}

/* A nameless file with these contents, or -1. */
static int memory_file(const char *contents, size_t length, char path[64]) {
    int file = memfd_create("kernel", MFD_CLOEXEC);
    snprintf(path, 64, "/proc/%d/fd/%d", getpid(), file);
    if (file < 0 || write(file, contents, length) == (ssize_t)length) return file;
    close(file);
    return -1;
}

static kiln_status simulator_compile(kiln_device *device, const char *source, text *binary) {
    (void)device;
    char in[64], out[64];
    int files[2] = {memory_file(source, strlen(source), in), memory_file("", 0, out)};
    /* A misaligned access, which would fault on a GPU, traps. */
    char *command[] = {"c++",
                       "-xc++",
                       in,
                       "-o",
                       out,
                       "-std=c++17",
                       "-O1",
                       "-pipe",
                       "-shared",
                       "-fPIC",
                       "-nostdlib",
                       "-w",
                       "-fno-exceptions",
                       "-fno-strict-aliasing",
                       "-fsanitize=alignment",
                       "-fsanitize-undefined-trap-on-error",
                       "-I",
                       TESTS_DIR,
                       "-I",
                       (TESTS_DIR "/../src"),
                       "-I",
                       (TESTS_DIR "/../include"),
                       "-lm",
                       NULL};
    pid_t child;
    int result = -1;
    if (files[0] >= 0 && files[1] >= 0 && !posix_spawnp(&child, command[0], NULL, NULL, command, environ))
        waitpid(child, &result, 0);
    bool built = !result && store_read("/", "", out, LONGEST_FILE, binary);
    close(files[0]), close(files[1]);
    return built ? KILN_OK
                 : failure(KILN_COMPILE_FAILED, "c++ did not build a simulated kernel; its messages are above");
}

static kiln_status simulator_load(kiln_device *device, const text *binary, kernel *k) {
    (void)device;
    char path[] = "/tmp/kiln-simulated-XXXXXX"; /* the loader tells libraries apart by name */
    int file = mkstemp(path);
    bool written = file >= 0 && write(file, binary->chars, binary->length) == (ssize_t)binary->length;
    close(file);
    k->module = written ? dlopen(path, RTLD_NOW) : NULL;
    unlink(path);
    k->function = k->module ? dlsym(k->module, k->entry) : NULL;
    if (!k->function) return failure(KILN_DEVICE_FAILED, "cannot load %s: %s", k->entry, written ? dlerror() : path);
    *(sim_machine **)dlsym(k->module, "sim") = &fibers_machine;
    return KILN_OK;
}

static void simulator_unload(kiln_device *device, kernel *k) {
    (void)device;
    dlclose(k->module);
}

/* Each block finds NaN in its shared memory and in a guard zone at either end. */
static const char *run_team(sim_team *team, size_t shared_bytes) {
    static _Alignas(1024) char memory[SIM_MOST_TOGETHER][SHARED_GUARD + MOST_SHARED + SHARED_GUARD];
    static char poison[SHARED_GUARD];
    memset(poison, 0xff, sizeof poison);
    for (int i = 0; i < team->blocks; i++) {
        memset(memory[i], 0xff, shared_bytes + 2 * sizeof poison);
        team->shared[i] = memory[i] + SHARED_GUARD;
    }
    const char *trouble = fibers_run(team);
    for (int i = 0; i < team->blocks && !trouble; i++)
        if (memcmp(memory[i], poison, sizeof poison) != 0 ||
            memcmp(team->shared[i] + shared_bytes, poison, sizeof poison) != 0)
            trouble = "it wrote outside its shared memory";
    return trouble;
}

/* Blocks run last to first. */
static const char *run_blocks(const kernel *k, launch_shape shape, const void *args) {
    int together = shape.cooperative ? (int)shape.blocks : (int)max_of(shape.cluster, 1);
    if (shape.shared_bytes > k->device->gpu.shared_bytes) return "it asks for more shared memory than there is";
    if (together > SIM_MOST_TOGETHER || shape.blocks % together) return "its blocks cannot run together as it asks";
    sim_team team = {(void (*)(const void *))k->function, args, 0, together, shape.threads, k->device->gpu.wave};
    fibers_machine.blocks = (int)shape.blocks;
    const char *trouble = NULL;
    for (team.first_block = (int)shape.blocks - together; team.first_block >= 0 && !trouble;
         team.first_block -= together)
        trouble = run_team(&team, (size_t)shape.shared_bytes);
    return trouble;
}

static kiln_status simulator_launch(const kernel *k, launch_shape shape, const void *args, void *stream) {
    (void)stream;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    const char *trouble = run_blocks(k, shape, args);
    pthread_mutex_unlock(&lock);
    return trouble ? failure(KILN_DEVICE_FAILED, "%s: %s", k->entry, trouble) : KILN_OK;
}

backend simulator_backend(void) {
    backend b = cpu_backend;
    b.name = "sim", b.open = simulator_open, b.close = simulator_close, b.compile = simulator_compile;
    b.load = simulator_load, b.unload = simulator_unload, b.launch = simulator_launch;
    return b;
}

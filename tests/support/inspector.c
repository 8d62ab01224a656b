#include "support/inspector.h"

#include "support/devices.h"
#include "support/hollow.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_THREADS = 1024, MOST_ARGS_BYTES = 4096 };

/* A kernel's module. */
typedef struct {
    int file; /* nameless, with the binary */
    long scratch_bytes, static_shared_bytes, registers, args_bytes;
} facts;

int inspector_allowed_scratch;
static const char *wanted_instruction;
static bool instruction_seen;

/* What a tool prints about the kernel. */
static kiln_status ask(const char *tool, const facts *f, text *said) {
    char command[256], chunk[4096];
    snprintf(command, sizeof command, "%s /proc/%d/fd/%d 2>&1", tool, getpid(), f->file);
    FILE *pipe = popen(command, "r"); /* NOLINT(cert-env33-c) */
    for (size_t length; pipe && (length = fread(chunk, 1, sizeof chunk, pipe));) text_append(said, chunk, length);
    if (pipe && !pclose(pipe) && said->length) return KILN_OK;
    set_last_error("%s failed: %.200s", tool, said->chars ? said->chars : "");
    text_free(said);
    return KILN_DEVICE_FAILED;
}

/* -1 if the label is not there. */
static long number_after(const text *said, const char *label) {
    const char *at = said->chars ? strstr(said->chars, label) : NULL;
    return at ? strtol(at + strlen(label), NULL, 10) : -1;
}

static kiln_status read_facts(const kiln_device *device, facts *f) {
    bool nvidia = device->gpu.capability;
    text said = {0};
    TRY(ask(nvidia ? "cuobjdump --dump-resource-usage" : "llvm-readelf-19 --notes", f, &said));
    f->scratch_bytes = number_after(&said, nvidia ? "STACK:" : ".private_segment_fixed_size:");
    f->registers = number_after(&said, nvidia ? "REG:" : ".vgpr_count:");
    /* NVIDIA counts in what its driver reserves, which a device's shared_bytes leaves out. */
    f->static_shared_bytes = nvidia ? 0 : number_after(&said, ".group_segment_fixed_size:");
    f->args_bytes = nvidia ? 0 : number_after(&said, ".kernarg_segment_size:");
    text_free(&said);
    return KILN_OK;
}

static void unload(kiln_device *device, kernel *k) {
    (void)device;
    if (k->module) close(((facts *)k->module)->file);
    free(k->module);
    k->module = NULL;
}

static kiln_status load(kiln_device *device, const text *binary, kernel *k) {
    facts *f = k->module = calloc(1, sizeof *f);
    if (!f) return out_of_memory("a kernel");
    f->file = memfd_create("kernel", MFD_CLOEXEC);
    bool written = write(f->file, binary->chars, binary->length) == (ssize_t)binary->length;
    kiln_status status = written ? read_facts(device, f) : out_of_memory("a kernel's file");
    if (status) unload(device, k);
    else log_line("%s has %ld registers and %ld bytes of scratch", k->entry, f->registers, f->scratch_bytes);
    return status;
}

static kiln_status look_for_instruction(const kernel *k) {
    text said = {0};
    TRY(ask(k->device->gpu.capability ? "cuobjdump --dump-sass" : "llvm-objdump-19 --disassemble", k->module, &said));
    instruction_seen = number_after(&said, wanted_instruction) != -1;
    text_free(&said);
    return KILN_OK;
}

static kiln_status launch(const kernel *k, launch_shape shape, const void *args, void *stream) {
    (void)args, (void)stream;
    const kiln_device *d = k->device;
    const facts *f = k->module ? k->module : &(facts){0};
    if (shape.threads > MOST_THREADS || shape.threads % d->gpu.wave)
        return failure(KILN_DEVICE_FAILED, "%s has %d threads in a block", k->entry, shape.threads);
    if (shape.shared_bytes + f->static_shared_bytes > d->gpu.shared_bytes)
        return failure(KILN_DEVICE_FAILED, "%s wants %ld bytes of shared memory, and there are %d", k->entry,
                       shape.shared_bytes + f->static_shared_bytes, d->gpu.shared_bytes);
    if (shape.cluster > max_of(d->gpu.cluster, 1) || (shape.cooperative && !d->gpu.cooperative))
        return failure(KILN_DEVICE_FAILED, "%s wants blocks to run together as they cannot", k->entry);
    if (f->args_bytes > MOST_ARGS_BYTES)
        return failure(KILN_DEVICE_FAILED, "%s has %ld bytes of arguments", k->entry, f->args_bytes);
    if (f->scratch_bytes < 0 || f->scratch_bytes > inspector_allowed_scratch)
        return failure(KILN_DEVICE_FAILED, "%s keeps %ld bytes in scratch memory, beside %ld registers", k->entry,
                       f->scratch_bytes, f->registers);
    return wanted_instruction && !instruction_seen && k->module ? look_for_instruction(k) : KILN_OK;
}

static kiln_status load_nothing(kiln_device *device, const text *binary, kernel *k) {
    (void)device, (void)binary, (void)k;
    return KILN_OK;
}

/* Memory that is never touched costs nothing, so problems may be of any size. */
static kiln_status copy_nothing(kiln_device *device, void *to, const void *from, size_t bytes, void *stream) {
    (void)device, (void)to, (void)from, (void)bytes, (void)stream;
    return KILN_OK;
}

kiln_status inspector_open(const char *name, bool compiles, kiln_device **device) {
    static backend backends[2];
    backend *inspector = &backends[compiles];
    TRY(test_device_open(name, device));
    if (compiles) *inspector = *(*device)->backend, inspector->load = load, (*device)->backend = inspector;
    else hollow_out(*device, inspector), inspector->load = load_nothing;
    inspector->launch = launch, inspector->copy = copy_nothing, inspector->unload = unload;
    return KILN_OK;
}

kiln_status inspector_check(const trial *t, const candidate *c, const char *instruction) {
    kiln_plan *plan;
    TRY(plan_build(t->problem, c, &plan));
    wanted_instruction = instruction, instruction_seen = false;
    kiln_status status = trial_run(t, plan);
    kiln_plan_destroy(plan);
    if (status || !instruction || instruction_seen) return status;
    return failure(KILN_DEVICE_FAILED, "none of its kernels holds %s", instruction);
}

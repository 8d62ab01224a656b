/* Saved solutions. One that loads can be saved and loaded again, and runs or is refused. */
#include "buffers.h"
#include "fuzz.h"

#include <kiln/kiln.h>
#include <miopen/miopen.h>
#include <string.h>

/* A fuzzer would never get past the length and the checksum by itself. */
static void seal(uint8_t *data, uint32_t size) {
    memcpy(data + 12, &size, sizeof size);
    uint32_t crc = UINT32_MAX;
    for (uint32_t bit = 0; bit < 8 * (size - 4); bit++)
        crc = crc >> 1 ^ ((crc ^ (uint32_t)data[bit / 8] >> bit % 8) & 1 ? 0xedb88320 : 0);
    crc = ~crc;
    memcpy(data + size - 4, &crc, sizeof crc);
}

static char *saved(miopenSolution_t solution, size_t *size) {
    expect(!miopenGetSolutionSize(solution, size));
    char *data = malloc(*size);
    expect(!miopenSaveSolution(solution, data));
    return data;
}

static void run(miopenSolution_t solution) {
    static const miopenTensorArgumentId_t ids[] = {
        miopenTensorConvolutionX, miopenTensorConvolutionW, miopenTensorConvolutionY, miopenTensorMhaQ,
        miopenTensorMhaK,         miopenTensorMhaV,         miopenTensorMhaO,         miopenTensorMhaM,
        miopenTensorMhaZInv,      miopenTensorMhaDO,        miopenTensorMhaDQ,        miopenTensorMhaDK,
        miopenTensorMhaDV};
    enum { IDS = sizeof ids / sizeof *ids, MOST_WORKSPACE = 1 << 24 };
    static miopenHandle_t handle;
    if (!handle) expect(!kiln_device_select("cpu") && !miopenCreate(&handle));
    miopenTensorArgument_t arguments[IDS];
    for (int i = 0; i < IDS; i++) arguments[i] = (miopenTensorArgument_t){ids[i], NULL, buffer_at(i)};
    size_t bytes;
    expect(!miopenGetSolutionWorkspaceSize(solution, &bytes));
    expect(!miopenGetSolutionTime(solution, &(float){0}) && !miopenGetSolutionSolverId(solution, &(uint64_t){0}));
    if (bytes > MOST_WORKSPACE) bytes = 0;
    void *workspace = malloc(bytes + 1);
    miopenRunSolution(handle, solution, IDS, arguments, workspace, bytes);
    free(workspace);
}

static void load(const void *data, size_t size) {
    miopenSolution_t solution, again;
    if (miopenLoadSolution(&solution, data, size)) return;
    size_t first_size, second_size;
    char *first = saved(solution, &first_size);
    expect(!miopenLoadSolution(&again, first, first_size));
    char *second = saved(again, &second_size);
    expect(first_size == second_size && !memcmp(first, second, first_size));
    free(first), free(second);
    run(solution);
    expect(!miopenDestroySolution(solution) && !miopenDestroySolution(again));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    load(data, size);
    if (size < 20) return 0;
    uint8_t *sealed = memcpy(malloc(size), data, size);
    seal(sealed, (uint32_t)size);
    load(sealed, size);
    free(sealed);
    return 0;
}

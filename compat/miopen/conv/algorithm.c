/* The numbers by which MIOpen's callers know kiln's solvers. Both follow from the solver's name, so they never change,
 * and a new solver needs no entry here.
 *
 * A solution id has 31 bits, because PyTorch keeps it in an enum: a mark, 20 bits of the name's hash, the algorithm. */
#include "conv/conv.h"

#include <inttypes.h>
#include <string.h>

enum { ID_MARK = 0x80, MARK_SHIFT = 23, HASH_SHIFT = 3, HASH_MASK = (1 << 20) - 1, ALGORITHM_MASK = 7 };

static bool solver_is(const kiln_choice *choice, const char *word) {
    return memmem(choice->text, choice_solver_length(choice), word, strlen(word));
}

/* Implicit GEMM is reported as GEMM: programs older than that value, such as DeepBench, fail on it. */
uint64_t conv_algorithm(const kiln_choice *choice) {
    if (solver_is(choice, "winograd")) return miopenConvolutionAlgoWinograd;
    return solver_is(choice, "gemm") ? miopenConvolutionAlgoGEMM : miopenConvolutionAlgoDirect;
}

uint64_t conv_solution_id(const kiln_choice *choice) {
    return (uint64_t)ID_MARK << MARK_SHIFT | (choice_solver_hash(choice) & HASH_MASK) << HASH_SHIFT |
           conv_algorithm(choice);
}

bool conv_id_was_released(uint64_t id) {
    static const kiln_choice released[] = {
        {"conv.cpu_data"}, {"conv.cpu_weights"}, {"conv.cpu_depthwise"}, {"conv.igemm"}, {"conv.depthwise"}};
    for (int i = 0; i < COUNT(released); i++)
        if (conv_solution_id(&released[i]) == id) return true;
    return false;
}

bool conv_is_solution_id(uint64_t number) {
    return number >> MARK_SHIFT == ID_MARK && (number & ALGORITHM_MASK) <= miopenConvolutionAlgoWinograd;
}

miopenStatus_t miopenGetSolverIdConvAlgorithm(uint64_t solverId, miopenConvAlgorithm_t *result) {
    REQUIRE(result);
    if (!conv_is_solution_id(solverId))
        return failure(miopenStatusInvalidValue, "%" PRIu64 " is not the id of a convolution solver", solverId);
    *result = (miopenConvAlgorithm_t)(solverId & ALGORITHM_MASK);
    return miopenStatusSuccess;
}

/* With the command's sources, this makes a `kiln` whose solvers are wrong or idle, to see how it reports them. */
#include "support/mock.h"

const family *const families[] = {&conv_family, NULL};
const solver *const solvers[] = {&mock_faulty, &mock_picky_cpu, NULL};

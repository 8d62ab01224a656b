/* Compiled as C and as C++: the header's types, values and layouts are those of abi.def. */
#include <miopen/miopen.h>

#include "../abi/entries.h"
#include <string.h>

#include "abi.def"

/* That this links and runs shows that the names are C's, and that libMIOpen finds libkiln by itself. */
int main(void) { return strcmp(miopenGetErrorString(miopenStatusBadParm), "miopenStatusBadParm") != 0; }

/* Compiled as C and as C++: the header's types, values and layouts are those of abi.def. */
#include <miopen/miopen.h>

#include <assert.h>
#include <string.h>

#ifdef __cplusplus
#include <type_traits>
#define SAME(a, b) std::is_same<a, b>::value
#else
#define SAME(a, b) __builtin_types_compatible_p(a, b)
#endif

#define FUNCTION(name, type) static_assert((SAME(__typeof__(name), type)), #name);
#define TYPE(name, type) static_assert((SAME(name, type)), #name);
#define ENUM(name) static_assert(sizeof(name) == 4, #name);
#define VALUE(name, value) static_assert((name) == (value), #name);
#define FIELD(name, field, type, offset)                                                                               \
    static_assert((SAME(__typeof__(((name *)0)->field), type)) && offsetof(name, field) == (offset), #field);
#include "abi.def"

/* That this links and runs shows that the names are C's, and that libMIOpen finds libkiln by itself. */
int main(void) { return strcmp(miopenGetErrorString(miopenStatusBadParm), "miopenStatusBadParm") != 0; }

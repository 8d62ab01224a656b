/* What the entries of a baseline mean, in C and in C++. A header that breaks one does not compile. */
#pragma once

#include <assert.h>
#include <stddef.h>

#ifdef __cplusplus
#include <type_traits>
#define SAME(a, b) std::is_same<a, b>::value
#else
#define SAME(a, b) __builtin_types_compatible_p(a, b)
#endif

#define FUNCTION(name, type) static_assert((SAME(__typeof__(name), type)), #name);
#define TYPE(name, type) static_assert((SAME(name, type)), #name);
#define SIZE(name, bytes) static_assert(sizeof(name) == (bytes), #name);
#define GROWS(name, bytes) static_assert(sizeof(name) >= (bytes), #name);
#define ENUM(name) SIZE(name, 4)
#define VALUE(name, value) static_assert((name) == (value), #name);
#define FIELD(name, field, type, offset)                                                                               \
    static_assert((SAME(__typeof__(((name *)0)->field), type)) && offsetof(name, field) == (offset), #field);

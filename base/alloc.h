/* alloc.h: allocation that ends the program instead of failing. A size that input decides is checked first. */
#pragma once

#include <stdlib.h>

#include "base/macro.h"

#define ALLOCATOR __attribute__((returns_nonnull, warn_unused_result))

/* Says so and aborts, unless a library that may not do that defines its own. */
__attribute__((noreturn)) void alloc_failed(void);

ALLOCATOR void *xmalloc(size_t bytes);
ALLOCATOR void *xcalloc(size_t n, size_t size);
ALLOCATOR void *xreallocarray(void *old, size_t n, size_t size);
ALLOCATOR void *xmemdup(const void *data, size_t bytes);
ALLOCATOR char *xstrdup(const char *text);
ALLOCATOR char *xasprintf(const char *format, ...) PRINTF_LIKE(1, 2);
/* Returns `array` with room for `wanted` elements, at least doubling *capacity when it has to grow. */
ALLOCATOR void *xgrow(void *array, size_t *capacity, size_t wanted, size_t size);

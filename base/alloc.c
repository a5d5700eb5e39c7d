#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((weak)) void alloc_failed(void)
{
    fputs("out of memory\n", stderr);
    abort();
}

static void *checked(void *memory)
{
    if (!memory)
        alloc_failed();
    return memory;
}

void *xmalloc(size_t bytes)
{
    return checked(malloc(MAX(bytes, 1)));
}

void *xcalloc(size_t n, size_t size)
{
    return checked(calloc(MAX(n, 1), size));
}

void *xreallocarray(void *old, size_t n, size_t size)
{
    return checked(reallocarray(old, MAX(n, 1), size));
}

void *xmemdup(const void *data, size_t bytes)
{
    void *copy = xmalloc(bytes);

    return bytes ? memcpy(copy, data, bytes) : copy;
}

char *xstrdup(const char *text)
{
    return checked(strdup(text));
}

char *xasprintf(const char *format, ...)
{
    char *text;
    va_list args;

    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return checked(length < 0 ? NULL : text);
}

void *xgrow(void *array, size_t *capacity, size_t wanted, size_t size)
{
    if (array && wanted <= *capacity)
        return array;
    *capacity = MAX(wanted, MAX(2 * *capacity, 8));
    return xreallocarray(array, *capacity, size);
}

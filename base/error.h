/* error.h: an error lives on the caller's stack. Callees describe, callers add context, and the outermost logs or
 * replies, once. A message that is too long loses its middle, so that a long path leaves room for the cause. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#include "base/macro.h"

enum error_code {
    ERR_NONE,
    ERR_INVALID,
    ERR_UNAUTHORIZED,
    ERR_TOO_LARGE,
    ERR_CONTEXT_OVERFLOW,
    ERR_NOT_FOUND,
    ERR_BUSY,        /* worth trying again */
    ERR_UNAVAILABLE, /* the daemon is absent or stopping; worth trying again */
    ERR_INTERNAL,
};

struct error {
    enum error_code code;
    char msg[1024];
};

void error_format(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3, 4);
void error_format_list(struct error *err, enum error_code code, const char *format, va_list args) PRINTF_LIKE(3, 0);
void error_format_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_format_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* Each is false, so that a function can end in `return error_set(...)`. They are macros so that compilers see it. */
#define error_set(...) (error_format(__VA_ARGS__), error_failed())
/* "what: strerror(errno)"; ERR_NOT_FOUND for ENOENT and ERR_INTERNAL otherwise. */
#define error_errno(...) (error_format_errno(__VA_ARGS__), error_failed())
/* "context: the message so far" */
#define error_prefix(...) (error_format_prefix(__VA_ARGS__), error_failed())

static inline bool error_failed(void)
{
    return false;
}

#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/utf8.h"

#define ELLIPSIS "..."

/* `whole` is longer than a message, and is cut between characters. */
static void keep_both_ends(struct error *err, const char *whole, size_t len)
{
    size_t head = (sizeof err->msg - sizeof ELLIPSIS) / 2, tail = len - head;

    for (int i = 0; i < 3; i++) {
        head -= utf8_continues(whole[head]);
        tail += utf8_continues(whole[tail]);
    }
    snprintf(err->msg, sizeof err->msg, "%.*s" ELLIPSIS "%s", (int)head, whole, whole + tail);
}

/* Only a message that is too long takes memory, since an error may be about the lack of it. */
void error_format_list(struct error *err, enum error_code code, const char *format, va_list args)
{
    char *whole;
    va_list again;

    va_copy(again, args);
    int len = vsnprintf(err->msg, sizeof err->msg, format, args);
    if (len >= (int)sizeof err->msg && vasprintf(&whole, format, again) == len) {
        keep_both_ends(err, whole, (size_t)len);
        free(whole);
    }
    va_end(again);
    err->code = code;
}

void error_format(struct error *err, enum error_code code, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    error_format_list(err, code, format, args);
    va_end(args);
}

PRINTF_LIKE(2, 0) static void write_with_cause(struct error *err, const char *format, va_list args, const char *cause)
{
    struct error context;

    error_format_list(&context, ERR_NONE, format, args);
    error_format(err, err->code, "%s: %s", context.msg, cause);
}

void error_format_errno(struct error *err, const char *format, ...)
{
    int number = errno;
    char text[128];
    va_list args;

    err->code = number == ENOENT ? ERR_NOT_FOUND : ERR_INTERNAL;
    va_start(args, format);
    write_with_cause(err, format, args, strerror_r(number, text, sizeof text));
    va_end(args);
}

void error_format_prefix(struct error *err, const char *format, ...)
{
    struct error cause = *err;
    va_list args;

    va_start(args, format);
    write_with_cause(err, format, args, cause.msg);
    va_end(args);
}

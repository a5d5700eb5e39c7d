#include "base/str.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

struct str str_of(const char *text)
{
    return (struct str){ text, text ? strlen(text) : 0 };
}

struct str str_or(struct str s, const char *otherwise)
{
    return s.data ? s : str_of(otherwise);
}

bool str_equal(struct str a, struct str b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

int str_compare(struct str a, struct str b)
{
    int order = memcmp(a.data, b.data, MIN(a.len, b.len));

    return order ? order : (a.len > b.len) - (a.len < b.len);
}

bool str_is(struct str s, const char *text)
{
    return str_equal(s, str_of(text));
}

bool str_contains(struct str s, const char *text)
{
    return s.data && memmem(s.data, s.len, text, strlen(text));
}

/* Makes the buffer `len` bytes longer and returns where they go. */
static char *extend(struct buf *buf, size_t len)
{
    buf->data = xgrow(buf->data, &buf->capacity, buf->len + len + 1, 1);
    buf->len += len;
    buf->data[buf->len] = '\0';
    return buf->data + buf->len - len;
}

void buf_add(struct buf *buf, const void *data, size_t len)
{
    char *end = extend(buf, len);

    if (len)
        memcpy(end, data, len);
}

void buf_add_str(struct buf *buf, struct str s)
{
    buf_add(buf, s.data, s.len);
}

void buf_puts(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    size_t len = (size_t)vsnprintf(NULL, 0, format, args);
    va_end(args);
    va_start(args, format);
    vsnprintf(extend(buf, len), len + 1, format, args);
    va_end(args);
}

void buf_truncate(struct buf *buf, size_t len)
{
    assert(len <= buf->len);
    buf->len = len;
    if (buf->data)
        buf->data[len] = '\0';
}

void buf_drop_front(struct buf *buf, size_t len)
{
    assert(len <= buf->len);
    if (len)
        memmove(buf->data, buf->data + len, buf->len - len);
    buf_truncate(buf, buf->len - len);
}

struct str buf_str(const struct buf *buf)
{
    return (struct str){ buf->data ? buf->data : "", buf->len };
}

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){ 0 };
}

struct size_text size_text(uint64_t bytes)
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
    struct size_text size;
    double value = (double)bytes;
    int unit = 0;

    for (; value >= 1024; unit++)
        value /= 1024;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit ? 1 : 0, value, units[unit]);
    return size;
}

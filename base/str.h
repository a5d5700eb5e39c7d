/* str.h: borrowed and growing byte strings. Both may hold NUL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/macro.h"

/* Borrowed bytes. `data` is NULL for an absent string, which is not the same as an empty one. */
struct str {
    const char *data;
    size_t len;
};

#define STR(literal) ((struct str){ "" literal, sizeof(literal) - 1 })
#define STR_ARG(s) (int)(s).len, (s).data ? (s).data : "" /* for "%.*s" */

struct str str_of(const char *text);                    /* NULL gives the absent string */
struct str str_or(struct str s, const char *otherwise); /* `s`, unless it is absent */
bool str_equal(struct str a, struct str b);
int str_compare(struct str a, struct str b); /* by bytes; neither is absent */
bool str_is(struct str s, const char *text);
bool str_contains(struct str s, const char *text);

/* Owned bytes, followed by a NUL once anything was added. Start from { 0 }. */
struct buf {
    char *data;
    size_t len, capacity;
};

void buf_add(struct buf *buf, const void *data, size_t len);
void buf_add_str(struct buf *buf, struct str s);
void buf_puts(struct buf *buf, const char *text);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2, 3);
void buf_truncate(struct buf *buf, size_t len);
void buf_drop_front(struct buf *buf, size_t len);
struct str buf_str(const struct buf *buf); /* never absent */
void buf_free(struct buf *buf);            /* leaves it empty and usable */

/* "1.5 GiB", for messages: printf("%s", size_text(n).text). */
struct size_text {
    char text[16];
};
struct size_text size_text(uint64_t bytes);

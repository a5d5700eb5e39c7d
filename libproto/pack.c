#include "libproto/pack.h"

#include <assert.h>
#include <endian.h>
#include <string.h>

#include "base/utf8.h"
#include "libproto/code.h"
#include "libproto/frame.h"

/* The forms with a 32-bit count, which can be filled in afterwards without moving anything. */
enum { TAG_ARRAY32 = 0xdd, TAG_MAP32 = 0xdf };

static int append(void *bytes, const char *data, size_t len)
{
    buf_add(bytes, data, len);
    return 0;
}

#define PACKER(p) (&(msgpack_packer){ &(p)->bytes, append })

static void write_str(struct pack *p, struct str s)
{
    msgpack_pack_str(PACKER(p), s.len);
    buf_add_str(&p->bytes, s);
}

static void begin_value(struct pack *p, const char *key)
{
    if (p->depth)
        p->open[p->depth - 1].count++;
    if (key)
        write_str(p, str_of(key));
}

static void open_container(struct pack *p, const char *key, uint8_t tag)
{
    const uint8_t header[5] = { tag };

    assert(p->depth < (int)COUNT(p->open));
    begin_value(p, key);
    p->open[p->depth++] = (struct pack_container){ .count_at = p->bytes.len + 1 };
    buf_add(&p->bytes, header, sizeof header);
}

void pack_map(struct pack *p, const char *key)
{
    open_container(p, key, TAG_MAP32);
}

void pack_array(struct pack *p, const char *key)
{
    open_container(p, key, TAG_ARRAY32);
}

void pack_close(struct pack *p)
{
    assert(p->depth > 0);
    const struct pack_container *container = &p->open[--p->depth];
    uint32_t count = htobe32(container->count);

    memcpy(p->bytes.data + container->count_at, &count, sizeof count);
}

struct str pack_finish(struct pack *p)
{
    while (p->depth)
        pack_close(p);
    return buf_str(&p->bytes);
}

void pack_free(struct pack *p)
{
    buf_free(&p->bytes);
    p->depth = 0;
}

void pack_nil(struct pack *p, const char *key)
{
    begin_value(p, key);
    msgpack_pack_nil(PACKER(p));
}

void pack_bool(struct pack *p, const char *key, bool value)
{
    begin_value(p, key);
    (value ? msgpack_pack_true : msgpack_pack_false)(PACKER(p));
}

void pack_int(struct pack *p, const char *key, int64_t value)
{
    begin_value(p, key);
    msgpack_pack_int64(PACKER(p), value);
}

void pack_float(struct pack *p, const char *key, double value)
{
    begin_value(p, key);
    msgpack_pack_double(PACKER(p), value);
}

void pack_str(struct pack *p, const char *key, struct str value)
{
    begin_value(p, key);
    if (value.data)
        write_str(p, value);
    else
        msgpack_pack_nil(PACKER(p));
}

void pack_text(struct pack *p, const char *key, const char *text)
{
    struct buf valid = { 0 };

    if (text)
        utf8_repair(&valid, str_of(text), true);
    pack_str(p, key, text ? buf_str(&valid) : str_of(NULL));
    buf_free(&valid);
}

void pack_ints(struct pack *p, const char *key, const int32_t values[], size_t n)
{
    begin_value(p, key);
    msgpack_pack_array(PACKER(p), n);
    for (size_t i = 0; i < n; i++)
        msgpack_pack_int32(PACKER(p), values[i]);
}

void pack_floats(struct pack *p, const char *key, const float values[], size_t n)
{
    begin_value(p, key);
    msgpack_pack_array(PACKER(p), n);
    for (size_t i = 0; i < n; i++)
        msgpack_pack_float(PACKER(p), values[i]);
}

void pack_counts(struct pack *p, const char *key, const struct pack_count counts[])
{
    pack_map(p, key);
    for (; counts->key; counts++)
        pack_int(p, counts->key, (int64_t)counts->value);
    pack_close(p);
}

void pack_object(struct pack *p, const char *key, const msgpack_object *value)
{
    begin_value(p, key);
    msgpack_pack_object(PACKER(p), *value);
}

void pack_packed(struct pack *p, struct str values, size_t n)
{
    assert(p->depth > 0);
    p->open[p->depth - 1].count += (uint32_t)n;
    buf_add_str(&p->bytes, values);
}

void pack_bin_header(struct pack *p, const char *key, size_t len)
{
    begin_value(p, key);
    msgpack_pack_bin(PACKER(p), len);
}

static void begin_message(struct pack *p, enum frame_type type)
{
    assert(p->depth == 0);
    msgpack_pack_array(PACKER(p), type == FRAME_NOTIFICATION ? 3 : 4);
    pack_int(p, NULL, type);
}

void pack_request(struct pack *p, uint32_t id, const char *method)
{
    begin_message(p, FRAME_REQUEST);
    pack_int(p, NULL, id);
    pack_text(p, NULL, method);
    pack_array(p, NULL);
    pack_map(p, NULL);
}

void pack_notification(struct pack *p, const char *method)
{
    begin_message(p, FRAME_NOTIFICATION);
    pack_text(p, NULL, method);
    pack_array(p, NULL);
}

void pack_response(struct pack *p, uint32_t id)
{
    begin_message(p, FRAME_RESPONSE);
    pack_int(p, NULL, id);
    pack_nil(p, NULL);
    pack_map(p, NULL);
}

void pack_failure(struct pack *p, uint32_t id, const struct error *err)
{
    struct buf text = { 0 };

    buf_printf(&text, "%s: %s", code_name(err->code), err->msg);
    begin_message(p, FRAME_RESPONSE);
    pack_int(p, NULL, id);
    pack_array(p, NULL);
    pack_int(p, NULL, code_blames_request(err->code));
    pack_text(p, NULL, text.data);
    pack_close(p);
    pack_nil(p, NULL);
    buf_free(&text);
}

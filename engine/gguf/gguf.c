#include "engine/gguf/gguf.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/map.h"
#include "engine/gguf/header.h"

#define MAX_SHARDS 1024
#define SHARD_SUFFIX "-%05d-of-%05d.gguf"
#define SHARD_SUFFIX_BYTES 20

struct open_file {
    struct gguf file;
    struct arena arena;
    struct header first;
    struct map tensors; /* by name */
    size_t tensor_capacity, max_entries;
};

static bool map_shard(struct gguf_shard *shard, struct error *err)
{
    int fd = open(shard->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat st;
    bool ok = (fd >= 0 && fstat(fd, &st) == 0) || error_errno(err, "cannot open it");

    if (ok && (!S_ISREG(st.st_mode) || st.st_size == 0))
        ok = error_set(err, ERR_INVALID, "not a GGUF file: it is %s",
                       S_ISREG(st.st_mode)   ? "empty"
                       : S_ISDIR(st.st_mode) ? "a directory"
                                             : "no regular file");
    if (ok) {
        void *data = mmap(NULL, (size_t)st.st_size, PROT_READ, MAP_SHARED, fd, 0);

        ok = data != MAP_FAILED || error_errno(err, "cannot map it");
        shard->data = ok ? data : NULL;
        shard->bytes = (uint64_t)st.st_size;
        flock(fd, LOCK_SH | LOCK_NB); /* lasts as long as the mapping, and keeps `dsctl models remove` away */
    }
    if (fd >= 0)
        close(fd);
    return ok;
}

static int64_t split_key(const struct header *header, const char *key, int64_t absent)
{
    gguf_int(header_value(header, key), 0, &absent);
    return absent;
}

static bool read_shard(struct open_file *f, size_t i, struct header *header, struct error *err)
{
    struct gguf_shard *shard = &f->file.shards[i];

    if (!map_shard(shard, err) ||
        !header_parse(header, (struct str){ shard->data, shard->bytes }, f->max_entries, &f->arena, err))
        return false;
    shard->header_bytes = header->bytes;

    int64_t number = split_key(header, "split.no", 0), count = MAX(split_key(header, "split.count", 1), 1);
    if (number != (int64_t)i || count != (int64_t)f->file.n_shards)
        return error_set(err, ERR_INVALID,
                         "its header says shard %" PRIu64 " of %" PRId64
                         " and its name says %zu of %zu; shards must be "
                         "named NAME-00001-of-0000N.gguf and so on",
                         (uint64_t)number + 1, count, i + 1, f->file.n_shards);
    return true;
}

static void add_tensors(struct open_file *f, const struct header *header)
{
    struct gguf *file = &f->file;

    file->tensors =
        xgrow(file->tensors, &f->tensor_capacity, file->n_tensors + header->n_tensors, sizeof *file->tensors);
    for (size_t i = 0; i < header->n_tensors; i++)
        file->tensors[file->n_tensors++] = header->tensors[i];
}

static void add_shard(struct open_file *f, size_t i, struct findings *findings)
{
    const struct gguf_shard *shard = &f->file.shards[i];
    struct header header;
    struct error err;

    if (!read_shard(f, i, &header, &err)) {
        if (err.code == ERR_NOT_FOUND && f->file.n_shards > 1)
            findings_error(findings, "shard %zu of %zu is missing: %s", i + 1, f->file.n_shards, shard->path);
        else
            findings_error(findings, "%s%s%s", f->file.n_shards > 1 ? shard->path : "",
                           f->file.n_shards > 1 ? ": " : "", err.msg);
        f->file.complete = false;
        return;
    }
    if (header.file_bytes > shard->bytes)
        findings_error(findings, "%s is truncated: it has %" PRIu64 " bytes, and its tensors need %" PRIu64,
                       f->file.n_shards > 1 ? shard->path : "the file", shard->bytes, header.file_bytes);
    if (i == 0)
        f->first = header;
    add_tensors(f, &header);
}

/* The number of shards that the name announces, or 0. */
static int shards_in_name(const char *path)
{
    size_t len = strlen(path);
    char suffix[2 * SHARD_SUFFIX_BYTES];

    if (len < SHARD_SUFFIX_BYTES)
        return 0;
    path += len - SHARD_SUFFIX_BYTES;
    int number = (int)strtol(path + 1, NULL, 10), count = (int)strtol(path + 10, NULL, 10);
    snprintf(suffix, sizeof suffix, SHARD_SUFFIX, number, count);
    return strcmp(suffix, path) == 0 && number >= 1 && number <= count && count <= MAX_SHARDS ? count : 0;
}

static void name_shards(struct gguf *file, const char *path)
{
    int count = shards_in_name(path), stem = (int)strlen(path) - SHARD_SUFFIX_BYTES;

    file->n_shards = (size_t)MAX(count, 1);
    file->shards = xcalloc(file->n_shards, sizeof *file->shards);
    for (int i = 0; i < MAX(count, 1); i++)
        file->shards[i].path = count ? xasprintf("%.*s" SHARD_SUFFIX, stem, path, i + 1, count) : xstrdup(path);
}

static void index_tensors(struct open_file *f, struct findings *findings)
{
    int64_t announced = split_key(&f->first, "split.tensors.count", (int64_t)f->file.n_tensors);

    for (size_t i = 0; i < f->file.n_tensors; i++) {
        struct gguf_tensor *tensor = &f->file.tensors[i];

        if (map_get(&f->tensors, tensor->name))
            findings_error(findings, "tensor %.*s appears twice", STR_ARG(tensor->name));
        map_put(&f->tensors, tensor->name, tensor);
    }
    if (f->file.complete && announced != (int64_t)f->file.n_tensors)
        findings_error(findings,
                       "the shards hold %zu tensors, but split.tensors.count is %" PRId64 "; are they of one revision?",
                       f->file.n_tensors, announced);
}

struct gguf *gguf_open(const char *path, struct findings *findings)
{
    return gguf_open_within(path, GGUF_ENTRIES, findings);
}

struct gguf *gguf_open_within(const char *path, size_t max_entries, struct findings *findings)
{
    struct open_file *f = xcalloc(1, sizeof *f);

    f->file.complete = true;
    f->max_entries = max_entries;
    name_shards(&f->file, path);
    for (size_t i = 0; i < f->file.n_shards; i++)
        add_shard(f, i, findings);
    if (!f->first.values) {
        gguf_close(&f->file);
        return NULL;
    }
    f->file.values = f->first.values;
    f->file.n_values = f->first.n_values;
    index_tensors(f, findings);
    return &f->file;
}

void gguf_close(struct gguf *file)
{
    if (!file)
        return;
    struct open_file *f = CONTAINER_OF(file, struct open_file, file);

    for (size_t i = 0; i < file->n_shards; i++) {
        if (file->shards[i].data)
            munmap((void *)file->shards[i].data, file->shards[i].bytes);
        free(file->shards[i].path);
    }
    free(file->shards);
    free(file->tensors);
    map_free(&f->tensors);
    arena_free(&f->arena);
    free(f);
}

const struct gguf_value *gguf_value(const struct gguf *file, const char *key)
{
    return header_value(&CONTAINER_OF(file, struct open_file, file)->first, key);
}

const struct gguf_tensor *gguf_tensor(const struct gguf *file, const char *name)
{
    return map_get(&CONTAINER_OF(file, struct open_file, file)->tensors, str_of(name));
}

static const void *element(const struct gguf_value *value, size_t i)
{
    return (const char *)value->data + i * header_type_bytes(value->type);
}

bool gguf_int(const struct gguf_value *value, size_t i, int64_t *out)
{
    if (!value || i >= value->count || value->type == GGUF_STRING || value->type == GGUF_F32 || value->type == GGUF_F64)
        return false;
    size_t bytes = header_type_bytes(value->type);
    bool is_signed = value->type == GGUF_I8 || value->type == GGUF_I16 || value->type == GGUF_I32;
    uint64_t bits = 0, sign = is_signed ? 1ull << (8 * bytes - 1) : 0;

    memcpy(&bits, element(value, i), bytes);
    *out = (int64_t)((bits ^ sign) - sign);
    return true;
}

bool gguf_float(const struct gguf_value *value, size_t i, double *out)
{
    int64_t integer;
    float single;

    if (!value || i >= value->count || value->type == GGUF_STRING)
        return false;
    if (gguf_int(value, i, &integer))
        *out = (double)integer;
    else if (value->type == GGUF_F64)
        memcpy(out, element(value, i), sizeof *out);
    else
        *out = *(float *)memcpy(&single, element(value, i), sizeof single);
    return true;
}

bool gguf_string(const struct gguf_value *value, size_t i, struct str *out)
{
    if (!value || i >= value->count || value->type != GGUF_STRING)
        return false;
    *out = ((const struct str *)value->data)[i];
    return true;
}

#include "client/pull/import/import.h"

#include <string.h>
#include <unistd.h>

#include "client/pull/download.h"
#include "client/pull/import/tokenizer.h"
#include "client/pull/import/weights.h"

#define FILE_TYPE_Q8_0 7
#define QUANTIZATION_VERSION 2

struct import {
    const char *dir;
    struct gguf_writer writer;
    struct geometry geometry;
    char *files[SAFETENSORS_MAX_FILES];
    size_t n_files;
};

static bool add_file(struct import *import, const char *file, struct error *err)
{
    for (size_t i = 0; i < import->n_files; i++)
        if (strcmp(import->files[i], file) == 0)
            return true;
    if (import->n_files == SAFETENSORS_MAX_FILES)
        return error_set(err, ERR_TOO_LARGE, IMPORT_INDEX " names more than %d files", SAFETENSORS_MAX_FILES);
    import->files[import->n_files++] = xstrdup(file);
    return true;
}

static bool add_mapped_files(struct import *import, json_object *map, struct error *err)
{
    json_object_iter it;

    if (!json_object_is_type(map, json_type_object))
        return error_set(err, ERR_INVALID, IMPORT_INDEX " has no weight_map");
    json_object_object_foreachC (map, it) {
        if (!add_file(import, json_text(it.val, ""), err))
            return false;
    }
    return true;
}

static bool list_files(struct import *import, struct error *err)
{
    json_object *index = document_read(import->dir, IMPORT_INDEX, err);
    bool ok = index ? add_mapped_files(import, json_at(index, "weight_map"), err)
                    : err->code == ERR_NOT_FOUND && add_file(import, IMPORT_WEIGHTS, err);

    json_object_put(index);
    return ok;
}

static bool describe(struct import *import, json_object *config, const char *name, struct error *err)
{
    struct gguf_writer *w = &import->writer;

    if (!import_config(w, &import->geometry, config, err))
        return error_prefix(err, IMPORT_CONFIG);
    gguf_put_string(w, "general.type", STR("model"));
    gguf_put_string(w, "general.name", str_of(name));
    gguf_put_u32(w, "general.file_type", FILE_TYPE_Q8_0);
    gguf_put_u32(w, "general.quantization_version", QUANTIZATION_VERSION);
    return import_tokenizer(w, import->dir, config, import->geometry.vocabulary, err);
}

struct import *import_open(const char *dir, const char *name, struct error *err)
{
    struct import *import = xcalloc(1, sizeof *import);
    json_object *config = document_read(dir, IMPORT_CONFIG, err);

    import->dir = dir;
    if (!config || !describe(import, config, name, err) || !list_files(import, err)) {
        import_close(import);
        import = NULL;
    }
    json_object_put(config);
    return import;
}

void import_close(struct import *import)
{
    if (!import)
        return;
    while (import->n_files)
        free(import->files[--import->n_files]);
    buf_free(&import->writer.values);
    buf_free(&import->writer.tensors);
    free(import->geometry.rope_factors);
    free(import);
}

char *const *import_weight_files(const struct import *import, size_t *n)
{
    *n = import->n_files;
    return import->files;
}

static bool write_gguf(FILE *out, struct import *import, const struct meter *meter, struct error *err)
{
    struct safetensors source = { 0 };
    bool ok = true;

    for (size_t i = 0; ok && i < import->n_files; i++) {
        char *path = xasprintf("%s/%s", import->dir, import->files[i]);

        ok = safetensors_add(&source, path, err) || error_prefix(err, "%s", import->files[i]);
        free(path);
    }
    ok = ok && import_weights(out, &import->writer, &import->geometry, &source, meter, err);
    safetensors_close(&source);
    return ok;
}

bool import_write(struct import *import, const char *path, const struct meter *meter, struct error *err)
{
    char *partial = xasprintf("%s" DOWNLOAD_PARTIAL, path);

    unlink(partial); /* were it a link, opening it would overwrite a blob */
    FILE *out = fopen(partial, "wbxe");
    bool ok = out ? write_gguf(out, import, meter, err) : error_errno(err, "%s", partial);

    if (ok && (fflush(out) != 0 || fsync(fileno(out)) != 0 || rename(partial, path) != 0))
        ok = error_errno(err, "%s", path);
    if (out)
        fclose(out);
    if (!ok)
        unlink(partial);
    free(partial);
    return ok;
}

/* header.h: parses the header of one GGUF file. Private to this folder. */
#pragma once

#include "base/arena.h"
#include "engine/gguf/gguf.h"

struct header {
    struct gguf_value *values;
    struct gguf_tensor *tensors;
    size_t n_values, n_tensors;
    uint64_t bytes;      /* up to the tensor data */
    uint64_t file_bytes; /* that the tensors call for; those that the file does not hold have no data */
};

/* The result points into `file` and `arena`. */
bool header_parse(struct header *out, struct str file, size_t max_entries, struct arena *arena, struct error *err);
const struct gguf_value *header_value(const struct header *header, const char *key);
/* Of one element; 0 for strings and arrays. */
size_t header_type_bytes(enum gguf_type type);

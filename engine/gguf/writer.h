/* writer.h: builds the header of a one-file GGUF. Start from { 0 }.
 * The caller writes the header, then each tensor in the order declared, padded to GGUF_ALIGNMENT. */
#pragma once

#include "engine/gguf/gguf.h"

struct gguf_writer {
    struct buf values, tensors;
    uint64_t n_values, n_tensors;
    uint64_t data_bytes; /* padding included */
};

void gguf_put_u32(struct gguf_writer *w, const char *key, uint32_t value);
void gguf_put_f32(struct gguf_writer *w, const char *key, float value);
void gguf_put_bool(struct gguf_writer *w, const char *key, bool value);
void gguf_put_string(struct gguf_writer *w, const char *key, struct str value);
/* `items` are numbers of that type, or `struct str` for GGUF_STRING. */
void gguf_put_array(struct gguf_writer *w, const char *key, enum gguf_type type, const void *items, size_t n);
/* Returns the tensor's offset from the end of the header. */
uint64_t gguf_put_tensor(struct gguf_writer *w, const char *name, enum quant_type type, const uint64_t shape[],
                         int n_dims);
/* Appends the padded header to `out` and frees the writer's buffers. */
void gguf_writer_finish(struct gguf_writer *w, struct buf *out);

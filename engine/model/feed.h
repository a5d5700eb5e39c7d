/* feed.h: the inputs that the host computes for each row of a step, from token ids alone. Private to this folder.
 *
 * Some are read from scattered places in a mapped file. One fault after another would stall the step, so a step's rows
 * are requested together, and the next step's while this one runs. The thread that runs steps calls everything. */
#pragma once

#include "engine/model/model.h"

/* Both functions see a sequence's tokens up to `position`, and may run on any thread. */
struct feed {
    void (*write)(const void *source, float *out, const int32_t *tokens, int position);
    /* Asks the disk for what `write` will read, without waiting; or NULL. */
    void (*request)(const void *source, const int32_t *tokens, int position);
    const void *source;
    size_t width; /* values in a row */
};

struct feeder;

struct feeder *feeder_new(void);
void feeder_free(struct feeder *feeder); /* NULL is fine */
void feeder_add(struct feeder *feeder, const struct feed *feed);

/* Requests what all the feeds will read for these rows, so that filling them waits for the disk only once. tokens[t] is
 * the sequence of rows[t]. */
void feeder_request(struct feeder *feeder, const struct row rows[], const int32_t *const tokens[], int n_rows);
/* out is [n_rows, width]. */
void feeder_fill(struct feeder *feeder, float *out, const struct feed *feed, const struct row rows[],
                 const int32_t *const tokens[], int n_rows);
/* Requests, in the background, the inputs of up to `most_rows` known tokens after each sequence's last span. The
 * tokens are in use until feeder_rest. */
void feeder_look_ahead(struct feeder *feeder, const struct model_span spans[], int n_spans, int most_rows);
void feeder_rest(struct feeder *feeder);

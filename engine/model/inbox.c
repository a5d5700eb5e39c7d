/* All that the host tells a device about a pass lies back to back, so that one transfer carries it: the rows, the draws
 * and the inputs. Where each starts therefore depends on the pass's size. It is laid out alike on every rank, but a
 * stage is not sent the inputs of another's layers: Engram's rows are half as large as all that passes between stages.
 */
#include <string.h>

#include "engine/model/rank.h"

#define PART_ALIGNMENT 256

size_t inbox_bytes(const struct model *model, int n_rows, int n_draws)
{
    size_t bytes =
        ROUND_UP(n_rows * sizeof(struct row), PART_ALIGNMENT) + ROUND_UP(n_draws * sizeof(struct draw), PART_ALIGNMENT);

    for (const struct array *array = model->ranks->arrays; array; array = array->next)
        bytes += array->feed.write ? ROUND_UP(n_rows * array->row_bytes, PART_ALIGNMENT) : 0;
    return bytes;
}

static void *take(char **next, int n_rows, size_t row_bytes)
{
    char *part = *next;

    *next += ROUND_UP(n_rows * row_bytes, PART_ALIGNMENT);
    return part;
}

void inbox_arrange(struct rank *rank, const struct batch *batch)
{
    char *next = rank->inbox;

    rank->rows = take(&next, batch->entering[0], sizeof *rank->rows);
    rank->draws = take(&next, batch->n_draws, sizeof *rank->draws);
    for (struct array *array = rank->arrays; array; array = array->next)
        if (array->feed.write) {
            array->memory = take(&next, batch->entering[0], array->row_bytes);
            memcpy(array->pointer, &array->memory, sizeof array->memory);
        }
}

static void upload_stretch(const struct rank *rank, const struct pass *pass, size_t from, size_t to)
{
    rank->dev->upload(rank->dev, rank->inbox + from, pass->inbox + from, to - from);
}

void inbox_upload(struct rank *rank, const struct pass *pass)
{
    const int n_rows = pass->batch.entering[0];
    size_t from = 0;

    inbox_arrange(rank, &pass->batch);
    for (const struct array *array = rank->arrays; array; array = array->next)
        if (array->is_local && !rank_has_layer(rank, array->first_reader)) {
            const size_t start = (size_t)((char *)array->memory - rank->inbox);

            upload_stretch(rank, pass, from, start);
            from = start + ROUND_UP(n_rows * array->row_bytes, PART_ALIGNMENT);
        }
    upload_stretch(rank, pass, from, inbox_bytes(rank->model, n_rows, pass->batch.n_draws));
}

/* Ends a part whose first n_rows are written. A replay's spare rows repeat the last. */
static void pad(char **next, int n_rows, int n_wanted, size_t row_bytes)
{
    char *rows = take(next, n_wanted, row_bytes);

    for (int t = n_rows; t < n_wanted; t++)
        memcpy(rows + t * row_bytes, rows + (n_rows - 1) * row_bytes, row_bytes);
}

void inbox_fill(struct model *model, const struct pass *pass, int n_rows)
{
    const int n_wanted = pass->batch.entering[0];
    char *next = pass->inbox;

    feeder_request(model->feeder, model->host_rows, model->row_tokens, n_rows);
    memcpy(next, model->host_rows, (size_t)n_rows * sizeof(struct row));
    pad(&next, n_rows, n_wanted, sizeof(struct row));
    memcpy(next, model->host_draws + pass->first_draw, (size_t)pass->n_draws * sizeof(struct draw));
    pad(&next, pass->n_draws, pass->batch.n_draws, sizeof(struct draw));
    for (const struct array *array = model->ranks->arrays; array; array = array->next)
        if (array->feed.write) {
            feeder_fill(model->feeder, (void *)next, &array->feed, model->host_rows, model->row_tokens, n_rows);
            pad(&next, n_rows, n_wanted, array->row_bytes);
        }
}

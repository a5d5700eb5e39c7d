/* attend.cu: the attention op. It takes a step's rows in batches, and gives each to the kernel that suits the shape. */
#include <assert.h>

#include "engine/backend/cuda/attend/splits.cuh"

constexpr size_t SPLIT_BYTES = 64 << 20; /* rows go in batches whose splits fit in this much scratch */

static attend_job job_of(const struct step *s, const struct attention *attention)
{
    attend_job j = {};

    assert(attention->keys->type == attention->values->type);
    j.step = *s, j.a = *attention, j.keys = *attention->keys, j.values = *attention->values;
    if (attention->compressed)
        j.compressed = *attention->compressed;
    else
        j.a.top_k = 0;
    const int most_chosen = attention_sees_all(attention) ? s->context >> j.compressed.ratio_shift : j.a.top_k;
    const int most_keys = (attention->window ? MIN(attention->window, s->context) : s->context) + most_chosen;
    j.most_splits = CLAMP(DIV_UP(most_keys, MIN_SPLIT), 1, MAX_SPLITS);
    return j;
}

bool attend_takes_extras(const struct step *s, const struct attention *attention)
{
    return suits_tensor_cores(job_of(s, attention));
}

static attend_extras from_row(attend_extras extras, size_t first, size_t width)
{
    if (extras.queries.turns)
        extras.queries.turns += first * 2 * extras.queries.pairs;
    if (extras.results.turns)
        extras.results.turns += first * 2 * extras.results.pairs;
    if (extras.tiles)
        extras.tiles += first * (width / extras.cols) * tiles_in(extras.cols);
    return extras;
}

void attend_with(const struct step *s, float *out, const float *q, const struct attention *attention,
                 const attend_extras &extras)
{
    attend_job j = job_of(s, attention);
    const size_t width = (size_t)attention->heads * attention->dim;
    const int batch = rows_within(SPLIT_BYTES, j.most_splits * width * sizeof(float), s->n_rows);
    scratch memory(s);

    j.counters = memory.counters((size_t)batch * attention->heads);
    j.softmaxes = memory.take<softmax>((size_t)batch * attention->heads * j.most_splits);
    j.sums = memory.take<float>(batch * width * j.most_splits);
    for (int first = 0; first < s->n_rows; first += batch) {
        j.step.n_rows = MIN(batch, s->n_rows - first);
        j.step.rows = s->rows + first;
        j.q = q + first * width, j.out = out + first * width;
        j.extras = from_row(extras, first, width);
        j.a.chosen = attention->chosen + (size_t)first * j.a.top_k;
        (suits_tensor_cores(j) ? launch_attend_tiles : launch_attend_plainly)(s, j);
    }
}

void cuda_attend(const struct step *s, float *out, const float *q, const struct attention *attention)
{
    attend_with(s, out, q, attention, {});
}

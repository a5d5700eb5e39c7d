/* coarse.cuh: the parts of the coarse ops. They hand each other operands that are already rounded, in the caller's
 * scratch memory, and give the bits of the fine ops that they stand for. */
#pragma once

#include "engine/backend/cuda/products/rounded.cuh"

/* Makes the source's x, in one launch. It also rounds that into `tiles`, unless NULL. */
void read_source(const struct step *s, const struct source *in, input_tile *tiles);

/* What `attend` may do on the way in and out. */
struct attend_extras {
    struct rope queries, results; /* rotations; see turns_by_quads */
    input_tile *tiles;            /* the results, rounded, as rows of `cols` values; or NULL */
    int cols;
};

bool attend_takes_extras(const struct step *s, const struct attention *attention);
void attend_with(const struct step *s, float *out, const float *q, const struct attention *attention,
                 const attend_extras &extras);

void project_operand(const struct step *s, const struct product products[], int n_products, operand x);
/* As `project_groups`. Returns the output, which it also rounds into `tiles` unless that is NULL. */
operand project_groups_operand(const struct step *s, float *out, input_tile *tiles, const struct weight *weight,
                               int groups, operand x);
void mix_operand(const struct step *s, float *out, bool add, const struct mixture *m, operand x);

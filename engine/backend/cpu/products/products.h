/* products.h: the CPU's ops that read weight matrices, and the loading of those. ops.h and device.h say what they do.
 * They take no scratch memory but their own, so another op may call them while it holds the device's. */
#pragma once

#include "engine/backend/cpu/cpu.h"

/* The state of these ops, for cpu->products. `in_place`: never copy a weight. */
struct products *products_new(const struct cpu *cpu, bool in_place);
void products_free(struct products *products);

bool products_load(struct device *dev, struct weight *weight, enum weight_use use, const void *source,
                   struct error *err);
/* Unmaps what reading that row of a large table has mapped. The pages stay in the file cache. */
void products_release_row(const struct weight *table, int row);
void products_project(const struct step *s, const struct product products[], int n_products, const float *x);
void products_project_groups(const struct step *s, float *out, const struct weight *weight, int groups, const float *x);
void products_feed_forward(const struct step *s, float *out, bool add, const float *x, const struct ffn *ffn,
                           const struct routes *routes);

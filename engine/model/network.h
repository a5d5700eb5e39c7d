/* network.h: what an architecture is made of. Private to this folder.
 *
 * An architecture reads its geometry and *declares* its weights, state and arrays, and how they split (reader.h); the
 * rest of this folder places, loads and fills them in. It then has nothing left to do but its forward pass. Each rank
 * reads a network of its own, with its own shares, and runs the layers of its stage. */
#pragma once

#include "engine/model/model.h"

#define MAX_LAYERS 256

struct reader;
struct routed;

/* One pass's rows, sorted so that those that any layer needs come first. */
struct batch {
    struct step step;
    int entering[MAX_LAYERS + 1]; /* rows that reach each layer and write its state; the next count completes it */
    int n_draws;                  /* rows that need logits */
    float *logits;                /* [n_draws, the rank's rows of the head] */
};

static inline struct step batch_rows(const struct batch *batch, int n_rows)
{
    struct step step = batch->step;

    step.n_rows = n_rows;
    return step;
}

/* out = weight · x */
static inline void project(const struct step *s, float *out, const struct weight *weight, const float *x)
{
    s->op->project(s, &(struct product){ .out = out, .weight = weight }, 1, x);
}

/* NULL if the rank's share of its width is empty. */
static inline const struct ffn *unless_empty(const struct ffn *ffn)
{
    return ffn->down.cols ? ffn : NULL;
}

/* Sums x [T, width] over the ranks that share the layer. One whose share was empty does not contribute. */
static inline void all_reduce(const struct step *s, float *x, int width, bool contributes)
{
    const struct link *link = s->device->link;

    if (link && link->options.mesh.tp > 1)
        link->ops->all_reduce(s, x, width, contributes);
}

/* `read_mixture` of the rank's shares, and all_reduce. The routed experts may be hosted if they were declared. */
void mix_experts(const struct step *s, float *out, struct mixture all, const struct source *in,
                 const struct routed *routed);

struct architecture {
    const char *name;
    /* Returns the network, which lives in model->arena. model->info comes with its layers, width and max_context, and
     * with the last layer as its boundary. This adds the vocabulary, by read_ends, and any window. */
    void *(*read)(struct model *model, struct reader *reader);
    /* The forward pass: from tokens to the first layer's input, through layer l, and from the last to the logits. */
    void (*embed)(const struct batch *batch, const void *network);
    void (*layer)(const struct batch *batch, const void *network, int l);
    void (*head)(const struct batch *batch, const void *network);
};

extern const struct architecture deepseek41_architecture, deepseek4_architecture, llama_architecture,
    qwen2_architecture, qwen3_architecture;

/* What it takes to keep routed experts in the host's memory: there, and on the cards that hold some for a while. */
#include <stdlib.h>

#include "engine/model/offload.h"

#define MATRIX_ALIGNMENT 256
#define WINDOW_EXPERTS 16 /* a card computes that many in less time than its staging buffers take to fill */

bool layer_is_hosted(const struct model *model, int layer)
{
    return layer >= model->plan.first_hosted_layer;
}

bool binding_is_hosted(const struct model *model, const struct binding *binding)
{
    return binding->use == WEIGHT_EXPERTS && layer_is_hosted(model, binding->layer);
}

bool rank_hosts(const struct rank *rank, const struct routed *routed)
{
    return layer_is_hosted(rank->model, routed->layer) && rank_has_layer(rank, routed->layer);
}

size_t routed_offset(const struct routed *routed, int part)
{
    size_t bytes = 0;

    for (int k = 0; k < part; k++)
        bytes += ROUND_UP(placed_bytes(&routed->parts[k]), MATRIX_ALIGNMENT);
    return bytes;
}

size_t routed_expert_bytes(const struct routed *routed)
{
    return routed_offset(routed, FFN_PARTS);
}

int routed_window_experts(const struct routed *routed)
{
    return MIN(WINDOW_EXPERTS, routed->parts->count);
}

struct ffn routed_ffn(const struct routed *routed, const void *const *table)
{
    struct ffn ffn = { routed->parts[0], routed->parts[1], routed->parts[2], routed->limit };

    if (table) { /* a rehearsal may come before it */
        ffn.gate.experts = table;
        ffn.up.experts = ffn.gate.experts + ffn.gate.count;
        ffn.down.experts = ffn.up.experts + ffn.up.count;
    }
    return ffn;
}

void routed_place(const struct routed *routed, struct device *dev, void *to, int part, int first, int n)
{
    const struct gguf_tensor *tensor = routed->tensors[part];

    dev->place(dev, to, &routed->parts[part], (const char *)tensor->data + tensor->bytes / tensor->shape[2] * first, n);
}

bool hosted_streams(const struct model_plan *plan)
{
    return !plan->hosting.fixed && plan->hosting.stream_rows && plan->hosting.stream_rows <= plan->pass_rows;
}

bool hosted_moves(const struct model_plan *plan)
{
    return plan->cache_bytes || hosted_streams(plan);
}

size_t hosted_table_bytes(const struct rank *rank)
{
    size_t entries = 0, window = 0;

    for (const struct routed *routed = rank->routed; routed; routed = routed->next)
        if (rank_hosts(rank, routed)) {
            entries += (size_t)routed->parts->count;
            window = MAX(window, (size_t)routed->parts->count);
        }
    return (entries + window) * FFN_PARTS * sizeof(void *);
}

size_t hosted_routes_bytes(const struct rank *rank)
{
    int used = 0;

    for (const struct routed *routed = rank->routed; routed; routed = routed->next)
        used = rank_hosts(rank, routed) ? MAX(used, routed->used) : used;
    return sizeof(int32_t) * rank->model->plan.pass_rows * used;
}

size_t hosted_window_bytes(const struct rank *rank)
{
    size_t bytes = 0;

    for (const struct routed *routed = rank->routed; routed; routed = routed->next)
        if (rank_hosts(rank, routed) && hosted_streams(&rank->model->plan))
            bytes = MAX(bytes, routed_window_experts(routed) * routed_expert_bytes(routed));
    return bytes;
}

/* Layers take a slot each in turn, until the ranks of the stage could hold all experts between them. */
void hosted_deal_slots(struct rank *rank, uint64_t room_bytes)
{
    struct budget *b = &rank->budget;
    uint64_t before;

    b->cache_bytes = 0;
    for (struct routed *routed = rank->routed; routed; routed = routed->next)
        routed->n_slots = 0;
    do {
        before = b->cache_bytes;
        for (struct routed *routed = rank->routed; routed; routed = routed->next)
            if (rank_hosts(rank, routed) && routed->n_slots * rank->model->plan.mesh.tp < routed->parts->count &&
                b->cache_bytes + routed_expert_bytes(routed) <= room_bytes) {
                b->cache_bytes += routed_expert_bytes(routed);
                routed->n_slots++;
            }
    } while (b->cache_bytes > before);
}

void hosted_add_up(const struct model *model, struct model_plan *plan)
{
    plan->first_hosted_layer = model->plan.first_hosted_layer;
    plan->hosted_bytes = plan->hosted_read_bytes = plan->hosted_macs = plan->cache_bytes = 0;
    for (const struct binding *b = model->ranks->bindings; b; b = b->next)
        if (binding_is_hosted(model, b)) {
            plan->hosted_bytes += b->tensor->bytes;
            plan->hosted_read_bytes += b->read_bytes;
            plan->hosted_macs += binding_macs(b);
        }
    EACH_RANK (rank, model)
        plan->cache_bytes += rank->budget.cache_bytes;
    plan->paged_weights |=
        plan->hosting.host_bytes && plan->hosted_bytes > plan->hosting.host_bytes + plan->cache_bytes;
}

void offload_close(struct offload *offload)
{
    if (!offload)
        return;
    clerk_stop(offload->clerk);
    if (offload->cpu)
        offload->cpu->close(offload->cpu);
    residency_free(offload->residency);
    free(offload->slots);
}

/* Reads a header as one of the architectures, and collects what that declares. */
#include <stdio.h>

#include "base/utf8.h"
#include "engine/model/dspark.h"
#include "engine/model/offload.h"

static const struct architecture *const architectures[] = { &deepseek41_architecture, &deepseek4_architecture,
                                                            &llama_architecture, &qwen2_architecture,
                                                            &qwen3_architecture };

/* Other converters' layouts, which also call themselves deepseek41, by a key that gives each away. */
static const struct {
    const char *key, *name;
} dialects[] = {
    { "deepseek41.config", "antirez/ds4" },
    { "deepseek41.engram.encoding", "antirez/ds4" },
    { "deepseek41.engram.file", "ISTA-DASLab (before 2026-10-27) and AtomicChat" },
    { "deepseek41.engram.layer_ids", "vcruz305, smalinin and ik_llama.cpp" },
};

static const struct architecture *find_architecture(const struct gguf *file, struct findings *findings)
{
    struct str name;

    if (!gguf_string(gguf_value(file, "general.architecture"), 0, &name)) {
        findings_error(findings, "key general.architecture is missing: this is not a model");
        return NULL;
    }
    for (size_t i = 0; i < COUNT(dialects); i++)
        if (gguf_value(file, dialects[i].key)) {
            findings_error(findings,
                           "this is the deepseek41 dialect of %s (it has the key %s); dsd reads that of llama.cpp "
                           "and unsloth",
                           dialects[i].name, dialects[i].key);
            return NULL;
        }
    if (str_is(name, DSPARK_ARCHITECTURE)) {
        findings_error(findings, "this is a drafter, which goes with a model: give it as --draft-model");
        return NULL;
    }
    for (size_t i = 0; i < COUNT(architectures); i++)
        if (str_is(name, architectures[i]->name))
            return architectures[i];

    struct buf known = { 0 };
    for (size_t i = 0; i < COUNT(architectures); i++)
        buf_printf(&known, "%s%s", i ? ", " : "", architectures[i]->name);
    findings_error(findings, "unsupported architecture \"%.*s\"; dsd runs %s", (int)MIN(name.len, 64), name.data,
                   known.data);
    buf_free(&known);
    return NULL;
}

static void read_name(struct model_info *info)
{
    struct str name = str_of(info->architecture);
    struct buf clean = { 0 };

    gguf_string(gguf_value(info->file, "general.name"), 0, &name);
    utf8_escape(&clean, (struct str){ name.data, MIN(name.len, sizeof info->name) }, "");
    name = (struct str){ buf_str(&clean).data, MIN(clean.len, sizeof info->name - 1) };
    while (!utf8_valid(name))
        name.len--;
    snprintf(info->name, sizeof info->name, "%.*s", STR_ARG(name));
    buf_free(&clean);
}

void rank_read(struct rank *rank, int tp, struct findings *findings)
{
    struct model *m = rank->model;
    struct reader r = { m,        rank,        m->info.file, m->info.architecture,
                        findings, .layer = -1, .tp = tp,     .last = &rank->bindings };

    m->info.layers = read_int(&r, "block_count", REQUIRED, 1, MAX_LAYERS);
    m->info.width = read_int(&r, "embedding_length", REQUIRED, 1, 1 << 16);
    m->info.max_context = read_int(&r, "context_length", REQUIRED, 2, MODEL_MAX_CONTEXT);
    m->info.boundary = m->info.layers - 1;
    rank->network = m->architecture->read(m, &r);
    rank->drafter = m->drafter_file ? dspark_read(&r, rank->network) : NULL;
    map_free(&r.claimed);
}

static void add_up_weights(struct model_info *info, const struct rank *whole)
{
    info->weight_bytes = info->decode_bytes = info->layer_macs = 0;
    for (const struct binding *b = whole->bindings; b; b = b->next) {
        info->weight_bytes += b->tensor->bytes;
        info->decode_bytes += b->read_bytes;
        if (b->weight && b->layer >= 0)
            info->layer_macs += binding_macs(b);
    }
}

struct rank model_read_whole(struct model *model, struct findings *findings)
{
    struct rank whole = { .model = model };

    rank_read(&whole, 1, findings);
    add_up_weights(&model->info, &whole);
    return whole;
}

struct model *model_read(const struct gguf *file, struct findings *findings)
{
    const struct architecture *architecture = find_architecture(file, findings);

    if (!architecture)
        return NULL;
    struct model *m = xcalloc(1, sizeof *m);

    m->architecture = architecture;
    m->info = (struct model_info){ .file = file, .architecture = architecture->name };
    read_name(&m->info);
    model_read_whole(m, findings);
    if (findings->n_errors) {
        model_free(m);
        return NULL;
    }
    return m;
}

void model_free(struct model *model)
{
    if (!model)
        return;
    offload_close(model->offload);
    feeder_free(model->feeder);
    arena_free(&model->arena);
    free(model);
}

const struct model_info *model_info(const struct model *model)
{
    return &model->info;
}

struct expert_counts model_expert_counts(const struct model *model)
{
    return (struct expert_counts){ model->expert_counts.hits, model->expert_counts.misses,
                                   model->expert_counts.streamed, model->expert_counts.moves };
}

static void hosted_arithmetic(const struct model_plan *plan, struct buf *out)
{
    buf_printf(out, ", experts from layer %d on cpu %s%s", plan->first_hosted_layer,
               cpu_kernels_name(&plan->hosting.cpu), hosted_moves(plan) ? " or a card" : "");
}

/* Stages of like devices change no bit. */
void model_arithmetic(const struct model *model, struct buf *out)
{
    const struct team *team = model->team;

    buf_printf(out, "%s", team->devices[0]->arithmetic);
    EACH_RANK (rank, model)
        if (rank > model->ranks && !str_is(str_of(rank->dev->arithmetic), rank[-1].dev->arithmetic))
            buf_printf(out, ", from layer %d %s", rank->budget.first_layer, rank->dev->arithmetic);
    if (team->mesh.tp > 1)
        buf_printf(out, ", tp %d %s", team->mesh.tp, team->link->arithmetic);
    if (model->plan.hosted_bytes)
        hosted_arithmetic(&model->plan, out);
}

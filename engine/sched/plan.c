/* From the settings to a plan: the model's headers, and what is asked of the planner. No weight is read. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "engine/sched/sched.h"

static struct gguf *open_file(const char *path, const struct engine_config *config, struct findings *findings)
{
    return gguf_open_within(path, config->gguf_entries ? (size_t)config->gguf_entries : GGUF_ENTRIES, findings);
}

static bool read_header(struct served *s, const char *path, const struct engine_config *config, struct error *err)
{
    struct findings findings = { 0 };

    s->file = open_file(path, config, &findings);
    s->model = s->file ? model_read(s->file, &findings) : NULL;
    s->text = s->model && config->model ? text_open(s->file, &findings) : NULL; /* built-in shapes have none */

    bool ok = findings_check(&findings, err);
    if (ok && findings.n)
        log_warn("%s%s", findings.items[0].text, findings.n > 1 ? " (`dsctl inspect` lists more)" : "");
    findings_free(&findings);
    return ok || error_prefix(err, "%s", path);
}

static bool read_published_header(struct served *s, const struct engine_config *config, struct error *err)
{
    struct hollow_file file;

    if (!published_make(&file, published_in_full, err))
        return false;
    bool ok = read_header(s, file.path, config, err);
    close(file.fd);
    free(file.blanks);
    return ok;
}

static bool read_drafter(struct served *s, const struct engine_config *config, struct error *err)
{
    const char *path = config->draft_model;
    const uint64_t own_bytes = model_info(s->model)->weight_bytes;
    struct findings findings = { 0 };

    s->drafter_file = open_file(path, config, &findings);
    if (s->drafter_file)
        model_add_drafter(s->model, s->drafter_file, &findings);
    s->drafter_bytes = model_info(s->model)->weight_bytes - own_bytes;

    bool ok = findings_check(&findings, err);
    findings_free(&findings);
    return ok || error_prefix(err, "drafter %s", path);
}

bool served_read(struct served *s, const struct engine_config *config, struct error *err)
{
    return (config->model ? read_header(s, config->model, config, err) : read_published_header(s, config, err)) &&
           route_allows(s->model, config->prefill, err) &&
           (config->spec != SPEC_DSPARK || read_drafter(s, config, err));
}

bool served_place(struct placement *out, const struct served *s, const struct engine_config *config,
                  const struct hardware_options *hardware, struct error *err)
{
    const struct model_info *info = model_info(s->model);
    const struct wish wish = {
        .team = config->team,
        .plan = {
            .kv = config->kv,
            .slots = config->slots,
            .chunk = config->chunk,
            .draft_rows = config->spec == SPEC_OFF ? 0 : MIN(config->slots * MAX_DRAFT, MAX_DRAFT_ROWS),
            .context = config->context,
            .history_tokens = config->history_tokens,
            .spare_bytes = config->cache_memory_bytes,
            .hosting = config->hosting,
        },
        .hardware = *hardware,
    };

    if (config->context > info->max_context)
        log_warn("a context of %d is more than the %d that the model was trained for", config->context,
                 info->max_context);
    return planner_place(out, s->model, &wish, err) || (config->model && error_prefix(err, "%s", config->model));
}

/* ---- For `dsd --plan` */

static struct rank_forecast rank_forecast_of(const struct budget *b, const struct model_plan *plan)
{
    struct rank_forecast rank = {
        .first_layer = b->first_layer,
        .layers = b->end_layer - b->first_layer,
        .free_bytes = b->free_bytes,
        .weight_bytes = b->weight_bytes,
        .cache_bytes = b->cache_bytes,
        .history_bytes = b->page_bytes * plan->pages,
        .window_bytes = b->window_bytes,
        .work_bytes = b->array_bytes + b->stream_bytes + b->scratch_bytes + b->rounding_bytes,
        .read_bytes = b->read_bytes,
    };

    memcpy(rank.device, b->device, sizeof rank.device);
    return rank;
}

static void fill_forecast(struct forecast *out, const struct served *s, const struct placement *p)
{
    const struct model_info *info = model_info(s->model);

    *out = (struct forecast){
        .weight_bytes = info->weight_bytes,
        .drafter_bytes = s->drafter_bytes,
        .on_host = p->on_host,
        .mesh = p->plan.mesh,
        .context = p->plan.context,
        .slots = p->plan.slots,
        .chunk = p->plan.chunk,
        .hosted_layers = info->layers - p->plan.first_hosted_layer,
        .history_tokens = (int64_t)p->plan.pages * p->plan.page_tokens,
        .ram_bytes = p->ram_bytes,
        .hosted_bytes = p->plan.hosted_bytes,
        .checkpoint_bytes = p->plan.spare_bytes,
        .table_bytes = info->table.bytes,
        .table_room_bytes = MIN(p->spare_ram_bytes, info->table.bytes),
        .paged_weights = p->plan.paged_weights,
        .decode_rate = p->speed.decode,
        .prefill_rate = p->speed.prefill,
        .link_gb_s = p->link_gb_s,
        .ram_gb_s = p->ram_gb_s,
    };
    snprintf(out->model, sizeof out->model, "%s", info->name);
    for (int r = 0; r < mesh_ranks(out->mesh); r++)
        out->ranks[r] = rank_forecast_of(model_budget(s->model, r), &p->plan);
}

bool engine_forecast(struct forecast *out, const struct engine_config *config, const struct hardware_options *hardware,
                     struct error *err)
{
    struct served s = { 0 };
    struct placement placement = { 0 };
    bool ok = served_read(&s, config, err) && served_place(&placement, &s, config, hardware, err);

    if (ok)
        fill_forecast(out, &s, &placement);
    team_close(placement.team);
    served_close(&s);
    return ok;
}

#include "daemon/status.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/version.h"
#include "daemon/words.h"

static void report_model(struct pack *p, const struct engine_status *status)
{
    pack_text(p, "model", status->model);
    pack_text(p, "architecture", status->architecture);
    pack_text(p, "fingerprint", status->fingerprint);
    pack_text(p, "chat_format", status->chat_format);
    pack_int(p, "context", status->context);
    pack_int(p, "vocabulary", status->vocabulary);
    pack_int(p, "slots", status->slots);
    pack_int(p, "chunk", status->chunk);
    pack_map(p, "capabilities");
    pack_bool(p, "chat", status->chat_format);
    pack_bool(p, "thinking", status->thinking);
    pack_bool(p, "tools", status->tools);
    pack_bool(p, "infill", status->infill);
    pack_close(p);
    pack_array(p, "ranks");
    for (size_t i = 0; i < status->n_ranks; i++) {
        pack_map(p, NULL);
        pack_text(p, "device", status->ranks[i].device);
        pack_int(p, "weight_bytes", (int64_t)status->ranks[i].weight_bytes);
        pack_int(p, "stage", status->ranks[i].stage);
        pack_int(p, "first_layer", status->ranks[i].first_layer);
        pack_int(p, "layers", status->ranks[i].layers);
        pack_close(p);
    }
    pack_close(p);
    pack_text(p, "link", status->link ? status->link : "");
}

static void report_settings(struct pack *p, const struct server *server)
{
    const struct config *config = server->config;

    pack_map(p, "settings");
    pack_text(p, "activations", config->activations);
    pack_text(p, "kv", config->kv);
    pack_text(p, "prefill", config->prefill);
    pack_text(p, "spec", spec_words[server->engine_config.spec]);
    pack_text(p, "draft_model", server->engine_config.draft_model);
    pack_close(p);
    PACK_COUNTS(p, "limits", { "request_bytes", config->max_request_bytes }, { "request_values", config->max_values },
                { "request_objects", config->max_objects }, { "depth", config->max_depth },
                { "backlog_bytes", config->max_backlog_bytes }, { "logits_bytes", SCORE_MAX_LOGIT_BYTES },
                { "connections", config->max_connections }, { "jobs", config->max_jobs },
                { "stops", config->max_stops }, { "stop_bytes", config->max_stop_bytes },
                { "schema_bytes", config->max_schema_bytes }, { "client_jobs", config->max_client_jobs },
                { "name_bytes", ENGINE_NAME_MAX });
}

static void report_activity(struct pack *p, const struct engine_status *s)
{
    PACK_COUNTS(p, "load", { "done_bytes", s->loaded_bytes }, { "total_bytes", s->total_bytes });
    PACK_COUNTS(p, "jobs", { "running", s->running_jobs }, { "waiting", s->waiting_jobs });
}

static void report_use(struct pack *p, const struct engine_status *s, const struct config *config)
{
    PACK_COUNTS(p, "pages", { "total", s->pages }, { "free", s->free_pages }, { "jobs", s->job_pages },
                { "cached", s->cached_pages }, { "tokens", s->page_tokens }, { "bytes", s->page_bytes });
    PACK_COUNTS(p, "cache", { "checkpoints", s->checkpoints }, { "memory_bytes", s->cache_memory_bytes },
                { "memory_budget_bytes", config->cache_memory_bytes }, { "disk_bytes", s->cache_disk_bytes },
                { "disk_budget_bytes", config->cache_disk_bytes }, { "written_bytes", s->cache_written_bytes });
    PACK_COUNTS(p, "totals", { "steps", s->steps }, { "jobs", s->finished_jobs }, { "prompt_tokens", s->prompt_tokens },
                { "cached_tokens", s->cached_tokens }, { "prefilled_tokens", s->prefilled_tokens },
                { "output_tokens", s->output_tokens }, { "drafted_tokens", s->drafted_tokens },
                { "accepted_tokens", s->accepted_tokens });
}

static void report_engram(struct pack *p, struct engram_status engram)
{
    pack_map(p, "engram");
    pack_int(p, "bytes", (int64_t)engram.bytes);
    pack_float(p, "resident_share", engram.resident_share);
    pack_close(p);
}

static void report_expert_use(struct pack *p, const struct experts_status *experts)
{
    pack_int(p, "hits", (int64_t)experts->hits);
    pack_int(p, "misses", (int64_t)experts->misses);
    pack_int(p, "streamed", (int64_t)experts->streamed);
    pack_float(p, "hit_rate", (double)experts->hits / (double)MAX(experts->hits + experts->misses, 1));
    pack_int(p, "moves", (int64_t)experts->moves);
}

static void report_experts(struct pack *p, const struct experts_status *experts, const struct grant *grant)
{
    pack_map(p, "experts");
    pack_int(p, "layers", experts->layers);
    pack_int(p, "host_bytes", (int64_t)experts->host_bytes);
    pack_int(p, "cache_bytes", (int64_t)experts->cache_bytes);
    pack_bool(p, "moving", experts->moving);
    if (grant_oversees(grant))
        report_expert_use(p, experts);
    pack_close(p);
}

void status_report(struct pack *p, const struct server *server, const struct grant *grant)
{
    struct engine_status status;
    struct arena arena = { 0 };

    engine_status(server->engine, &status, &arena);
    pack_text(p, "state", state_words[status.state]);
    pack_text(p, "failure", status.failure);
    pack_text(p, "version", DSD_VERSION);
    pack_int(p, "pid", getpid());
    pack_float(p, "uptime_ms", clock_ms() - server->started_ms);
    pack_int(p, "connections", (int64_t)server->n_connections);
    pack_text(p, "model_path", server->model_path);
    report_model(p, &status);
    report_settings(p, server);
    report_engram(p, engine_engram(server->engine));
    report_experts(p, &status.experts, grant);
    report_activity(p, &status);
    if (grant_oversees(grant))
        report_use(p, &status, server->config);
    arena_free(&arena);
}

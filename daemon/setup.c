#include "daemon/setup.h"

#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "conf/hub.h"
#include "daemon/words.h"

/* Absolute, since clients have other working directories. Links stay, since shards are found by name. */
bool setup_find_model(char **absolute, const char *name, struct error *err)
{
    char *path;

    if (!hub_resolve(name, &path, err))
        return false;
    char *dir = path[0] == '/' ? NULL : get_current_dir_name();
    *absolute = dir ? xasprintf("%s/%s", dir, path) : xstrdup(path);
    free(dir);
    free(path);
    return true;
}

bool setup_find_drafter(char **path, const struct config *config, struct error *err)
{
    bool is_needed = strcmp(config->spec, "dspark") == 0, is_wanted = is_needed || strcmp(config->spec, "auto") == 0;

    if (strcasecmp(config->draft_model, "none") == 0)
        return !is_needed || error_set(err, ERR_INVALID, "--spec dspark needs a drafter: give --draft-model FILE");
    return !is_wanted || setup_find_model(path, config->draft_model, err) || error_prefix(err, "draft-model");
}

static struct team_options team_options_of(const struct config *config)
{
    struct team_options team = {
        .device = {
            .kind = word_index(device_words, str_of(config->device)),
            .activations = word_index(activations_words, str_of(config->activations)),
            .cpu_level = word_index(cpu_level_words, str_of(config->cpu_level)),
            .threads = (int)config->threads,
            .gpu = (int)config->gpu,
        },
        .link = {
            .mesh = { (int)config->layer_split, (int)config->tp },
            .kind = word_index(link_words, str_of(config->link)),
            .timeout_ms = (int)config->link_timeout_ms,
        },
        .n_gpus = MIN(config->gpus.n, MAX_RANKS),
        .reserve_bytes = (uint64_t)config->gpu_reserve_bytes,
    };

    for (int i = 0; i < team.n_gpus; i++)
        team.gpus[i] = config->gpus.values[i];
    return team;
}

static struct hosting hosting_of(const struct config *config)
{
    return (struct hosting){
        .layers = str_is(STR("all"), config->cpu_moe)    ? HOST_ALL
                  : str_is(STR("auto"), config->cpu_moe) ? HOST_AUTO
                                                         : (int)strtol(config->cpu_moe, NULL, 10),
        .fixed = config->fixed_experts,
        /* No expert fits in a byte. */
        .cache_bytes = config->expert_cache_bytes == CONFIG_UNSET ? 0 : (uint64_t)MAX(config->expert_cache_bytes, 1),
        .stream_rows = (int)config->expert_stream_rows,
    };
}

struct engine_config setup_engine(const struct config *config, const char *model, const char *drafter)
{
    return (struct engine_config){
        .model = model,
        .spec = drafter                            ? SPEC_DSPARK
                : str_is(STR("off"), config->spec) ? SPEC_OFF
                                                   : SPEC_NGRAM,
        .draft_model = drafter,
        .team = team_options_of(config),
        .hosting = hosting_of(config),
        .kv = word_index(kv_words, str_of(config->kv)),
        .engram = word_index(engram_words, str_of(config->engram)),
        .prefill = word_index(prefill_words, str_of(config->prefill)),
        .slots = (int)config->slots,
        .context = (int)config->context,
        .chunk = (int)config->chunk,
        .history_tokens = (int)config->history,
        .gguf_entries = (int)config->max_gguf_entries,
        .max_jobs = (int)config->max_jobs,
        .max_client_jobs = (int)config->max_client_jobs,
        .stop_limit_ms = (int)config->stop_limit_ms,
        .step_ms = (int)config->step_ms,
        .step_limit_ms = (int)config->step_limit_ms,
        .cache_memory_bytes = (uint64_t)config->cache_memory_bytes,
        .cache_disk_bytes = (uint64_t)config->cache_disk_bytes,
        .cache_dir = config->paths.cache_dir,
    };
}

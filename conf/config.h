/* config.h: the daemon's settings. Defaults, dsd.conf and flags pass through one table (settings.c), in that order. */
#pragma once

#include <stdio.h>

#include "conf/paths.h"

enum config_action { CONFIG_RUN, CONFIG_CHECK, CONFIG_PLAN, CONFIG_HELP, CONFIG_VERSION };

#define CONFIG_UNSET (-1) /* a number that is left to the model */

#define LIST_SEPARATORS ", \t"

#define CONFIG_MAX_NUMBERS 128

struct number_list {
    int n, values[CONFIG_MAX_NUMBERS];
};

struct gateway_config {
    const char *start, *listen; /* `listen` is NULL if none was given */
    const char *hosts, *origins;
    int64_t body_bytes, depth, values, connections, idle_ms;
    const char *pid_file, *log_file; /* flags of dsd-gateway alone */
};

/* The flags of `dsd --plan`. What was not given is 0. */
struct plan_config {
    bool wanted, json, idle;
    const char *cards;
    int64_t ram_bytes;
    double link_gb_s, ram_gb_s;
};

/* A choice is one of its setting's words, in lower case. A count that is `auto` is 0. Strings live in paths.arena. */
struct config {
    enum config_action action;
    struct paths paths;
    const char *model; /* a file or a pulled name; NULL if none was given */

    const char *device, *cpu_level, *activations, *kv, *engram, *prefill;
    int64_t gpu, threads, slots, context, chunk, history;
    struct number_list gpus;
    int64_t gpu_reserve_bytes, tp, layer_split, link_timeout_ms;
    const char *link;
    int64_t expert_cache_bytes, expert_stream_rows;
    bool fixed_experts;
    const char *cpu_moe, *spec, *draft_model;
    int64_t step_ms, step_limit_ms, stop_limit_ms;
    int64_t cache_memory_bytes, cache_disk_bytes;

    bool thinking;
    const char *reasoning_effort;
    int64_t max_tokens, top_k;
    double temperature, top_p, min_p;

    const char *socket_group, *admit_users; /* empty for none */
    int64_t max_jobs, max_client_jobs, max_held_bytes;
    int64_t max_connections, max_hello_bytes, max_hello_ms;
    int64_t max_request_bytes, max_values, max_objects, max_depth;
    int64_t max_stops, max_stop_bytes, max_schema_bytes, max_schema_steps, max_notify_bytes;
    int64_t max_backlog_bytes, max_unread_bytes, max_polls, max_gguf_entries, log_bytes;
    struct gateway_config gateway;
    struct plan_config plan;
};

/* Reads dsd's flags (without the program's name) and its dsd.conf, and completes `paths`. With --help or --version it
 * sets only `action`. Call config_free afterwards, even on failure. */
bool config_load(struct config *config, int n_args, char *const args[], struct error *err);
/* The same for dsd-gateway, which has a few more flags and finds `paths` as a client does. */
bool config_load_gateway(struct config *config, int n_args, char *const args[], struct error *err);
/* Gives `config` those of the fresh values that a running daemon can take. Appends the keys that this changed to
 * `applied`, and the others that differ to `postponed`, each after a space. */
void config_adopt(struct config *config, const struct config *fresh, struct buf *applied, struct buf *postponed);
/* `arg`, which follows `before` on a command line given in `dir`, as it would have to be given anywhere else. */
const char *config_anchor(struct arena *arena, const char *before, const char *arg, const char *dir);
void config_free(struct config *config);
void config_print_help(FILE *out);
void config_print_gateway_help(FILE *out);
/* The settings in force, as a dsd.conf. */
void config_print(const struct config *config, FILE *out);

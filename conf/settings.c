#include "conf/settings.h"

#include <ctype.h>
#include <string.h>

#define AT(member) offsetof(struct config, member)
#define KIB 0x1p10
#define MIB 0x1p20
#define GIB 0x1p30
#define PIB 0x1p50

/* clang-format off */
const struct setting settings[] = {
    { "model", SETTING_MODEL, AT(model), .group = "files",
      .help = "a GGUF file, any shard of one, or a pulled ORG/NAME[:QUANT][@REV]" },
    { "config", SETTING_PATH, AT(paths.config),
      .help = "the settings file, instead of ~/.config/dsd/dsd.conf" },
    { "instance", SETTING_NAME, AT(paths.instance),
      .help = "gives this daemon its own socket, settings, state and cache" },
    { "socket", SETTING_PATH, AT(paths.socket),
      .help = "where to listen, instead of $XDG_RUNTIME_DIR/dsd/dsd.sock" },
    { "state-dir", SETTING_PATH, AT(paths.state_dir),
      .help = "holds the token and the log, instead of ~/.local/state/dsd" },
    { "cache-dir", SETTING_PATH, AT(paths.cache_dir),
      .help = "holds checkpoints, instead of ~/.cache/dsd" },

    { "socket-group", SETTING_LIST, AT(socket_group), "none", .group = "access",
      .help = "the Unix group whose members may connect, beside dsd's own user" },
    { "admit-users", SETTING_LIST, AT(admit_users), "none",
      .live = true, .help = "users who need no token, each as NAME-OR-UID[:read|use|admin]" },

    { "device", SETTING_CHOICE, AT(device), "auto", .choices = "auto|cpu|cuda", .group = "device",
      .help = "where the model runs; auto warns if it passes over a card" },
    { "gpu", SETTING_INT, AT(gpu), "0", .max = 255,
      .help = "the first of the visible cards to use, unless gpus names them" },
    { "threads", SETTING_INT, AT(threads), "auto", .min = 1, .max = 1024,
      .help = "CPU threads; auto follows the affinity mask and the cgroup's quota" },
    { "cpu-level", SETTING_CHOICE, AT(cpu_level), "auto", .choices = "auto|portable|avx2|avx512",
      .help = "the instruction set of the CPU kernels" },
    { "activations", SETTING_CHOICE, AT(activations), "int8", .choices = "int8|f32",
      .help = "what quantised weights are multiplied by; f32 is the reference" },
    { "kv", SETTING_CHOICE, AT(kv), "f16", .choices = "f16|f32|q8_0|packed",
      .help = "how history is stored; packed, the smallest, is DeepSeek-V4.1's alone" },
    { "engram", SETTING_CHOICE, AT(engram), "warm", .choices = "warm|lazy|lock",
      .help = "the Engram table: warm reads it in the background, lazy as needed, lock also keeps it" },
    { "gpus", SETTING_NUMBERS, AT(gpus), "auto", .max = 255,
      .help = "the cards to use, one for each rank; a card may be named again" },
    { "gpu-reserve", SETTING_SIZE, AT(gpu_reserve_bytes), "0", .max = PIB,
      .help = "memory to leave free on each card" },
    { "tp", SETTING_INT, AT(tp), "auto", .min = 1, .max = 8,
      .help = "GPUs that share each layer" },
    { "layer-split", SETTING_INT, AT(layer_split), "auto", .min = 1, .max = 16,
      .help = "stages that the layers are divided into, each with its own GPUs" },
    { "link", SETTING_CHOICE, AT(link), "auto", .choices = "auto|host|peer|nccl",
      .help = "how GPUs exchange data; auto is peer memory if it passes a test, else host" },
    { "link-timeout-ms", SETTING_INT, AT(link_timeout_ms), "120000", .min = 1, .max = 86400e3,
      .help = "a GPU that waits longer for another, or for the CPU, ends the daemon" },
    { "cpu-moe", SETTING_CHOICE, AT(cpu_moe), "auto", .choices = "0|all|auto", .min = 1, .max = 1024,
      .help = "layers whose routed experts stay in RAM; auto is whatever does not fit" },
    { "fixed-experts", SETTING_SWITCH, AT(fixed_experts), "off",
      .help = "keep each expert on one device, so that a request always gives the same bits" },
    { "expert-cache", SETTING_SIZE, AT(expert_cache_bytes), "auto", .max = PIB, .automatic = CONFIG_UNSET,
      .help = "of each card, for much used experts; auto is what is spare with cpu-moe auto, else none" },
    { "expert-stream-rows", SETTING_COUNT, AT(expert_stream_rows), "1024", .max = 64 * KIB,
      .help = "prompt rows from which experts in RAM are copied to the GPU; 0 is never" },
    { "spec", SETTING_CHOICE, AT(spec), "auto", .choices = "auto|off|ngram|dspark",
      .help = "speculative decoding; auto is dspark with a drafter, else ngram" },
    { "draft-model", SETTING_MODEL, AT(draft_model), "none",
      .help = "the DSpark drafter: a GGUF file, or a pulled name" },

    { "slots", SETTING_INT, AT(slots), "4", .min = 1, .max = 256, .group = "scheduling",
      .help = "jobs that run at once" },
    { "context", SETTING_COUNT, AT(context), "auto", .min = 2, .max = 16 * MIB,
      .help = "the longest sequence; auto is the model's, or the most that fits" },
    { "history", SETTING_COUNT, AT(history), "auto", .min = 2, .max = GIB,
      .help = "tokens of history that all slots and checkpoints share" },
    { "chunk", SETTING_COUNT, AT(chunk), "auto", .min = 1, .max = 64 * KIB,
      .help = "most prompt rows in a step" },
    { "step-ms", SETTING_INT, AT(step_ms), "250", .min = 1, .max = 3600e3,
      .live = true, .help = "what a step should take when it carries prompt rows" },
    { "step-limit-ms", SETTING_INT, AT(step_limit_ms), "600000", .min = 1, .max = 86400e3,
      .live = true, .help = "a step that takes longer is a fault, and ends the daemon" },
    { "stop-limit-ms", SETTING_INT, AT(stop_limit_ms), "20000", .min = 1, .max = 86400e3,
      .live = true, .help = "how long a stop waits for a step or a disk that gets nowhere" },

    { "cache-memory", SETTING_SIZE, AT(cache_memory_bytes), "4GiB", .max = PIB, .group = "cache",
      .live = true, .help = "the budget for checkpoints in memory" },
    { "cache-disk", SETTING_SIZE, AT(cache_disk_bytes), "16GiB", .max = PIB,
      .live = true, .help = "the budget for checkpoints on disk; 0 turns them off" },

    { "prefill", SETTING_CHOICE, AT(prefill), "exact", .choices = "exact|yoco|full", .group = "defaults",
      .live = true, .help = "exact skips what cannot matter, yoco approximates, full skips nothing" },
    { "thinking", SETTING_SWITCH, AT(thinking), "on",
      .live = true, .help = "whether a chat reasons first, where the model can" },
    { "reasoning-effort", SETTING_CHOICE, AT(reasoning_effort), "auto", .min = 1, .max = 100,
      .choices = "auto|none|minimal|low|medium|high|xhigh|max|ultra",
      .live = true, .help = "how long it reasons; auto is the model's default" },
    { "max-tokens", SETTING_COUNT, AT(max_tokens), "auto", .min = 1, .max = GIB, .automatic = CONFIG_UNSET,
      .live = true, .help = "the longest reply; auto is up to the context" },
    { "temperature", SETTING_REAL, AT(temperature), "auto", .max = 100, .automatic = CONFIG_UNSET,
      .live = true, .help = "0 is greedy; auto is what the model's family recommends" },
    { "top-k", SETTING_INT, AT(top_k), "auto", .max = INT32_MAX, .automatic = CONFIG_UNSET,
      .live = true, .help = "sample among this many tokens; 0 is all" },
    { "top-p", SETTING_REAL, AT(top_p), "auto", .max = 1, .automatic = CONFIG_UNSET,
      .live = true, .help = "sample among the likeliest tokens that hold this share" },
    { "min-p", SETTING_REAL, AT(min_p), "auto", .max = 1, .automatic = CONFIG_UNSET,
      .live = true, .help = "drop tokens below this share of the likeliest one's probability" },

    { "max-jobs", SETTING_COUNT, AT(max_jobs), "8192", .min = 1, .max = MIB, .group = "limits",
      .live = true, .help = "unfinished jobs, running or waiting" },
    { "max-client-jobs", SETTING_COUNT, AT(max_client_jobs), "4096", .min = 1, .max = MIB,
      .live = true, .help = "unfinished jobs of one client" },
    { "max-held", SETTING_SIZE, AT(max_held_bytes), "2GiB", .min = 8 * KIB, .max = PIB,
      .live = true, .help = "the requests of all unfinished jobs" },
    { "max-connections", SETTING_COUNT, AT(max_connections), "1024", .min = 1, .max = MIB,
      .live = true, .help = "open connections" },
    { "max-hello", SETTING_SIZE, AT(max_hello_bytes), "64KiB", .min = KIB, .max = MIB,
      .live = true, .help = "one message before hello has succeeded" },
    { "max-hello-ms", SETTING_INT, AT(max_hello_ms), "30000", .min = 1, .max = 86400e3,
      .live = true, .help = "how long a connection may take to be admitted" },
    { "max-request", SETTING_SIZE, AT(max_request_bytes), "32MiB", .min = 4 * KIB, .max = GIB,
      .live = true, .help = "one message from a client" },
    { "max-values", SETTING_COUNT, AT(max_values), "2m", .min = 64, .max = 128 * MIB,
      .live = true, .help = "values in one message, of which each token id is one" },
    { "max-objects", SETTING_COUNT, AT(max_objects), "256k", .min = 64, .max = 128 * MIB,
      .live = true, .help = "those of them that are not numbers; a chat message has five" },
    { "max-depth", SETTING_INT, AT(max_depth), "30", .min = 4, .max = 30,
      .live = true, .help = "levels that one message may nest" },
    { "max-stops", SETTING_COUNT, AT(max_stops), "64", .min = 1, .max = 4 * KIB,
      .live = true, .help = "stop strings of one job" },
    { "max-stop-length", SETTING_SIZE, AT(max_stop_bytes), "1KiB", .min = 1, .max = 64 * KIB,
      .live = true, .help = "one stop string" },
    { "max-schema", SETTING_SIZE, AT(max_schema_bytes), "4MiB", .min = 16, .max = 4 * MIB,
      .live = true, .help = "one job's tools and response format together" },
    { "max-schema-steps", SETTING_COUNT, AT(max_schema_steps), "1m", .min = 64, .max = 64 * MIB,
      .live = true, .help = "the work of compiling them; a property takes about 30 steps" },
    { "max-notify", SETTING_SIZE, AT(max_notify_bytes), "64KiB", .min = 16, .max = 16 * MIB,
      .live = true, .help = "the arguments that each of a job's notifications repeats" },
    { "max-backlog", SETTING_SIZE, AT(max_backlog_bytes), "16MiB", .min = 4 * KIB, .max = GIB,
      .live = true, .help = "events that a connection may leave unread" },
    { "max-unread", SETTING_SIZE, AT(max_unread_bytes), "320MiB", .min = 4 * KIB, .max = PIB,
      .live = true, .help = "all that a connection may leave unread and still be sent a result" },
    { "max-polls", SETTING_COUNT, AT(max_polls), "4096", .min = 1, .max = MIB,
      .live = true, .help = "polls that one connection may have waiting" },
    { "max-gguf-entries", SETTING_COUNT, AT(max_gguf_entries), "64k", .min = 1, .max = MIB,
      .help = "keys, and likewise tensors, in one GGUF file" },
    { "max-log", SETTING_SIZE, AT(log_bytes), "8MiB", .min = 4 * KIB, .max = PIB,
      .live = true, .help = "the log file, and likewise the one before it" },

    { "gateway", SETTING_CHOICE, AT(gateway.start), "auto", .choices = "auto|on|off", .group = "gateway",
      .help = "whether dsctl start also starts dsd-gateway; auto does if listen is set" },
    { "listen", SETTING_ADDRESS, AT(gateway.listen),
      .help = "where dsd-gateway listens, instead of 127.0.0.1:8012" },
    { "gateway-hosts", SETTING_LIST, AT(gateway.hosts), "none",
      .help = "names that Host may give, beside localhost and the address called" },
    { "gateway-origins", SETTING_LIST, AT(gateway.origins), "none",
      .help = "the web pages that may call it, as SCHEME://HOST[:PORT]" },
    { "gateway-body", SETTING_SIZE, AT(gateway.body_bytes), "32MiB", .min = KIB, .max = 512 * MIB,
      .help = "one request's body" },
    { "gateway-depth", SETTING_INT, AT(gateway.depth), "128", .min = 8, .max = 1024,
      .help = "levels that a body's JSON may nest" },
    { "gateway-values", SETTING_COUNT, AT(gateway.values), "4m", .min = 64, .max = 256 * MIB,
      .help = "its values and delimiters; one in sixteen may be an object or an array" },
    { "gateway-connections", SETTING_COUNT, AT(gateway.connections), "256", .min = 1, .max = 16 * KIB,
      .help = "open HTTP connections" },
    { "gateway-idle-ms", SETTING_INT, AT(gateway.idle_ms), "120000", .min = 1000, .max = 86400e3,
      .help = "how long an HTTP client may neither send nor read" },
    { 0 },
};
/* clang-format on */

#define KEY_MAX 32

static int fold(char c)
{
    return c == '_' ? '-' : tolower((unsigned char)c);
}

/* Levenshtein's, between `key` and the start of what was typed. */
static size_t edit_distance(const char *key, struct str typed)
{
    size_t row[KEY_MAX + 1], n = MIN(typed.len, KEY_MAX);

    for (size_t j = 0; j <= n; j++)
        row[j] = j;
    for (; *key; key++) {
        size_t diagonal = row[0]++;

        for (size_t j = 1; j <= n; j++) {
            size_t changed = diagonal + (*key != fold(typed.data[j - 1]));

            diagonal = row[j];
            row[j] = MIN(changed, 1 + MIN(row[j], row[j - 1]));
        }
    }
    return row[n];
}

const struct setting *setting_find(struct str key, struct error *err)
{
    const struct setting *nearest = settings;
    size_t least = SIZE_MAX;

    for (const struct setting *setting = settings; setting->key; setting++) {
        size_t distance = edit_distance(setting->key, key);

        if (distance < least)
            nearest = setting, least = distance;
    }
    if (least == 0)
        return nearest;
    error_format(err, ERR_INVALID, "unknown setting \"%.*s\"; the nearest is \"%s\"", STR_ARG(key), nearest->key);
    return NULL;
}

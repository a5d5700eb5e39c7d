#include "daemon/plan.h"

#include <inttypes.h>
#include <json-c/json.h>
#include <strings.h>

#include "conf/hub.h"
#include "daemon/setup.h"

#define JSON_VERSION 1

#define AT(member) offsetof(struct rank_forecast, member)

static const struct purpose {
    const char *heading, *key;
    size_t offset;
} purposes[] = {
    { "FREE", "free_bytes", AT(free_bytes) },           { "WEIGHTS", "weight_bytes", AT(weight_bytes) },
    { "EXPERT CACHE", "cache_bytes", AT(cache_bytes) }, { "HISTORY", "history_bytes", AT(history_bytes) },
    { "WINDOWS", "window_bytes", AT(window_bytes) },    { "WORK", "work_bytes", AT(work_bytes) },
    { "READS A TOKEN", "read_bytes", AT(read_bytes) },
};

static uint64_t bytes_for(const struct rank_forecast *rank, const struct purpose *purpose)
{
    return *(const uint64_t *)((const char *)rank + purpose->offset);
}

/* ---- For people */

/* 0 if no rank has any. */
static int column_width(const struct forecast *f, const struct purpose *purpose)
{
    for (int r = 0; r < mesh_ranks(f->mesh); r++)
        if (bytes_for(&f->ranks[r], purpose))
            return 2 + MAX((int)str_of(purpose->heading).len, 9);
    return 0;
}

static void print_ranks(const struct forecast *f)
{
    int width = (int)STR("DEVICE").len;

    for (int r = 0; r < mesh_ranks(f->mesh); r++)
        width = MAX(width, (int)str_of(f->ranks[r].device).len);
    printf("\n%-*s  LAYERS", width, "DEVICE");
    for (const struct purpose *p = purposes; p < purposes + COUNT(purposes); p++)
        printf("%*s", column_width(f, p), column_width(f, p) ? p->heading : "");
    for (const struct rank_forecast *rank = f->ranks; rank < f->ranks + mesh_ranks(f->mesh); rank++) {
        printf("\n%-*s  %6d", width, rank->device, rank->layers);
        for (const struct purpose *p = purposes; p < purposes + COUNT(purposes); p++)
            printf("%*s", column_width(f, p), column_width(f, p) ? size_text(bytes_for(rank, p)).text : "");
    }
    puts("\n");
}

static void print_host(const struct forecast *f)
{
    printf("host       %s free: ", size_text(f->ram_bytes).text);
    if (f->hosted_layers)
        printf("%s for the experts of %d layers, ", size_text(f->hosted_bytes).text, f->hosted_layers);
    printf("%s for checkpoints", size_text(f->checkpoint_bytes).text);
    if (f->table_bytes)
        printf(", room for %s of the Engram table's %s", size_text(f->table_room_bytes).text,
               size_text(f->table_bytes).text);
    putchar('\n');
    if (f->paged_weights)
        puts("warning    the weights do not fit in memory; dsd would read them from the disk as it goes, which is far "
             "slower");
}

static void print_text(const struct forecast *f)
{
    printf("model      %s: %s of weights", f->model, size_text(f->weight_bytes).text);
    if (f->drafter_bytes)
        printf(", of which %s are the drafter's", size_text(f->drafter_bytes).text);
    printf("\nplacement  %s --tp %d --layer-split %d", f->on_host ? "--device cpu" : "--device cuda", f->mesh.tp,
           f->mesh.stages);
    if (f->hosted_layers)
        printf(", with the experts of %d layers in RAM", f->hosted_layers);
    printf("\ncontext    %d tokens, %d slots, chunk %d; they share %" PRId64 " tokens of history\n", f->context,
           f->slots, f->chunk, f->history_tokens);
    print_ranks(f);
    print_host(f);
    printf("estimate   decode %.*f tok/s without speculation, prefill %.0f tok/s; not measured, for",
           f->decode_rate < 10, f->decode_rate, f->prefill_rate);
    if (!f->on_host)
        printf(" links of %.3g GB/s%s", f->link_gb_s, f->hosted_layers ? " and" : "");
    if (f->on_host || f->hosted_layers)
        printf(" RAM of %g GB/s", f->ram_gb_s);
    putchar('\n');
}

/* ---- For programs */

static json_object *put(json_object *object, const char *key, json_object *value)
{
    json_object_object_add(object, key, value);
    return value;
}

static void put_int(json_object *object, const char *key, uint64_t value)
{
    put(object, key, json_object_new_int64((int64_t)value));
}

static json_object *rank_json(const struct rank_forecast *rank)
{
    json_object *o = json_object_new_object();

    put(o, "device", json_object_new_string(rank->device));
    put_int(o, "first_layer", rank->first_layer);
    put_int(o, "layers", rank->layers);
    for (const struct purpose *p = purposes; p < purposes + COUNT(purposes); p++)
        put_int(o, p->key, bytes_for(rank, p));
    return o;
}

static void put_host(json_object *host, const struct forecast *f)
{
    put_int(host, "free_bytes", f->ram_bytes);
    put_int(host, "expert_bytes", f->hosted_bytes);
    put_int(host, "checkpoint_bytes", f->checkpoint_bytes);
    put_int(host, "table_bytes", f->table_bytes);
    put_int(host, "table_room_bytes", f->table_room_bytes);
    put(host, "paged_weights", json_object_new_boolean(f->paged_weights));
}

static void put_estimate(json_object *estimate, const struct forecast *f)
{
    put(estimate, "decode_tokens_per_second", json_object_new_double(f->decode_rate));
    put(estimate, "prefill_tokens_per_second", json_object_new_double(f->prefill_rate));
    put(estimate, "link_gb_s", json_object_new_double(f->link_gb_s));
    put(estimate, "ram_gb_s", json_object_new_double(f->ram_gb_s));
}

static void print_json(const struct forecast *f)
{
    json_object *o = json_object_new_object();

    put_int(o, "version", JSON_VERSION);
    put(o, "model", json_object_new_string(f->model));
    put_int(o, "weight_bytes", f->weight_bytes);
    put_int(o, "drafter_bytes", f->drafter_bytes);
    put(o, "device", json_object_new_string(f->on_host ? "cpu" : "cuda"));
    put_int(o, "tp", f->mesh.tp);
    put_int(o, "layer_split", f->mesh.stages);
    put_int(o, "cpu_moe", f->hosted_layers);
    put_int(o, "context", f->context);
    put_int(o, "slots", f->slots);
    put_int(o, "chunk", f->chunk);
    put_int(o, "history_tokens", f->history_tokens);
    json_object *ranks = put(o, "ranks", json_object_new_array());
    for (int r = 0; r < mesh_ranks(f->mesh); r++)
        json_object_array_add(ranks, rank_json(&f->ranks[r]));
    put_host(put(o, "host", json_object_new_object()), f);
    put_estimate(put(o, "estimate", json_object_new_object()), f);
    puts(json_object_to_json_string_ext(o, JSON_C_TO_STRING_NOSLASHESCAPE));
    json_object_put(o);
}

/* ---- Planning */

/* Leaves *path NULL for the published model, unless that has been pulled. */
static bool find_model(char **path, const char *name, struct error *err)
{
    return !name || hub_resolve(name, path, err) ||
           (err->code == ERR_NOT_FOUND && strcasecmp(name, PUBLISHED_NAME) == 0);
}

bool plan_print(const struct config *config, struct error *err)
{
    static struct forecast forecast;
    const struct plan_config *given = &config->plan;
    const struct hardware_options hardware = { given->idle, given->cards, (uint64_t)given->ram_bytes, given->link_gb_s,
                                               given->ram_gb_s };
    char *model = NULL, *drafter = NULL;
    bool ok = find_model(&model, config->model, err) && setup_find_drafter(&drafter, config, err);

    if (ok) {
        const struct engine_config engine = setup_engine(config, model, drafter);

        ok = engine_forecast(&forecast, &engine, &hardware, err);
    }
    if (ok)
        (given->json ? print_json : print_text)(&forecast);
    free(model);
    free(drafter);
    return ok;
}

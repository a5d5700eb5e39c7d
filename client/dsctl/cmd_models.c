/* dsctl models: lists and removes downloads. */
#include "client/dsctl/command.h"
#include "client/dsctl/report.h"
#include "client/dsctl/table.h"
#include "client/dsctl/term.h"
#include "client/pull/inventory.h"

static void cell_notes(struct buf *cell, json_object *row)
{
    const char *notes[] = {
        json_int(row, "in_use") ? "in use" : NULL,
        json_int(row, "complete") ? NULL : "incomplete",
        json_int(row, "own") ? NULL : "not dsd's",
    };

    for (size_t i = 0; i < COUNT(notes); i++)
        if (notes[i])
            buf_printf(cell, "%s%s", cell->len ? ", " : "", notes[i]);
}

static json_object *describe(const struct inventory *inventory)
{
    json_object *models = json_object_new_array();

    for (const struct holding *h = inventory->first; h; h = h->next)
        json_append(models,
                    OBJECT({ "name", J(h->name) }, { "path", J(h->path) }, { "bytes", J((int64_t)h->bytes) },
                           { "complete", J((bool)h->path) }, { "own", J(h->is_own) }, { "in_use", J(h->is_in_use) }));
    return OBJECT({ "models", models });
}

static void print_models(json_object *report)
{
    static const struct column columns[] = {
        { "NAME", .path = "name" },
        { "SIZE", "bytes", cell_size, .right = true },
        { "NOTES", "", .format = cell_notes },
        { 0 },
    };

    if (json_count(json_at(report, "models")))
        table_print(columns, json_at(report, "models"));
    else
        term_notice("no models yet; `dsctl pull` fetches one");
}

static bool list_models(struct invocation *in, struct error *err)
{
    struct inventory inventory = { 0 };
    bool ok = inventory_take(&inventory, err);

    if (ok)
        report_print(describe(&inventory), &in->args, print_models);
    arena_free(&inventory.arena);
    return ok;
}

static void print_removal(json_object *report)
{
    term_printf(stdout, "removed %s, which freed %s\n", json_text(report, "removed"),
                json_size(report, "freed_bytes").text);
}

static bool remove_model(struct invocation *in, struct error *err)
{
    struct inventory inventory = { 0 };
    struct holding *holding =
        inventory_take(&inventory, err) ? inventory_find(&inventory, in->args.operands[0], err) : NULL;
    uint64_t freed_bytes = 0;
    bool ok = holding && inventory_remove(holding, &freed_bytes, err);

    if (ok)
        report_print(OBJECT({ "removed", J(holding->name) }, { "freed_bytes", J((int64_t)freed_bytes) }), &in->args,
                     print_removal);
    arena_free(&inventory.arena);
    return ok;
}

const struct command cmd_models_list = {
    .name = "models list",
    .is_default = true,
    .summary = "list the models that have been downloaded",
    .details = "Lists the GGUF models in the Hugging Face cache, under names that --model and `dsctl models remove` "
               "take. `dsctl models` alone does the same.",
    .options = { json_option },
    .run = list_models,
};

const struct command cmd_models_remove = {
    .name = "models remove",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "remove a download",
    .details = "Removes a model that dsd fetched, with the checkpoint that it was converted from. It refuses one that "
               "another program fetched, that a daemon serves or that is being pulled.",
    .options = { json_option },
    .run = remove_model,
};

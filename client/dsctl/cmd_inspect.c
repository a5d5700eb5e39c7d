/* dsctl inspect: what a model's headers say, and all that would stop dsd from loading it. */
#include "client/dsctl/command.h"
#include "client/dsctl/report.h"
#include "client/dsctl/table.h"
#include "client/dsctl/term.h"
#include "conf/config.h"
#include "conf/hub.h"
#include "conf/paths.h"
#include "engine/model/model.h"
#include "engine/text/text.h"

struct type_total {
    int64_t tensors, values, bytes;
};

static int larger_first(const void *a, const void *b)
{
    int64_t x = json_int(*(json_object *const *)a, "bytes"), y = json_int(*(json_object *const *)b, "bytes");

    return (x < y) - (x > y);
}

static json_object *census(const struct gguf *file)
{
    struct type_total totals[QUANT_TYPE_LIMIT] = { 0 };
    json_object *types = json_object_new_array();

    for (const struct gguf_tensor *t = file->tensors; t != file->tensors + file->n_tensors; t++) {
        if (!quant_name(t->type))
            continue;
        totals[t->type].tensors++;
        totals[t->type].values += (int64_t)(t->shape[0] * t->shape[1] * t->shape[2] * t->shape[3]);
        totals[t->type].bytes += (int64_t)t->bytes;
    }
    for (uint32_t type = 0; type < QUANT_TYPE_LIMIT; type++)
        if (totals[type].tensors)
            json_append(types, OBJECT({ "type", J(quant_name(type)) }, { "tensors", J(totals[type].tensors) },
                                      { "values", J(totals[type].values) }, { "bytes", J(totals[type].bytes) }));
    json_object_array_sort(types, larger_first);
    return types;
}

static void describe_file(json_object *report, const struct gguf *file)
{
    struct str architecture;
    uint64_t bytes = 0;

    for (size_t i = 0; i < file->n_shards; i++)
        bytes += file->shards[i].bytes;
    json_set_int(report, "shards", (int64_t)file->n_shards);
    json_set_int(report, "file_bytes", (int64_t)bytes);
    json_set_int(report, "tensors", (int64_t)file->n_tensors);
    if (gguf_string(gguf_value(file, "general.architecture"), 0, &architecture))
        json_set(report, "architecture", json_new_repaired(architecture));
    json_set(report, "types", census(file));
}

static void describe_model(json_object *report, const struct model_info *info)
{
    json_set_text(report, "name", info->name);
    json_set_int(report, "layers", info->layers);
    json_set_int(report, "width", info->width);
    json_set_int(report, "vocabulary", info->vocabulary);
    json_set_int(report, "context", info->max_context);
    json_set_int(report, "weight_bytes", (int64_t)info->weight_bytes);
    json_set_int(report, "table_bytes", (int64_t)info->table.bytes);
    json_set_int(report, "decode_bytes", (int64_t)info->decode_bytes);
}

static void describe_text(json_object *report, struct text_abilities abilities)
{
    json_set_text(report, "chat_format", abilities.chat_format);
    json_set_bool(report, "thinking", abilities.thinking);
    json_set_bool(report, "tools", abilities.tools);
    json_set_bool(report, "infill", abilities.infill);
}

static void describe_findings(json_object *report, const struct findings *findings)
{
    json_object *errors = json_set(report, "errors", json_object_new_array());
    json_object *warnings = json_set(report, "warnings", json_object_new_array());

    for (size_t i = 0; i < findings->n; i++)
        json_append(findings->items[i].fatal ? errors : warnings, J(findings->items[i].text));
    json_set_bool(report, "loadable", findings->n_errors == 0);
}

/* The daemon's own limit. A faulty dsd.conf is for `dsctl doctor` to report. */
static size_t most_entries(void)
{
    struct config config;
    struct error ignored;
    size_t most = config_load(&config, 0, NULL, &ignored) ? (size_t)config.max_gguf_entries : GGUF_ENTRIES;

    config_free(&config);
    return most;
}

static json_object *examine(const char *path, struct findings *findings)
{
    json_object *report = json_object_new_object();
    struct gguf *file = gguf_open_within(path, most_entries(), findings);
    struct model *model = file ? model_read(file, findings) : NULL;
    struct text *text = file ? text_open(file, findings) : NULL;

    json_set_text(report, "file", path);
    if (file)
        describe_file(report, file);
    if (model)
        describe_model(report, model_info(model));
    if (text)
        describe_text(report, text_abilities(text));
    describe_findings(report, findings);
    text_close(text);
    model_free(model);
    gguf_close(file);
    return report;
}

static void cell_bits(struct buf *cell, json_object *row)
{
    if (json_int(row, "values"))
        buf_printf(cell, "%.2f", 8 * json_number(row, "bytes") / json_number(row, "values"));
}

static void print_summary(json_object *report)
{
    static const struct column facts[] = {
        { "file", .path = "file" },
        { "size", "file_bytes", .format = cell_size },
        { "shards", .path = "shards" },
        { "tensors", .path = "tensors" },
        { "name", .path = "name" },
        { "architecture", .path = "architecture" },
        { "layers", .path = "layers" },
        { "width", .path = "width" },
        { "vocabulary", .path = "vocabulary" },
        { "context", .path = "context" },
        { "weights", "weight_bytes", .format = cell_size },
        { "Engram tables", "table_bytes", .format = cell_size },
        { "read a token", "decode_bytes", .format = cell_size },
        { "chat format", .path = "chat_format" },
        { "thinking", .path = "thinking" },
        { "tools", .path = "tools" },
        { "infill", .path = "infill" },
        { 0 },
    };

    table_print_facts(facts, report);
}

static void print_report(json_object *report)
{
    static const struct column type_columns[] = {
        { "TYPE", .path = "type" },
        { "TENSORS", "tensors", .right = true },
        { "VALUES", "values", .right = true },
        { "SIZE", "bytes", cell_size, .right = true },
        { "BITS", "", cell_bits, .right = true },
        { 0 },
    };
    json_object *warnings = json_at(report, "warnings"), *errors = json_at(report, "errors");

    print_summary(report);
    if (json_count(json_at(report, "types"))) {
        puts("");
        table_print(type_columns, json_at(report, "types"));
    }
    puts("");
    for (size_t i = 0; i < json_count(warnings); i++)
        term_printf(stdout, "warning: %s\n", json_text(json_item(warnings, i), ""));
    for (size_t i = 0; i < json_count(errors); i++)
        term_printf(stdout, "error: %s\n", json_text(json_item(errors, i), ""));
    if (json_int(report, "loadable"))
        puts("The headers are sound: dsd can load this model.");
}

static bool inspect(struct invocation *in, struct error *err)
{
    struct findings findings = { 0 };
    char *name = paths_expand(in->args.operands[0]), *path;
    bool found = hub_resolve(name, &path, err);

    free(name);
    if (!found)
        return false;
    report_print(examine(path, &findings), &in->args, print_report);
    size_t n_errors = findings.n_errors;
    findings_free(&findings);
    free(path);
    return n_errors == 0 || error_set(err, ERR_INTERNAL, "dsd cannot load %s: %zu error%s", in->args.operands[0],
                                      n_errors, n_errors == 1 ? "" : "s");
}

const struct command cmd_inspect = {
    .name = "inspect",
    .operands = "MODEL",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "describe a model's files and list all that is wrong with them",
    .details = "Describes a model and lists all that is wrong with it. MODEL is a GGUF file, any of its shards, or a "
               "pulled ORG/NAME:QUANT. Only headers are read, and no daemon is needed. The exit status is 1 if dsd "
               "could not load it.",
    .options = { json_option },
    .run = inspect,
};

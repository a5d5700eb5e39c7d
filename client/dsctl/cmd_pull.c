/* dsctl pull: fetches a model from the Hugging Face hub. */
#include <string.h>

#include "client/dsctl/command.h"
#include "client/dsctl/progress.h"
#include "client/dsctl/report.h"
#include "client/dsctl/term.h"
#include "client/pull/pull.h"

struct display {
    struct progress bar;
    const char *stage;
};

/* Where there is no bar, as in a log, each stage gets a line. */
static void show(void *context, const char *stage, uint64_t done_bytes, uint64_t total_bytes)
{
    struct display *display = context;
    bool is_new = strcmp(stage, display->stage) != 0 || total_bytes != display->bar.total;

    if (is_new) {
        progress_clear(&display->bar);
        *display = (struct display){ .stage = stage };
    }
    if (is_new && !term_can_draw(stderr))
        term_notice("%s %s", stage, total_bytes ? size_text(total_bytes).text : "...");
    progress_show(&display->bar, stage, done_bytes, total_bytes, PROGRESS_BYTES);
}

static json_object *describe(const struct hub_name *name, const struct pulled *pulled)
{
    return OBJECT({ "repository", J(name->repo) }, { "path", J(pulled->path) },
                  { "shards", J(hub_shard_count(pulled->path)) }, { "fetched_bytes", J(pulled->fetched_bytes) });
}

static bool pull_model(struct invocation *in, struct error *err)
{
    struct display display = { .stage = "" };
    struct hub_name name;
    struct pulled pulled;

    if (!hub_parse(&name, in->args.operands[0], err))
        return false;
    bool ok = pull(&pulled, &name, &(struct meter){ show, &display }, err);
    progress_clear(&display.bar);
    if (!ok)
        return error_prefix(err, "cannot pull %s", name.repo);
    json_object *report = describe(&name, &pulled);
    if (args_flag(&in->args, "json"))
        report_print_json(report);
    else
        term_printf(stdout, "%s\n", pulled.path); /* not the report's, whose bytes were made valid UTF-8 */
    json_object_put(report);
    free(pulled.path);
    return true;
}

const struct command cmd_pull = {
    .name = "pull",
    .operands = "ORG/NAME[:QUANT][@REV]",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "fetch a model from Hugging Face",
    .details = "Fetches all shards of a model into the Hugging Face cache, checks them, and prints the path of the "
               "first. The same name then serves as --model; ORG/NAME:dspark is the drafter, for --draft-model. After "
               "an interruption, run it again to resume. A llama, qwen2 or qwen3 repository with safetensors and no "
               "GGUF is converted to Q8_0. HF_HUB_CACHE, HF_HOME, HF_TOKEN, HF_ENDPOINT and HF_HUB_OFFLINE apply. "
               "Exit status 3 means that the hub cannot be reached, and 6 that it refused access.",
    .options = { json_option },
    .run = pull_model,
};

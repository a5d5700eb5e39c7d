#include "tests/bench/dsd-bench/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/str.h"
#include "engine/model/model.h"
#include "tests/bench/dsd-bench/dense.h"
#include "tests/bench/dsd-bench/synthetic.h"

#define MAX_TOKENS (1 << 20)
#define MAX_CHOICES 4

enum kind { NUMBER, CHOICE, PATH, SWITCH, CARDS, LAYERS };

#define AT(member) offsetof(struct options, member)

static const struct flag {
    const char *name, *help;
    size_t offset;
    enum kind kind;
    int preset, min, max;
    const char *choices[MAX_CHOICES + 1]; /* by value; the first is the default */
} flags[] = {
    { "model", "a GGUF model; without it, V4.1 with random weights, made in memory", AT(model), .kind = PATH },
    { "layers", "of the model made in memory", AT(layers), .preset = 8, PUBLISHED_MIN_LAYERS, PUBLISHED_LAYERS },
    { "experts", "in each of its layers", AT(experts), .preset = 32, PUBLISHED_EXPERTS_USED, PUBLISHED_EXPERTS },
    { "share-of", "make only the busiest rank's share of it under this --tp, and project", AT(share_of), .preset = 1, 1,
      MAX_TP },
    { "sum-us", "what that projection allows for an all-reduce", AT(sum_us), .preset = 30, .max = 100000 },
    { "device", "where to run", AT(device), CHOICE,
      .choices = { [DEVICE_AUTO] = "auto", [DEVICE_CPU] = "cpu", [DEVICE_CUDA] = "cuda" } },
    { "gpu", "which of the visible cards", AT(gpu), .max = 255 },
    { "gpus", "each rank's card, instead of those from --gpu on", AT(gpus), CARDS, .max = 255 },
    { "tp", "ranks that share each layer; 0 leaves it to the planner", AT(tp), .preset = 1, .max = MAX_TP },
    { "layer-split", "stages; 0 leaves it to the planner", AT(layer_split), .preset = 1, .max = MAX_STAGES },
    { "cpu-moe", "layers whose experts stay in RAM (default auto)", AT(hosted_layers), LAYERS, HOST_AUTO, .max = 1024 },
    { "expert-stream-rows", "prompt rows from which those are copied to the cards; 0 is never", AT(stream_rows),
      .preset = 1024, .max = 1 << 16 },
    { "link", "how cards exchange data", AT(link), CHOICE,
      .choices = { [LINK_AUTO] = "auto", [LINK_HOST] = "host", [LINK_PEER] = "peer", [LINK_NCCL] = "nccl" } },
    { "threads", "0 is one for each core", AT(threads), .max = POOL_MAX_THREADS },
    { "cpu-level", "the kernels' instruction set", AT(cpu_level), CHOICE,
      .choices = { [CPU_LEVEL_AUTO] = "auto",
                   [CPU_LEVEL_PORTABLE] = "portable",
                   [CPU_LEVEL_AVX2] = "avx2",
                   [CPU_LEVEL_AVX512] = "avx512" } },
    { "activations", "what weights are multiplied by", AT(activations), CHOICE,
      .choices = { [ACTIVATIONS_INT8] = "int8", [ACTIVATIONS_F32] = "f32" } },
    { "kv", "the type of the history", AT(kv), CHOICE,
      .choices = { [KV_F16] = "f16", [KV_F32] = "f32", [KV_Q8_0] = "q8_0", [KV_PACKED] = "packed" } },
    { "in-place", "on the CPU, read weights from the file even if copies would fit", AT(in_place), .kind = SWITCH },
    { "prompt", "tokens to prefill; 0 skips prefill", AT(prompt), .preset = 512, .max = MAX_TOKENS },
    { "chunk", "most prompt tokens in a step", AT(chunk), .preset = 512, 1, 1 << 16 },
    { "decode", "steps to decode; 0 skips decoding", AT(decode), .preset = 32, .max = MAX_TOKENS },
    { "depth", "tokens of random history before either", AT(depth), .max = MAX_TOKENS },
    { "streams", "also decode this many sequences at once", AT(streams), .preset = 1, 1, MAX_STREAMS },
    { "runs", "repeat each measurement and report the median", AT(runs), .preset = 1, 1, MAX_RUNS },
    { "dense", "also time the dense products of this many V4.1 layers alone", AT(dense), .max = DENSE_MAX_LAYERS },
    { "json", "print one JSON object", AT(json), .kind = SWITCH },
    { "help", "print this", AT(help), .kind = SWITCH },
    { "version", "print the version", AT(version), .kind = SWITCH },
};

static const struct flag *find_flag(struct str name)
{
    for (size_t i = 0; i < COUNT(flags); i++)
        if (str_is(name, flags[i].name))
            return &flags[i];
    return NULL;
}

/* "--kv f16|f32" */
static struct buf usage_of(const struct flag *flag)
{
    static const char *const placeholders[] = {
        [NUMBER] = " N", [CHOICE] = " ", [PATH] = " FILE", [SWITCH] = "", [CARDS] = " N,N", [LAYERS] = " N|all|auto"
    };
    struct buf usage = { 0 };

    buf_printf(&usage, "--%s%s", flag->name, placeholders[flag->kind]);
    for (int i = 0; flag->choices[i]; i++)
        buf_printf(&usage, "%s%s", i ? "|" : "", flag->choices[i]);
    return usage;
}

static bool parse_number(int *value, const struct flag *flag, const char *text, struct error *err)
{
    char *end;
    long number = strtol(text, &end, 10);

    if (end == text || *end || number < flag->min || number > flag->max)
        return error_set(err, ERR_INVALID, "--%s takes a whole number from %d to %d, not \"%s\"", flag->name, flag->min,
                         flag->max, text);
    *value = (int)number;
    return true;
}

static bool parse_choice(int *value, const struct flag *flag, const char *text, struct error *err)
{
    for (*value = 0; flag->choices[*value]; ++*value)
        if (strcasecmp(text, flag->choices[*value]) == 0)
            return true;
    struct buf usage = usage_of(flag);
    error_format(err, ERR_INVALID, "\"%s\" is not one of %s", text, usage.data);
    buf_free(&usage);
    return false;
}

static bool parse_cards(struct options *options, const struct flag *flag, const char *text, struct error *err)
{
    char *copy = xstrdup(text), *rest = copy;
    bool ok = true;

    for (options->n_gpus = 0; ok && rest; options->n_gpus++)
        ok = options->n_gpus < MAX_RANKS ? parse_number(&options->gpus[options->n_gpus], flag, strsep(&rest, ","), err)
                                         : error_set(err, ERR_INVALID, "--gpus names more than %d cards", MAX_RANKS);
    free(copy);
    return ok;
}

static bool parse_layers(int *value, const struct flag *flag, const char *text, struct error *err)
{
    *value = strcasecmp(text, "all") == 0 ? HOST_ALL : strcasecmp(text, "auto") == 0 ? HOST_AUTO : 0;
    return *value || parse_number(value, flag, text, err);
}

/* `text` is NULL if the flag came without a value. */
static bool set(struct options *options, const struct flag *flag, const char *text, struct error *err)
{
    void *value = (char *)options + flag->offset;

    if (flag->kind == SWITCH) {
        *(int *)value = 1;
        return !text || error_set(err, ERR_INVALID, "--%s takes no value", flag->name);
    }
    if (!text)
        return error_set(err, ERR_INVALID, "--%s needs a value", flag->name);
    if (flag->kind == PATH) {
        *(const char **)value = text;
        return true;
    }
    if (flag->kind == CARDS)
        return parse_cards(options, flag, text, err);
    return (flag->kind == CHOICE   ? parse_choice
            : flag->kind == LAYERS ? parse_layers
                                   : parse_number)(value, flag, text, err);
}

bool options_parse(struct options *options, int argc, char **argv, struct error *err)
{
    bool shapes_model = false;

    *options = (struct options){ 0 };
    for (size_t i = 0; i < COUNT(flags); i++)
        if (flags[i].kind == NUMBER || flags[i].kind == LAYERS)
            *(int *)((char *)options + flags[i].offset) = flags[i].preset;
    for (int i = 1; i < argc; i++) {
        const char *word = argv[i], *equals = strchrnul(word, '=');
        const struct flag *flag =
            strncmp(word, "--", 2) ? NULL : find_flag((struct str){ word + 2, equals - word - 2 });
        if (!flag)
            return error_set(err, ERR_INVALID, "unknown argument \"%s\"; see --help", word);
        if (!set(options, flag, *equals ? equals + 1 : flag->kind == SWITCH ? NULL : argv[++i], err))
            return false;
        shapes_model |= flag->offset == AT(layers) || flag->offset == AT(experts);
    }
    if (options->model && shapes_model)
        return error_set(err, ERR_INVALID, "--layers and --experts are for the model made in memory, not for --model");
    if (options->share_of > 1 && (options->model || options->tp != 1 || options->layer_split != 1))
        return error_set(err, ERR_INVALID, "--share-of is for the model made in memory, on one device");
    return true;
}

void options_print_help(void)
{
    puts("usage: dsd-bench [FLAG]...\n\n"
         "Measures prefill and decode rates, and beside them the memory bandwidth and the int8 peak of the device.\n");
    for (const struct flag *flag = flags; flag < flags + COUNT(flags); flag++) {
        struct buf usage = usage_of(flag);
        printf("  %-38s %s", usage.data, flag->help);
        if (flag->kind == NUMBER)
            printf(" (default %d)", flag->preset);
        if (flag->kind == CHOICE)
            printf(" (default %s)", flag->choices[0]);
        putchar('\n');
        buf_free(&usage);
    }
}

const char *options_choice(const struct options *options, const char *flag)
{
    const struct flag *found = find_flag(str_of(flag));

    return found ? found->choices[*(const int *)((const char *)options + found->offset)] : "";
}

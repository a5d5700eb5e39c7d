/* dsctl eval: the perplexity of a text, and how far the model's expectations are from those of a saved run. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "client/dsctl/baseline.h"
#include "client/dsctl/command.h"
#include "client/dsctl/link.h"
#include "client/dsctl/report.h"
#include "client/dsctl/term.h"
#include "client/dsctl/userfile.h"

#define USUAL_WINDOW 4608
#define MAX_WINDOW (1 << 24)
#define MAX_LOGIT_BYTES (256 << 20) /* in one result of `score` */

struct eval {
    const struct args *args;
    const char *prefill;
    char *save_path, *against_path; /* NULL unless given */
    struct dsd *dsd;
    struct progress bar;
    json_object *status, *tokens;
    int bos; /* -1: the model has none */
    struct windows windows;
    struct baseline saving, against;
    /* Sums over the scored tokens: */
    int64_t n_scored, n_agreeing;
    double loss, squared_loss, saved_loss, divergence, most_divergence;
};

/* ---- The text and its windows */

/* Takes `params`. */
static json_object *ask_tokens(struct eval *e, const char *method, json_object *params, struct error *err)
{
    json_object *result = link_call(e->dsd, method, params, err), *tokens = json_object_get(json_at(result, "tokens"));

    json_object_put(result);
    json_object_put(params);
    return tokens;
}

/* The BOS token is what a rendered prompt has before the tokens of its text. */
static bool find_bos(struct eval *e, struct error *err)
{
    json_object *bare = ask_tokens(e, "tokenize", OBJECT({ "text", J("a") }), err);
    json_object *prompt = bare ? ask_tokens(e, "render", OBJECT({ "prompt", J("a") }), err) : NULL;
    bool ok = prompt != NULL;

    e->bos = json_count(prompt) > json_count(bare) ? json_object_get_int(json_item(prompt, 0)) : -1;
    json_object_put(bare);
    json_object_put(prompt);
    return ok;
}

static bool read_tokens(struct eval *e, struct error *err)
{
    struct buf text = { 0 };

    if (userfile_text(&text, e->args->operands[0], err) && (e->dsd = link_open(e->args, "eval", err)) &&
        (e->status = link_await_load(e->dsd, &e->bar, err)) && find_bos(e, err))
        e->tokens = ask_tokens(e, "tokenize", OBJECT({ "text", J(buf_str(&text)) }), err);
    buf_free(&text);
    return e->tokens;
}

static int32_t token_at(const struct eval *e, int window, int i)
{
    return i == 0 && e->bos >= 0 ? e->bos
                                 : json_object_get_int(json_item(e->tokens, (size_t)window * e->windows.length + i));
}

/* The most tokens that one call can score. */
static int piece_tokens(const struct eval *e)
{
    return e->save_path || e->against_path ? MAX_LOGIT_BYTES / (int)sizeof(float) / e->windows.vocabulary - 1
                                           : MAX_WINDOW;
}

static void choose_windows(struct eval *e)
{
    const int64_t n_tokens = (int64_t)json_count(e->tokens), context = json_int(e->status, "context");
    const struct windows saved = e->against.windows;
    struct windows *w = &e->windows;

    w->vocabulary = (int32_t)json_int(e->status, "vocabulary");
    w->length = (int32_t)args_integer(e->args, "window",
                                      saved.n ? saved.length : CLAMP(n_tokens, 2, MIN(context, USUAL_WINDOW)));
    w->prefilled = (int32_t)args_integer(e->args, "prefilled",
                                         saved.n ? saved.prefilled : MAX(w->length / 2, w->length - piece_tokens(e)));
    w->n = (int32_t)MIN(args_integer(e->args, "windows", INT32_MAX), saved.n ? saved.n : n_tokens / w->length);
}

/* YOCO applies up to the first token that a call scores, so a window cannot be scored in pieces. */
static bool check_windows(const struct eval *e, struct error *err)
{
    const struct windows w = e->windows;

    if (json_count(e->tokens) < (size_t)MAX(w.n, 1) * w.length)
        return error_set(err, ERR_INVALID, "%s has %zu tokens, too few for %d window%s of %d",
                         userfile_name(e->args->operands[0]), json_count(e->tokens), MAX(w.n, 1), w.n > 1 ? "s" : "",
                         w.length);
    if (w.prefilled >= w.length)
        return error_set(err, ERR_INVALID, "--prefilled %d leaves nothing to score in a window of %d", w.prefilled,
                         w.length);
    if (strcmp(e->prefill, "yoco") == 0 && w.length - w.prefilled > piece_tokens(e))
        return error_set(err, ERR_INVALID,
                         "with yoco, at most %d tokens of a window can be saved or compared: give both runs "
                         "--prefilled %d",
                         piece_tokens(e), w.length - piece_tokens(e));
    return true;
}

static bool check_against(const struct eval *e, struct error *err)
{
    const struct windows w = e->windows, saved = e->against.windows;
    bool same = saved.vocabulary == w.vocabulary;

    if (saved.length != w.length || saved.prefilled != w.prefilled)
        return error_set(err, ERR_INVALID, "%s was saved with --window %d --prefilled %d", e->against_path,
                         saved.length, saved.prefilled);
    for (int window = 0; same && window < w.n; window++)
        for (int i = 0; same && i < w.length; i++)
            same = baseline_tokens(&e->against, window)[i] == token_at(e, window, i);
    return same || error_set(err, ERR_INVALID, "%s is of another text, or another vocabulary", e->against_path);
}

static bool prepare(struct eval *e, struct error *err)
{
    if ((e->against_path && !baseline_load(&e->against, e->against_path, err)) || !read_tokens(e, err))
        return false;
    choose_windows(e);
    if (!check_windows(e, err) || (e->against_path && !check_against(e, err)) ||
        (e->save_path && !baseline_start(&e->saving, e->windows, e->save_path, err)))
        return false;
    for (int window = 0; window < e->saving.windows.n; window++)
        for (int i = 0; i < e->windows.length; i++)
            baseline_tokens(&e->saving, window)[i] = token_at(e, window, i);
    return true;
}

/* ---- Scoring */

static void compare(struct eval *e, const struct outlook *saved, const float logits[])
{
    const double divergence = outlook_divergence(saved, logits, e->windows.vocabulary);

    e->saved_loss -= saved->actual;
    e->divergence += divergence;
    e->most_divergence = fmax(e->most_divergence, divergence);
    e->n_agreeing += outlook_agrees(saved, logits, e->windows.vocabulary);
}

/* `first` counts among the window's scored tokens. */
static void add_up(struct eval *e, json_object *result, int window, int first)
{
    json_object *logprobs = json_at(result, "logprobs");
    const struct str logits = json_str(result, "logits");
    const size_t row_bytes = e->windows.vocabulary * sizeof(float);
    float *row = xmalloc(row_bytes);

    for (size_t i = 0; i < json_count(logprobs); i++) {
        const double logprob = json_object_get_double(json_item(logprobs, i));

        e->n_scored++;
        e->loss -= logprob;
        e->squared_loss += logprob * logprob;
        if (logits.len)
            memcpy(row, logits.data + i * row_bytes, row_bytes);
        if (e->save_path)
            baseline_outlooks(&e->saving, window)[first + i] = outlook_of(row, e->windows.vocabulary, (float)logprob);
        if (e->against_path)
            compare(e, baseline_outlooks(&e->against, window) + first + i, row);
    }
    free(row);
}

static bool check_result(const struct eval *e, json_object *result, size_t n, bool with_logits, struct error *err)
{
    json_object *logprobs = json_at(result, "logprobs");

    if (json_count(logprobs) != n ||
        json_str(result, "logits").len != with_logits * (n + 1) * e->windows.vocabulary * sizeof(float))
        return error_set(err, ERR_INTERNAL, "scoring ended early (%s)", json_text(result, "finish"));
    for (size_t i = 0; i < n; i++)
        if (!json_item(logprobs, i))
            return error_set(err, ERR_INTERNAL, "a log-probability is not finite");
    return true;
}

/* Scores a window's tokens from `first` up to `end`. */
static bool score(struct eval *e, int window, int first, int end, struct error *err)
{
    const bool with_logits = e->save_path || e->against_path;
    json_object *request =
        OBJECT({ "tokens", json_object_new_array() }, { "from", J(first - 1) }, { "prefill", J(e->prefill) },
               { "logits", J(with_logits) }, { "cache", J((bool)false) });

    for (int i = 0; i < end; i++)
        json_append(json_at(request, "tokens"), J(token_at(e, window, i)));
    json_object *result = link_call(e->dsd, "score", request, err);
    bool ok = result && check_result(e, result, (size_t)(end - first), with_logits, err);

    if (ok)
        add_up(e, result, window, first - e->windows.prefilled);
    json_object_put(result);
    json_object_put(request);
    return ok;
}

static bool score_windows(struct eval *e, struct error *err)
{
    const struct windows w = e->windows;

    for (int window = 0; window < w.n; window++)
        for (int first = w.prefilled; first < w.length; first += piece_tokens(e)) {
            progress_show(&e->bar, "scoring", (uint64_t)e->n_scored, (uint64_t)w.n * (w.length - w.prefilled),
                          PROGRESS_TOKENS);
            if (!score(e, window, first, MIN(first + piece_tokens(e), w.length), err))
                return false;
        }
    return true;
}

/* ---- The report */

static json_object *report_of(const struct eval *e)
{
    const double n = (double)e->n_scored, mean = e->loss / n;
    const double error = sqrt(fmax(e->squared_loss / n - mean * mean, 0) / fmax(n - 1, 1));
    json_object *report = OBJECT({ "model", J(json_text(e->status, "model")) }, { "prefill", J(e->prefill) },
                                 { "windows", J(e->windows.n) }, { "window", J(e->windows.length) },
                                 { "prefilled", J(e->windows.prefilled) }, { "scored_tokens", J(e->n_scored) },
                                 { "perplexity", J(exp(mean)) }, { "perplexity_error", J(exp(mean) * error) });

    if (e->against_path)
        json_merge(report,
                   OBJECT({ "saved_perplexity", J(exp(e->saved_loss / n)) }, { "kl_divergence", J(e->divergence / n) },
                          { "max_kl_divergence", J(e->most_divergence) },
                          { "top1_agreement", J((double)e->n_agreeing / n) }));
    return report;
}

static void print_report(json_object *report)
{
    const double perplexity = json_number(report, "perplexity"), saved = json_number(report, "saved_perplexity");

    term_printf(stdout, "model            %s\n", json_text(report, "model"));
    printf("windows          %.0f of %.0f tokens, %.0f prefilled (%s); %.0f scored in all\n",
           json_number(report, "windows"), json_number(report, "window"), json_number(report, "prefilled"),
           json_text(report, "prefill"), json_number(report, "scored_tokens"));
    printf("perplexity       %.4f +/- %.4f\n", perplexity, json_number(report, "perplexity_error"));
    if (!saved)
        return;
    printf("the saved run's  %.4f, so this is %+.2f%%\n", saved, 100 * (perplexity / saved - 1));
    printf("KL divergence    %.6f on average, %.6f at most\n", json_number(report, "kl_divergence"),
           json_number(report, "max_kl_divergence"));
    printf("top-1 agreement  %.2f%%\n", 100 * json_number(report, "top1_agreement"));
}

static char *path_option(const struct args *args, const char *name)
{
    return args_text(args, name) ? paths_expand(args_text(args, name)) : NULL;
}

static bool eval(struct invocation *in, struct error *err)
{
    const char *prefill = args_text(&in->args, "prefill");
    struct eval e = { &in->args, prefill ? prefill : "exact", path_option(&in->args, "save"),
                      .against_path = path_option(&in->args, "against") };
    bool ok = prepare(&e, err) && score_windows(&e, err);

    progress_clear(&e.bar);
    if (ok)
        report_print(report_of(&e), e.args, print_report);
    ok = ok && (!e.save_path || baseline_save(&e.saving, e.save_path, err));
    baseline_free(&e.saving);
    baseline_free(&e.against);
    json_object_put(e.tokens);
    json_object_put(e.status);
    dsd_close(e.dsd);
    free(e.save_path);
    free(e.against_path);
    return ok;
}

static const struct option_row options[] = {
    { "window", OPTION_INTEGER, "N", .help = "tokens in each window (4608, or what fits)", .min = 2,
      .max = MAX_WINDOW },
    { "prefilled", OPTION_INTEGER, "N", .help = "of those, the ones that are only context (half)", .min = 1,
      .max = MAX_WINDOW },
    { "windows", OPTION_INTEGER, "N", .help = "stop after this many", .min = 1, .max = INT32_MAX },
    { "prefill", OPTION_TEXT, "MODE", .help = "exact (the default), yoco or full" },
    { "save", OPTION_TEXT, "RUN", .help = "write what the model expected to this file" },
    { "against", OPTION_TEXT, "RUN", .help = "compare with a saved run, in its windows" },
    { 0 },
};

const struct command cmd_eval = {
    .name = "eval",
    .operands = "FILE",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "measure perplexity on a text, or compare with a saved run",
    .details = "Cuts the text in FILE into windows, prefills the first part of each and scores the rest. With "
               "--against it also gives the KL divergence and the top-1 agreement with a run that --save wrote, "
               "perhaps of another quant, placement or setting.",
    .options = { options, json_option },
    .run = eval,
};

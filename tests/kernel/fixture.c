#include "tests/kernel/fixture.h"

static void close_file(void *file)
{
    gguf_close(file);
}

static void close_model(void *model)
{
    model_free(model);
}

static void close_team(void *team)
{
    team_close(team);
}

struct model *fixture_model(const char *path)
{
    struct findings findings = { 0 };
    struct gguf *file = gguf_open(path, &findings);
    struct model *model = file ? model_read(file, &findings) : NULL;
    struct error err;
    bool ok = findings_check(&findings, &err);

    findings_free(&findings);
    test_defer(close_file, file);
    test_defer(close_model, model);
    CHECK_OK(ok, err);
    return model;
}

struct team *fixture_team(struct team *team, const struct error *err)
{
    CHECK_OK(team, *err);
    test_defer(close_team, team);
    return team;
}

void fixture_load(struct model *model, struct team *team, struct model_plan *plan)
{
    struct error err;

    CHECK_OK(model_plan_team(model, team, plan, &err) && model_load(model, NULL, NULL, &err), err);
    for (int page = 0; page < plan->context / plan->page_tokens; page++)
        model_map_page(model, 0, page, page);
}

float *fixture_try_step(struct model *model, int first, int end, int landing, struct error *err)
{
    int32_t *tokens = test_alloc(end * sizeof *tokens);
    float *logits = test_alloc(VOCABULARY * sizeof *logits);
    const struct model_span span = {
        0, tokens, first, end - first, landing, .n_draws = 1, &(struct draw){ 0 }, &(struct drawn){ 0 }, logits
    };

    for (int p = 0; p < end; p++)
        tokens[p] = p * p * 37 % VOCABULARY;
    return model_step(model, &span, 1, err) ? logits : NULL;
}

float *fixture_step(struct model *model, int first, int end, int landing)
{
    struct error err;
    float *logits = fixture_try_step(model, first, end, landing, &err);

    CHECK_OK(logits, err);
    return logits;
}

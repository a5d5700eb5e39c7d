#include "engine/gguf/findings.h"

#include "base/alloc.h"

PRINTF_LIKE(3, 0) static void add(struct findings *findings, bool fatal, const char *format, va_list args)
{
    struct error text;

    findings->n_errors += fatal;
    if (findings->n >= FINDINGS_MAX && !(fatal && findings->n_errors == 1))
        return;
    error_format_list(&text, ERR_INVALID, format, args);
    findings->items = xgrow(findings->items, &findings->capacity, findings->n + 1, sizeof *findings->items);
    findings->items[findings->n++] = (struct finding){ fatal, xstrdup(text.msg) };
}

void findings_error(struct findings *findings, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add(findings, true, format, args);
    va_end(args);
}

void findings_warn(struct findings *findings, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    add(findings, false, format, args);
    va_end(args);
}

bool findings_check(const struct findings *findings, struct error *err)
{
    for (size_t i = 0; i < findings->n; i++) {
        if (!findings->items[i].fatal)
            continue;
        if (findings->n_errors == 1)
            return error_set(err, ERR_INVALID, "%s", findings->items[i].text);
        return error_set(err, ERR_INVALID, "%s (and %zu more: `dsctl inspect` lists them)", findings->items[i].text,
                         findings->n_errors - 1);
    }
    return true;
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->n; i++)
        free(findings->items[i].text);
    free(findings->items);
    *findings = (struct findings){ 0 };
}

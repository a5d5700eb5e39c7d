/* A dsd.conf. What `dsd --check` prints of it reads back the same, and so does the file with a BOM and CRLF. */
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "conf/settings.h"
#include "tests/fuzz/fuzz.h"

void fuzz_prepare(void)
{
}

/* The settings in force, which the caller frees; NULL if the file is refused. */
static char *in_force(struct str file)
{
    char *args[] = { "--config", (char *)fuzz_file(file, 0) }, *printed = NULL;
    struct config config;
    struct error err;
    size_t len;

    if (config_load(&config, COUNT(args), args, &err)) {
        FILE *out = open_memstream(&printed, &len);

        config_print(&config, out);
        fclose(out);
    } else {
        fuzz_check_refusal(&err);
    }
    config_free(&config);
    return printed;
}

static void check_same(const char *expected, struct str file)
{
    char *found = in_force(file);

    assert(expected && found ? strcmp(expected, found) == 0 : expected == found);
    free(found);
}

static struct buf as_notepad_saves(struct str file)
{
    struct buf saved = { 0 };

    buf_puts(&saved, UTF8_BOM);
    while (file.len) {
        buf_add_str(&saved, fuzz_take_line(&file));
        buf_puts(&saved, "\r\n");
    }
    return saved;
}

void fuzz_one(struct str input)
{
    char *printed = in_force(input);
    struct buf saved = as_notepad_saves(input);

    if (printed)
        check_same(printed, str_of(printed));
    if (!str_contains(input, UTF8_BOM) && !str_contains(input, "\r"))
        check_same(printed, buf_str(&saved));
    buf_free(&saved);
    free(printed);
}

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ctype.h>
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/rng.h"
#include "base/utf8.h"
#include "conf/settings.h"
#include "conf/token_file.h"

#define DEFAULT_FILE ".config/dsd/dsd.conf"
#define ARGS(...) ((char *[]){ __VA_ARGS__, NULL })
#define NO_ARGS ((char *[]){ NULL })

static char home[] = "/tmp/dsd-XXXXXX";
static struct arena scratch;
static struct config config;
static struct paths found;
static struct error err;

static char *in_home(const char *name)
{
    size_t size = strlen(home) + strlen(name) + 2;
    char *path = arena_alloc(&scratch, size, 1);

    snprintf(path, size, "%s/%s", home, name);
    return path;
}

static void put(const char *name, struct str text)
{
    char *dir = in_home(name);

    *strrchr(dir, '/') = '\0';
    assert_true(file_make_dirs(dir, 0700, &err));
    assert_true(file_replace(in_home(name), &text, 1, &err));
}

static bool load(char *const args[])
{
    int n = 0;

    while (args[n])
        n++;
    config_free(&config);
    return config_load(&config, n, args, &err);
}

static bool load_text(const char *text)
{
    put(DEFAULT_FILE, str_of(text));
    return load(NO_ARGS);
}

static bool find(struct paths flags)
{
    arena_free(&found.arena);
    found = flags;
    return paths_find(&found, &err);
}

static const char *printed(void)
{
    char *text = arena_alloc(&scratch, 1 << 14, 1);
    FILE *out = fmemopen(text, 1 << 14, "w");

    config_print(&config, out);
    fclose(out);
    return text;
}

static void assert_refused(bool ok, const char *words)
{
    assert_false(ok);
    if (!strstr(err.msg, words))
        fail_msg("\"%s\" lacks \"%s\"", err.msg, words);
}

static int enter_home(void **state)
{
    (void)state;
    memset(home + strlen(home) - 6, 'X', 6);
    return !mkdtemp(home) || clearenv() || setenv("HOME", home, 1);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static int leave_home(void **state)
{
    (void)state;
    config_free(&config);
    arena_free(&found.arena);
    arena_free(&scratch);
    return nftw(home, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* ---- Settings */

static void flags_win_over_the_file_and_the_file_over_defaults(void **state)
{
    (void)state;
    put(DEFAULT_FILE, STR("slots = 2\nchunk = 7\nthreads = 3\n"));
    assert_true(load(ARGS("--slots", "9", "--threads=auto")));
    assert_int_equal(config.slots, 9);
    assert_int_equal(config.threads, 0);
    assert_int_equal(config.chunk, 7);
    assert_int_equal(config.step_ms, 250);
    assert_true(config.max_tokens == CONFIG_UNSET && config.temperature == CONFIG_UNSET);
}

static void sizes_and_counts_take_units(void **state)
{
    (void)state;
    assert_true(
        load(ARGS("--context=32k", "--history=1M", "--cache-memory=1.5 gib", "--cache-disk=2GB", "--max-log=8k")));
    assert_int_equal(config.context, 32768);
    assert_int_equal(config.history, 1 << 20);
    assert_int_equal(config.cache_memory_bytes, 3 << 29);
    assert_int_equal(config.cache_disk_bytes, 2000000000);
    assert_int_equal(config.log_bytes, 8192);
}

static void a_bad_or_unsupported_value_is_refused_by_name(void **state)
{
    static char *const flags[] = {
        "--kv=q4_0",      "--kv=pack",         "--tp=9",         "--layer-split=0",
        "--gpus=0,x",     "--gpus=,",          "--gpus=256",     "--gpus=-1",
        "--gpus=1.5",     "--link=tcp",        "--cpu-moe=some", "--cpu-moe=-1",
        "--slots=0",      "--slots=1.5",       "--slots=4x",     "--slots=auto",
        "--context=1GiB", "--threads=-1",      "--top-p=1.1",    "--top-p=nan",
        "--top-p=0,5",    "--cache-disk=1e30", "--cache-disk=k", "--device=gpu",
        "--thinking=hm",  "--instance=../x",   "--socket=",      "--reasoning-effort=101",
    };

    (void)state;
    for (size_t i = 0; i < COUNT(flags); i++)
        assert_refused(load(ARGS(flags[i])),
                       arena_str(&scratch, (struct str){ flags[i], strcspn(flags[i], "=") }).data);
    assert_refused(load(ARGS("--model", "--slots", "2")), "--model: needs a value");
    assert_refused(load(ARGS("model.gguf")), "unexpected argument");
    assert_refused(load(ARGS("--config", in_home("absent"))), "absent: No such file");
    assert_true(load(ARGS("--tp=1", "--layer-split=1", "--cpu-moe=0", "--spec=off", "--prefill=yoco")));
    assert_true(load(ARGS("--gpus", " 3, 0,3 ,")));
    assert_int_equal(config.gpus.n, 3);
    assert_memory_equal(config.gpus.values, ((int[]){ 3, 0, 3 }), sizeof(int[3]));
}

static void a_mistake_in_the_file_gives_its_line_and_cause(void **state)
{
    (void)state;
    assert_refused(load_text("\r\n[a]\r\nslotz = 2\r\n"),
                   "dsd.conf:3: unknown setting \"slotz\"; the nearest is \"slots\"");
    assert_refused(load_text("slots = 2\n  chunk\nslotz = 1\n"), "dsd.conf:2: expected");
    assert_refused(load_text("slots = 2\n\fchunk"), "dsd.conf:2: expected");
    assert_refused(load_text("slots = 2\n[b]\nSlots = 3\n"), "dsd.conf:3: slots: already set on line 1");
    assert_refused(load_text("model = \"a\n"), "quote");
    assert_refused(load_text("model = /a ; b/c.gguf\n"), "put the path in quotes");
    assert_refused(load_text("slots = ; none\n"), "slots: needs a value");
    put(DEFAULT_FILE, STR("\xff\xfes\0l\0"));
    assert_refused(load(NO_ARGS), "UTF-16");
}

static void paths_in_the_file_may_be_long_relative_or_odd(void **state)
{
    char text[2100];

    (void)state;
    snprintf(text, sizeof text, "# %01000d\ncache-dir = /%01000d\n", 0, 0);
    assert_true(load_text(text));
    assert_int_equal(strlen(config.paths.cache_dir), 1001);
    assert_true(load_text("state-dir = my state;1#2  # a note\ncache-dir = '~/a ; b' ; a note\nmodel = Org/Name:Q8_0"));
    assert_string_equal(config.paths.state_dir, in_home(".config/dsd/my state;1#2"));
    assert_string_equal(config.paths.cache_dir, in_home("a ; b"));
    assert_string_equal(config.model, "Org/Name:Q8_0");
    assert_true(load_text("state-dir =\u00A0/a\u00A0b\u00A0\n"));
    assert_string_equal(config.paths.state_dir, "/a\u00A0b");
    assert_refused(load_text("state-dir = \u201C/a b\u201D"), "curly quote");
    put(".config/dsd/m.gguf", STR(""));
    assert_true(load_text("model = m.gguf"));
    assert_string_equal(config.model, in_home(".config/dsd/m.gguf"));
}

#define PICK(rng, ...) ((const char *[]){ __VA_ARGS__ }[rng_below(rng, COUNT(((const char *[]){ __VA_ARGS__ })))])

static void add_untidy_line(struct buf *text, const char *key, const char *value, uint64_t *rng)
{
    const char *quote = PICK(rng, "", "\"", "'"), *end = PICK(rng, "\n", "\r\n", "\r");

    buf_printf(text, "%s%s", PICK(rng, "", "  ", "[Engine]", "\t; slots = 1", "#x"), end);
    buf_puts(text, PICK(rng, "", "    ", "\t", "\u00A0\u00A0", "\f", "\v"));
    for (; *key; key++)
        buf_printf(text, "%c", rng_below(rng, 2) ? *key : *key == '-' ? '_' : toupper(*key));
    buf_puts(text, PICK(rng, "=", " = ", "\t=\t", ": ", "\u00A0=\u202F"));
    buf_printf(text, "%s%s%s%s%s", quote, value, quote,
               PICK(rng, "", " \t", "\u00A0", "\u3000; why", " ; why", "\t# why = not"), end);
}

static void an_untidy_file_reads_as_the_clean_one(void **state)
{
    static const char *const pairs[][2] = {
        { "cache-dir", "~/a b;c" },     { "slots", "7" },     { "context", "32K" }, { "kv", "F32" },
        { "cache-disk", "8\u00A0GiB" }, { "thinking", "No" }, { "top-p", "0.9" },   { "reasoning-effort", "40" },
    };

    (void)state;
    assert_true(load(ARGS("--cache-dir", in_home("a b;c"), "--slots=7", "--context=32768", "--kv=f32",
                          "--cache-disk=8g", "--thinking=off", "--top-p=.9", "--reasoning-effort=40")));
    const char *clean = printed();
    for (uint64_t seed = 1; seed <= 200; seed++) {
        struct buf text = { 0 };
        uint64_t rng = seed;

        buf_puts(&text, PICK(&rng, "", UTF8_BOM));
        for (size_t i = 0; i < COUNT(pairs); i++)
            add_untidy_line(&text, pairs[i][0], pairs[i][1], &rng);
        assert_true(load_text(text.data));
        assert_string_equal(printed(), clean);
        buf_free(&text);
    }
    assert_true(load_text(clean));
    assert_string_equal(printed(), clean);
}

static void the_example_and_the_manual_follow_the_table(void **state)
{
    struct buf example = { 0 }, manual = { 0 }, line = { 0 };
    size_t n_keys = 0;

    (void)state;
    assert_true(file_read(&example, "conf/dsd.conf", 1 << 20, &err) &&
                file_read(&manual, "docs/settings.md", 1 << 20, &err));
    for (const struct setting *s = settings; s->key; s++, buf_free(&line)) {
        buf_printf(&line, s->preset ? "| `%s` | %s |\n" : "| %s | %s |\n", s->preset ? s->preset : "", s->help);
        assert_true(str_contains(buf_str(&manual), line.data));
        if (strcmp(s->key, "config") == 0)
            continue;
        buf_free(&line);
        buf_printf(&line, s->preset ? "\n#%s = %s\n" : "\n#%s = %s", s->key, s->preset ? s->preset : "");
        assert_true(str_contains(buf_str(&example), line.data) && str_contains(buf_str(&example), s->help));
    }
    for (char *at = example.data; (at = strstr(at, "\n#")); at++)
        if (at[2] != ' ')
            at[1] = ' ', n_keys++;
    assert_true(n_keys > 0 && load_text(example.data));
    buf_free(&example);
    buf_free(&manual);
}

static void a_reload_takes_what_is_live_and_names_the_rest(void **state)
{
    struct config running;
    struct buf applied = { 0 }, postponed = { 0 };

    (void)state;
    assert_true(config_load(&running, 0, NULL, &err));
    assert_true(
        load_text("slots = 9\ncache-disk = 0\nthinking = off\nreasoning-effort = 7\ntop-p = 0.5\nmax-jobs = 3"));
    config_adopt(&running, &config, &applied, &postponed);
    assert_true(load_text(""));
    assert_string_equal(applied.data, " thinking reasoning-effort top-p max-jobs");
    assert_string_equal(postponed.data, " slots cache-disk");
    assert_true(!running.thinking && running.top_p == 0.5 && running.max_jobs == 3);
    assert_true(running.slots == config.slots && running.cache_disk_bytes == config.cache_disk_bytes);
    assert_string_equal(running.reasoning_effort, "7");
    buf_free(&applied);
    buf_free(&postponed);
    config_free(&running);
}

/* ---- Paths */

static void only_the_daemon_that_systemd_started_takes_its_directories(void **state)
{
    (void)state;
    setenv("STATE_DIRECTORY", "/s:/other", 1);
    setenv("RUNTIME_DIRECTORY", in_home("r"), 1);
    assert_true(load(NO_ARGS) && find((struct paths){ 0 }));
    assert_string_equal(config.paths.token_file, "/s/token");
    assert_string_equal(config.paths.socket, in_home("r/dsd.sock"));
    assert_string_equal(found.state_dir, in_home(".local/state/dsd"));
    setenv("SYSTEMD_EXEC_PID", "0", 1);
    assert_true(load(NO_ARGS));
    assert_string_equal(config.paths.state_dir, found.state_dir);
}

static void defaults_follow_xdg_and_the_instance(void **state)
{
    (void)state;
    setenv("XDG_CACHE_HOME", "/c", 1);
    setenv("XDG_STATE_HOME", "relative", 1);
    setenv("XDG_RUNTIME_DIR", "", 1);
    assert_true(load(NO_ARGS));
    assert_string_equal(config.paths.cache_dir, "/c/dsd");
    assert_string_equal(config.paths.token_file, in_home(".local/state/dsd/token"));
    assert_string_equal(config.paths.socket, in_home(".local/state/dsd/dsd.sock"));
    setenv("XDG_RUNTIME_DIR", in_home("run"), 1);
    put(".config/dsd-small/dsd.conf", STR("slots = 1"));
    assert_true(load(ARGS("--instance", "small")));
    assert_int_equal(config.slots, 1);
    assert_string_equal(config.paths.cache_dir, "/c/dsd-small");
    assert_string_equal(config.paths.socket, in_home("run/dsd-small/dsd.sock"));
}

static void clients_prefer_flags_then_variables_then_the_file_then_what_exists(void **state)
{
    (void)state;
    setenv("XDG_RUNTIME_DIR", in_home("run"), 1);
    put(".local/state/dsd/dsd.sock", STR(""));
    assert_true(find((struct paths){ 0 }));
    assert_string_equal(found.socket, in_home(".local/state/dsd/dsd.sock"));
    put("run/dsd/dsd.sock", STR(""));
    assert_true(find((struct paths){ 0 }));
    assert_string_equal(found.socket, in_home("run/dsd/dsd.sock"));
    put(DEFAULT_FILE, STR("a slip\nslotz = 1\nsocket = /file.sock\nstate-dir = /state"));
    assert_true(find((struct paths){ 0 }));
    assert_string_equal(found.socket, "/file.sock");
    assert_string_equal(found.token_file, "/state/token");
    setenv("DSD_SOCKET", "/env.sock", 1);
    setenv("DSD_TOKEN_FILE", "/env.token", 1);
    assert_true(find((struct paths){ .token_file = "/flag.token" }));
    assert_string_equal(found.socket, "/env.sock");
    assert_string_equal(found.token_file, "/flag.token");
    assert_true(find((struct paths){ .instance = "small" }));
    assert_string_equal(found.token_file, in_home(".local/state/dsd-small/token"));
    assert_refused(find((struct paths){ .instance = "a/b" }), "--instance");
}

static void a_socket_that_is_too_long_or_open_to_others_is_refused(void **state)
{
    char path[128];

    (void)state;
    snprintf(path, sizeof path, "/%0106d", 0);
    assert_true(load(ARGS("--socket", path)));
    snprintf(path, sizeof path, "/%0107d", 0);
    assert_refused(load(ARGS("--socket", path)), "at most 107 bytes");
    put(".local/state/dsd/dsd.sock", STR(""));
    assert_int_equal(chmod(in_home(".local/state/dsd"), 0777), 0);
    assert_refused(load(NO_ARGS), "writable by nobody else");
    assert_refused(find((struct paths){ 0 }), "writable by nobody else");
}

static void a_token_file_may_be_untidy_but_not_empty(void **state)
{
    struct buf token = { 0 };

    (void)state;
    put("token", STR(UTF8_BOM " abc\r\n\r\n"));
    assert_true(token_file_read(&token, in_home("token"), &err));
    assert_string_equal(token.data, "abc");
    put("token", STR("\t\"def\"\u00A0\r\n"));
    assert_true(token_file_read(&token, in_home("token"), &err));
    assert_string_equal(token.data, "abcdef");
    put("token", STR("\n"));
    assert_refused(token_file_read(&token, in_home("token"), &err), "is empty");
    buf_free(&token);
}

#define IN_HOME(test) cmocka_unit_test_setup_teardown(test, enter_home, leave_home)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_HOME(flags_win_over_the_file_and_the_file_over_defaults),
        IN_HOME(sizes_and_counts_take_units),
        IN_HOME(a_bad_or_unsupported_value_is_refused_by_name),
        IN_HOME(a_mistake_in_the_file_gives_its_line_and_cause),
        IN_HOME(paths_in_the_file_may_be_long_relative_or_odd),
        IN_HOME(an_untidy_file_reads_as_the_clean_one),
        IN_HOME(the_example_and_the_manual_follow_the_table),
        IN_HOME(a_reload_takes_what_is_live_and_names_the_rest),
        IN_HOME(only_the_daemon_that_systemd_started_takes_its_directories),
        IN_HOME(defaults_follow_xdg_and_the_instance),
        IN_HOME(clients_prefer_flags_then_variables_then_the_file_then_what_exists),
        IN_HOME(a_socket_that_is_too_long_or_open_to_others_is_refused),
        IN_HOME(a_token_file_may_be_untidy_but_not_empty),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "engine/text/demands.h"

#include "base/map.h"
#include "base/utf8.h"
#include "engine/text/conversation.h"
#include "engine/text/grammar/schema.h"

struct compilation {
    const struct demands *demands;
    int64_t steps;
    struct arena *arena;
    struct error *err;

    struct rule *any_object, *empty_object; /* made when first needed */
    struct member *tools;
    size_t n_tools;
    struct map known; /* the tools, by name */
};

static struct rule *compile(struct compilation *c, json_object *schema, struct schema_options options)
{
    return schema_compile(schema, options, &c->steps, c->arena, c->err);
}

static struct rule *compile_once(struct compilation *c, struct rule **rule, const char *text)
{
    if (!*rule) {
        json_object *schema = json_tokener_parse(text);
        int64_t steps = SCHEMA_STEPS;

        *rule = schema_compile(schema, (struct schema_options){ .object = true }, &steps, c->arena, c->err);
        json_object_put(schema);
    }
    return *rule;
}

static struct rule *any_object(struct compilation *c)
{
    return compile_once(c, &c->any_object, "{}");
}

static bool compile_format(struct compilation *c, struct rule **out)
{
    json_object *schema = NULL;

    if (!conversation_read_schema(&schema, c->demands->response_format, c->err))
        return false;
    if (!schema)
        return true;
    if (str_is(json_chars(json_member(schema, "type")), "json_object"))
        *out = any_object(c);
    else
        *out = compile(c, schema, (struct schema_options){ .strict = true, .ordered = true });
    json_object_put(schema);
    return *out || error_prefix(c->err, "response_format");
}

static bool is_strict(json_object *tool)
{
    json_object *strict = json_member(tool, "strict");

    return json_object_is_type(strict, json_type_boolean) && json_object_get_boolean(strict);
}

/* Whatever is wrong with an ordinary tool's schema, it can still be called. */
static struct rule *compile_arguments(struct compilation *c, json_object *tool)
{
    json_object *schema = json_member(tool, "parameters");

    if (!schema)
        return is_strict(tool) ? compile_once(c, &c->empty_object, "{\"maxProperties\": 0}") : any_object(c);
    struct rule *rule = compile(c, schema, (struct schema_options){ .strict = is_strict(tool), .object = true });

    return rule || is_strict(tool) ? rule : any_object(c);
}

static bool blame(struct error *err, const char *what, struct str name)
{
    struct buf shown = { 0 };

    utf8_escape(&shown, (struct str){ name.data, MIN(name.len, 128) }, "");
    error_format_prefix(err, "%s \"%s\"", what, buf_str(&shown).data);
    buf_free(&shown);
    return false;
}

/* A later declaration of a name replaces an earlier one. */
static bool add_tools(struct compilation *c, json_object *tools, bool strict)
{
    for (size_t i = json_object_array_length(tools); i-- > 0;) {
        json_object *tool = json_object_array_get_idx(tools, i);
        struct str name = json_chars(json_member(tool, "name")), chosen = c->demands->tool;

        if (is_strict(tool) != strict || map_get(&c->known, name) || (chosen.data && !str_equal(name, chosen)))
            continue;
        struct member *member = &c->tools[c->n_tools++];

        *member = (struct member){ .name = name, .rule = compile_arguments(c, tool) };
        if (!member->rule)
            return blame(c->err, "tools: strict tool", name);
        map_put(&c->known, name, member);
    }
    return true;
}

/* The strict ones get the first share of the steps. */
static bool compile_tools(struct compilation *c, struct rule **out, struct str text)
{
    json_object *tools;

    if (!json_read(&tools, text, c->err))
        return error_prefix(c->err, "tools");
    c->tools = xcalloc(json_object_array_length(tools), sizeof *c->tools);
    bool ok = add_tools(c, tools, true) && add_tools(c, tools, false);

    if (ok && c->n_tools)
        *out = schema_one_member(c->tools, c->n_tools, c->arena);
    free(c->tools);
    map_free(&c->known);
    json_object_put(tools);
    return ok;
}

bool demands_compile(struct answer_rules *out, const struct demands *demands, struct str tools, struct arena *arena,
                     struct error *err)
{
    int64_t steps = demands->schema_steps ? demands->schema_steps : SCHEMA_STEPS;
    struct compilation c = { .demands = demands, .steps = steps, .arena = arena, .err = err };

    if (!compile_format(&c, &out->value))
        return false;
    if (tools.len && demands->calls != CALLS_NONE && !compile_tools(&c, &out->call, tools))
        return false;
    out->parallel = !demands->one_call && !demands->tool.data;
    if (out->call || demands->calls != CALLS_REQUIRED)
        return true;
    if (!demands->tool.data)
        return error_set(err, ERR_INVALID, "tool_choice is \"required\", but no tools are declared");
    error_format(err, ERR_INVALID, "no such tool is declared");
    return blame(err, "tool_choice", demands->tool);
}

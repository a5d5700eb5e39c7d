/* From lists of schemas to lists of terms. */
#include <string.h>

#include "base/utf8.h"
#include "engine/text/grammar/compiler.h"

#define BYTES_PER_STEP 16

/* What is done with each term, in this order. */
enum stage { STAGE_ALL_OF, STAGE_ANY_OF, STAGE_ONE_OF, STAGE_ENUM, STAGE_CONST, STAGES };

static void fail(struct compiler *c, enum error_code code, const char *what, const char *why)
{
    struct str property = c->current ? c->current->property : (struct str){ 0 };
    struct buf place = { 0 };

    if (c->failed)
        return;
    if (property.data) {
        buf_puts(&place, "property \"");
        utf8_escape(&place, (struct str){ property.data, MIN(property.len, 64) }, "");
        buf_puts(&place, "\": ");
    }
    c->failed = true;
    error_format(c->err, code, "%s%s %s", buf_str(&place).data, what, why);
    buf_free(&place);
}

bool compiler_spend(struct compiler *c, size_t steps)
{
    c->steps -= (int64_t)steps;
    if (c->steps < 0)
        fail(c, ERR_TOO_LARGE, "the schema", "is too complex: compiling it takes too many steps (max-schema-steps)");
    return !c->failed;
}

void *compiler_alloc(struct compiler *c, size_t n, size_t size)
{
    compiler_spend(c, 2 + n * size / BYTES_PER_STEP);
    return arena_alloc(c->arena, n, size);
}

void compiler_decline(struct compiler *c, const char *keyword, const char *why)
{
    if (c->options.strict)
        fail(c, ERR_INVALID, keyword, why);
}

json_object *compiler_keep(struct compiler *c, json_object *made)
{
    compiler_spend(c, 1024 / BYTES_PER_STEP);
    json_object_array_add(c->made, made);
    return made;
}

static void admit_to_set(struct compiler *c, struct node *node)
{
    int32_t n_distinct = scalars_count_distinct(node);

    if (!n_distinct)
        compiler_decline(c, "uniqueItems",
                         "is enforced only for integers, booleans, null, and strings that are listed or have no "
                         "pattern, format or maxLength");
    node->distinct = true;
    c->current->rule.n_distinct = MAX(c->current->rule.n_distinct, n_distinct);
}

void compiler_add_node(struct compiler *c, struct node node)
{
    if (c->current->n_schemas && c->current->schemas[0] == c->of_set)
        admit_to_set(c, &node);
    node.owner = &c->current->rule;
    node.height = node.kind < NODE_ARRAY ? 0 : RULE_NEVER;
    if (c->nodes.len == RULE_MAX_NODES * sizeof node)
        fail(c, ERR_TOO_LARGE, "the schema", "is too complex: one value has more than 2,048 alternatives");
    if (compiler_spend(c, sizeof node / BYTES_PER_STEP) && node.min <= node.max)
        buf_add(&c->nodes, &node, sizeof node);
}

static bool lists(json_object *const schemas[], size_t n, const json_object *schema)
{
    for (size_t i = 0; i < n; i++)
        if (schemas[i] == schema)
            return true;
    return false;
}

struct rule *compiler_rule(struct compiler *c, json_object *const schemas[], size_t n, struct str property)
{
    json_object *list[SCHEMA_MAX_TERMS + 1];
    size_t n_listed = 0;

    for (size_t i = 0; i < n; i++) {
        json_object *target = keyword_target(c, schemas[i]);
        json_object *schema = target && json_object_object_length(schemas[i]) == 1 ? target : schemas[i];

        if (!lists(list, n_listed, schema))
            list[n_listed++] = schema;
    }
    compiler_spend(c, 1 + n);
    size_t bytes = n_listed * sizeof(json_object *);
    struct sketch *sketch = map_get(&c->sketches, (struct str){ (const char *)list, bytes });

    if (sketch)
        return &sketch->rule;
    sketch = *c->last = compiler_alloc(c, 1, sizeof *sketch + bytes);
    c->last = &sketch->next;
    sketch->rule.height = RULE_NEVER;
    sketch->property = property.data || !c->current ? property : c->current->property;
    sketch->n_schemas = n_listed;
    map_put(&c->sketches, (struct str){ memcpy(sketch->schemas, list, bytes), bytes }, sketch);
    return &sketch->rule;
}

/* ---- Terms */

/* False if no value can fit any more. */
static bool add_term(struct compiler *c, json_object *schema, const struct term *source)
{
    if (!compiler_spend(c, 1 + c->n_terms / 8) || is_false(schema))
        return false;
    if (!json_object_is_type(schema, json_type_object)) {
        if (!json_object_is_type(schema, json_type_boolean))
            compiler_decline(c, "a schema", "must be an object or a boolean");
        return true;
    }
    for (const struct term *term = source; term; term = term->source)
        if (term->schema == schema)
            compiler_decline(c, "$ref", "leads back to its own schema without an array or object between");
    EACH_TERM (term, c)
        if (term->schema == schema)
            return true;
    if (c->n_terms == SCHEMA_MAX_TERMS) {
        fail(c, ERR_TOO_LARGE, "$ref, allOf and anyOf", "apply more than 256 schemas to one value");
        return false;
    }
    c->terms[c->n_terms] = (struct term){ .schema = schema, .source = source };
    keywords_check(c, &c->terms[c->n_terms++]);
    return true;
}

static bool add_all_of(struct compiler *c, const struct term *term)
{
    json_object *all = keyword(term->schema, "allOf"), *target = keyword_target(c, term->schema);

    if (!target && keyword(term->schema, "$ref"))
        compiler_decline(c, "$ref", "must be \"#\" and a JSON pointer to a part of this schema");
    for (size_t i = 0; i < length_of(all); i++)
        if (!add_term(c, json_object_array_get_idx(all, i), term))
            return false;
    return !target || add_term(c, target, term);
}

static unsigned allowed_types(const struct compiler *c)
{
    unsigned types = compiler_wants_object(c) ? TYPE_OBJECT : TYPE_ANY;

    EACH_TERM (term, c)
        types &= keyword_types(term->schema);
    return types;
}

/* A schema with `properties` and no `type` allows a number too, but nobody means that. */
static void add_nodes(struct compiler *c)
{
    unsigned types = allowed_types(c), hinted = 0;

    EACH_TERM (term, c)
        hinted |= term->hinted;
    if (types == TYPE_ANY && hinted && !scalars_are_listed(c))
        types = hinted;
    scalars_add(c, types);
    if (!scalars_are_listed(c))
        containers_add(c, types);
}

static void expand(struct compiler *c, size_t step);

static void expand_with(struct compiler *c, size_t step, json_object *schema)
{
    size_t n_terms = c->n_terms;

    if (add_term(c, schema, &c->terms[step / STAGES]))
        expand(c, step + 1);
    c->n_terms = n_terms;
}

static void set(json_object *object, const char *key, json_object *value)
{
    json_object_object_add(object, key, value);
}

static json_object *const_schema(struct compiler *c, json_object *value)
{
    json_object *schema = compiler_keep(c, json_object_new_object());

    set(schema, "const", json_object_get(value));
    return json_object_get(schema);
}

/* A schema, without `const` at its top, that only this array or object fits. */
static json_object *describe(struct compiler *c, json_object *value)
{
    json_object *schema = compiler_keep(c, json_object_new_object()), *list = json_object_new_array();

    if (type_of(value) == TYPE_ARRAY) {
        for (size_t i = 0; i < length_of(value) && !c->failed; i++)
            json_object_array_add(list, const_schema(c, json_object_array_get_idx(value, i)));
        set(schema, "minItems", json_object_new_uint64(length_of(value)));
        set(schema, "prefixItems", list);
        set(schema, "items", json_object_get(c->nothing));
    } else {
        json_object *properties = json_object_new_object();

        json_object_object_foreach (value, key, member) {
            set(properties, key, c->failed ? NULL : const_schema(c, member));
            json_object_array_add(list, json_object_new_string(key));
        }
        set(schema, "properties", properties);
        set(schema, "required", list);
        set(schema, "additionalProperties", json_object_get(c->nothing));
    }
    set(schema, "type", json_object_new_string(type_of(value) == TYPE_ARRAY ? "array" : "object"));
    return schema;
}

/* The scalars are one branch together, and each array or object is another. */
static void expand_values(struct compiler *c, size_t step, json_object *values)
{
    json_object **scalars = &c->terms[step / STAGES].scalars[step % STAGES - STAGE_ENUM];

    *scalars = values;
    expand(c, step + 1);
    *scalars = NULL;
    for (size_t i = 0; i < length_of(values) && compiler_spend(c, 1); i++) {
        json_object *value = json_object_array_get_idx(values, i);

        if (type_of(value) >= TYPE_ARRAY)
            expand_with(c, step, describe(c, value));
    }
}

/* The branches or values that the stage chooses among; NULL if the term has none. */
static json_object *choices_of(struct compiler *c, const struct term *term, enum stage stage)
{
    json_object *value, *values;

    if (stage != STAGE_CONST)
        return keyword(term->schema, stage == STAGE_ANY_OF ? "anyOf" : stage == STAGE_ONE_OF ? "oneOf" : "enum");
    if (!json_object_object_get_ex(term->schema, "const", &value))
        return NULL;
    json_object_array_add(values = compiler_keep(c, json_object_new_array_ext(1)), json_object_get(value));
    return values;
}

/* Pydantic leaves a discriminator optional if it has a default, but cannot read a value without it. */
static void keep_apart(struct compiler *c, const struct term *term, json_object *branches)
{
    json_object *tag = json_member(json_member(term->schema, "discriminator"), "propertyName");

    if (!schemas_exclude_each_other(c, branches, allowed_types(c), json_chars(tag).data))
        compiler_decline(c, "oneOf", "is enforced only where types or a constant tell its branches apart");
    if (json_chars(tag).data) {
        json_object *schema = compiler_keep(c, json_object_new_object()), *required = json_object_new_array();

        json_object_array_add(required, json_object_get(tag));
        set(schema, "required", required);
        add_term(c, schema, term);
    }
}

/* Goes on from stage `step % STAGES` of term `step / STAGES`. */
static void expand(struct compiler *c, size_t step)
{
    json_object *choices = NULL;

    for (; step < c->n_terms * STAGES && compiler_spend(c, 1); step++) {
        const struct term *term = &c->terms[step / STAGES];

        if (step % STAGES == STAGE_ALL_OF && !add_all_of(c, term))
            return;
        if (step % STAGES != STAGE_ALL_OF && (choices = choices_of(c, term, step % STAGES)))
            break;
    }
    if (!choices) {
        add_nodes(c);
    } else if (step % STAGES >= STAGE_ENUM) {
        expand_values(c, step, choices);
    } else {
        if (step % STAGES == STAGE_ONE_OF && c->options.strict)
            keep_apart(c, &c->terms[step / STAGES], choices);
        for (size_t i = 0; i < length_of(choices) && !c->failed; i++)
            expand_with(c, step, json_object_array_get_idx(choices, i));
    }
}

/* Unless strict, a schema that contradicts itself is taken for a slip, and allows anything. */
static void complete(struct compiler *c, struct sketch *sketch)
{
    bool possible = true;

    c->current = sketch;
    c->n_terms = 0;
    buf_truncate(&c->nodes, 0);
    for (size_t i = 0; i < sketch->n_schemas; i++)
        possible = possible && add_term(c, sketch->schemas[i], NULL);
    if (possible)
        expand(c, 0);
    c->n_terms = 0;
    if (possible && !c->nodes.len && !c->options.strict)
        add_nodes(c);
    sketch->rule.n_nodes = c->nodes.len / sizeof(struct node);
    sketch->rule.nodes = arena_copy(c->arena, c->nodes.data, sketch->rule.n_nodes, sizeof(struct node));
}

struct rule *schema_compile(json_object *schema, struct schema_options options, int64_t *steps, struct arena *arena,
                            struct error *err)
{
    struct compiler c = { schema, options, *steps, arena, err, .last = &c.first, .made = json_object_new_array() };

    c.nothing = compiler_keep(&c, json_object_new_boolean(false));
    c.of_set = compiler_keep(&c, json_object_new_object());
    /* The empty schema keeps `object` from binding a $ref that leads back to the top. */
    json_object *const top[] = { schema, compiler_keep(&c, json_object_new_object()) };
    struct rule *rule = compiler_rule(&c, top, 1 + options.object, (struct str){ 0 });

    for (struct sketch *sketch = c.first; sketch && !c.failed; sketch = sketch->next)
        complete(&c, sketch);
    c.current = NULL;
    heights_measure(&c);
    if (rule->height >= RULE_MAX_DEPTH)
        fail(&c, ERR_INVALID, "no value", "that dsd can write fits the schema");
    *steps = c.steps;
    map_free(&c.sketches);
    buf_free(&c.nodes);
    json_object_put(c.made);
    return c.failed ? NULL : rule;
}

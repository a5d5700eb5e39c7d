/* The nodes for null, booleans, numbers and strings. */
#include <string.h>

#include "base/utf8.h"
#include "engine/text/grammar/compiler.h"

int words_compare(const void *left, const void *right)
{
    return str_compare(*(const struct str *)left, *(const struct str *)right);
}

struct str word_of(struct arena *arena, struct str text)
{
    struct buf spelled = { 0 };

    json_write_string(&spelled, text);
    struct str word = arena_str(arena, buf_str(&spelled));
    buf_free(&spelled);
    return word;
}

static struct str spell(struct compiler *c, json_object *value)
{
    struct buf spelled = { 0 };

    json_write(&spelled, value);
    struct str word = { memcpy(compiler_alloc(c, spelled.len + 1, 1), spelled.data, spelled.len), spelled.len };
    buf_free(&spelled);
    return word;
}

/* ---- Numbers */

/* Draft 4 and OpenAPI make `exclusive` a boolean beside the other. */
static void limit(struct compiler *c, struct range *range, json_object *inclusive, json_object *exclusive,
                  const enum bound bounds[2])
{
    bool is_flag = type_of(exclusive) == TYPE_BOOLEAN;

    if (inclusive)
        range_limit(range, bounds[is_flag && !is_false(exclusive)], spell(c, inclusive).data);
    if (exclusive && !is_flag)
        range_limit(range, bounds[1], spell(c, exclusive).data);
}

static struct range read_range(struct compiler *c, unsigned types)
{
    struct range range = range_all();

    if (!(types & TYPE_FRACTION))
        range_add_step(&range, 1);
    EACH_TERM (term, c) {
        json_object *schema = term->schema, *step = keyword(schema, "multipleOf");

        limit(c, &range, keyword(schema, "minimum"), keyword(schema, "exclusiveMinimum"),
              (const enum bound[]){ BOUND_AT_LEAST, BOUND_ABOVE });
        limit(c, &range, keyword(schema, "maximum"), keyword(schema, "exclusiveMaximum"),
              (const enum bound[]){ BOUND_AT_MOST, BOUND_BELOW });
        if (step && (type_of(step) != TYPE_INTEGER || json_object_get_int64(step) < 1 ||
                     !range_add_step(&range, json_object_get_int64(step))))
            compiler_decline(c, "multipleOf", "is enforced only for whole numbers from 1 to 2^53");
    }
    return range;
}

/* ---- Strings */

/* A pattern says more exactly what a format beside it means. */
static void read_patterns(struct compiler *c, struct regex *regex, struct error *err)
{
    struct str format = { 0 };

    EACH_TERM (term, c) {
        json_object *pattern = keyword(term->schema, "pattern");

        if (pattern && !err->code)
            regex_add(regex, json_chars(pattern), err);
        if (!format.data)
            format = pattern_of_format(json_chars(keyword(term->schema, "format")));
    }
    if (!regex->n_conditions && format.data)
        regex_add(regex, format, err);
}

/* dsd's patterns lack some strings that they should have, so an ordinary tool is better off without them. */
static struct node read_string(struct compiler *c)
{
    struct node node = { .kind = NODE_STRING };
    struct regex regex = { 0 };
    struct error err = { 0 };

    keyword_counts(c, &node, "minLength", "maxLength");
    if (c->options.strict)
        read_patterns(c, &regex, &err);
    if (regex.n_conditions && !err.code && compiler_spend(c, regex.n_states))
        node.pattern = pattern_compile(&regex, node.min, node.max, &c->steps, c->arena, &err);
    if (err.code) {
        error_format_prefix(&err, "is not enforced");
        compiler_decline(c, "pattern", err.msg);
    }
    regex_free(&regex);
    return node;
}

static bool string_fits(const struct node *node, struct str text)
{
    int32_t length = 0;

    for (size_t at = 0; at < text.len; at++)
        length += !utf8_continues(text.data[at]);
    return length >= node->min && length <= node->max && (!node->pattern || pattern_matches(node->pattern, text));
}

/* ---- Listed values */

static json_object *first_list(const struct compiler *c)
{
    EACH_TERM (term, c)
        if (term->scalars[0] || term->scalars[1])
            return term->scalars[term->scalars[1] != NULL];
    return NULL;
}

bool scalars_are_listed(const struct compiler *c)
{
    return first_list(c);
}

static bool list_has(struct compiler *c, json_object *list, json_object *value)
{
    for (size_t i = 0; i < length_of(list) && compiler_spend(c, 1); i++)
        if (same_value(json_object_array_get_idx(list, i), value))
            return true;
    return false;
}

static bool is_in_other_lists(struct compiler *c, json_object *first, json_object *value)
{
    EACH_TERM (term, c)
        for (size_t i = 0; i < COUNT(term->scalars); i++)
            if (term->scalars[i] && term->scalars[i] != first && !list_has(c, term->scalars[i], value))
                return false;
    return true;
}

/* Adds the listed values of those types that fit `open`, which is the node that there would be without a list. */
static void add_listed(struct compiler *c, unsigned types, const struct node *open)
{
    json_object *list = first_list(c);
    struct buf words = { 0 };

    for (size_t i = 0; i < length_of(list) && compiler_spend(c, 1); i++) {
        json_object *value = json_object_array_get_idx(list, i);

        if (!(type_of(value) & types) || !is_in_other_lists(c, list, value))
            continue;
        struct str word = spell(c, value);
        if (open->range ? range_holds(open->range, word.data) : string_fits(open, json_chars(value)))
            buf_add(&words, &word, sizeof word);
    }
    size_t n = words.len / sizeof(struct str);
    if (n) {
        qsort(words.data, n, sizeof(struct str), words_compare);
        compiler_add_node(c, (struct node){ open->kind, .n_words = (int32_t)n,
                                            .words = arena_copy(c->arena, words.data, n, sizeof(struct str)) });
    }
    buf_free(&words);
}

int32_t scalars_count_distinct(const struct node *node)
{
    int32_t n = 0;

    for (int32_t i = 0; i < node->n_words; i++) {
        if (node->kind == NODE_OBJECT || (node->kind == NODE_NUMBER && strpbrk(node->words[i].data, ".eE")))
            return 0;
        n += !i || !str_equal(node->words[i - 1], node->words[i]);
    }
    if (node->range)
        return range_count(node->range);
    return !n && node->kind == NODE_STRING && !node->pattern && node->max == RULE_NO_LIMIT ? RULE_NO_LIMIT : n;
}

/* ---- By type */

static void add_words(struct compiler *c, unsigned types)
{
    static const struct str words[] = { { "false", 5 }, { "true", 4 }, { "null", 4 } };
    bool nullable = false; /* OpenAPI's, which a validator of JSON Schema does not know */

    EACH_TERM (term, c)
        nullable |= !c->options.strict && json_object_get_boolean(json_member(term->schema, "nullable"));
    if ((nullable && !compiler_wants_object(c)) || (types & TYPE_NULL && !first_list(c)))
        compiler_add_node(c, (struct node){ NODE_WORD, .words = words + 2, .n_words = 1 });
    if (first_list(c))
        add_listed(c, types & (TYPE_NULL | TYPE_BOOLEAN), &(struct node){ .kind = NODE_WORD });
    else if (types & TYPE_BOOLEAN)
        compiler_add_node(c, (struct node){ NODE_WORD, .words = words, .n_words = 2 });
}

static void add_numbers(struct compiler *c, unsigned types)
{
    struct range range = read_range(c, types);

    if (first_list(c))
        add_listed(c, TYPE_NUMBER, &(struct node){ NODE_NUMBER, .range = &range });
    else if (numeral_viable(&(struct numeral){ 0 }, &range))
        compiler_add_node(c, (struct node){ NODE_NUMBER, .range = arena_copy(c->arena, &range, 1, sizeof range) });
}

static void add_strings(struct compiler *c)
{
    struct node node = read_string(c);

    if (first_list(c))
        add_listed(c, TYPE_STRING, &node);
    else if (!node.pattern || pattern_viable(node.pattern, 0, 0))
        compiler_add_node(c, node);
}

void scalars_add(struct compiler *c, unsigned types)
{
    add_words(c, types);
    if (types & TYPE_NUMBER)
        add_numbers(c, types);
    if (types & TYPE_STRING)
        add_strings(c);
}

/* compiler.h: the parts of schema_compile.
 *
 * A rule stands for a list of schemas that all apply to one value. Following $ref and allOf, and taking one branch of
 * each anyOf, turns that into a list of terms, of which only the plain keywords are left to obey; these give the rule
 * a node for each type. The rules of a node's members are looked up by their own lists, which ends any recursion. */
#pragma once

#include "base/map.h"
#include "engine/text/grammar/schema.h"

enum type {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8,
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127,
};

struct term {
    json_object *schema;
    const struct term *source; /* which led to it; or NULL */
    json_object *scalars[2];   /* its enum, and its const as an array, where the value is to be one of their scalars */
    unsigned hinted;           /* the types that its keywords are about */
    bool incomplete;           /* it has a keyword that is passed over */
};

/* A rule while it is being compiled, and the schemas that it stands for. */
struct sketch {
    struct rule rule;
    struct sketch *next;
    struct str property; /* the nearest, for messages */
    size_t n_schemas;
    json_object *schemas[];
};

struct compiler {
    json_object *root;
    struct schema_options options;
    int64_t steps; /* that are left */
    struct arena *arena;
    struct error *err;
    bool failed;

    struct map sketches; /* by their schemas */
    struct sketch *first, **last, *current;
    json_object *made;    /* holds the schemas that the compiler wrote itself */
    json_object *nothing; /* the schema false */
    json_object *of_set;  /* an empty schema, which is first among those of a set's elements */
    struct term terms[SCHEMA_MAX_TERMS];
    size_t n_terms;
    struct buf nodes; /* of the current rule */
};

#define EACH_TERM(each, c) for (const struct term *(each) = (c)->terms; (each) < (c)->terms + (c)->n_terms; (each)++)

static inline bool compiler_wants_object(const struct compiler *c)
{
    return c->options.object && c->current == c->first;
}

/* ---- schema.c. After a failure all goes on harmlessly, and loops end at their next compiler_spend. */

bool compiler_spend(struct compiler *c, size_t steps);
void *compiler_alloc(struct compiler *c, size_t n, size_t size);
/* Fails a strict compilation. */
void compiler_decline(struct compiler *c, const char *keyword, const char *why);
/* Its nodes may not be there yet. `property` may be absent. */
struct rule *compiler_rule(struct compiler *c, json_object *const schemas[], size_t n, struct str property);
void compiler_add_node(struct compiler *c, struct node node);
json_object *compiler_keep(struct compiler *c, json_object *made);

/* ---- keywords.c */

/* Declines keywords that are malformed or not enforced, and notes what the others hint at. */
void keywords_check(struct compiler *c, struct term *term);
/* NULL unless the schema has the keyword with a value of the right type. */
json_object *keyword(json_object *schema, const char *name);
json_object *keyword_target(struct compiler *c, json_object *schema); /* of its $ref, or NULL */
unsigned keyword_types(json_object *schema);
/* Narrows the node's min and max by the terms' keywords of those names. */
void keyword_counts(struct compiler *c, struct node *node, const char *min, const char *max);
unsigned type_of(json_object *value);
bool same_value(json_object *a, json_object *b);
bool is_false(json_object *schema);

static inline size_t length_of(json_object *array)
{
    return array ? json_object_array_length(array) : 0;
}

/* ---- scalars.c and containers.c add the nodes of the current terms. */

void scalars_add(struct compiler *c, unsigned types);
/* How many values the node has at least; 0 if they cannot be told apart by their spelling, or a start may lead to none
 * but earlier ones. */
int32_t scalars_count_distinct(const struct node *node);
bool scalars_are_listed(const struct compiler *c);
void containers_add(struct compiler *c, unsigned types);
/* For qsort, of whatever starts with a struct str. */
int words_compare(const void *left, const void *right);
struct str word_of(struct arena *arena, struct str text); /* as JSON spells the string */

/* ---- exclusive.c */

/* True only if no value of these types fits two of the schemas. If `tag` is not NULL, objects have that key. */
bool schemas_exclude_each_other(struct compiler *c, json_object *schemas, unsigned types, const char *tag);

/* ---- heights.c */

void heights_measure(struct compiler *c);

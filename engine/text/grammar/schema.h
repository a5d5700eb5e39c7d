/* schema.h: compiles JSON schemas into rules. Every value that a rule has fits its schema; docs/prompts.md says which
 * values it may lack. */
#pragma once

#include "engine/text/grammar/rule.h"
#include "engine/text/json.h"

#define SCHEMA_STEPS (1 << 20) /* for one request, by default. A step is a keyword, a comparison, or 16 bytes made. */
#define SCHEMA_MAX_TERMS 256   /* schemas that apply to one value at once, through $ref, allOf and anyOf */

struct schema_options {
    bool strict;  /* refuse what is not enforced, instead of passing over it */
    bool ordered; /* properties come in the schema's order */
    bool object;  /* the value must also be an object */
};

/* The rule has a value, and lives in `arena`. What the work takes comes off *steps. */
struct rule *schema_compile(json_object *schema, struct schema_options options, int64_t *steps, struct arena *arena,
                            struct error *err);

struct member {
    struct str name;
    struct rule *rule;
    bool required;
};

/* Objects with exactly one of these members, whose names differ. */
struct rule *schema_one_member(const struct member members[], size_t n, struct arena *arena);

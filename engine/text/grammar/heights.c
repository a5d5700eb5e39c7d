/* Finds the least depth of each node's values. The matcher then opens nothing that it could not close. */
#include "engine/text/grammar/compiler.h"

static bool is_below(const struct rule *rule, int height)
{
    return rule && rule->height < height;
}

static bool array_fits_in(const struct node *node, int height)
{
    for (int32_t i = 0; i < MIN(node->min, node->n_leading + 1); i++)
        if (!is_below(node_element(node, i), height))
            return false;
    return !node->distinct || node->min <= node->rest->n_distinct;
}

static bool object_fits_in(const struct node *node, int height)
{
    int32_t n_possible = 0;

    for (const struct property *property = node->properties; property < node->properties + node->n_words; property++) {
        if (property->required && !is_below(property->rule, height))
            return false;
        n_possible += is_below(property->rule, height);
    }
    return n_possible >= node->min || is_below(node->rest, height);
}

/* True if any node of the rule turns out to have that height. */
static bool settle(struct rule *rule, int height)
{
    bool found = false;

    for (struct node *node = rule->nodes; node < rule->nodes + rule->n_nodes; node++) {
        if (height && node->height == RULE_NEVER &&
            (node->kind == NODE_ARRAY ? array_fits_in(node, height) : object_fits_in(node, height)))
            node->height = height;
        found |= node->height == height;
    }
    if (found)
        rule->height = MIN(rule->height, height);
    return found;
}

void heights_measure(struct compiler *c)
{
    bool found = !c->failed;

    for (int height = 0; found && height <= RULE_MAX_DEPTH; height++) {
        found = height == 0;
        for (struct sketch *sketch = c->first; sketch; sketch = sketch->next)
            found |= settle(&sketch->rule, height);
    }
}

#include "engine/sched/lookup.h"

#include "base/alloc.h"

#define ORDERS 5 /* n-grams of 1, 2, 4, 8 and 16 tokens are indexed */
#define GRADES 6 /* matches of up to 1, 2, 4, 8, 16 and LONG_MATCH tokens each have their own record */
#define LONG_MATCH 32
#define CELLS_PER_TOKEN 8
#define MIN_CELLS 4096
#define PRIOR_WEIGHT 3 /* in guesses */
#define FADE 0.97f

static const float prior_chances[GRADES] = { 0.05f, 0.15f, 0.3f, 0.45f, 0.65f, 0.9f };

/* The `length` tokens before position `next` are also the sequence's last. */
struct match {
    int next, length;
};

struct lookup {
    /* By the hash of an n-gram, the position after its latest occurrence; or 0. A collision only loses a match. */
    int32_t *cells;
    size_t n_cells;
    int n_entered;      /* tokens that are in the cells */
    int n_followed;     /* tokens that the match has been carried to, or that come before the prompt's last */
    struct match match; /* of those */
    struct {
        float right, tried;
    } records[GRADES];
};

struct lookup *lookup_new(int n_prompt)
{
    struct lookup *l = xcalloc(1, sizeof *l);

    l->n_followed = n_prompt - 1;
    return l;
}

void lookup_free(struct lookup *l)
{
    if (l)
        free(l->cells);
    free(l);
}

/* ---- The index */

/* Enters the n-grams that end before position `end`. earlier[] gets where each was last seen, or 0. */
static void enter(struct lookup *l, int earlier[ORDERS], const int32_t *tokens, int end)
{
    uint64_t hash = 0;

    for (int order = 0, length = 0; order < ORDERS; order++) {
        for (; length < MIN(1 << order, end); length++)
            hash = (hash + (uint32_t)tokens[end - 1 - length] + 1) * 0x9E3779B97F4A7C15u;
        int32_t *cell = &l->cells[(hash >> 32) & (l->n_cells - 1)];

        earlier[order] = *cell == end ? 0 : *cell;
        *cell = end;
    }
}

/* A larger table starts empty. */
static void make_room(struct lookup *l, int n)
{
    if (l->n_cells >= (size_t)n * CELLS_PER_TOKEN)
        return;
    for (l->n_cells = MIN_CELLS; l->n_cells < (size_t)n * CELLS_PER_TOKEN;)
        l->n_cells *= 2;
    free(l->cells);
    l->cells = xcalloc(l->n_cells, sizeof *l->cells);
    l->n_entered = 0;
}

static struct match match_at(const int32_t *tokens, int end, int next)
{
    int length = 0;

    while (length < MIN(next, LONG_MATCH) && tokens[next - 1 - length] == tokens[end - 1 - length])
        length++;
    return (struct match){ next, length };
}

/* ---- Chances */

static int grade_of(int length)
{
    int grade = 0;

    while (grade < GRADES - 1 && length > 1 << grade)
        grade++;
    return grade;
}

static float chance_after(const struct lookup *l, int length)
{
    int grade = grade_of(length);

    return (l->records[grade].right + PRIOR_WEIGHT * prior_chances[grade]) / (l->records[grade].tried + PRIOR_WEIGHT);
}

/* Takes in one more token. A match that it continues is kept unless there is a longer one, so that a copy stays on
 * course through lines that resemble each other. */
static void follow(struct lookup *l, const int32_t *tokens, const int earlier[ORDERS])
{
    int end = ++l->n_followed, grade = grade_of(l->match.length);
    bool right = l->match.length && tokens[l->match.next] == tokens[end - 1];

    if (l->match.length) {
        l->records[grade].right = FADE * l->records[grade].right + (float)right;
        l->records[grade].tried = FADE * l->records[grade].tried + 1;
    }
    l->match = right ? (struct match){ l->match.next + 1, MIN(l->match.length + 1, LONG_MATCH) } : (struct match){ 0 };
    for (int order = 0; order < ORDERS; order++) {
        struct match other = match_at(tokens, end, earlier[order]);

        if (other.length > l->match.length)
            l->match = other;
    }
}

void lookup_draft(struct lookup *l, struct draft *draft, const int32_t *tokens, int n, int most)
{
    make_room(l, n);
    for (int end = MIN(n, l->n_entered + LOOKUP_MAX_ENTRIES); l->n_entered < end;) {
        int earlier[ORDERS];

        enter(l, earlier, tokens, ++l->n_entered);
        if (l->n_entered > l->n_followed)
            follow(l, tokens, earlier);
    }
    draft->n = l->n_entered == n && l->match.length ? most : 0;
    for (int i = 0, from = l->match.next; i < draft->n; i++, from++) {
        draft->tokens[i] = from < n ? tokens[from] : draft->tokens[from - n];
        draft->chances[i] = chance_after(l, l->match.length + i);
    }
}

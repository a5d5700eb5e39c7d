/* Where drafts come from, and how much of them the governor lets through. Times here are made up. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/macro.h"
#include "base/rng.h"
#include "engine/sched/lookup.h"

static void fill_randomly(int32_t *tokens, int n, int vocabulary, uint64_t seed)
{
    for (int i = 0; i < n; i++)
        tokens[i] = (int32_t)rng_below(&seed, (uint64_t)vocabulary);
}

struct replay {
    int steps, drafted;
};

/* Decodes a known text with its own drafts. */
static struct replay replay(const int32_t *tokens, int n_prompt, int n)
{
    const struct governor governor = { .row_cost = 0.2 };
    struct lookup *lookup = lookup_new(n_prompt);
    struct replay r = { 0 };

    for (int at = n_prompt; at < n; at++, r.steps++) {
        struct draft draft;

        lookup_draft(lookup, &draft, tokens, at, MIN(MAX_DRAFT, n - 1 - at));
        governor_cut(&governor, (struct draft *[]){ &draft }, 1, MAX_DRAFT_ROWS);
        r.drafted += draft.n;
        for (int i = 0; i < draft.n && draft.tokens[i] == tokens[at]; i++)
            at++;
    }
    lookup_free(lookup);
    return r;
}

static void a_copy_with_a_change_takes_few_steps_even_through_similar_lines(void **state)
{
    enum { N = 3000, LINE = 20 };
    static int32_t tokens[2 * N];

    (void)state;
    for (uint64_t seed = 1; seed <= 5; seed++) {
        fill_randomly(tokens, N, 1000, seed);
        for (int i = LINE; i < N; i++) /* each line is the one before, but for two tokens */
            tokens[i] = i % LINE < 2 ? tokens[i] : tokens[i - LINE];
        memcpy(tokens + N, tokens, N * sizeof *tokens);
        tokens[N + N / 2 + 7] = 1000;
        assert_in_range(replay(tokens, N, 2 * N).steps, N / (1 + MAX_DRAFT), N / 12);
    }
}

static void text_that_never_repeats_itself_spends_almost_no_rows(void **state)
{
    static int32_t tokens[4000];

    (void)state;
    for (int vocabulary = 20; vocabulary <= 2000; vocabulary *= 10) {
        fill_randomly(tokens, COUNT(tokens), vocabulary, 1);
        assert_in_range(replay(tokens, 2000, COUNT(tokens)).drafted, 0, 20);
    }
}

static void a_loop_is_drafted_past_the_end_of_its_match(void **state)
{
    static const int32_t tokens[] = { 9, 1, 2, 3, 1, 2 }, wanted[] = { 3, 1, 2, 3, 1, 2, 3 };
    struct lookup *lookup = lookup_new(4);
    struct draft draft;

    (void)state;
    lookup_draft(lookup, &draft, tokens, 4, COUNT(wanted));
    assert_int_equal(draft.n, 0);
    lookup_draft(lookup, &draft, tokens, COUNT(tokens), COUNT(wanted));
    assert_int_equal(draft.n, COUNT(wanted));
    assert_memory_equal(draft.tokens, wanted, sizeof wanted);
    lookup_free(lookup);
}

static void a_long_text_is_indexed_over_several_steps_and_again_as_it_grows(void **state)
{
    enum { N = 4 * LOOKUP_MAX_ENTRIES, N_PROMPT = N - 100 }; /* the index doubles after N */
    static int32_t tokens[N + 100];
    struct lookup *lookup = lookup_new(N_PROMPT);

    (void)state;
    fill_randomly(tokens, COUNT(tokens), 100000, 1);
    memcpy(tokens + N_PROMPT - 50, tokens, 250 * sizeof *tokens);
    for (int at = N_PROMPT; at < (int)COUNT(tokens); at++) {
        bool catches_up = at < N_PROMPT + 3 || (at > N && at <= N + 4);
        struct draft draft;

        lookup_draft(lookup, &draft, tokens, at, 1);
        assert_int_equal(draft.n, !catches_up);
        assert_true(catches_up || draft.tokens[0] == tokens[at]);
    }
    lookup_free(lookup);
}

static struct draft draft_of(int n, float chance)
{
    struct draft draft = { .n = n };

    for (int i = 0; i < n; i++)
        draft.chances[i] = chance;
    return draft;
}

/* What is left of one job's draft, beside others that have none. */
static int kept(double row_cost, float chance, int n_others)
{
    struct draft draft = draft_of(MAX_DRAFT, chance), none = { 0 };

    governor_cut(&(struct governor){ .row_cost = row_cost }, (struct draft *[]){ &draft, &none, &none, &none },
                 1 + n_others, MAX_DRAFT_ROWS);
    return draft.n;
}

static void drafts_shorten_with_doubt_with_dear_rows_and_with_load(void **state)
{
    (void)state;
    assert_int_equal(kept(0.2, 0.99f, 0), MAX_DRAFT);
    assert_in_range(kept(0.2, 0.7f, 0), 2, 4);
    assert_int_equal(kept(0.2, 0.2f, 0), 0);
    assert_int_equal(kept(0.7, 0.7f, 0), 0);
    assert_in_range(kept(0.2, 0.99f, 3), 1, 2);
}

static void the_rows_of_a_step_are_shared_evenly_and_never_exceeded(void **state)
{
    struct draft a = draft_of(MAX_DRAFT, 0.99f), b = a;

    (void)state;
    governor_cut(&(struct governor){ .row_cost = 0.05 }, (struct draft *[]){ &a, &b }, 2, 10);
    assert_int_equal(a.n, 5);
    assert_int_equal(b.n, 5);
}

static void the_cost_of_a_row_is_learnt_through_noise_stalls_and_drift(void **state)
{
    uint64_t seed = 1;

    (void)state;
    for (int i = 0; i < 4; i++) {
        struct governor governor = governor_start(i % 2);
        double cost = 0.03 * pow(2.5, i), mean = 0;

        for (int step = 0; step < 400; step++) {
            int rows = 1 + (int)rng_below(&seed, 8);
            double ms = (10 + step / 20.0) * (1 + cost * (rows - 1)) * (1 + 0.1 * rng_signed(&seed));

            governor_note_step(&governor, rows, step % 37 ? ms : 20 * ms);
            mean += step >= 200 ? governor.row_cost / 200 : 0;
        }
        assert_true(fabs(mean / cost - 1) < 0.2);
    }
}

/* How many of n steps run a drafter that is sure of itself, and gets that many tokens right each time. */
static int passes(struct trust *trust, int n, int n_right)
{
    const struct governor governor = { .row_cost = 0.2, .drafter_cost = 0.2 };
    const struct draft guess = draft_of(5, 0.8f);
    int32_t emitted[6] = { 0 };
    int n_passes = 0;

    emitted[n_right] = 1;
    for (int step = 0; step < n; step++) {
        struct draft draft = guess;

        if (!trust_wants_pass(trust, &governor, 1))
            continue;
        n_passes++;
        trust_temper(trust, &draft);
        governor_cut(&governor, (struct draft *[]){ &draft }, 1, MAX_DRAFT_ROWS);
        trust_note(trust, &governor, &(struct outcome){ &guess, emitted, 1 + MIN(n_right, draft.n), draft.n, 1, 1 });
    }
    return n_passes;
}

static void a_useless_drafter_rests_and_comes_back_when_it_is_right_again(void **state)
{
    struct trust trust = { 0 };

    (void)state;
    assert_int_equal(passes(&trust, 100, 3), 100);
    assert_in_range(passes(&trust, 1000, 0), 8, 30);
    assert_in_range(passes(&trust, 300, 3), 170, 300);
    assert_int_equal(passes(&trust, 100, 3), 100);
}

static void a_new_job_doubts_a_drafter_that_was_useless_and_soon_trusts_one_that_is_right(void **state)
{
    struct trust first = { 0 };

    (void)state;
    assert_true(passes(&first, 40, 0) > 5);
    struct trust second = trust_inherit(&first), third = trust_inherit(&first);
    struct draft draft = draft_of(5, 0.8f);

    trust_temper(&second, &draft);
    assert_true(governor_gain(&(struct governor){ .row_cost = 0.2 }, &draft) < 1.01);
    assert_in_range(passes(&second, 40, 0), 1, 2);
    assert_int_equal(passes(&third, 40, 3), 40);
    assert_true(third.gain > 0.5);
}

static void a_long_match_spares_the_drafter_its_pass(void **state)
{
    const struct governor governor = { .row_cost = 0.2, .drafter_cost = 0.2 };
    const struct draft long_match = draft_of(MAX_DRAFT, 0.97f), short_match = draft_of(MAX_DRAFT, 0.3f);
    struct trust trust = { 0 };

    (void)state;
    passes(&trust, 50, 2);
    assert_false(trust_wants_pass(&trust, &governor, governor_gain(&governor, &long_match)));
    assert_true(trust_wants_pass(&trust, &governor, governor_gain(&governor, &short_match)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_with_a_change_takes_few_steps_even_through_similar_lines),
        cmocka_unit_test(text_that_never_repeats_itself_spends_almost_no_rows),
        cmocka_unit_test(a_loop_is_drafted_past_the_end_of_its_match),
        cmocka_unit_test(a_long_text_is_indexed_over_several_steps_and_again_as_it_grows),
        cmocka_unit_test(drafts_shorten_with_doubt_with_dear_rows_and_with_load),
        cmocka_unit_test(the_rows_of_a_step_are_shared_evenly_and_never_exceeded),
        cmocka_unit_test(the_cost_of_a_row_is_learnt_through_noise_stalls_and_drift),
        cmocka_unit_test(a_useless_drafter_rests_and_comes_back_when_it_is_right_again),
        cmocka_unit_test(a_new_job_doubts_a_drafter_that_was_useless_and_soon_trusts_one_that_is_right),
        cmocka_unit_test(a_long_match_spares_the_drafter_its_pass),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

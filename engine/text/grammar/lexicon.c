#include "engine/text/grammar/lexicon.h"

#include "base/alloc.h"
#include "base/utf8.h"

struct token_list {
    const struct str **spellings; /* places in the vocabulary's */
    size_t n;
};

/* In characters; 0 unless the token is plain. "<" may begin the tag that ends a raw value. */
static size_t plain_length(struct str spelling)
{
    size_t length = 0;

    for (size_t at = 0; at < spelling.len; at++) {
        unsigned char byte = (unsigned char)spelling.data[at];

        if (byte < ' ' || byte == '"' || byte == '\\' || byte == '<')
            return 0;
        length += !utf8_continues(byte);
    }
    return length <= PLAIN_MAX_LENGTH && utf8_valid(spelling) ? length : 0;
}

static size_t shared_bytes(struct str a, struct str b)
{
    size_t n = 0;

    while (n < a.len && n < b.len && a.data[n] == b.data[n])
        n++;
    return n;
}

static int by_spelling(const void *left, const void *right)
{
    return str_compare(**(const struct str *const *)left, **(const struct str *const *)right);
}

static struct trie build_trie(const struct vocab *vocab, struct token_list list)
{
    struct trie trie = { 0 };
    size_t capacity = 0, path[TRIE_MAX_DEPTH];
    struct str previous = { 0 };

    qsort(list.spellings, list.n, sizeof(struct str *), by_spelling);
    for (size_t i = 0; i < list.n; previous = *list.spellings[i++]) {
        struct str spelling = *list.spellings[i];

        trie.twigs = xgrow(trie.twigs, &capacity, trie.n_twigs + spelling.len, sizeof *trie.twigs);
        for (size_t depth = shared_bytes(previous, spelling); depth < spelling.len; depth++) {
            path[depth] = trie.n_twigs++;
            trie.twigs[path[depth]] = (struct twig){ NO_TOKEN, 1, (uint8_t)spelling.data[depth], (uint8_t)depth };
        }
        trie.twigs[trie.n_twigs - 1].token = (int32_t)(list.spellings[i] - vocab->spellings);
        for (size_t depth = 0; depth < spelling.len; depth++)
            trie.twigs[path[depth]].size = (int32_t)(trie.n_twigs - path[depth]);
    }
    free(list.spellings);
    return trie;
}

bool lexicon_is_text(const struct vocab *vocab, int32_t token)
{
    struct str spelling = (size_t)token < vocab->n_tokens ? vocab->spellings[token] : STR("");

    return spelling.len && spelling.len <= TRIE_MAX_DEPTH &&
           (spelling.data[0] != '<' || vocab_ordinary(vocab, spelling) == token);
}

void lexicon_build(struct lexicon *lexicon, const struct vocab *vocab)
{
    size_t n_words = DIV_UP(vocab->n_tokens, 32);
    uint32_t *up_to = xcalloc((PLAIN_MAX_LENGTH + 1) * n_words, sizeof *up_to);
    struct token_list plain = { xcalloc(vocab->n_tokens, sizeof(struct str *)), 0 };
    struct token_list other = { xcalloc(vocab->n_tokens, sizeof(struct str *)), 0 };

    for (int32_t id = 0; (size_t)id < vocab->n_tokens; id++) {
        const struct str *spelling = &vocab->spellings[id];

        if (!lexicon_is_text(vocab, id))
            continue;
        size_t length = plain_length(*spelling);
        struct token_list *list = length ? &plain : &other;

        list->spellings[list->n++] = spelling;
        mask_allow(up_to + length * n_words, length ? id : NO_TOKEN);
    }
    for (size_t i = n_words; i < (PLAIN_MAX_LENGTH + 1) * n_words; i++)
        up_to[i] |= up_to[i - n_words];
    *lexicon = (struct lexicon){ vocab, build_trie(vocab, plain), build_trie(vocab, other), n_words, up_to };
}

void lexicon_free(struct lexicon *lexicon)
{
    free(lexicon->plain.twigs);
    free(lexicon->other.twigs);
    free(lexicon->up_to);
}

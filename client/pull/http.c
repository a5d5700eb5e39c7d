#include "client/pull/http.h"

#include <ctype.h>
#include <curl/curl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/version.h"
#include "conf/hub.h"
#include "conf/paths.h"
#include "conf/token_file.h"

#define MAX_BODY_BYTES (64 << 20)
#define MAX_TOKEN_BYTES 4096
#define MAX_REASON_BYTES 200
#define MAX_REDIRECTS 10L
#define CONNECT_TIMEOUT_S 10L
#define STALL_TIMEOUT_S 60L
#define SMALL_ATTEMPTS 3
#define FIRST_PAUSE_MS 100
#define LONGEST_PAUSE_MS 15000

struct http {
    CURL *curl;
    char *endpoint; /* ends in a slash */
    char *token;    /* NULL if there is none */
};

struct exchange {
    const char *url, *range;
    http_sink *sink; /* NULL for HEAD */
    void *context;
    struct http_headers *headers;
    struct error *err;
    long status;
    bool redirected;
    uint64_t offset;
    bool stopped; /* by us: err says why, unless it was HEAD with all that it wanted */
    char reason[MAX_REASON_BYTES];
};

static struct str trim(struct str s, const char *characters)
{
    while (s.len && strchr(characters, s.data[s.len - 1]))
        s.len--;
    while (s.len && strchr(characters, *s.data))
        s = (struct str){ s.data + 1, s.len - 1 };
    return s;
}

/* ---- The session */

static bool read_token_file(struct buf *text, struct error *err)
{
    const char *chosen = getenv("HF_TOKEN_PATH");
    char *home = hub_home(), *path = chosen && *chosen ? paths_expand(chosen) : xasprintf("%s/token", home);
    bool ok = file_read(text, path, MAX_TOKEN_BYTES, err) || err->code == ERR_NOT_FOUND;

    free(path);
    free(home);
    return ok;
}

static bool read_token(struct http *http, struct error *err)
{
    struct buf text = { 0 };

    buf_add_str(&text, str_of(getenv("HF_TOKEN")));
    bool ok = text.len || read_token_file(&text, err);
    struct str token = token_file_trim(buf_str(&text));

    for (size_t i = 0; ok && i < token.len; i++)
        if (token.data[i] <= ' ' || token.data[i] > '~')
            ok = error_set(err, ERR_INVALID, "the Hugging Face token must be one word of ASCII");
    if (ok && token.len)
        http->token = xasprintf("%.*s", STR_ARG(token));
    buf_free(&text);
    return ok;
}

struct http *http_open(struct error *err)
{
    struct http *http = xcalloc(1, sizeof *http);
    struct str endpoint = trim(str_of(getenv("HF_ENDPOINT")), " /");

    http->endpoint = endpoint.len ? xasprintf("%.*s/", STR_ARG(endpoint)) : xstrdup("https://huggingface.co/");
    http->curl = curl_easy_init();
    if (http->curl ? read_token(http, err) : error_set(err, ERR_INTERNAL, "cannot start libcurl"))
        return http;
    http_close(http);
    return NULL;
}

void http_close(struct http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    free(http->endpoint);
    free(http->token);
    free(http);
}

char *http_escape(const char *text, const char *keep)
{
    struct buf out = { 0 };

    buf_puts(&out, "");
    for (const char *c = text; *c; c++)
        if ((isascii(*c) && isalnum((unsigned char)*c)) || strchr("-._~", *c) || strchr(keep, *c))
            buf_add(&out, c, 1);
        else
            buf_printf(&out, "%%%02X", (unsigned char)*c);
    return out.data;
}

const char *http_endpoint(const struct http *http)
{
    return http->endpoint;
}

/* ---- One exchange */

#define HEADER(name, member, lasts)                                                                        \
    {                                                                                                      \
        name ":", offsetof(struct http_headers, member), sizeof(((struct http_headers *)0)->member), lasts \
    }

static const struct header {
    const char *name;
    size_t offset, size;
    bool outlasts_redirect;
} known_headers[] = {
    HEADER("x-repo-commit", commit, true),
    HEADER("x-linked-etag", linked_etag, true),
    HEADER("x-linked-size", linked_size, true),
    HEADER("etag", etag, false),
    HEADER("content-length", length, false),
    HEADER("content-range", range, false),
    HEADER("link", link, false),
};

static void note_header(struct http_headers *headers, struct str line, bool new_response)
{
    for (const struct header *h = known_headers; h < known_headers + COUNT(known_headers); h++) {
        char *value = (char *)headers + h->offset;
        size_t len = strlen(h->name);

        if (new_response && !h->outlasts_redirect)
            *value = '\0';
        else if (line.len >= len && strncasecmp(line.data, h->name, len) == 0) {
            struct str text = trim((struct str){ line.data + len, line.len - len }, " \t");

            snprintf(value, h->size, "%.*s", STR_ARG(text));
        }
    }
}

static bool place_body(struct exchange *x)
{
    const char *range = x->headers->range;

    if (x->status != 206)
        return true;
    if (strncasecmp(range, "bytes ", 6) != 0 || !isdigit((unsigned char)range[6]))
        return error_set(x->err, ERR_BUSY, "the server sent part of a file without saying which");
    x->offset = strtoull(range + 6, NULL, 10);
    return true;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl fixes the type */
static size_t on_header(char *data, size_t size, size_t n, void *context)
{
    struct exchange *x = context;
    struct str line = trim((struct str){ data, size * n }, "\r\n");
    const char *space = memchr(line.data, ' ', line.len);
    bool new_response = space && strncmp(line.data, "HTTP/", 5) == 0;

    if (new_response) {
        x->redirected |= x->status / 100 == 3;
        x->status = strtol(space, NULL, 10);
    }
    note_header(x->headers, line, new_response);
    /* The hub describes a large file as it redirects to storage, which may well refuse a HEAD. */
    if (line.len == 0)
        x->stopped = x->sink ? !place_body(x) : x->status / 100 == 3 && *x->headers->linked_size;
    return x->stopped ? 0 : size * n;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl fixes the type */
static size_t on_body(char *data, size_t size, size_t n, void *context)
{
    struct exchange *x = context;
    struct str piece = { data, size * n };

    if (x->status / 100 != 2) {
        snprintf(x->reason, sizeof x->reason, "%.*s", STR_ARG(piece));
        return 0;
    }
    x->stopped = !x->sink(x->context, x->offset, piece, x->err);
    x->offset += piece.len;
    return x->stopped ? 0 : piece.len;
}

static bool describe_refusal(const struct exchange *x)
{
    bool expired = x->status == 403 && x->range && x->redirected;
    bool is_markup = *x->reason == '<', locked = !expired && (x->status == 401 || x->status == 403);
    bool may_pass = expired || x->status == 408 || x->status == 429 || x->status >= 500;
    int reason_len = is_markup ? 0 : (int)strcspn(x->reason, "\r\n");

    return error_set(x->err,
                     may_pass ? ERR_BUSY
                     : locked ? ERR_UNAUTHORIZED
                              : ERR_NOT_FOUND,
                     "the hub answered HTTP %ld%s%.*s%s", x->status, reason_len ? ": " : "", reason_len, x->reason,
                     locked ? " (check the name; a private or gated model needs HF_TOKEN)" : "");
}

static void configure(CURL *curl, struct exchange *x, const char *token)
{
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, x->url);
    curl_easy_setopt(curl, CURLOPT_RANGE, x->range);
    curl_easy_setopt(curl, CURLOPT_NOBODY, x->sink ? 0L : 1L);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "dsctl/" DSD_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(curl, CURLOPT_HEADERDATA, x);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, x);
    if (token) { /* libcurl withholds it once a redirect changes the scheme, host or port. */
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token);
    }
}

static bool perform(struct http *http, struct exchange x)
{
    bool at_hub = strncmp(x.url, http->endpoint, strlen(http->endpoint)) == 0;

    if (strncasecmp(x.url, "https://", 8) != 0 && strncasecmp(x.url, "http://", 7) != 0)
        return error_set(x.err, ERR_INVALID, "%s is not an http:// or https:// address", x.url);
    *x.headers = (struct http_headers){ 0 };
    configure(http->curl, &x, at_hub ? http->token : NULL);
    CURLcode code = curl_easy_perform(http->curl);
    if (x.stopped)
        return !x.sink;
    if (x.status >= 400 || (code == CURLE_OK && x.status / 100 != 2))
        return describe_refusal(&x);
    if (code == CURLE_OK)
        return true;
    if (x.status)
        return error_set(x.err, ERR_BUSY, "the transfer broke off: %s", curl_easy_strerror(code));
    return error_set(x.err, ERR_UNAVAILABLE, "cannot reach %s: %s", at_hub ? http->endpoint : x.url,
                     curl_easy_strerror(code));
}

/* ---- Requests */

bool http_backoff(const struct error *err, int n, int limit)
{
    if (n >= limit || (err->code != ERR_BUSY && err->code != ERR_UNAVAILABLE))
        return false;
    poll(NULL, 0, MIN(FIRST_PAUSE_MS << (n - 1), LONGEST_PAUSE_MS));
    return true;
}

static bool perform_patiently(struct http *http, struct exchange x)
{
    for (int failures = 1; !perform(http, x); failures++)
        if (!http_backoff(x.err, failures, SMALL_ATTEMPTS))
            return false;
    return true;
}

static bool collect(void *body, uint64_t offset, struct str piece, struct error *err)
{
    if (offset == 0)
        buf_truncate(body, 0);
    if (offset > MAX_BODY_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the hub's answer is larger than %s", size_text(MAX_BODY_BYTES).text);
    buf_add_str(body, piece);
    return true;
}

bool http_get(struct buf *body, struct http_headers *headers, struct http *http, const char *url, struct error *err)
{
    return perform_patiently(
        http, (struct exchange){ .url = url, .sink = collect, .context = body, .headers = headers, .err = err });
}

bool http_head(struct http_headers *headers, struct http *http, const char *url, struct error *err)
{
    return perform_patiently(http, (struct exchange){ .url = url, .headers = headers, .err = err });
}

bool http_get_range(struct http *http, const char *url, uint64_t from, uint64_t to, http_sink *sink, void *context,
                    struct error *err)
{
    struct http_headers headers;
    char range[48];

    snprintf(range, sizeof range, "%" PRIu64 "-%" PRIu64, from, to - 1);
    return perform(http,
                   (struct exchange){
                       .url = url, .range = range, .sink = sink, .context = context, .headers = &headers, .err = err });
}

#include "client/gateway/guard.h"

#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "conf/address.h"

/* An entry may end in a slash, as an origin that was copied from a browser does. */
static bool is_listed(const char *list, struct str word)
{
    for (size_t len; *(list += strspn(list, LIST_SEPARATORS)); list += len) {
        len = strcspn(list, LIST_SEPARATORS);
        if (len - (list[len - 1] == '/') == word.len && strncasecmp(list, word.data, word.len) == 0)
            return true;
    }
    return false;
}

static struct str without_port(const char *host)
{
    const char *colon = strrchr(host, ':');

    return colon && !colon[1 + strspn(colon + 1, "0123456789")] ? (struct str){ host, (size_t)(colon - host) }
                                                                : str_of(host);
}

/* So that IPv4 compares equal on a socket of either family. */
static struct in6_addr as_v6(const union tcp_address *address)
{
    struct in6_addr mapped = { .s6_addr = { [10] = 0xFF, 0xFF } };

    memcpy(mapped.s6_addr + 12, &address->v4.sin_addr, 4);
    return address->any.sa_family == AF_INET6 ? address->v6.sin6_addr : mapped;
}

static bool is_own_address(const struct exchange *x, struct str name)
{
    union tcp_address named = { 0 }, called = { 0 };
    char *text = xasprintf("%.*s:0", STR_ARG(name));
    struct error ignored;
    bool known = name.len && address_of_tcp(&named, text, &ignored) &&
                 getsockname(exchange_socket(x), &called.any, &(socklen_t){ sizeof called }) == 0;
    struct in6_addr a = as_v6(&named), b = as_v6(&called);

    free(text);
    return known && (IN6_IS_ADDR_LOOPBACK(&a) || (IN6_IS_ADDR_V4MAPPED(&a) && a.s6_addr[12] == IN_LOOPBACKNET) ||
                     IN6_ARE_ADDR_EQUAL(&a, &b));
}

/* A browser always sends Host. */
static bool knows_host(const struct exchange *x, const char *host)
{
    const char *hosts = x->gateway->config->gateway.hosts;

    return !host || is_own_address(x, without_port(host)) || is_listed(hosts, without_port(host)) ||
           is_listed(hosts, str_of(host));
}

const char *guard_listed_origin(const struct exchange *x)
{
    const char *origin = exchange_header(x, "Origin");

    return origin && *origin && is_listed(x->gateway->config->gateway.origins, str_of(origin)) ? origin : NULL;
}

static bool is_same_origin(const char *origin, const char *host)
{
    return host && strncmp(origin, "http://", strlen("http://")) == 0 &&
           strcasecmp(origin + strlen("http://"), host) == 0;
}

static bool forbid(struct exchange *x, const char *header, const char *setting, struct error *err)
{
    x->status = MHD_HTTP_FORBIDDEN;
    return error_set(err, ERR_INVALID, "the %s \"%.200s\" is refused, so that web pages cannot call; %s admits others",
                     header, exchange_header(x, header), setting);
}

bool guard_admit(struct exchange *x, struct error *err)
{
    const char *host = exchange_header(x, "Host"), *origin = exchange_header(x, "Origin");

    if (!knows_host(x, host))
        return forbid(x, "Host", "gateway-hosts", err);
    return !origin || is_same_origin(origin, host) || guard_listed_origin(x) ||
           forbid(x, "Origin", "gateway-origins", err);
}

#include "conf/address.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"

bool address_of_socket(struct sockaddr_un *address, const char *path, struct error *err)
{
    size_t len = strlen(path);

    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    if (len >= sizeof address->sun_path)
        return error_set(
            err, ERR_INVALID,
            "a socket's path holds at most %zu bytes, and this has %zu; name a shorter one with --socket: %s",
            sizeof address->sun_path - 1, len, path);
    memcpy(address->sun_path, path, len + 1);
    return true;
}

static bool read_host(union tcp_address *address, char *host, in_port_t port)
{
    size_t len = strlen(host);

    if (len > 2 && host[0] == '[' && host[len - 1] == ']') {
        host[len - 1] = '\0';
        address->v6 = (struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = port };
        return inet_pton(AF_INET6, host + 1, &address->v6.sin6_addr) == 1;
    }
    address->v4 =
        (struct sockaddr_in){ .sin_family = AF_INET, .sin_port = port, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    return !len || strcasecmp(host, "localhost") == 0 || inet_pton(AF_INET, host, &address->v4.sin_addr) == 1;
}

bool address_of_tcp(union tcp_address *address, const char *text, struct error *err)
{
    const char *colon = strrchr(text, ':'), *digits = colon ? colon + 1 : text;
    char *host = xasprintf("%.*s", colon ? (int)(colon - text) : 0, text), *end;
    unsigned long port = strtoul(digits, &end, 10);
    bool ok = isdigit((unsigned char)*digits) && !*end && port <= UINT16_MAX &&
              read_host(address, host, htons((uint16_t)port));

    free(host);
    return ok || error_set(err, ERR_INVALID, "\"%s\" is not an address and a port, such as 127.0.0.1:8012", text);
}

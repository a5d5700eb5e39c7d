#include "client/gateway/port.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "conf/address.h"

static bool bind_address(struct port *port, const char *text, struct error *err)
{
    union tcp_address address = { 0 };

    if (!address_of_tcp(&address, text, err))
        return false;
    port->fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (port->fd >= 0 && setsockopt(port->fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) == 0 &&
        bind(port->fd, &address.any, sizeof address) == 0 && listen(port->fd, SOMAXCONN) == 0)
        return true;
    return error_set(err, ERR_INTERNAL, "cannot listen on %s: %s%s", text, strerror(errno),
                     errno == EADDRINUSE ? "; choose another with --listen" : "");
}

static void describe(struct port *port)
{
    union tcp_address address = { 0 };
    char host[INET6_ADDRSTRLEN];

    getsockname(port->fd, &address.any, &(socklen_t){ sizeof address });
    if (address.any.sa_family == AF_INET) {
        snprintf(port->url, sizeof port->url, "http://%s:%u",
                 inet_ntop(AF_INET, &address.v4.sin_addr, host, sizeof host), ntohs(address.v4.sin_port));
        port->is_public = ntohl(address.v4.sin_addr.s_addr) >> 24 != IN_LOOPBACKNET;
    } else if (address.any.sa_family == AF_INET6) {
        snprintf(port->url, sizeof port->url, "http://[%s]:%u",
                 inet_ntop(AF_INET6, &address.v6.sin6_addr, host, sizeof host), ntohs(address.v6.sin6_port));
        port->is_public = !IN6_IS_ADDR_LOOPBACK(&address.v6.sin6_addr);
    }
}

bool port_open(struct port *port, int passed_fd, const char *address, struct error *err)
{
    *port = (struct port){ passed_fd, .url = "the socket that was passed" };
    if (passed_fd < 0 && !bind_address(port, address, err))
        return false;
    describe(port);
    return true;
}

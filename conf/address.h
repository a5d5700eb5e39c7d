/* address.h: from text to the address of a socket. Stateless. */
#pragma once

#include <netinet/in.h>
#include <sys/un.h>

#include "base/error.h"

/* Refuses a path that is too long for a socket. */
bool address_of_socket(struct sockaddr_un *address, const char *path, struct error *err);

union tcp_address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
};

/* IPV4:PORT, [IPV6]:PORT, localhost:PORT, or PORT alone, which is on loopback. No name is looked up. */
bool address_of_tcp(union tcp_address *address, const char *text, struct error *err);

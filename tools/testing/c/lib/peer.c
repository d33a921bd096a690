// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* A socket to the other process of a case. */

#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include "peer.h"
#include "test.h"

#define TCP_PORT	"18600"

int tcp_peer(const char *name)
{
	bool server = !strcmp(name, "listen");
	struct addrinfo *found, hints = {
		.ai_family = AF_INET,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = AI_PASSIVE,
	};
	int fd = socket(AF_INET, SOCK_STREAM, 0), one = 1;

	CHECK_EQ(getaddrinfo(server ? NULL : name, TCP_PORT, &hints, &found), 0);
	CHECK(!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &one, sizeof(one)));
	CHECK(!setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &one, sizeof(one)));
	if (!server) {
		CHECK(!connect(fd, found->ai_addr, found->ai_addrlen));
		return fd;
	}

	CHECK(!bind(fd, found->ai_addr, found->ai_addrlen) && !listen(fd, 1));
	return accept(fd, NULL, NULL);
}

void swap(int fd, const void *mine, void *theirs, size_t size)
{
	CHECK_EQ(write(fd, mine, size), size);
	CHECK_EQ(recv(fd, theirs, size, MSG_WAITALL), size);
}

void barrier(int fd)
{
	char byte = 0;

	swap(fd, &byte, &byte, 1);
}

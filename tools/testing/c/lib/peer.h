/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* A socket to the other process of a case, which may be on another machine. */
#ifndef PEER_H
#define PEER_H

#include <stddef.h>

/* Connects to the machine with this name or, if the name is "listen", waits for it to connect. */
int tcp_peer(const char *name);
/* Sends `mine`, and receives as much into `theirs`. */
void swap(int fd, const void *mine, void *theirs, size_t size);
/* Waits until the other process has come to its barrier too. */
void barrier(int fd);

#endif

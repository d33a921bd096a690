/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* The frames that an agent exchanges with the host and with rsh. */
#ifndef FRAME_H
#define FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AGENT_PORT 514
#define FRAME_CHUNK 32768

enum frame_kind {
	FRAME_READY,	/* from the agent, once */
	FRAME_SPAWN,	/* to it: the value is the user, the data are the command's words */
	FRAME_INPUT,	/* to it: no data means the end of input */
	FRAME_SIGNAL,	/* to it: the value is a signal for the command's process group */
	FRAME_STDOUT,	/* from it */
	FRAME_STDERR,	/* from it */
	FRAME_EXIT,	/* from it: the value is the status, as a shell would give it */
	FRAME_CONNECT,	/* from it: a new channel, for a client of the control socket */
};

struct frame {
	uint32_t kind;
	uint32_t channel;
	uint32_t value;
	uint32_t size;
};

bool write_all(int fd, const void *data, size_t size);
void frame_send(int fd, enum frame_kind kind, uint32_t channel, uint32_t value,
		const void *data, size_t size);
/* Returns the frame's data, which the caller frees, or NULL at the connection's end. */
char *frame_receive(int fd, struct frame *frame);

#endif

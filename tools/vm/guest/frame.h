/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* The frames that an agent exchanges with the host and with rsh. */
#ifndef FRAME_H
#define FRAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AGENT_PORT 514
#define FRAME_CHUNK 32768
/*
 * How many bytes of a channel may be on their way in each direction. The
 * receiver returns credit for what it has passed on, so a command or a reader
 * that stalls holds up no other channel.
 */
#define FRAME_WINDOW (8 * FRAME_CHUNK)

/* What a frame means, and whether it goes to the agent or comes from it. */
enum frame_kind {
	FRAME_READY,	/* from the agent, once */
	FRAME_SPAWN,	/* to it: the value is the user, the data are a struct spawn */
	FRAME_INPUT,	/* to it: no data means the end of input */
	FRAME_SIGNAL,	/* to it: the value is a signal for the command's process group */
	FRAME_STDOUT,	/* from it */
	FRAME_STDERR,	/* from it */
	FRAME_EXIT,	/* from it: the value is the status, as a shell would give it */
	FRAME_CONNECT,	/* from it: a new channel, for a client of the control socket */
	FRAME_CREDIT,	/* either way: the value is a number of bytes passed on */
	FRAME_CLOSE,	/* to it: the value is an output stream, 0 or 1, that has lost its reader */
	FRAME_RESIZE,	/* to it: the value is the terminal's size, as in struct spawn */
	FRAME_NOTICE,	/* from it: lines for the user, such as where a core file is */
};

/* The header of a message. size bytes of data follow it. */
struct frame {
	uint32_t kind;
	uint32_t channel;
	uint32_t value;
	uint32_t size;
};

/* How a command is to be run. */
enum spawn_flags {
	SPAWN_TERMINAL = 1,	/* the command gets a terminal, and has one output stream */
	SPAWN_CREDITS = 2,	/* its output waits for credit */
};

/* The data of FRAME_SPAWN: the command to run. */
struct spawn {
	uint32_t flags;
	uint32_t terminal_size;	/* rows << 16 | columns */
	/* A directory, empty for the agent's own, then the command's words. A NUL ends each. */
	char words[];
};

/* Writes all size bytes. Returns false at an error. */
bool write_all(int fd, const void *data, size_t size);
/* Sends one frame with its data. Any thread may call it. */
void frame_send(int fd, enum frame_kind kind, uint32_t channel, uint32_t value,
		const void *data, size_t size);
/* Returns the frame's data, which the caller frees, or NULL at the connection's end. */
char *frame_receive(int fd, struct frame *frame);

#endif

/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Starting a command for the agent. */
#ifndef COMMAND_H
#define COMMAND_H

#include <sys/types.h>

#include "frame.h"

/* The agent's ends of a command's streams. One that is closed, or absent, is -1. */
struct streams {
	int input;
	int output[2];
};

/* Starts what a FRAME_SPAWN asks for, in a session of its own. Returns -1 and sets errno if not. */
pid_t command_start(const struct frame *frame, struct spawn *spawn, struct streams *ours);
/* Sets a terminal's size, which is rows << 16 | columns. */
void terminal_resize(int terminal, uint32_t size);
/* Closes *fd unless it is -1, and sets it to -1. */
void close_stream(int *fd);

#endif

// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * Runs a shell command on another guest, as the same user. mpirun starts its
 * daemons this way: ssh would take seconds on an emulated CPU.
 */
#define _GNU_SOURCE
#include <err.h>
#include <netdb.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "frame.h"

#define FAILED 255

static int agent;

/* Runs in a thread of its own, and sends our standard input to the command. */
static void *forward_input(void *unused)
{
	char data[FRAME_CHUNK];
	ssize_t size;

	while ((size = read(STDIN_FILENO, data, sizeof(data))) > 0)
		frame_send(agent, FRAME_INPUT, 0, 0, data, size);
	frame_send(agent, FRAME_INPUT, 0, 0, NULL, 0);
	return unused;
}

/* Connects to the agent of another node. */
static void connect_to(const char *node)
{
	struct addrinfo hints = { .ai_family = AF_INET }, *found;
	struct sockaddr_in *address;

	if (getaddrinfo(node, NULL, &hints, &found))
		errx(FAILED, "no node is called %s", node);
	address = (struct sockaddr_in *)found->ai_addr;
	address->sin_port = htons(AGENT_PORT);
	agent = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(agent, address, sizeof(*address)))
		err(FAILED, "%s", node);
	freeaddrinfo(found);
}

int main(int argc, char **argv)
{
	struct frame frame;
	pthread_t thread;
	char *data;
	size_t size;
	FILE *words;

	if (argc < 3)
		errx(FAILED, "usage: rsh NODE COMMAND...");
	connect_to(argv[1]);

	words = open_memstream(&data, &size);
	fwrite(&(struct spawn){ 0 }, sizeof(struct spawn), 1, words);
	fprintf(words, "%csh%c-c%c", 0, 0, 0);
	for (int i = 2; i < argc; i++)
		fprintf(words, "%s%c", argv[i], i + 1 < argc ? ' ' : 0);
	fclose(words);
	frame_send(agent, FRAME_SPAWN, 0, getuid(), data, size);
	free(data);

	pthread_create(&thread, NULL, forward_input, NULL);
	while ((data = frame_receive(agent, &frame))) {
		if (frame.kind == FRAME_EXIT)
			return frame.value;
		write_all(frame.kind == FRAME_STDOUT ? STDOUT_FILENO : STDERR_FILENO,
			  data, frame.size);
		free(data);
	}
	errx(FAILED, "%s closed the connection", argv[1]);
}

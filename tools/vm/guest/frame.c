// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Sending and receiving frames. Any thread may send. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "frame.h"

/* Reads exactly size bytes. Returns false at an error or at the end of the file. */
static bool read_all(int fd, void *data, size_t size)
{
	for (ssize_t done; size; data += done, size -= done) {
		done = read(fd, data, size);
		if (done <= 0)
			return false;
	}
	return true;
}

bool write_all(int fd, const void *data, size_t size)
{
	for (ssize_t done; size; data += done, size -= done) {
		done = write(fd, data, size);
		if (done <= 0)
			return false;
	}
	return true;
}

void frame_send(int fd, enum frame_kind kind, uint32_t channel, uint32_t value,
		const void *data, size_t size)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct frame frame = { kind, channel, value, size };
	char whole[sizeof(frame) + size];

	memcpy(whole, &frame, sizeof(frame));
	if (size)
		memcpy(whole + sizeof(frame), data, size);
	pthread_mutex_lock(&lock);
	write_all(fd, whole, sizeof(whole));
	pthread_mutex_unlock(&lock);
}

char *frame_receive(int fd, struct frame *frame)
{
	char *data;

	if (!read_all(fd, frame, sizeof(*frame)))
		return NULL;
	data = calloc(1, (size_t)frame->size + 1);
	if (data && read_all(fd, data, frame->size))
		return data;
	free(data);
	return NULL;
}

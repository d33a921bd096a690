/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/* Checks that end the job, and messages whose every byte can be checked. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define WORLD MPI_COMM_WORLD

static inline void check_at(int holds, const char *function, const char *condition)
{
	if (holds)
		return;
	fprintf(stderr, "%s: %s is false\n", function, condition);
	MPI_Abort(WORLD, EXIT_FAILURE);
}

#define CHECK(condition) check_at(condition, __func__, #condition)

static inline unsigned char pattern(unsigned int seed, unsigned int index)
{
	return (seed * 2654435761U + index * 40503U) >> 11;
}

/* Returns new memory with the pattern of a seed. */
static inline unsigned char *message(int seed, int size)
{
	unsigned char *bytes = malloc(size + 1);

	for (int i = 0; i < size; i++)
		bytes[i] = pattern(seed, i);
	return bytes;
}

static inline int is_message(const unsigned char *bytes, int seed, int size)
{
	for (int i = 0; i < size; i++)
		if (bytes[i] != pattern(seed, i))
			return 0;
	return 1;
}

static inline int has_envelope(MPI_Status *status, int source, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	return status->MPI_SOURCE == source && status->MPI_TAG == tag && count == size;
}

#endif

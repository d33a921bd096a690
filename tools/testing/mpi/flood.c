// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * flood unexpected|posted COUNT [SIZE [FILE]]: every other rank sends COUNT messages to rank 0,
 * which checks that each arrives once, whole and in its sender's order, and prints their number.
 *
 * unexpected	Rank 0 posts no receive until all have come. Until FILE exists it does not even
 *		call MPI.
 * posted	Rank 0 posts every receive before the first is sent.
 *
 * Messages have SIZE bytes, 8 by default, and every hundredth is long enough for a rendezvous.
 */

#include <string.h>
#include <unistd.h>

#include "check.h"

#define LONG_SIZE 40000
#define LAST_TAG 32000

static int count, size;

static int size_of(int number)
{
	return number % 100 == 99 ? LONG_SIZE : size;
}

static void send_all(int rank)
{
	MPI_Request *sends = calloc(count, sizeof(MPI_Request));

	MPI_Barrier(WORLD);
	for (int i = 0; i < count; i++)
		MPI_Isend(message(i + rank, size_of(i)), size_of(i), MPI_BYTE, 0, i % LAST_TAG,
			  WORLD, &sends[i]);
	MPI_Send(NULL, 0, MPI_BYTE, 0, LAST_TAG, WORLD);
	MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
}

static void await_last(int senders)
{
	for (int rank = 1; rank <= senders; rank++)
		MPI_Recv(NULL, 0, MPI_BYTE, rank, LAST_TAG, WORLD, MPI_STATUS_IGNORE);
}

static void receive_all(int senders, int posted, const char *file)
{
	int total = senders * count, more;
	MPI_Request *receives = calloc(total, sizeof(MPI_Request));
	unsigned char **buffers = calloc(total, sizeof(*buffers));
	MPI_Status status;

	if (!posted) {
		MPI_Barrier(WORLD);
		while (file && access(file, F_OK))
			usleep(10000);
		await_last(senders);
	}
	for (int n = 0; n < total; n++) {
		buffers[n] = malloc(size_of(n % count));
		MPI_Irecv(buffers[n], size_of(n % count), MPI_BYTE, 1 + n / count, MPI_ANY_TAG,
			  WORLD, &receives[n]);
	}
	if (posted)
		MPI_Barrier(WORLD);
	for (int n = 0; n < total; n++) {
		int rank = 1 + n / count, i = n % count;

		MPI_Wait(&receives[n], &status);
		CHECK(has_envelope(&status, rank, i % LAST_TAG, size_of(i)));
		CHECK(is_message(buffers[n], i + rank, size_of(i)));
	}
	if (posted)
		await_last(senders);
	MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &more, &status);
	CHECK(!more);
	printf("%d messages arrived in order\n", total);
}

int main(int argc, char **argv)
{
	int rank, ranks;

	if (argc < 3 || (strcmp(argv[1], "unexpected") && strcmp(argv[1], "posted"))) {
		fprintf(stderr, "usage: flood unexpected|posted COUNT [SIZE [FILE]]\n");
		return 2;
	}
	count = atoi(argv[2]);
	size = argc > 3 ? atoi(argv[3]) : 8;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	if (rank)
		send_all(rank);
	else
		receive_all(ranks - 1, !strcmp(argv[1], "posted"), argc > 4 ? argv[4] : NULL);
	return MPI_Finalize();
}

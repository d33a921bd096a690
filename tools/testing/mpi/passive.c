// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Passive-target MPI: every rank counts on rank 0, and puts a block on the next rank. */

#include <assert.h>
#include <mpi.h>
#include <stdio.h>

enum { ROUNDS = 50, WORDS = 32768 };

int main(int argc, char **argv)
{
	static long block[WORDS];
	long *window, one = 1, before;
	int rank, ranks;
	MPI_Win win;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Win_allocate(sizeof(one) + sizeof(block), sizeof(one), MPI_INFO_NULL, MPI_COMM_WORLD,
			 &window, &win);
	window[0] = 0;
	for (int i = 0; i < WORDS; i++)
		block[i] = i + rank;
	MPI_Barrier(MPI_COMM_WORLD);

	MPI_Win_lock_all(0, win);
	for (int i = 0; i < ROUNDS; i++) {
		MPI_Fetch_and_op(&one, &before, MPI_LONG, 0, 0, MPI_SUM, win);
		MPI_Win_flush(0, win);
	}
	MPI_Put(block, WORDS, MPI_LONG, (rank + 1) % ranks, 1, WORDS, MPI_LONG, win);
	MPI_Win_unlock_all(win);
	MPI_Barrier(MPI_COMM_WORLD);

	for (int i = 0; i < WORDS; i++)
		assert(window[1 + i] == i + (rank + ranks - 1) % ranks);
	if (!rank)
		printf("%ld\n", window[0]);
	MPI_Win_free(&win);
	return MPI_Finalize();
}

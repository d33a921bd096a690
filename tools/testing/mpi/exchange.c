// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Two ranks swap and reduce messages of many sizes, and check every word of each. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define ROUNDS 240
#define MAX_WORDS (1 << 16)

static long word(int rank, int round, int index)
{
	return (rank + 1L) * 1000003 * (round + 1) + index;
}

int main(int argc, char **argv)
{
	static long out[MAX_WORDS], in[MAX_WORDS], sum[MAX_WORDS];
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int round = 0; round < ROUNDS; round++) {
		int words = MAX_WORDS >> round % 17;

		for (int i = 0; i < words; i++)
			out[i] = word(rank, round, i);
		MPI_Sendrecv(out, words, MPI_LONG, !rank, round, in, words, MPI_LONG, !rank, round,
			     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		MPI_Allreduce(out, sum, words, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		for (int i = 0; i < words; i++) {
			if (in[i] != word(!rank, round, i) || sum[i] != in[i] + out[i]) {
				fprintf(stderr, "round %d: word %d is wrong\n", round, i);
				MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
			}
		}
	}
	if (!rank)
		printf("%d\n", ROUNDS);
	return MPI_Finalize();
}

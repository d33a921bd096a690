// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * exchange [FILE]: two ranks swap and reduce messages of many sizes, and check every word of each.
 *
 * It prints the number of rounds. With FILE it goes on until that exists, and also prints how far
 * it has come.
 */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ROUNDS 240
#define SIZES 17
#define MAX_WORDS (1 << 16)

static long word(int rank, int round, int index)
{
	return (rank + 1L) * 1000003 * (round + 1) + index;
}

static int goes_on(int rank, int round, const char *file)
{
	int missing = 1;

	if (!file)
		return round < ROUNDS;
	if (round % SIZES)
		return 1;
	if (!rank) {
		printf("round %d\n", round);
		fflush(stdout);
		missing = access(file, F_OK) != 0;
	}
	MPI_Bcast(&missing, 1, MPI_INT, 0, MPI_COMM_WORLD);
	return missing;
}

int main(int argc, char **argv)
{
	static long out[MAX_WORDS], in[MAX_WORDS], sum[MAX_WORDS];
	int rank, round;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (round = 0; goes_on(rank, round, argv[1]); round++) {
		int words = MAX_WORDS >> round % SIZES;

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
		printf("%d\n", round);
	return MPI_Finalize();
}

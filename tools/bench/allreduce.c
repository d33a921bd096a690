// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Prints the mean time of an 8-byte MPI all-reduce, in microseconds, over argv[1] rounds. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static double measure(int rank, int size, long rounds)
{
	double start = MPI_Wtime();

	for (long round = 0; round < rounds; round++) {
		long mine = round + rank, sum;

		MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		if (sum != round * size + size * (size - 1) / 2)
			MPI_Abort(MPI_COMM_WORLD, 1);
	}
	return (MPI_Wtime() - start) * 1e6 / rounds;
}

int main(int argc, char **argv)
{
	int rank, size;
	double mean;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	/* The first pass makes the connections. */
	measure(rank, size, 200);
	mean = measure(rank, size, argc > 1 ? atol(argv[1]) : 200);
	if (!rank)
		printf("%.2f\n", mean);
	return MPI_Finalize();
}

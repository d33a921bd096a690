// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Prints the mean time of an 8-byte MPI all-reduce, in microseconds. */

#include <mpi.h>
#include <stdio.h>

#define ROUNDS 200

static double measure(int rank, int size)
{
	double start = MPI_Wtime();

	for (long round = 0; round < ROUNDS; round++) {
		long mine = round + rank, sum;

		MPI_Allreduce(&mine, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
		if (sum != round * size + size * (size - 1) / 2)
			MPI_Abort(MPI_COMM_WORLD, 1);
	}
	return (MPI_Wtime() - start) * 1e6 / ROUNDS;
}

int main(int argc, char **argv)
{
	int rank, size;
	double mean;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	/* The first pass makes the connections. */
	measure(rank, size);
	mean = measure(rank, size);
	if (!rank)
		printf("%.2f\n", mean);
	return MPI_Finalize();
}

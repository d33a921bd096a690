// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* MPI-IO: each of two ranks writes a word of one file, and after a sync reads the other's. */

#include <mpi.h>
#include <stdio.h>

enum { ROUNDS = 20 };

int main(int argc, char **argv)
{
	int rank, theirs, right = 0, all;
	MPI_File file;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_File_open(MPI_COMM_WORLD, "words", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL,
		      &file);
	for (int round = 1; round <= ROUNDS; round++) {
		MPI_File_write_at(file, rank * sizeof(int), &round, 1, MPI_INT, MPI_STATUS_IGNORE);
		MPI_File_sync(file);
		MPI_Barrier(MPI_COMM_WORLD);
		MPI_File_sync(file);
		MPI_File_read_at(file, !rank * sizeof(int), &theirs, 1, MPI_INT, MPI_STATUS_IGNORE);
		right += theirs == round;
		MPI_Barrier(MPI_COMM_WORLD);
	}
	MPI_File_close(&file);
	MPI_Reduce(&right, &all, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
	if (!rank)
		printf("%d\n", all);
	return MPI_Finalize();
}

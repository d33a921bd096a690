// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * matching ENTRIES SECONDS: one rank sends bursts of messages to itself through the NIC, which
 * matches each behind ENTRIES other receives. Prints "ready", then the microseconds for a message.
 */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define BURST 200

static double measure(double seconds)
{
	double start = MPI_Wtime();
	MPI_Request requests[2 * BURST];
	long messages = 0;

	for (; MPI_Wtime() < start + seconds; messages += BURST) {
		for (int i = 0; i < BURST; i++)
			MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
		for (int i = BURST; i < 2 * BURST; i++)
			MPI_Isend(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
		MPI_Waitall(2 * BURST, requests, MPI_STATUSES_IGNORE);
	}
	return (MPI_Wtime() - start) * 1e6 / messages;
}

int main(int argc, char **argv)
{
	MPI_Request *others;
	int entries;

	if (argc != 3)
		return 2;
	entries = atoi(argv[1]);
	others = calloc(entries + 1, sizeof(MPI_Request));
	MPI_Init(&argc, &argv);
	for (int i = 0; i < entries; i++)
		MPI_Irecv(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD, &others[i]);
	measure(0.2);
	puts("ready");
	fflush(stdout);
	printf("%.2f\n", measure(atof(argv[2])));
	for (int i = 0; i < entries; i++)
		MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
	MPI_Waitall(entries, others, MPI_STATUSES_IGNORE);
	return MPI_Finalize();
}

// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * matching [GROUP]: checks MPI's rules for matching and for windows, on two ranks or more, and
 * prints the name of each group of rules that held. Each rank sends to the next, in a ring.
 */

#include <string.h>

#include "check.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof(*(array))))
#define LARGEST (1 << 20)
#define GUARD 0xa5

/* Either side of where libfabric's cxi provider leaves immediate data, and begins a rendezvous. */
static const int edges[] = { 0, 191, 192, 193, 2047, 2049, 16383, 16385, 18432, 18433, 100003 };
/* One size for each of its protocols. */
static const int kinds[] = { 8, 3000, 70000 };
static int rank, ranks, next, previous;

static void post(int seed, int size, int to, int tag, MPI_Request *request)
{
	MPI_Isend(message(seed, size), size, MPI_BYTE, to, tag, WORLD, request);
}

/* Returns when all that the previous rank has sent so far has arrived. */
static void await_arrival(void)
{
	MPI_Sendrecv(NULL, 0, MPI_BYTE, next, 30000, NULL, 0, MPI_BYTE, previous, 30000, WORLD,
		     MPI_STATUS_IGNORE);
}

static unsigned char *guarded(int size)
{
	return memset(malloc(size + 1), GUARD, size + 1);
}

/* Sends a message of each size, before or after its receive is posted. Receives go backwards. */
static void every_size(int expected)
{
	MPI_Request sends[64], receives[64];
	MPI_Status statuses[64];
	unsigned char *buffers[64];
	int sizes[64], count = COUNT_OF(edges);

	memcpy(sizes, edges, sizeof(edges));
	for (int size = 1; size <= LARGEST; size *= 2)
		sizes[count++] = size;
	for (int step = 0; step < 2; step++) {
		for (int i = 0; i < count; i++) {
			int tag = count - 1 - i;

			if (step == expected) {
				post(i + rank, sizes[i], next, i, &sends[i]);
				continue;
			}
			buffers[tag] = guarded(sizes[tag]);
			MPI_Irecv(buffers[tag], sizes[tag] + 1, MPI_BYTE, previous, tag, WORLD,
				  &receives[tag]);
		}
		await_arrival();
		MPI_Barrier(WORLD);
	}
	MPI_Waitall(count, receives, statuses);
	MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
	for (int i = 0; i < count; i++) {
		CHECK(has_envelope(&statuses[i], previous, i, sizes[i]));
		CHECK(is_message(buffers[i], i + previous, sizes[i]));
		CHECK(buffers[i][sizes[i]] == GUARD);
	}
}

static void expected(void)
{
	every_size(1);
}

static void unexpected(void)
{
	every_size(0);
}

/* A short message does not overtake a long one, whether or not its receive is there yet. */
static void order(void)
{
	MPI_Request sends[60], receives[60];
	MPI_Status statuses[60];
	unsigned char *buffers[60];

	for (int i = 0; i < 60; i++) {
		if (i == 20) {
			MPI_Barrier(WORLD);
			for (int n = 0; n < 60; n++)
				post(n, kinds[n * n % 7 % 3], next, 5, &sends[n]);
		}
		buffers[i] = malloc(kinds[2]);
		MPI_Irecv(buffers[i], kinds[2], MPI_BYTE, i % 2 ? previous : MPI_ANY_SOURCE,
			  i % 3 ? 5 : MPI_ANY_TAG, WORLD, &receives[i]);
	}
	MPI_Waitall(60, receives, statuses);
	MPI_Waitall(60, sends, MPI_STATUSES_IGNORE);
	for (int i = 0; i < 60; i++) {
		CHECK(has_envelope(&statuses[i], previous, 5, kinds[i * i % 7 % 3]));
		CHECK(is_message(buffers[i], i, kinds[i * i % 7 % 3]));
	}
}

/* Wildcards take every rank's messages in that rank's order, and none of another communicator. */
static void wildcards(void)
{
	MPI_Request *sends = calloc(6 * ranks, sizeof(MPI_Request)), other_receive;
	int *seen = calloc(ranks, sizeof(int)), done, word = 0;
	unsigned char *buffer = malloc(kinds[2]);
	MPI_Status status;
	MPI_Comm other;

	MPI_Comm_dup(WORLD, &other);
	MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, other, &other_receive);
	for (int i = 0; i < 6 * ranks; i++)
		post(rank + i % 6, kinds[i % 3], i / 6, 100 - i % 6, &sends[i]);
	for (int i = 0; i < 6 * ranks; i++) {
		int source, n;

		MPI_Recv(buffer, kinds[2], MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		source = status.MPI_SOURCE;
		n = seen[source]++;
		CHECK(n < 6 && has_envelope(&status, source, 100 - n, kinds[n % 3]));
		CHECK(is_message(buffer, source + n, kinds[n % 3]));
	}
	MPI_Waitall(6 * ranks, sends, MPI_STATUSES_IGNORE);
	MPI_Test(&other_receive, &done, MPI_STATUS_IGNORE);
	CHECK(!done);
	MPI_Barrier(WORLD);
	MPI_Send(&rank, 1, MPI_INT, next, 0, other);
	MPI_Wait(&other_receive, MPI_STATUS_IGNORE);
	CHECK(word == previous);
	MPI_Comm_free(&other);
}

/*
 * A probe leaves its message where it is, and a matching probe hides it from every receive.
 *
 * The latter's message goes through the NIC to the rank itself. Open MPI 5.0 claims a message as
 * from address 0, its own, and the cxi provider holds it to that.
 */
static void probe(void)
{
	unsigned char *buffer = malloc(kinds[2]);

	for (int i = 0; i < COUNT_OF(kinds); i++) {
		int size = kinds[i], found;
		MPI_Request sends[3];
		MPI_Message first;
		MPI_Status status;

		post(0, size, next, i, &sends[0]);
		await_arrival();
		MPI_Iprobe(previous, 99, WORLD, &found, &status);
		CHECK(!found);
		MPI_Probe(MPI_ANY_SOURCE, i, WORLD, &status);
		CHECK(has_envelope(&status, previous, i, size));
		MPI_Recv(buffer, size, MPI_BYTE, previous, i, WORLD, &status);
		CHECK(is_message(buffer, 0, size));

		post(1, size, rank, i, &sends[1]);
		post(2, size - 1, rank, i, &sends[2]);
		MPI_Mprobe(rank, MPI_ANY_TAG, WORLD, &first, &status);
		CHECK(has_envelope(&status, rank, i, size));
		MPI_Recv(buffer, size, MPI_BYTE, rank, i, WORLD, &status);
		CHECK(has_envelope(&status, rank, i, size - 1));
		CHECK(is_message(buffer, 2, size - 1));
		MPI_Mrecv(buffer, size, MPI_BYTE, &first, &status);
		CHECK(is_message(buffer, 1, size));
		MPI_Waitall(3, sends, MPI_STATUSES_IGNORE);
	}
}

/* A cancelled receive takes nothing, and its neighbours in the list stay. */
static void cancel(void)
{
	int words[3] = { -1, -1, -1 }, cancelled;
	MPI_Request receives[3];
	MPI_Status status;

	for (int i = 0; i < 3; i++)
		MPI_Irecv(&words[i], 1, MPI_INT, previous, 7, WORLD, &receives[i]);
	MPI_Cancel(&receives[1]);
	MPI_Wait(&receives[1], &status);
	MPI_Test_cancelled(&status, &cancelled);
	CHECK(cancelled);
	MPI_Barrier(WORLD);
	for (int i = 0; i < 2; i++)
		MPI_Send(&i, 1, MPI_INT, next, 7, WORLD);
	await_arrival();
	/* It is too late for this one. */
	MPI_Cancel(&receives[0]);
	MPI_Wait(&receives[0], &status);
	MPI_Test_cancelled(&status, &cancelled);
	MPI_Wait(&receives[2], MPI_STATUS_IGNORE);
	CHECK(!cancelled && words[0] == 0 && words[1] == -1 && words[2] == 1);
}

/* A synchronous send ends only when it is received. */
static void synchronous(void)
{
	int word = -1, done;
	MPI_Request send;

	MPI_Issend(&rank, 1, MPI_INT, next, 8, WORLD, &send);
	await_arrival();
	MPI_Barrier(WORLD);
	MPI_Test(&send, &done, MPI_STATUS_IGNORE);
	CHECK(!done);
	MPI_Barrier(WORLD);
	MPI_Recv(&word, 1, MPI_INT, previous, 8, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	CHECK(word == previous);
}

/* A message that is too long is an error, and stays within its buffer. */
static void truncation(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (int i = 0; i < COUNT_OF(kinds); i++) {
		int size = kinds[i] / 2, class;
		unsigned char *buffer = guarded(size);
		MPI_Request send;

		post(i, kinds[i], next, 9, &send);
		MPI_Error_class(MPI_Recv(buffer, size, MPI_BYTE, previous, 9, WORLD,
					 MPI_STATUS_IGNORE), &class);
		CHECK(class == MPI_ERR_TRUNCATE && buffer[size] == GUARD);
		CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void put_and_get(void)
{
	unsigned char *memory = guarded(LARGEST), *back = malloc(LARGEST);
	MPI_Win window;

	MPI_Win_create(memory, LARGEST, 1, MPI_INFO_NULL, WORLD, &window);
	for (int size = 1; size < LARGEST; size = size * 9 + 1) {
		MPI_Win_fence(0, window);
		MPI_Put(message(rank, size), size, MPI_BYTE, next, 3, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		CHECK(is_message(memory + 3, previous, size) && memory[3 + size] == GUARD);
		MPI_Get(back, size, MPI_BYTE, next, 3, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		CHECK(is_message(back, rank, size));
	}
	MPI_Win_free(&window);
}

/* Each rank counts in three ways, and just one wins a compare-and-swap. */
static void atomics(void)
{
	long memory[4] = {}, one = 1, zero = 0, old, tickets = 0, total = 10 * ranks;
	MPI_Win window;
	int won;

	MPI_Win_create(memory, sizeof(memory), sizeof(long), MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(0, window);
	MPI_Compare_and_swap(&one, &zero, &old, MPI_LONG, 0, 0, window);
	MPI_Win_flush(0, window);
	won = !old;
	for (int i = 0; i < 10; i++) {
		MPI_Accumulate(&one, 1, MPI_LONG, 0, 1, 1, MPI_LONG, MPI_SUM, window);
		MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, 2, MPI_SUM, window);
		MPI_Win_flush(0, window);
		tickets += old;
	}
	MPI_Win_unlock_all(window);
	for (int i = 0; i < 10; i++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
		MPI_Get(&old, 1, MPI_LONG, 0, 3, 1, MPI_LONG, window);
		MPI_Win_flush(0, window);
		old++;
		MPI_Put(&old, 1, MPI_LONG, 0, 3, 1, MPI_LONG, window);
		MPI_Win_unlock(0, window);
	}
	MPI_Win_free(&window);
	MPI_Allreduce(MPI_IN_PLACE, &won, 1, MPI_INT, MPI_SUM, WORLD);
	MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_LONG, MPI_SUM, WORLD);
	CHECK(won == 1 && tickets == total * (total - 1) / 2);
	CHECK(rank || (memory[1] == total && memory[2] == total && memory[3] == total));
}

static void run(void (*rules)(void), const char *name, const char *only)
{
	if (only && strcmp(only, name))
		return;
	rules();
	MPI_Barrier(WORLD);
	if (!rank)
		puts(name);
}

#define RUN(rules) run(rules, #rules, argv[1])

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;
	RUN(expected);
	RUN(unexpected);
	RUN(order);
	RUN(wildcards);
	RUN(probe);
	RUN(cancel);
	RUN(synchronous);
	RUN(truncation);
	RUN(put_and_get);
	RUN(atomics);
	return MPI_Finalize();
}

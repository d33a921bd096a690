// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* OpenSHMEM: a flag that is set after a fence never arrives before the block put before it. */

#include <assert.h>
#include <shmem.h>
#include <stdio.h>

enum { ROUNDS = 20, WORDS = 131072 };

int main(void)
{
	static long block[WORDS];
	long *received, *flag, *count;

	shmem_init();
	received = shmem_malloc(sizeof(block));
	flag = shmem_calloc(1, sizeof(*flag));
	count = shmem_calloc(1, sizeof(*count));
	for (long round = 1; round <= ROUNDS; round++) {
		int next = (shmem_my_pe() + 1) % shmem_n_pes();

		for (int i = 0; i < WORDS; i++)
			block[i] = round;
		shmem_long_put_nbi(received, block, WORDS, next);
		shmem_fence();
		if (round % 2)
			shmem_long_p(flag, round, next);
		else
			shmem_long_atomic_inc(flag, next);
		shmem_long_wait_until(flag, SHMEM_CMP_EQ, round);
		for (int i = WORDS - 1; i >= 0; i--)
			assert(received[i] == round);
		shmem_long_atomic_fetch_inc(count, 0);
		shmem_barrier_all();
	}
	if (!shmem_my_pe())
		printf("%ld\n", *count);
	shmem_finalize();
	return 0;
}

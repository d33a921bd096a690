/* SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause */
/*
 * Cases and checks. Each case runs in a process of its own, with a time limit.
 * The first check that fails ends it, and its exit frees all that it made.
 *
 *	PROGRAM --list		names the cases
 *	PROGRAM [CASE...]	runs them, printing "ok CASE" or "not ok CASE: why"
 *
 * Arguments after "--" are for the cases.
 */
#ifndef TEST_H
#define TEST_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(*(array)))

/* The arguments after "--". */
extern char **test_argv;
extern int test_argc;

void test_register(const char *name, void (*run)(void));

#define TEST(name)							\
	static void case_##name(void);					\
	static __attribute__((constructor)) void register_##name(void)	\
	{								\
		test_register(#name, case_##name);			\
	}								\
	static void case_##name(void)

__attribute__((noreturn, format(printf, 3, 4)))
void test_fail(const char *file, int line, const char *format, ...);

/* Says what the case is doing, for the message of a later failure. */
__attribute__((format(printf, 1, 2))) void test_note(const char *format, ...);

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false (errno: %m)", #condition))

#define CHECK_EQ(got, want) ({							\
	long long got_ = (got), want_ = (want);					\
	if (got_ != want_)							\
		FAIL("%s is %lld, not %s (%lld)", #got, got_, #want, want_);	\
})

/* For calls that return 0 or an errno value. */
#define CHECK_ERR(call, want) ({						\
	int got_ = (call), want_ = (want);					\
	if (got_ != want_)							\
		FAIL("%s gave %s, not %s", #call, errno_name(got_), errno_name(want_)); \
})
#define CHECK_OK(call) CHECK_ERR(call, 0)

/* For calls that return a pointer: the pointer, which is not NULL; or NULL and this errno. */
#define MUST(call) ({ __auto_type result_ = (call); if (!result_) FAIL("%s: %m", #call); result_; })
#define CHECK_NULL(call, want) ({						\
	errno = 0;								\
	if (call)								\
		FAIL("%s succeeded", #call);					\
	if (errno != (want))							\
		FAIL("%s gave %s, not %s", #call, errno_name(errno), errno_name(want)); \
})

const char *errno_name(int err);

/* Like fork(), but the child dies with its parent. It ends with _exit(0). */
pid_t test_fork(void);
/* Fails unless that child succeeds. */
void test_join(pid_t child);

double seconds(void);

/* The memory that this process has pinned. */
long pinned_kib(void);

/* Writes to a file that exists, such as one of the kernel's. */
void write_file(const char *path, const char *text);

/* Fresh zeroed pages. */
void *pages(size_t size);

/* A pattern that depends on the seed and does not repeat from page to page. */
void fill(void *buf, size_t size, uint32_t seed);
void check_filled_at(const char *file, int line, const void *buf, size_t size, uint32_t seed);
void check_bytes_at(const char *file, int line, const void *buf, size_t size, uint8_t value);
#define CHECK_FILLED(...) check_filled_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK_BYTES(...) check_bytes_at(__FILE__, __LINE__, __VA_ARGS__)

#endif

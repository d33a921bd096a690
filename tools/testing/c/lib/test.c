// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* The runner of cases, and the checks that need no device. */

#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

#include "test.h"

#define MAX_CASES	256
#define CASE_SECONDS	200

static struct {
	const char *name;
	void (*run)(void);
} cases[MAX_CASES];
static size_t num_cases;

char **test_argv;
int test_argc;

/* Shared by the runner and all the processes of a case. */
static struct {
	atomic_flag failed;
	char why[768];
	char note[256];
} *report;

void test_register(const char *name, void (*run)(void))
{
	if (num_cases == MAX_CASES)
		abort();

	cases[num_cases].name = name;
	cases[num_cases++].run = run;
}

void test_fail(const char *file, int line, const char *format, ...)
{
	int err = errno, used;
	va_list args;

	if (!atomic_flag_test_and_set(&report->failed)) {
		used = snprintf(report->why, sizeof(report->why), "%s:%d: ", file, line);
		errno = err;
		va_start(args, format);
		vsnprintf(report->why + used, sizeof(report->why) - used, format, args);
		va_end(args);
	}
	_exit(EXIT_FAILURE);
}

void test_note(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(report->note, sizeof(report->note), format, args);
	va_end(args);
}

const char *errno_name(int err)
{
	return err ? strerrorname_np(err) ?: "an unknown errno" : "success";
}

pid_t test_fork(void)
{
	pid_t child;

	fflush(NULL);
	child = fork();
	CHECK(child >= 0);
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return child;
}

void test_join(pid_t child)
{
	int status;

	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec * 1e-9;
}

long pinned_kib(void)
{
	FILE *status = MUST(fopen("/proc/self/status", "r"));
	char line[128];
	long kib = -1;

	while (fgets(line, sizeof(line), status) && sscanf(line, "VmPin: %ld", &kib) != 1)
		;
	fclose(status);
	CHECK(kib >= 0);
	return kib;
}

void write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);

	if (fd < 0 || write(fd, text, strlen(text)) < 0)
		FAIL("writing %s to %s: %m", text, path);
	close(fd);
}

void *pages(size_t size)
{
	void *buf = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(buf != MAP_FAILED);
	return buf;
}

/* The eight bytes at an offset that is a multiple of eight. None is zero. */
static inline uint64_t pattern(size_t offset, uint32_t seed)
{
	uint64_t word = (((uint64_t)seed << 32) + offset + 1) * 0x9e3779b97f4a7c15;

	return (word ^ word >> 32) | 0x0101010101010101;
}

void fill(void *buf, size_t size, uint32_t seed)
{
	uint64_t word;
	size_t at;

	for (at = 0; word = pattern(at, seed), at + sizeof(word) <= size; at += sizeof(word))
		memcpy(buf + at, &word, sizeof(word));
	memcpy(buf + at, &word, size - at);
}

void check_filled_at(const char *file, int line, const void *buf, size_t size, uint32_t seed)
{
	uint64_t word, got;
	size_t at;

	for (at = 0; word = pattern(at, seed), at + sizeof(word) <= size; at += sizeof(word)) {
		memcpy(&got, buf + at, sizeof(got));
		if (got != word)
			break;
	}
	if (at + sizeof(word) <= size || memcmp(buf + at, &word, size - at))
		test_fail(file, line, "wrong data at byte %zu of %zu", at, size);
}

void check_bytes_at(const char *file, int line, const void *buf, size_t size, uint8_t value)
{
	const uint8_t *bytes = buf;

	for (size_t at = 0; at < size; at++)
		if (bytes[at] != value)
			test_fail(file, line, "byte %zu of %zu is %#x, not %#x", at, size,
				  bytes[at], value);
}

static bool run_case(size_t i)
{
	int status = -1;
	pid_t child;

	memset(report, 0, sizeof(*report));
	child = test_fork();
	if (!child) {
		alarm(CASE_SECONDS);
		cases[i].run();
		fflush(NULL);
		_exit(EXIT_SUCCESS);
	}

	waitpid(child, &status, 0);
	if (!status && !report->why[0]) {
		printf("ok %s\n", cases[i].name);
		return true;
	}

	if (!report->why[0])
		snprintf(report->why, sizeof(report->why), "%s",
			 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exited");
	printf("not ok %s: %s", cases[i].name, report->why);
	if (report->note[0])
		printf("; in %s", report->note);
	putchar('\n');
	return false;
}

static bool run_named(const char *name)
{
	for (size_t i = 0; i < num_cases; i++)
		if (!strcmp(name, cases[i].name))
			return run_case(i);

	printf("not ok %s: there is no such case\n", name);
	return false;
}

int main(int argc, char **argv)
{
	bool passed = true;

	if (argc == 2 && !strcmp(argv[1], "--list")) {
		for (size_t i = 0; i < num_cases; i++)
			puts(cases[i].name);
		return EXIT_SUCCESS;
	}

	report = mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
		      -1, 0);
	if (report == MAP_FAILED) {
		perror("mmap");
		return EXIT_FAILURE;
	}

	for (int i = 1; i < argc; i++) {
		if (!strcmp(argv[i], "--")) {
			test_argv = argv + i + 1;
			test_argc = argc - i - 1;
			argc = i;
		}
	}

	for (size_t i = 0; argc == 1 && i < num_cases; i++)
		passed &= run_case(i);
	for (int i = 1; i < argc; i++)
		passed &= run_named(argv[i]);
	return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

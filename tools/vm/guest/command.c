// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/* Starting a command for the agent, on pipes or on a terminal. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"

void close_stream(int *fd)
{
	if (*fd >= 0)
		close(*fd);
	*fd = -1;
}

void terminal_resize(int terminal, uint32_t size)
{
	ioctl(terminal, TIOCSWINSZ, &(struct winsize){ size >> 16, size & 0xffff, 0, 0 });
}

/* Makes a pipe for each standard stream. ours are the agent's ends, theirs the command's. */
static int open_pipes(int *ours[3], int theirs[3])
{
	for (int n = 0; n < 3; n++) {
		int ends[2];

		if (pipe2(ends, O_CLOEXEC))
			return -1;
		*ours[n] = ends[n == STDIN_FILENO];
		theirs[n] = ends[n != STDIN_FILENO];
	}
	return 0;
}

/* Makes a pseudo-terminal for the standard streams, with the same ends as open_pipes(). */
static int open_terminal(int *ours[3], int theirs[3], uint32_t size)
{
	int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);

	*ours[STDOUT_FILENO] = master;
	if (master < 0 || unlockpt(master))
		return -1;
	terminal_resize(master, size);
	for (int n = 0; n < 3; n++) {
		theirs[n] = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
		if (theirs[n] < 0)
			return -1;
	}
	*ours[STDIN_FILENO] = fcntl(master, F_DUPFD_CLOEXEC, 0);
	return *ours[STDIN_FILENO] < 0 ? -1 : 0;
}

/* Switches this process to a user, and to that user's group and home. */
static void become_user(uid_t uid)
{
	char home[32];

	snprintf(home, sizeof(home), "/home/user%u", uid);
	setenv("HOME", home, 1);
	setenv("USER", home + strlen("/home/"), 1);
	if (setgroups(0, NULL) || setgid(uid) || setuid(uid))
		err(126, "cannot run as user %u", uid);
}

/* Runs in the child: sets up its streams, user and directory, and executes the command. */
static void become_command(const struct frame *frame, struct spawn *spawn, const int streams[3])
{
	char *directory = spawn->words, *end = (char *)spawn + frame->size;
	char **argv = calloc(frame->size, sizeof(*argv)), **arg = argv;
	FILE *oom_score;
	sigset_t none;

	setsid();
	for (int n = 0; n < 3; n++) {
		dup2(streams[n], n);
		/* A command may reopen its streams, as /dev/stdout, after changing user. */
		fchmod(n, 0666);
	}
	if (spawn->flags & SPAWN_TERMINAL)
		ioctl(STDIN_FILENO, TIOCSCTTY, 0);
	signal(SIGPIPE, SIG_DFL);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	/* Only the agent is spared when memory runs out. */
	oom_score = fopen("/proc/self/oom_score_adj", "we");
	if (oom_score) {
		fputs("0", oom_score);
		fclose(oom_score);
	}
	if (frame->value)
		become_user(frame->value);
	if (*directory && (chdir(directory) || setenv("PWD", directory, 1)))
		err(126, "%s", directory);

	for (char *word = strchr(directory, 0) + 1; argv && word < end; word = strchr(word, 0) + 1)
		*arg++ = word;
	if (arg == argv)
		errx(126, "no command");
	execvp(argv[0], argv);
	err(errno == ENOENT ? 127 : 126, "%s", argv[0]);
}

pid_t command_start(const struct frame *frame, struct spawn *spawn, struct streams *streams)
{
	int *ours[] = { &streams->input, &streams->output[0], &streams->output[1] };
	int theirs[] = { -1, -1, -1 }, error;
	pid_t pid = -1;

	*streams = (struct streams){ -1, { -1, -1 } };
	if (frame->size <= sizeof(*spawn))
		errno = EINVAL;
	else if (!(spawn->flags & SPAWN_TERMINAL ?
		   open_terminal(ours, theirs, spawn->terminal_size) : open_pipes(ours, theirs)))
		pid = fork();
	if (!pid)
		become_command(frame, spawn, theirs);

	error = errno;
	for (int n = 0; n < 3; n++) {
		close_stream(&theirs[n]);
		if (pid < 0)
			close_stream(ours[n]);
		else if (*ours[n] >= 0)
			fcntl(*ours[n], F_SETFL, O_NONBLOCK);
	}
	errno = error;
	return pid;
}

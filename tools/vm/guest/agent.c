// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * The guest's agent. It runs commands for the host, over a virtio-serial port,
 * and for the other guests, over the management network. It also relays the
 * model's control socket.
 *
 * Each connection carries frames, which name a channel: a command or a relayed
 * socket. tools/vm/agent.py is the host's end.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "frame.h"

#define RELAYED_CHANNELS 0x80000000

struct channel {
	struct channel *next;
	uint32_t id;
	pid_t pid;
	int input;
	int output[2];
};

static int peer;
static struct channel *channels;
static pthread_mutex_t channels_lock = PTHREAD_MUTEX_INITIALIZER;

static void start_thread(void *(*run)(void *), void *arg)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, arg))
		errx(1, "cannot start a thread");
	pthread_detach(thread);
}

static struct channel *add_channel(struct channel init)
{
	struct channel *ch = malloc(sizeof(*ch));

	if (!ch)
		err(1, "malloc");
	pthread_mutex_lock(&channels_lock);
	*ch = init;
	ch->next = channels;
	channels = ch;
	pthread_mutex_unlock(&channels_lock);
	return ch;
}

static void remove_channel(struct channel *ch)
{
	struct channel **link = &channels;

	pthread_mutex_lock(&channels_lock);
	while (*link != ch)
		link = &(*link)->next;
	*link = ch->next;
	pthread_mutex_unlock(&channels_lock);
	close(ch->input);
	free(ch);
}

/* Forwards one read of an output stream, and closes the stream at its end. */
static ssize_t forward(struct channel *ch, int stream)
{
	char data[FRAME_CHUNK];
	ssize_t size = read(ch->output[stream], data, sizeof(data));

	if (size > 0) {
		frame_send(peer, FRAME_STDOUT + stream, ch->id, 0, data, size);
	} else {
		close(ch->output[stream]);
		ch->output[stream] = -1;
	}
	return size;
}

/* Reports the exit after all that the command wrote, whatever it left running. */
static void report_exit(struct channel *ch)
{
	int status, pending;

	waitpid(ch->pid, &status, 0);
	for (int stream = 0; stream < 2; stream++)
		if (!ioctl(ch->output[stream], FIONREAD, &pending))
			while (pending > 0 && ch->output[stream] >= 0)
				pending -= forward(ch, stream);
	status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	frame_send(peer, FRAME_EXIT, ch->id, status, NULL, 0);
}

static void *watch_command(void *arg)
{
	struct channel *ch = arg;
	int process = pidfd_open(ch->pid, 0);

	while (process >= 0 || ch->output[0] >= 0 || ch->output[1] >= 0) {
		struct pollfd fds[] = {
			{ ch->output[0], POLLIN, 0 },
			{ ch->output[1], POLLIN, 0 },
			{ process, POLLIN, 0 },
		};

		poll(fds, 3, -1);
		for (int stream = 0; stream < 2; stream++)
			if (fds[stream].revents)
				forward(ch, stream);
		if (fds[2].revents) {
			report_exit(ch);
			close(process);
			process = -1;
		}
	}
	remove_channel(ch);
	return NULL;
}

/* Becomes the command, whose words each end with a NUL, in a session of its own. */
static void become(uid_t uid, char *words, size_t size)
{
	char *argv[size + 1], **arg = argv;

	for (char *word = words; word < words + size; word += strlen(word) + 1)
		*arg++ = word;
	*arg = NULL;
	setsid();
	signal(SIGPIPE, SIG_DFL);
	signal(SIGCHLD, SIG_DFL);
	if (uid) {
		char home[32];

		snprintf(home, sizeof(home), "/home/user%u", uid);
		setenv("HOME", home, 1);
		setenv("USER", home + strlen("/home/"), 1);
		if (setgroups(0, NULL) || setgid(uid) || setuid(uid))
			err(126, "cannot run as user %u", uid);
	}
	execvp(argv[0], argv);
	err(errno == ENOENT ? 127 : 126, "%s", argv[0]);
}

static void spawn(const struct frame *frame, char *words)
{
	int in[2], out[2], error[2];
	pid_t pid;

	if (pipe2(in, O_CLOEXEC) || pipe2(out, O_CLOEXEC) || pipe2(error, O_CLOEXEC))
		err(1, "pipe");
	pid = fork();
	if (pid < 0)
		err(1, "fork");
	if (!pid) {
		dup2(in[0], STDIN_FILENO);
		dup2(out[1], STDOUT_FILENO);
		dup2(error[1], STDERR_FILENO);
		/* A command may reopen its streams, as /dev/stdout, after changing user. */
		for (int fd = 0; fd < 3; fd++)
			fchmod(fd, 0666);
		become(frame->value, words, frame->size);
	}
	close(in[0]);
	close(out[1]);
	close(error[1]);
	start_thread(watch_command, add_channel((struct channel){
		.id = frame->channel, .pid = pid, .input = in[1], .output = { out[0], error[0] },
	}));
}

/* Passes input, its end or a signal to a channel, unless the channel has gone. */
static void deliver(const struct frame *frame, const char *data)
{
	struct channel *ch;

	pthread_mutex_lock(&channels_lock);
	for (ch = channels; ch && ch->id != frame->channel;)
		ch = ch->next;
	if (ch && frame->kind == FRAME_SIGNAL) {
		if (kill(-ch->pid, frame->value))
			kill(ch->pid, frame->value);
	} else if (ch && frame->size) {
		write_all(ch->input, data, frame->size);
	} else if (ch) {
		shutdown(ch->input, SHUT_WR);
		close(ch->input);
		ch->input = -1;
	}
	pthread_mutex_unlock(&channels_lock);
}

static void serve(void)
{
	struct frame frame;
	char *data;

	while ((data = frame_receive(peer, &frame))) {
		if (frame.kind == FRAME_SPAWN)
			spawn(&frame, data);
		else
			deliver(&frame, data);
		free(data);
	}
}

static int listen_on(const void *address, socklen_t size)
{
	int fd = socket(*(const sa_family_t *)address, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, address, size) || listen(fd, SOMAXCONN))
		err(1, "listen");
	return fd;
}

static void *watch_client(void *arg)
{
	struct channel *ch = arg;

	while (ch->output[0] >= 0)
		forward(ch, 0);
	frame_send(peer, FRAME_EXIT, ch->id, 0, NULL, 0);
	/* The client may only have stopped writing: wait for the reply's end, or its own. */
	poll(&(struct pollfd){ ch->output[1], 0, 0 }, 1, -1);
	close(ch->output[1]);
	remove_channel(ch);
	return NULL;
}

static void *relay_control(void *listener)
{
	for (uint32_t id = RELAYED_CHANNELS;; id++) {
		int fd = accept4(*(int *)listener, NULL, NULL, SOCK_CLOEXEC);
		struct channel *ch = add_channel((struct channel){
			.id = id, .input = fd,
			.output = { fcntl(fd, F_DUPFD_CLOEXEC, 0), fcntl(fd, F_DUPFD_CLOEXEC, 0) },
		});

		frame_send(peer, FRAME_CONNECT, id, 0, NULL, 0);
		start_thread(watch_client, ch);
	}
	return NULL;
}

static void serve_guests(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(AGENT_PORT) };
	int listener = listen_on(&any, sizeof(any));

	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (!fork()) {
			signal(SIGCHLD, SIG_DFL);
			serve();
			exit(0);
		}
		close(peer);
	}
}

int main(int argc, char **argv)
{
	struct sockaddr_un control = { .sun_family = AF_UNIX };
	int listener;

	if (argc != 3)
		errx(2, "usage: agent PORT CONTROL-SOCKET");
	signal(SIGPIPE, SIG_IGN);
	if (!fork())
		serve_guests();

	strlcpy(control.sun_path, argv[2], sizeof(control.sun_path));
	listener = listen_on(&control, sizeof(control));
	chmod(control.sun_path, 0666);
	peer = open(argv[1], O_RDWR | O_CLOEXEC);
	if (peer < 0)
		err(1, "%s", argv[1]);
	frame_send(peer, FRAME_READY, 0, 0, NULL, 0);
	start_thread(relay_control, &listener);
	serve();
	return 0;
}

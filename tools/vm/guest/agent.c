// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
/*
 * The guest's agent. It runs commands for the host, over a virtio-serial port,
 * and for the other guests, over the management network. It also relays the
 * model's control socket, and the notices that are written to a FIFO.
 *
 * Each connection has a process, and carries frames. A frame names a channel: a
 * command or a relayed socket. tools/vm/agent.py is the host's end.
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "command.h"
#include "frame.h"

#define RELAYED_CHANNELS 0x80000000
#define MAX_CHANNELS 1024
/* More than a terminal's buffer holds. Unlike a pipe, it cannot say how much is unread. */
#define TERMINAL_BYTES 131072

/* A command that the agent runs, or a client of the control socket that it relays. */
struct channel {
	uint32_t id;
	uint32_t flags;		/* enum spawn_flags */
	pid_t pid;		/* 0 for a relayed socket */
	bool running;
	struct streams streams;
	long credit;		/* the bytes of output that may still be sent */
	char *pending;		/* input that has not been written yet */
	size_t pending_size;
	bool input_ended;
};

enum { POLL_PEER, POLL_CHILDREN, POLL_CONTROL, POLL_NOTICES, POLL_CHANNELS };

static int peer, control = -1, notices = -1;
static struct channel channels[MAX_CHANNELS];
static int channel_count;

/* Forwards one read of an output stream, and closes the stream at its end. */
static ssize_t forward_output(struct channel *ch, int stream)
{
	char data[FRAME_CHUNK];
	ssize_t size = read(ch->streams.output[stream], data, sizeof(data));

	if (size > 0) {
		ch->credit -= size;
		frame_send(peer, FRAME_STDOUT + stream, ch->id, 0, data, size);
	} else if (!size || errno != EAGAIN) {
		close_stream(&ch->streams.output[stream]);
		if (!ch->pid)
			frame_send(peer, FRAME_EXIT, ch->id, 0, NULL, 0);
	}
	return size;
}

/* Sends the host the lines that have been written to the FIFO of notices. */
static void forward_notices(void)
{
	char data[FRAME_CHUNK];
	ssize_t size;

	while ((size = read(notices, data, sizeof(data))) > 0)
		frame_send(peer, FRAME_NOTICE, 0, 0, data, size);
}

/* Reports the exit after all that the command wrote, whatever it left running. */
static void report_exit(struct channel *ch, int status)
{
	for (int stream = 0; stream < 2; stream++) {
		int left = TERMINAL_BYTES;
		ssize_t size;

		if (!(ch->flags & SPAWN_TERMINAL))
			ioctl(ch->streams.output[stream], FIONREAD, &left);
		while (left > 0 && ch->streams.output[stream] >= 0) {
			size = forward_output(ch, stream);
			left = size > 0 ? left - size : 0;
		}
	}
	forward_notices();
	ch->running = false;
	status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
	frame_send(peer, FRAME_EXIT, ch->id, status, NULL, 0);
}

/* Reports the exit of each command that has ended. children is the signalfd of SIGCHLD. */
static void reap_children(int children)
{
	struct signalfd_siginfo info;
	int status;
	pid_t pid;

	if (read(children, &info, sizeof(info)) < 0)
		return;
	while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
		for (int n = 0; n < channel_count; n++)
			if (channels[n].running && channels[n].pid == pid)
				report_exit(&channels[n], status);
}

/* Writes what the command will take of its input. Once it has closed that, the rest is dropped. */
static void write_input(struct channel *ch)
{
	ssize_t done = write(ch->streams.input, ch->pending, ch->pending_size);

	if (done < 0 && errno == EAGAIN)
		return;
	if (done < 0) {
		close_stream(&ch->streams.input);
		done = ch->pending_size;
	}
	if (done) {
		ch->pending_size -= done;
		memmove(ch->pending, ch->pending + done, ch->pending_size);
		if (ch->flags & SPAWN_CREDITS && ch->streams.input >= 0)
			frame_send(peer, FRAME_CREDIT, ch->id, done, NULL, 0);
	}
	if (ch->input_ended && !ch->pending_size) {
		shutdown(ch->streams.input, SHUT_WR);
		close_stream(&ch->streams.input);
	}
}

/* Adds data to a channel's pending input. No data marks the end of the input. */
static void queue_input(struct channel *ch, const char *data, size_t size)
{
	if (size) {
		ch->pending = realloc(ch->pending, ch->pending_size + size);
		if (!ch->pending)
			err(1, "realloc");
		memcpy(ch->pending + ch->pending_size, data, size);
		ch->pending_size += size;
	} else {
		ch->input_ended = true;
	}
	write_input(ch);
}

/* Starts a command on a new channel, or reports why it cannot. */
static void spawn(const struct frame *frame, struct spawn *request)
{
	struct channel ch = { .id = frame->channel, .running = true, .credit = FRAME_WINDOW };
	char text[128];

	errno = EAGAIN;
	ch.pid = channel_count < MAX_CHANNELS ? command_start(frame, request, &ch.streams) : -1;
	if (ch.pid > 0) {
		ch.flags = request->flags;
		channels[channel_count++] = ch;
		return;
	}
	snprintf(text, sizeof(text), "agent: cannot start a command: %m\n");
	frame_send(peer, FRAME_STDERR, ch.id, 0, text, strlen(text));
	frame_send(peer, FRAME_EXIT, ch.id, 126, NULL, 0);
}

/* Signals a command's process group. */
static void send_signal(struct channel *ch, int number)
{
	/* A command that has only just started has no group of its own yet. */
	if (ch->pid && kill(-ch->pid, number) && ch->running)
		kill(ch->pid, number);
}

/* Acts on a frame for a channel that exists. */
static void handle_channel_frame(struct channel *ch, const struct frame *frame, const char *data)
{
	switch (frame->kind) {
	case FRAME_INPUT:
		queue_input(ch, data, frame->size);
		break;
	case FRAME_SIGNAL:
		send_signal(ch, frame->value);
		break;
	case FRAME_CREDIT:
		ch->credit += frame->value;
		break;
	case FRAME_CLOSE:
		close_stream(&ch->streams.output[!!frame->value]);
		if (ch->flags & SPAWN_TERMINAL && !frame->value)
			close_stream(&ch->streams.input);
		break;
	case FRAME_RESIZE:
		terminal_resize(ch->streams.output[0], frame->value);
		break;
	}
}

/* Reads one frame from the peer and acts on it. Exits when the connection ends. */
static void receive_frame(void)
{
	struct frame frame;
	char *data = frame_receive(peer, &frame);

	if (!data)
		exit(0);
	if (frame.kind == FRAME_SPAWN)
		spawn(&frame, (struct spawn *)data);
	for (int n = 0; n < channel_count; n++)
		if (channels[n].id == frame.channel)
			handle_channel_frame(&channels[n], &frame, data);
	free(data);
}

/* Accepts a client of the control socket, and tells the host of its channel. */
static void accept_client(void)
{
	static uint32_t id = RELAYED_CHANNELS;
	int fd = accept4(control, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	if (fd < 0 || channel_count == MAX_CHANNELS) {
		close_stream(&fd);
		return;
	}
	channels[channel_count++] = (struct channel){
		.id = id, .streams = { fd, { fcntl(fd, F_DUPFD_CLOEXEC, 0), -1 } },
	};
	frame_send(peer, FRAME_CONNECT, id++, 0, NULL, 0);
}

/* Whether a channel has nothing more to send or to receive. */
static bool is_finished(const struct channel *ch)
{
	/* A client that has stopped writing still waits for its reply. */
	return !ch->running && ch->streams.output[0] < 0 && ch->streams.output[1] < 0 &&
	       (ch->pid || ch->streams.input < 0);
}

/* Frees the channels that are finished. */
static void remove_finished(void)
{
	for (int n = channel_count; n--;) {
		if (!is_finished(&channels[n]))
			continue;
		close_stream(&channels[n].streams.input);
		free(channels[n].pending);
		channels[n] = channels[--channel_count];
	}
}

/* Fills in three descriptors to poll: the channel's input and its two outputs. */
static void fill_pollfds(const struct channel *ch, struct pollfd *fds)
{
	bool may_send = !(ch->flags & SPAWN_CREDITS) || ch->credit > 0;

	fds[0] = (struct pollfd){ ch->pending_size ? ch->streams.input : -1, POLLOUT, 0 };
	for (int stream = 0; stream < 2; stream++)
		fds[1 + stream] = (struct pollfd){
			may_send ? ch->streams.output[stream] : -1, POLLIN, 0
		};
}

/* Serves the connection in peer until it ends. */
static void serve(void)
{
	static struct pollfd fds[POLL_CHANNELS + 3 * MAX_CHANNELS];
	sigset_t child;
	int children;

	sigemptyset(&child);
	sigaddset(&child, SIGCHLD);
	signal(SIGCHLD, SIG_DFL);
	sigprocmask(SIG_BLOCK, &child, NULL);
	children = signalfd(-1, &child, SFD_CLOEXEC | SFD_NONBLOCK);

	for (;; remove_finished()) {
		fds[POLL_PEER] = (struct pollfd){ peer, POLLIN, 0 };
		fds[POLL_CHILDREN] = (struct pollfd){ children, POLLIN, 0 };
		fds[POLL_CONTROL] = (struct pollfd){ control, POLLIN, 0 };
		fds[POLL_NOTICES] = (struct pollfd){ notices, POLLIN, 0 };
		for (int n = 0; n < channel_count; n++) {
			fill_pollfds(&channels[n], &fds[POLL_CHANNELS + 3 * n]);
			/* rsh has no flow control, so stop reading. It has the connection alone. */
			if (channels[n].pending_size > FRAME_WINDOW)
				fds[POLL_PEER].fd = -1;
		}
		if (poll(fds, POLL_CHANNELS + 3 * channel_count, -1) < 0)
			continue;

		for (int n = 0; n < channel_count; n++) {
			const struct pollfd *ready = &fds[POLL_CHANNELS + 3 * n];

			if (ready[0].revents)
				write_input(&channels[n]);
			for (int stream = 0; stream < 2; stream++)
				if (ready[1 + stream].revents)
					forward_output(&channels[n], stream);
		}
		if (fds[POLL_NOTICES].revents)
			forward_notices();
		if (fds[POLL_CHILDREN].revents)
			reap_children(children);
		if (fds[POLL_CONTROL].revents)
			accept_client();
		if (fds[POLL_PEER].revents)
			receive_frame();
	}
}

/* Returns a stream socket that listens at an address. */
static int listen_on(const void *address, socklen_t size)
{
	int fd = socket(*(const sa_family_t *)address, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0 || bind(fd, address, size) || listen(fd, SOMAXCONN))
		err(1, "listen");
	return fd;
}

/* Accepts connections from other guests' rsh, and forks a server for each. */
static void serve_guests(int listener)
{
	signal(SIGCHLD, SIG_IGN);
	for (;;) {
		peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (peer >= 0 && !fork())
			serve();
		close_stream(&peer);
	}
}

int main(int argc, char **argv)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(AGENT_PORT) };
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int guests;

	if (argc != 4)
		errx(2, "usage: agent PORT CONTROL-SOCKET NOTICE-FIFO");
	signal(SIGPIPE, SIG_IGN);
	guests = listen_on(&any, sizeof(any));
	if (!fork())
		serve_guests(guests);
	close(guests);

	strlcpy(address.sun_path, argv[2], sizeof(address.sun_path));
	control = listen_on(&address, sizeof(address));
	chmod(address.sun_path, 0666);
	mkfifo(argv[3], 0600);
	notices = open(argv[3], O_RDWR | O_NONBLOCK | O_CLOEXEC);
	peer = open(argv[1], O_RDWR | O_CLOEXEC);
	if (peer < 0)
		err(1, "%s", argv[1]);
	frame_send(peer, FRAME_READY, 0, 0, NULL, 0);
	serve();
}

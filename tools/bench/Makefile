# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#
# The project's own benchmarks, which need the provider installed. tools/bench/run runs them.

O	?= build
PREFIX	?= /usr/local
BINDIR	?= $(PREFIX)/bin

CFLAGS	?= -O2 -g
FLAGS	= -std=gnu11 -D_GNU_SOURCE -Wall -Wextra -Werror -I../../uapi $(CPPFLAGS) $(CFLAGS) $(LDFLAGS)

PROGRAMS = $(O)/cxi-bench $(O)/cxi-bench-allreduce $(O)/cxi-bench-matching

all: $(PROGRAMS)

$(O)/cxi-bench: main.c rig.c rig.h Makefile
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -o $@ $(filter %.c,$^) -lcxidv -lrdmacm -libverbs

$(O)/cxi-bench-%: %.c Makefile
	@mkdir -p $(@D)
	mpicc $(FLAGS) -o $@ $<

install: all
	install -D -p -t $(DESTDIR)$(BINDIR) $(PROGRAMS)

.PHONY: all install

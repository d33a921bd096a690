# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
# What a guest runs besides the root's own programs. O names the directory that it is built in.

CFLAGS = -O2 -Wall -Wextra -Werror -pthread

all: $(O)/agent $(O)/init $(O)/applets $(O)/cxivm-core \
	$(O)/bin/rsh $(O)/bin/cxivm-port $(O)/bin/cxivm-sm

$(O)/agent: agent.c command.c command.h frame.c frame.h
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^)

$(O)/bin/rsh: rsh.c frame.c frame.h
	mkdir -p $(@D)
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^)

$(O)/init $(O)/cxivm-core: $(O)/%: %
	install -D $< $@

$(O)/applets:
	rm -rf $@.new
	mkdir $@.new
	busybox --install -s $@.new
	mv $@.new $@

$(O)/bin/%: %
	install -D $< $@

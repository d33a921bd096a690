# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#
# The C tests, which need the provider installed. The files of each directory
# make one program, cxi-test-DIRECTORY, with the helpers in lib.

O	?= build
PREFIX	?= /usr/local
BINDIR	?= $(PREFIX)/bin

CFLAGS	?= -O1 -g
WARNINGS := -Wall -Wextra -Werror -Wno-unused-parameter -Wno-missing-field-initializers \
	    -Wstrict-prototypes

NAMES	:= $(filter-out lib,$(patsubst %/,%,$(sort $(dir $(wildcard */*.c)))))
PROGRAMS := $(NAMES:%=$(O)/cxi-test-%)
objects	= $(patsubst %.c,$(O)/%.o,$(sort $(wildcard $(1)/*.c)))

.PHONY: all install clean
.DELETE_ON_ERROR:
.SECONDEXPANSION:

all: $(PROGRAMS)

$(O)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) -MD -MP -Ilib -I../../../uapi $(CPPFLAGS) \
		$(CFLAGS) -c -o $@ $<

$(PROGRAMS): $(O)/cxi-test-%: $$(call objects,%) $(call objects,lib)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ -lcxidv -libverbs

install: all
	install -D -p -t $(DESTDIR)$(BINDIR) $(PROGRAMS)

clean:
	rm -rf $(O)

-include $(wildcard $(O)/*/*.d)

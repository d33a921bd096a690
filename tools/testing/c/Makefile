# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#
# The C tests, which need the provider installed. The files of each directory
# make one program, cxi-test-DIRECTORY, with the helpers in lib.
#
# Those under native make cxi-test-native-DIRECTORY, with native/lib too. They
# need HPE's libcxi or libfabric, so only install-native builds them.

O	?= build
PREFIX	?= /usr/local
BINDIR	?= $(PREFIX)/bin

CFLAGS	?= -O1 -g
WARNINGS := -Wall -Wextra -Werror -Wno-unused-parameter -Wno-missing-field-initializers \
	    -Wstrict-prototypes

NAMES	:= $(filter-out lib,$(patsubst %/,%,$(sort $(dir $(wildcard */*.c)))))
PROGRAMS := $(NAMES:%=$(O)/cxi-test-%)
NATIVE_NAMES := $(filter-out lib provider,$(notdir $(wildcard native/*)))
NATIVE_PROGRAMS := $(NATIVE_NAMES:%=$(O)/cxi-test-native-%)
objects	= $(patsubst %.c,$(O)/%.o,$(sort $(wildcard $(1)/*.c)))

.PHONY: all install install-native clean
.DELETE_ON_ERROR:
.SECONDEXPANSION:

all: $(PROGRAMS)

$(O)/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) -MD -MP -Ilib -I../../../uapi $(CPPFLAGS) \
		$(CFLAGS) -c -o $@ $<

$(PROGRAMS): $(O)/cxi-test-%: $$(call objects,%) $(call objects,lib)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ -lcxidv -libverbs

$(O)/native/%.o: CPPFLAGS += -Inative/lib
$(O)/cxi-test-native-fuzz: $(O)/fuzz/mutate.o

$(NATIVE_PROGRAMS): $(O)/cxi-test-native-%: $$(call objects,native/%) \
		$(call objects,native/lib) $(call objects,lib)
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ -lcxi -lcxidv -libverbs

$(O)/cxi-test-native-provider: $(call objects,native/provider) $(O)/lib/test.o
	$(CC) $(CFLAGS) $(LDFLAGS) -pthread -o $@ $^ -lfabric

install-native: $(NATIVE_PROGRAMS) $(O)/cxi-test-native-provider
	install -D -p -t $(DESTDIR)$(BINDIR) $^

install: all
	install -D -p -t $(DESTDIR)$(BINDIR) $(PROGRAMS)

clean:
	rm -rf $(O)

-include $(wildcard $(O)/*/*.d $(O)/native/*/*.d)

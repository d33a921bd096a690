# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#
# Builds the provider outside rdma-core, against the private headers of the
# installed version: RDMA_CORE_SRC is its source, and RDMA_CORE_BUILD a build
# directory in which the kern-abi target has been made.

O		?= build
PREFIX		?= /usr/local
LIBDIR		?= $(PREFIX)/lib
INCLUDEDIR	?= $(PREFIX)/include
MANDIR		?= $(PREFIX)/share/man
BINDIR		?= $(PREFIX)/bin
DRIVERDIR	?= /etc/libibverbs.d

ifneq ($(filter-out clean,$(or $(MAKECMDGOALS),all)),)
ifeq ($(wildcard $(RDMA_CORE_BUILD)/include/kernel-abi/ib_user_verbs.h),)
$(error Set RDMA_CORE_SRC and RDMA_CORE_BUILD to a configured rdma-core with kern-abi built)
endif
ifneq ($(shell ./check-rdma-core $(RDMA_CORE_SRC) && echo usable),usable)
$(error RDMA_CORE_SRC cannot be used)
endif
PABI := $(shell sed -n 's/.*define IBVERBS_PABI_VERSION //p' $(RDMA_CORE_BUILD)/include/config.h)
endif

VERSION	:= 1.0.0
SONAME	:= libcxidv.so.1
LIBRARY	:= libcxidv.so.$(VERSION)
UAPI	:= ../../uapi

CFLAGS	?= -O2 -g
WARNINGS := -Wall -Wextra -Werror -Wno-unused-parameter -Wmissing-prototypes -Wshadow \
	    -Wstrict-prototypes -Wwrite-strings -Wformat=2
COMPILE	= $(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) -MMD -MP -I$(UAPI) -I$(O)/include \
	  $(CPPFLAGS) $(CFLAGS)

# Under emulation, vector instructions and indirect jumps cost more than they save.
TUNING	:= -fno-tree-vectorize -fno-jump-tables -fno-semantic-interposition

OBJECTS	:= $(patsubst %.c,$(O)/%.o,$(wildcard *.c))
HEADERS	:= $(O)/include/kernel-abi/cxiverbs-abi.h $(O)/include/infiniband/cxidv.h
EXAMPLES := cxidv_ru_pingpong cxidv_rma
PAGES	:= $(notdir $(wildcard man/*.[1-9]))
page_path = $(DESTDIR)$(MANDIR)/man$(subst .,,$(suffix $(1)))/$(1)

.PHONY: all check install clean
.DELETE_ON_ERROR:

all: $(O)/libcxidv.so $(EXAMPLES:%=$(O)/%)

$(O)/include/kernel-abi/%.h: $(UAPI)/rdma/%.h
	@mkdir -p $(@D)
	python3 $(RDMA_CORE_SRC)/buildlib/make_abi_structs.py $< $@

$(O)/include/infiniband/cxidv.h: cxidv.h
	install -D -m 644 $< $@

$(OBJECTS): $(O)/%.o: %.c Makefile $(RDMA_CORE_BUILD)/include/config.h | $(HEADERS)
	$(COMPILE) $(TUNING) -fPIC -isystem $(RDMA_CORE_BUILD)/include -c -o $@ $<

$(O)/libcxidv.so: $(OBJECTS) libcxidv.map
	$(CC) $(CFLAGS) $(LDFLAGS) -shared -Wl,-soname,$(SONAME),--version-script=libcxidv.map \
		-Wl,-z,defs -o $@ $(OBJECTS) -libverbs

$(O)/examples/%.o: examples/%.c Makefile | $(HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -c -o $@ $<

$(EXAMPLES:%=$(O)/%): $(O)/cxidv_%: $(O)/examples/%.o $(O)/examples/common.o $(O)/libcxidv.so
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ -libverbs

# A test is compiled with the sources that it checks, under the sanitizers.
$(O)/tests/variables: env.c names.c
$(O)/tests/vectors: backlog.c poll.c wr.c
$(O)/tests/%: tests/%.c $(wildcard *.h) $(UAPI)/rdma/cxiverbs-hw.h | $(HEADERS)
	@mkdir -p $(@D)
	$(COMPILE) -isystem $(RDMA_CORE_BUILD)/include -Wno-missing-field-initializers \
		-fsanitize=address,undefined -fno-sanitize-recover -o $@ $(filter %.c,$^)

check: $(O)/tests/vectors $(O)/tests/variables
	$(O)/tests/vectors ../testing/data
	$(O)/tests/variables

install: all
	install -D -t $(DESTDIR)$(BINDIR) $(EXAMPLES:%=$(O)/%)
	$(foreach page,$(PAGES),install -D -m 644 man/$(page) $(call page_path,$(page)) &&) true
	install -D -m 644 $(O)/libcxidv.so $(DESTDIR)$(LIBDIR)/$(LIBRARY)
	for link in $(SONAME) libcxidv.so libcxidv-rdmav$(PABI).so; do \
		ln -sf $(LIBRARY) $(DESTDIR)$(LIBDIR)/$$link || exit; done
	install -D -p -m 644 cxidv.h $(DESTDIR)$(INCLUDEDIR)/infiniband/cxidv.h
	install -d $(DESTDIR)$(DRIVERDIR) $(DESTDIR)$(LIBDIR)/pkgconfig
	echo 'driver $(LIBDIR)/libcxidv' > $(DESTDIR)$(DRIVERDIR)/cxidv.driver
	sed -e 's|@PREFIX@|$(PREFIX)|; s|@LIBDIR@|$(LIBDIR)|; s|@INCLUDEDIR@|$(INCLUDEDIR)|' \
		-e 's|@VERSION@|$(VERSION)|' libcxidv.pc.in \
		> $(DESTDIR)$(LIBDIR)/pkgconfig/libcxidv.pc

clean:
	rm -rf $(O)

-include $(wildcard $(O)/*.d $(O)/*/*.d)

# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#
# The project's commands. The kernel's build reads Kbuild, not this file.

define HELP
make run                  boot two nodes and show RDMA traffic between them
make test [T=...]         run lint and the tests that need no kernel build: all, or a suite (T=stock),
                          or some of it (T=stock:qperf)
make test-debug [T=...]   build the debug kernel, and run the tests that need it
make check [T=...]        run lint and the tests that need no guest
make soak [T=...]         run the long tests
make lint                 run only the linters
make bench                print the benchmark table
make                      build every part for the guests
make KDIR=TREE            build the module alone, against a kernel's build tree or Debian's headers
make in-tree KDIR=TREE    copy the driver into a kernel's source tree
make install, uninstall   with DESTDIR, PREFIX ($(PREFIX)) and KDIR (the guests' kernel)
make deb                  build Debian packages in $(OUT)/deb
make html, rustdoc        build the manual in $(OUT)/html, the RDMA layer's in $(OUT)/rustdoc
make clean                remove those three, and with KDIR the module's objects
endef

OUT ?= build
PREFIX ?= /usr/local
# Of the shells, only bash expands the tilde in KDIR=~/linux.
$(foreach name,DESTDIR KDIR OUT PREFIX,$(if $(filter ~/%,$($(name))), \
	$(eval override $(name) := $$(HOME)$$(patsubst ~/%,/%,$$($(name))))))

EXEC = umask 022; tools/cxivm exec --no-build $(foreach dir,$(1),--share '$(dir)')
IN_ROOT = $(call EXEC,$(1)) --
WITH_TEST_TOOLS = $(call EXEC,$(1)) --packages "$$(sed 's/\#.*//' tools/testing/data/packages.txt)" --
# A whole tier runs in two workers.
WORKERS ?= $(if $(T),,2)
TESTS = $(WITH_TEST_TOOLS) tools/testing/run '$(T)' \
	$(if $(WORKERS),--dist=loadgroup '--tx=$(WORKERS)*popen//python=tools/testing/worker')
KBUILD = $(MAKE) -C '$(KDIR)' M='$(CURDIR)'
export DESTDIR KDIR PREFIX

ifndef KDIR
all:
	@tools/cxivm build
else ifneq ($(wildcard $(KDIR)/.kernelvariables),)
all:
	@release=$$(tools/packaging/in-root '$(or $(MO),.)' tools/packaging/module) && \
		echo "Built $(or $(MO),.)/cxiverbs.ko for Linux $$release"
else
all:
	@tools/packaging/check-kernel '$(KDIR)'
	$(KBUILD) modules
endif

run:
	@tools/cxivm build module provider sim
	@tools/cxivm run --no-build --nodes 2 --sm --timeout 600 -- tools/vm/guest/tour
	@printf '\nFor a shell on such a cluster:  tools/cxivm shell --nodes 2 --sm\n'
	@printf '%s\n' "For HPE's Slingshot tools:      tools/cxivm shell --nodes 2 --slingshot" \
		'  and there:                    cxi_stat' \
		'                                rsh node1 cxi_write_bw </dev/null >/dev/null &' \
		'                                sleep 2; cxi_write_bw node1 --duration 2'

test:
	@$(TESTS) --tier=stock $(PYTEST)

test-debug:
	@$(TESTS) --tier=debug $(PYTEST)

check:
	@$(TESTS) --tier=host $(PYTEST)

soak:
	@$(WITH_TEST_TOOLS) tools/testing/run '$(T)' --soak $(PYTEST)

lint:
	@$(WITH_TEST_TOOLS) tools/testing/run lint $(PYTEST)

bench:
	@$(WITH_TEST_TOOLS) tools/bench/run $(BENCH)

in-tree:
	@tools/packaging/add-to-kernel '$(KDIR)'

install uninstall:
	@tools/packaging/$@

deb:
	@mkdir -p '$(OUT)/deb'
	@tools/packaging/in-root '$(OUT)/deb' tools/packaging/deb

html: | $(OUT)
	@$(call WITH_TEST_TOOLS,$(OUT)) sphinx-build -q -W --keep-going Documentation \
		'$(realpath $(OUT))/html'

rustdoc: | $(OUT)
	@$(call IN_ROOT,$(OUT)) sh -c 'make -s -C "$$(tools/cxivm kernel)" M="$$PWD" \
		MO="$$CXI_BUILD/rustdoc" CXIVERBS_RUSTDOC="$(realpath $(OUT))/rustdoc"'
	@echo 'Open $(OUT)/rustdoc/cxiverbs/rdma/index.html'

$(OUT):
	@mkdir -p $@

clean:
	rm -rf $(addprefix $(OUT)/,deb html rustdoc)
	$(if $(KDIR),$(KBUILD) clean)

help:
	@: $(info $(HELP))

.PHONY: all run test test-debug check soak lint bench in-tree install uninstall deb html rustdoc \
	clean help

# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#
# The project's commands. The kernel's build reads Kbuild, not this file.

define HELP
make run                  boot two nodes and show RDMA traffic between them
make test [T=...]         run lint and every test, or a suite (T=stock), or some of it (T=stock:qperf)
make soak [T=...]         run the long tests
make lint                 run only the linters
make bench                print the benchmark table
make                      build every part for the guests
make KDIR=TREE            build the module alone, against a kernel's build tree
make in-tree KDIR=TREE    copy the driver into a kernel's source tree
make install, uninstall   with DESTDIR, PREFIX ($(PREFIX)) and KDIR (the guests' kernel)
make deb                  build Debian packages in $(O)/deb
make html, rustdoc        build the manual in $(O)/html, the RDMA layer's in $(O)/rustdoc
make clean                remove $(O), and with KDIR the module's objects
endef

O ?= build
PREFIX ?= /usr/local

IN_ROOT = tools/cxivm exec --no-build $(foreach dir,$(1),--share '$(dir)') --
KBUILD = $(MAKE) -C '$(KDIR)' M='$(CURDIR)'
export DESTDIR KDIR PREFIX

ifdef KDIR
all:
	@tools/packaging/check-kernel '$(KDIR)'
	$(KBUILD) modules
else
all:
	@tools/cxivm build
endif

run:
	@tools/cxivm run --nodes 2 --sm --timeout 600 -- tools/vm/guest/tour
	@printf '\nFor a shell on such a cluster:  tools/cxivm shell --nodes 2 --sm\n'

test:
	@$(IN_ROOT) tools/testing/run '$(T)' $(PYTEST)

soak:
	@$(IN_ROOT) tools/testing/run '$(T)' --soak $(PYTEST)

lint:
	@$(IN_ROOT) tools/testing/run lint $(PYTEST)

bench:
	@$(IN_ROOT) tools/bench/run $(BENCH)

in-tree:
	@tools/packaging/add-to-kernel '$(KDIR)'

install uninstall:
	@tools/packaging/$@

deb: | $(O)
	@$(call IN_ROOT,$(O) $(KDIR)) env KDIR='$(KDIR)' tools/packaging/deb '$(O)/deb'

html: | $(O)
	@$(call IN_ROOT,$(O)) sphinx-build -q -W --keep-going Documentation '$(O)/html'

rustdoc: | $(O)
	@$(call IN_ROOT,$(O)) sh -c 'make -s -C "$$(tools/cxivm kernel)" M="$$PWD" \
		MO="$$CXI_BUILD/rustdoc" CXIVERBS_RUSTDOC="$(abspath $(O))/rustdoc"'
	@echo 'Open $(O)/rustdoc/cxiverbs/rdma/index.html'

$(O):
	@mkdir -p $@

clean:
	rm -rf $(addprefix $(O)/,deb html rustdoc)
	$(if $(KDIR),$(KBUILD) clean)

help:
	@: $(info $(HELP))

.PHONY: all run test soak lint bench in-tree install uninstall deb html rustdoc clean help

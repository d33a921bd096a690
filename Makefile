# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
#
# The project's commands: see `make help`. The kernel's build reads Kbuild, not this file.

CXIVM := tools/cxivm
IN_ROOT := $(CXIVM) exec --no-build --

all:
	@$(CXIVM) build

test:
	@$(IN_ROOT) tools/testing/run '$(T)' $(PYTEST)

soak:
	@$(IN_ROOT) tools/testing/run '$(T)' --soak $(PYTEST)

lint:
	@$(IN_ROOT) tools/testing/run lint $(PYTEST)

bench:
	@$(IN_ROOT) tools/bench/run $(BENCH)

.PHONY: all test soak lint bench

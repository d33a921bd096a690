# SPDX-License-Identifier: GPL-2.0

ifneq ($(KBUILD_EXTMOD),)
CONFIG_INFINIBAND_CXIVERBS := m
# No configuration has the option, so it is on unless make is given another value.
CONFIG_INFINIBAND_CXIVERBS_NATIVE ?= y
rustflags-$(CONFIG_INFINIBAND_CXIVERBS_NATIVE) += --cfg CONFIG_INFINIBAND_CXIVERBS_NATIVE
endif

obj-$(CONFIG_INFINIBAND_CXIVERBS) += cxiverbs.o
cxiverbs-y := src/cxiverbs.o src/os/helpers.o src/rdma/helpers.o

# A helper's definition is also its declaration: bindgen reads the same file.
ccflags-y := -I$(src)/include -I$(src)/uapi -Wno-missing-prototypes -Wno-missing-declarations

# NAME_generated.rs is made from its first prerequisite, with the options in include/NAME.bindgen.
# The crate finds it through CXIVERBS_GENERATED.
cxiverbs-bindings := abi_generated.rs os_generated.rs rdma_generated.rs
targets += $(cxiverbs-bindings)
export CXIVERBS_GENERATED := $(abspath $(obj))

$(obj)/src/cxiverbs.o: $(addprefix $(obj)/,$(cxiverbs-bindings))

# With CXIVERBS_SAMPLE, the sample driver is built in place of this one.
ifdef CXIVERBS_SAMPLE
obj-m := rdma_loopback.o
rdma_loopback-y := samples/loopback/loopback.o src/rdma/helpers.o
$(obj)/samples/loopback/loopback.o: $(obj)/rdma_generated.rs
endif

# libclang rejects many of GCC's code generation options. Keep those that change a layout.
ifdef CONFIG_CC_IS_GCC
cxiverbs-bindgen-cflags = --target=$(shell $(CC) -dumpmachine) -w \
	$(filter-out -f% -m% --param% asan-%,$(c_flags)) \
	$(filter -fms-% -fshort-% -funsigned-% -m64,$(c_flags))
else
cxiverbs-bindgen-cflags = $(filter-out $(CC_FLAGS_LTO),$(c_flags))
endif

quiet_cmd_cxiverbs_bindgen = BINDGEN $@
      cmd_cxiverbs_bindgen = \
	$(BINDGEN) $< -o $@ --rust-target 1.85 --use-core --ctypes-prefix ffi --no-doc-comments \
		--no-debug '.*' --with-derive-default --no-prepend-enum-name \
		$(shell grep -Ev '^$(pound)|^$$' $(src)/include/$(@F:_generated.rs=.bindgen)) \
		-- $(cxiverbs-bindgen-cflags) -fno-builtin -D__BINDGEN__; \
	sed -Ei -e 's/pub fn (cxiverbs_helper_safe_(\w+))/$(pound)[link_name = "\1"] pub safe fn \2/' \
		-e 's/pub fn (cxiverbs_helper_(\w+))/$(pound)[link_name = "\1"] pub fn \2/' $@

$(obj)/abi_generated.rs: $(src)/include/abi.h FORCE
	$(call if_changed_dep,cxiverbs_bindgen)

$(obj)/os_generated.rs: $(src)/src/os/helpers.c FORCE
	$(call if_changed_dep,cxiverbs_bindgen)

$(obj)/rdma_generated.rs: $(src)/src/rdma/helpers.c FORCE
	$(call if_changed_dep,cxiverbs_bindgen)

# With CXIVERBS_RUSTDOC, the crate's documentation is built into that directory, and nothing else.
ifdef CXIVERBS_RUSTDOC
obj-m :=
always-y += rustdoc

quiet_cmd_cxiverbs_rustdoc = RUSTDOC $<
      cmd_cxiverbs_rustdoc = \
	OBJTREE=$(abspath $(objtree)) RUST_MODFILE=cxiverbs $(RUSTDOC) -Dwarnings \
		$(filter-out --remap-path-%,$(rust_flags)) -Zunstable-options -Zcrate-attr=no_std \
		-Zcrate-attr='feature($(rust_allowed_features))' --sysroot=/dev/null \
		-L $(objtree)/rust $(addprefix --extern ,kernel pin_init zerocopy zerocopy_derive) \
		-Arustdoc::private-intra-doc-links --output $(CXIVERBS_RUSTDOC) $<

$(obj)/rustdoc: $(src)/src/cxiverbs.rs $(addprefix $(obj)/,$(cxiverbs-bindings)) FORCE
	$(call cmd,cxiverbs_rustdoc)
endif

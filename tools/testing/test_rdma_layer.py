# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The RDMA layer's documentation: each example compiles, or fails with the error that it names."""

import json
import re

import pytest

from support import modules
from support.programs import host
from vm import build, kernels
from vm.cache import CHECKOUT

LAYER = sorted((CHECKOUT / "src/rdma").glob("*.rs"))
EXAMPLE = re.compile(r"^ *//[/!] ```(.*)\n((?:.*\n)*?) *//[/!] ```$", re.MULTILINE)
PRELUDE = """
use kernel::{prelude::*, sync::Arc};
use layer::rdma::*;

// What `module!` would define, and `#[vtable]` names.
struct LocalModule;
impl kernel::ModuleMetadata for LocalModule {
    const NAME: &'static CStr = c"example";
    const THIS_MODULE: ThisModule = unsafe { ThisModule::from_ptr(core::ptr::null_mut()) };
}
"""
# For 1,000 lines of the kernel crate in Linux 7.3, counted in the same way.
KERNEL_CRATE_UNSAFE = 44


def examples():
    for path in LAYER:
        for number, (attributes, body) in enumerate(EXAMPLE.findall(path.read_text()), 1):
            code = re.sub(r"^ *//[/!] ?", "", body, flags=re.MULTILINE)
            yield pytest.param(attributes, code, id=f"{path.stem}-{number}")


@pytest.fixture(scope="module")
def rustc():
    """Returns the command that checks a crate which uses the layer."""
    source, out = CHECKOUT / "tools/testing/examples", build.output("examples")
    host(*build.module_make(kernels.get("stock"), out.name, source))
    command = ["sh", out / "rustc.sh"]
    host("env", f"CXIVERBS_GENERATED={modules.sample().parent}", *command, "--out-dir", out,
         source / "layer.rs")
    return [*command, "--extern", f"layer={out}/liblayer.rmeta"]


@pytest.mark.parametrize("attributes, code", list(examples()))
def test_example(rustc, tmp_path, attributes, code):
    (tmp_path / "example.rs").write_text(PRELUDE + code)
    result = host(*rustc, "--error-format=json", "--cap-lints=allow", "--out-dir", tmp_path,
                  tmp_path / "example.rs", check=False)
    messages = [json.loads(line) for line in result.stderr.splitlines()]
    errors = {message["code"]["code"] for message in messages if message["code"]}
    expected = {attributes.removeprefix("compile_fail,")} if attributes else set()
    assert (errors, bool(result.returncode)) == (expected, bool(expected)), "".join(
        message["rendered"] for message in messages)


def test_each_public_trait_has_an_example():
    documented = re.compile(r"((?:^///.*\n)*)(?:^#\[.*\n)*^pub trait (\w+)", re.MULTILINE)
    traits = {name: text for path in LAYER for text, name in documented.findall(path.read_text())}
    assert {"Driver", "Qp", "Handler"} <= traits.keys()
    assert [name for name, text in traits.items()
            if not any(not attributes and name in code
                       for attributes, code in EXAMPLE.findall(text))] == []


def code_of(directory):
    """Returns the number of lines of Rust in a directory, and its text without comments."""
    text = "".join(path.read_text() for path in (CHECKOUT / directory).rglob("*.rs"))
    return text.count("\n"), re.sub(r"^\s*//.*", "", text, flags=re.MULTILINE)


@pytest.mark.parametrize("directory", ["src/rdma", "src/os"])
def test_unsafe_is_no_more_common_than_in_the_kernel_crate(directory):
    lines, code = code_of(directory)
    count = len(re.findall(r"\bunsafe\b", code))
    print(f"{count} in {lines} lines: {1000 * count / lines:.1f}")
    assert 0 < 1000 * count <= KERNEL_CRATE_UNSAFE * lines


def test_the_sample_is_short_and_safe():
    lines, code = code_of("samples/loopback")
    assert 0 < lines < 500 and not re.search(r"\bunsafe\b", code)

# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The command line."""

import argparse
import os
import sys
from pathlib import Path

from . import cache, kernel, rdma_core, sandbox


def main() -> int:
    parser = argparse.ArgumentParser(prog="cxivm")
    parser.add_argument("action", choices=["exec"])
    parser.add_argument("--share", action="append", type=Path, default=[])
    split = sys.argv.index("--")
    options = parser.parse_args(sys.argv[1:split])
    try:
        if not sandbox.entered():
            sandbox.enter([str(cache.CHECKOUT / "tools/cxivm"), *sys.argv[1:]],
                          [sandbox.check_share(path) for path in [Path.cwd(), *options.share]])
        os.environ.update(rdma_core.ensure(), KERNEL_SRC=str(kernel.source()))
        os.execvp(sys.argv[split + 1], sys.argv[split + 1:])
    except cache.Failure as error:
        cache.say(str(error))
        return 1

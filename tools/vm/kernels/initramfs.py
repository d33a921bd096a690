# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""The initramfs of a kernel that needs modules to mount its root."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from .. import step

ROOT_FLAGS = "trans=virtio,msize=512000,cache=loose"
MODULES = ["virtio_pci", "9pnet_virtio", "9p"]
# The kernel passes on cxivm_init=, a word of its command line that it does not know.
INIT = f"""\
#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod "$module"; done
/busybox mount -t 9p -o ro,{ROOT_FLAGS} root /root
exec /busybox switch_root /root "$cxivm_init" "$@"
"""


def write(prefix: Path, release: str, target: Path) -> None:
    """Writes the initramfs `target` from the modules in `prefix`; removes it if none is needed."""
    plan = subprocess.check_output(["modprobe", "--dirname", prefix, "--set-version", release,
                                    "--show-depends", "--all", *MODULES], text=True)
    files = dict.fromkeys(line.split()[1] for line in plan.splitlines()
                          if line.startswith("insmod"))
    if not files:
        target.unlink(missing_ok=True)
        return
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name)
        for directory in ["modules", "root"]:
            (tree / directory).mkdir()
        for order, file in enumerate(files):
            shutil.copy(file, tree / f"modules/{order:02}-{Path(file).name}")
        shutil.copy("/usr/bin/busybox", tree)
        (tree / "init").write_text(INIT)
        (tree / "init").chmod(0o755)
        step.run("making the initramfs", [
            "sh", "-ec", 'find . | cpio --create --format=newc >"$1.new"; mv "$1.new" "$1"', "sh",
            target], tree)

"""Runs MLIR programs with every loop on the host, with every loop compiled, and with MLIR 22."""

import contextlib
import io
import re
import shutil
import subprocess
from pathlib import Path

import sparsum as ss
from sparsum.mlir.run import host

MODES = {"host": 2**62, "native": 0}
LIBRARIES = [
    path
    for name in ("c_runner", "runner")
    for path in sorted(Path("/usr/lib/llvm-22/lib").glob(f"libmlir_{name}_utils.so*"))[:1]
]


@contextlib.contextmanager
def running(mode):
    token = host.patience.set(MODES[mode])
    try:
        yield
    finally:
        host.patience.reset(token)


def without_addresses(text):
    return re.sub("0x[0-9a-f]+", "0x", text)


def printed(text):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        ss.mlir.compile(text, "test.mlir").main()
    return without_addresses(output.getvalue())


def reference(text):
    """What MLIR prints, or None if it is not installed."""
    if not (shutil.which("mlir-opt-22") and LIBRARIES):
        return None
    libraries = ",".join(map(str, LIBRARIES))
    for command in (
        ["mlir-opt-22", "--sparsifier=enable-runtime-library=false"],
        ["mlir-runner-22", "-entry-point-result=void", f"-shared-libs={libraries}"],
    ):
        done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr
        text = done.stdout
    return without_addresses(text)

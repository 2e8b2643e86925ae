"""A copy of the runtime with two tiny kernel files in place of the real ones, on which tests run real processes."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import vicinal

HELPER = """
from vicinal._runtime.compiling import inline

@inline
def offset():
    return 1
"""

KERNELS = """
from vicinal._kernels.helper import offset
from vicinal._runtime.compiling import kernel

@kernel
def shifted(values, position):
    return values[position] + offset()

def make_constant(value):
    @kernel
    def constant():
        return value
    return constant
"""

CALLS = """
from functools import partial
import numpy as np
from vicinal._kernels.sample import shifted

def call(dtype):
    shifted(np.array([41], dtype), 0)

def calls(includes_rare):
    return [partial(call, dtype) for dtype in ["int64", "float64", "int8"][: 2 + includes_rare]]
"""

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
from vicinal._kernels.sample import make_constant, shifted

def call(dtype="int64"):
    hits = shifted.stats.cache_hits.total()
    value = shifted(np.array([41], dtype), 0)
    print(value, "loaded" if shifted.stats.cache_hits.total() > hits else "compiled")
"""


class Installation:
    def __init__(self, root):
        self.root = root
        self.kernels = root / "vicinal" / "_kernels"
        self.user_cache = root / "user-cache"
        self.kernels.mkdir(parents=True)
        for package in ("_runtime", "_ahead"):
            shutil.copytree(Path(vicinal.__file__).parent / package, root / "vicinal" / package)
        (root / "vicinal" / "__init__.py").write_text('__version__ = "0"')
        (root / "vicinal" / "_ahead" / "calls.py").write_text(CALLS)
        (self.kernels / "helper.py").write_text(HELPER)
        (self.kernels / "sample.py").write_text(KERNELS)

    def start(self, code="call()", stderr=subprocess.PIPE, **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        environment |= {"XDG_CACHE_HOME": str(self.user_cache), "PYTHONPATH": str(self.root), **variables}
        command = [sys.executable, "-B", "-c", PRELUDE + textwrap.dedent(code)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True)

    def run(self, code="call()", **variables):
        return output_of(self.start(code, **variables))

    def entries(self):
        return sorted(self.root.rglob("*.kernel*"))


def output_of(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return ", ".join(output.splitlines())

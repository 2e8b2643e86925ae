"""Running a few lines in a new Python process that sees the package and the tests' helpers."""

import os
import subprocess
import sys
import textwrap

_PRELUDE = """
import numpy as np
from oracle import all_distances, assert_exact, assert_same, nearest
from search.layouts import *
from vicinal import Index
"""


def output_of(code, before="", **variables):
    """What `code` prints. `before` runs before the package is imported."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
    script = textwrap.dedent(before) + _PRELUDE + textwrap.dedent(code)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()

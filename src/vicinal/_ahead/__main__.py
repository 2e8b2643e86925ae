"""For the build backend: `python -m vicinal._ahead host|all FOLDER`, with an empty NUMBA_CACHE_DIR.

The folder is made only if this processor has a vector level.
"""

import sys
from pathlib import Path

from vicinal._ahead.workers import compile_ahead
from vicinal._runtime import cache, levels, numba_internals

if __name__ == "__main__" and levels.LEVEL:
    choice, folder = sys.argv[1:]
    counts = compile_ahead(choice == "all", False, lambda name: print(f"Compiling kernels for {name}", flush=True))
    cache.export(Path(folder), [numba_internals.TOOLCHAIN, *counts])

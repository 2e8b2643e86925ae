"""Compile, for a compute capability and without a card, each kernel as the screen launches it.

It prints each one's name, its bytes of shared memory, and whether it uses the tensor cores.
"""

import sys
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from vicinal.search.gpu import kernels
from vicinal.search.gpu.screen import Screen
from vicinal.search.gpu.tiling import BYTES, HALVES


class CompiledOnly:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            built = self.kernel.warmup(*arguments, grid=grid, **options)
            print(built.name, built.metadata.shared, "mma" in built.asm["ptx"])

        return launch


target = GPUTarget("cuda", int(sys.argv[1]), 32)
triton.runtime.driver.set_active(
    SimpleNamespace(get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target)
)
for name in ("best_scores", "in_reach", "measure"):
    setattr(kernels, name, CompiledOnly(getattr(kernels, name)))
# Every shape of tile. Triton also compiles anew for an argument of 1, and for a multiple of 16.
for size, width, group in [(1, 3, 16), (999, 50, 32), (2048, 128, 128), (256, 768, 16)]:
    points = np.ones((size, width), np.float32)
    for coding in (BYTES, HALVES):
        list(Screen(torch.tensor(points), coding, group, 1 << 30).pairs(points[:1], 1, np.zeros(1)))

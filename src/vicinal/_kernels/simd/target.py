"""What the processor that kernels are compiled for can do. `_runtime/levels.py` lists the features that count."""

from vicinal._runtime import levels

FEATURES, IS_ARM = levels.FEATURES, levels.IS_ARM

HAS_AVX512 = "avx512bw" in FEATURES
HAS_AVX2 = HAS_AVX512 or "avx2" in FEATURES

# Rows in a block of the scan: the running sums of four queries against a block fill half the vector registers.
BLOCK = 64 if HAS_AVX512 else 16 if HAS_AVX2 or IS_ARM else 8

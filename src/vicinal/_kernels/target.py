"""What the processor that Numba compiles for can do."""

import llvmlite.binding as llvm
from numba.core import codegen, config

# Numba's own choice, not the host's, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are obeyed.
_listed = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
FEATURES = frozenset(feature[1:] for feature in _listed.split(",") if feature.startswith("+"))

IS_ARM = llvm.get_process_triple().startswith(("aarch64", "arm64"))
HAS_AVX512 = "avx512bw" in FEATURES
HAS_AVX2 = HAS_AVX512 or "avx2" in FEATURES

# Rows in a block of the scan: the running sums of four queries against a block fill half the vector registers.
BLOCK = 64 if HAS_AVX512 else 16 if HAS_AVX2 or IS_ARM else 8

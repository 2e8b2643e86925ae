"""What the processor that Numba compiles for can do."""

import llvmlite.binding as llvm
from numba.core import codegen, config

# Numba's own choice, not the host's, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are obeyed.
_listed = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
FEATURES = frozenset(feature[1:] for feature in _listed.split(",") if feature.startswith("+"))

IS_ARM = llvm.get_process_triple().startswith(("aarch64", "arm64"))


def has_arm_dot_products(name: str, features: str) -> bool:
    """LLVM's list of a host's features leaves these out, and the processor's name implies them. See what it emits."""
    module = llvm.parse_assembly("""
        define i32 @total(<16 x i8> %bytes) {
          %words = sext <16 x i8> %bytes to <16 x i32>
          %squares = mul <16 x i32> %words, %words
          %total = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %squares)
          ret i32 %total
        }""")
    machine = llvm.Target.from_triple("aarch64").create_target_machine(name, features)
    return "sdot" in machine.emit_assembly(module)


if IS_ARM:
    codegen.initialize_llvm()
    if has_arm_dot_products(config.CPU_NAME or llvm.get_host_cpu_name(), _listed):
        FEATURES |= {"dotprod"}

HAS_AVX512 = "avx512bw" in FEATURES
HAS_AVX2 = HAS_AVX512 or "avx2" in FEATURES

# Rows in a block of the scan: the running sums of four queries against a block fill half the vector registers.
BLOCK = 64 if HAS_AVX512 else 16 if HAS_AVX2 or IS_ARM else 8

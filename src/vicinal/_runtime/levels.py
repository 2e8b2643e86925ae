"""Vector levels: the classes of processor that kernels are compiled for ahead of time.

Kernels and their Python callers choose layouts and instructions by `FEATURES`. On a processor of some level those are
the level's, not its own, so that code compiled here agrees with code that was compiled elsewhere.
"""

from typing import NamedTuple

import llvmlite.binding as llvm
from numba.core import codegen, config

IS_ARM = llvm.get_process_triple().startswith(("aarch64", "arm64"))


class Level(NamedTuple):
    name: str
    processor: str  # LLVM's name, which must imply no more than the features
    marks: frozenset[str]  # the features that set it above the levels after it
    features: frozenset[str]  # all that its code may use

    @property
    def listed(self) -> str:
        """The features as LLVM lists them."""
        return ",".join(f"+{feature}" for feature in sorted(self.features))


def _level(name: str, processor: str, marks: str, others: str = "") -> Level:
    return Level(name, processor, frozenset(marks.split()), frozenset(f"{marks} {others}".split()))


_V2 = "cx16 popcnt sahf sse3 ssse3 sse4.1 sse4.2"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"

X86_LEVELS = (
    _level("avx512-vpopcntdq", "x86-64-v4", "avx512vnni avx512vpopcntdq", f"{_V4} avx512bitalg avx512vbmi avx512vbmi2"),
    _level("avx512-vnni", "x86-64-v4", "avx512vnni", _V4),
    _level("avx512", "x86-64-v4", "avx512bw", _V4),
    _level("avx2-vnni", "x86-64-v3", "avxvnni", _V3),
    _level("avx2", "x86-64-v3", "avx2", _V3),
    _level("sse4", "x86-64-v2", "", _V2),
)
ARM_LEVELS = (_level("neon-dotprod", "generic", "dotprod"), _level("neon", "generic", ""))

# This platform's, best first.
LEVELS = ARM_LEVELS if IS_ARM else X86_LEVELS if llvm.get_process_triple().startswith("x86_64") else ()


def level_of(features: frozenset[str], levels: tuple[Level, ...] = LEVELS) -> Level | None:
    """None where a feature is missing, as a virtual machine may hide one: a lower level would waste the vectors."""
    level = next((level for level in levels if level.marks <= features), None)
    return level if level and level.features <= features else None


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


def _available_features() -> frozenset[str]:
    """Numba's own choice, not the host's, so that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are obeyed."""
    listed = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
    features = {feature[1:] for feature in listed.split(",") if feature.startswith("+")}
    if IS_ARM:
        codegen.initialize_llvm()
        if has_arm_dot_products(config.CPU_NAME or llvm.get_host_cpu_name(), listed):
            features.add("dotprod")
    return frozenset(features)


AVAILABLE = _available_features()
LEVEL = level_of(AVAILABLE)
FEATURES = LEVEL.features if LEVEL else AVAILABLE

"""Give the peers the best BLAS kernels that the processor runs."""

import os
from pathlib import Path


def cpu_info(field: str) -> str:
    """A field of Linux's description of the processor; empty on other systems."""
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(field)), "")


def vector_extensions() -> list[str]:
    present = (cpu_info("flags") or cpu_info("Features")).split()
    return [flag for flag in ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "asimd", "asimddp") if flag in present]


def choose_kernels() -> None:
    """Call before NumPy is imported.

    FAISS's own OpenBLAS falls back to SSE on processors newer than itself, and an inherited OPENBLAS_CORETYPE can hold
    an AVX-512 host to AVX2. Either would flatter Vicinal.
    """
    extensions = vector_extensions()
    if "avx512f" in extensions:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
        os.environ.pop("OPENBLAS_L2_SIZE", None)
    elif "avx2" in extensions:
        os.environ["OPENBLAS_CORETYPE"] = "Haswell"

"""The hardware and software that a run's figures belong to."""

import os
import platform
from importlib import metadata
from pathlib import Path

import joblib
from threadpoolctl import threadpool_info

from benchmarks.blas import cpu_info, vector_extensions

THREADS: int = joblib.cpu_count()
PACKAGES = [
    "vicinal",
    "numpy",
    "numba",
    "scipy",
    "scikit-learn",
    "scikit-learn-intelex",
    "faiss-cpu",
    "pykdtree",
    "napf",
]


def describe() -> str:
    """A Markdown list. Call it once the peers are imported, or their thread pools will be missing."""
    processor = cpu_info("model name") or platform.processor() or platform.machine()
    if family := cpu_info("cpu family"):
        processor += f", family {family}"
    pools = threadpool_info()
    facts = {
        "Processor": f"{processor} ({', '.join(vector_extensions()) or 'vector extensions unknown'})",
        "Threads": f"{THREADS} for every library",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Versions": ", ".join(f"{package} {_version(package)}" for package in PACKAGES),
        "BLAS kernels": ", ".join(sorted(_describe_blas(pool) for pool in pools if pool["user_api"] == "blas")),
        "`OPENBLAS_CORETYPE`": os.environ.get("OPENBLAS_CORETYPE", "unset"),
    }
    return "\n".join(f"- {label}: {fact}" for label, fact in facts.items())


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def _describe_blas(pool: dict) -> str:
    owner = Path(pool["filepath"]).parent.name.removesuffix(".libs")
    return f"{owner} {pool.get('architecture', 'unknown')} ({pool['internal_api']} {pool['version']})"

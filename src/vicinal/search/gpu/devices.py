"""Which devices there are, and what each can search.

A user's own request is refused if it cannot be met. The searches that follow from it, and models that are loaded, take
the CPU where the card cannot serve.
"""

import functools
import os
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from vicinal.metrics.registry import Traits, names

if TYPE_CHECKING:
    from vicinal.search.gpu.screen import Gpu

CPU = "cpu"
# The kernels' tiles need the tensor cores and the shared memory of Ampere.
_LEAST_CAPABILITY = (8, 0)


def check_name(device: Any) -> None:
    if not isinstance(device, str) or not (device == CPU or re.fullmatch(r"cuda(:(0|[1-9][0-9]?))?", device)):
        raise ValueError(f"device must be 'cpu', 'cuda' or a numbered card such as 'cuda:1', not {device!r}")


def require_device(device: Any, metrics: Iterable[Traits] = (), rows: Any = None) -> None:
    """Refuse a device that is absent, or that can search these rows under none of the metrics."""
    check_name(device)
    if device == CPU:
        return
    if (metrics := list(metrics)) and not any(each.is_euclidean for each in metrics):
        lacking = {"": "a function", "minkowski": "minkowski with this p"}.get(metrics[0].name, metrics[0].name)
        offered = ", ".join(names("is_euclidean"))
        raise ValueError(f"device={device!r} takes the metrics {offered} (minkowski with p=2), not {lacking}")
    if _is_sparse(rows):
        raise ValueError(f"device={device!r} takes dense rows, and these are sparse")
    if (reason := why_absent(device)) is not None:
        raise ValueError(f"device={device!r} {reason}")


def device_for(device: str, metric: Traits, rows: Any = None) -> str:
    """The device, if it is present and can search these rows, or else the CPU."""
    serves = device != CPU and metric.is_euclidean and not _is_sparse(rows) and why_absent(device) is None
    return device if serves else CPU


def why_absent(device: str) -> str | None:
    """What keeps this process from using a card, if anything does."""
    return _probe(device, os.getpid())


def opened(device: str) -> "Gpu":
    from vicinal.search.gpu.screen import Gpu  # and with it Torch

    return Gpu(device)


@functools.cache
def _probe(device: str, _process: int) -> str | None:
    try:
        import torch
        import triton
    except ImportError as error:
        return f"needs PyTorch and Triton, on Linux: pip install 'vicinal[gpu]' ({error})"
    if triton.knobs.runtime.interpret:
        return None
    if torch.version.cuda is None:
        return f"needs an NVIDIA card and a CUDA build of PyTorch, which {torch.__version__} is not"
    try:
        if int(device.partition(":")[2] or 0) >= (count := torch.cuda.device_count()):
            return f"needs an NVIDIA card, and PyTorch finds {f'only {count}' if count else 'none'}"
        card = torch.cuda.get_device_properties(device)
    except RuntimeError as error:  # as in a process that was forked from one that had started CUDA
        return f"cannot start CUDA: {error}"
    if (card.major, card.minor) < _LEAST_CAPABILITY:
        return f"needs compute capability 8.0 or later, and the {card.name} has {card.major}.{card.minor}"
    try:
        triton.runtime.driver.active.get_current_target()
    except Exception as error:  # it builds a module, and fails in many ways
        return f"cannot start Triton, which needs a C compiler and Python's headers: {error}"
    return None


def _is_sparse(rows: Any) -> bool:
    return hasattr(rows, "tocsr")

"""Tables for the docs."""

from collections.abc import Mapping
from statistics import geometric_mean


class Table:
    """Prints each row as soon as it is measured. The first row's keys are the header."""

    def __init__(self, introduction: str) -> None:
        print(f"{introduction}\n")
        self.remarks: list[str] = []
        self._started = False

    def add(self, row: Mapping[str, str]) -> None:
        if not self._started:
            print(f"| {' | '.join(row)} |\n{'|---' * len(row)}|")
            self._started = True
        print(f"| {' | '.join(row.values())} |", flush=True)

    def summarise(self, what: str, ratios: Mapping[str, float]) -> None:
        """Remark on the geometric mean and the extremes of each workload's ratio."""
        if ratios:
            least, *_ = ranked = sorted(ratios, key=ratios.__getitem__)
            self.remarks.append(
                f"{what}: geometric mean **{times(geometric_mean(ratios.values()))}**, "
                f"least {times(ratios[least])} ({least}), greatest {times(ratios[ranked[-1]])} ({ranked[-1]})."
            )

    def close(self) -> None:
        if not self._started:
            print("No workload ran.")
        for remark in self.remarks:
            print(f"\n{remark}")


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.1f}×"


def megabytes(size: int) -> str:
    return f"{size / 1e6:.1f} MB"

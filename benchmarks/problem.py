"""One search task, as every contender receives it."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Task = Literal["nearest", "radius", "count"]


@dataclass(frozen=True)
class Problem:
    X: np.ndarray
    Q: np.ndarray
    k: int
    task: Task = "nearest"
    radius: float = 0.0
    metric: str = "euclidean"
    p: float = 2
    metric_params: dict[str, np.ndarray] = field(default_factory=dict)
    own_rows: bool = False  # Q is X, and no row is its own neighbour

    @property
    def minkowski_p(self) -> float | None:
        """The metric's power, if it is of Minkowski's family."""
        return {"manhattan": 1, "euclidean": 2, "chebyshev": np.inf, "minkowski": self.p}.get(self.metric)

    def columns(self) -> dict[str, str]:
        """The cells that describe the problem in a table."""
        n, d = self.X.shape
        reach = {"k": str(self.k)} if self.task == "nearest" else {"radius": f"{self.radius:.3g}"}
        return {
            "rows": f"{n:,} × {d:,} {self.X.dtype}",
            "queries": "its own" if self.own_rows else f"{len(self.Q):,}",
            **reach,
        }

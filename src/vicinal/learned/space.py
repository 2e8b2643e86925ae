"""The learned space. Each fold has one that has not seen its labels; side by side they make a better one."""

from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import map_spans
from vicinal.classify.estimator import State
from vicinal.learned.features import Blanks, Ramps
from vicinal.learned.network import Network

# Features are many times as large as their rows.
_ROWS_AT_ONCE = 1_024


class Embedding(NamedTuple):
    blanks: Blanks
    ramps: Ramps
    networks: list[Network]

    @property
    def width(self) -> int:
        return sum(network.width for network in self.networks)

    def features(self, rows: Array, n_jobs: int | None) -> Array:
        return np.concatenate(map_spans(lambda span: self._features(rows[span]), len(rows), _ROWS_AT_ONCE, n_jobs))

    def images(self, rows: Array, n_jobs: int | None) -> Array:
        """A distance between them is the root mean square of those in each fold's space."""

        def join(span: slice) -> Array:
            features = self._features(rows[span])
            return np.hstack([network.apply(features) for network in self.networks]) / len(self.networks) ** 0.5

        return np.concatenate(map_spans(join, len(rows), _ROWS_AT_ONCE, n_jobs))

    def of_fold(self, fold: int) -> "Embedding":
        return self._replace(networks=[self.networks[fold]])

    def in_fold(self, images: Array, fold: int) -> Array:
        """The images in one fold's space, given those in this."""
        return np.hsplit(images, len(self.networks))[fold] * len(self.networks) ** 0.5

    def to_state(self) -> State:
        networks = [network._asdict() for network in self.networks]
        return {"blanks": self.blanks._asdict(), "ramps": self.ramps._asdict(), "networks": networks}

    @classmethod
    def from_state(cls, state: State) -> "Embedding":
        return cls(Blanks(**state["blanks"]), Ramps(**state["ramps"]), [Network(**each) for each in state["networks"]])

    def _features(self, rows: Array) -> Array:
        return self.ramps.apply(self.blanks.fill(rows))

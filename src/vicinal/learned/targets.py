"""Classes and numbers. A vote on either is a weighted mean of ballots: 1 for the own class, or the number itself."""

from typing import NamedTuple

import numpy as np

from vicinal._runtime.arrays import Array


class Classes(NamedTuple):
    values: Array
    n_classes: int

    def for_training(self) -> "Classes":
        return self

    def prior(self, voters: Array) -> Array:
        """The class frequencies, of which none is 0."""
        return (np.bincount(self.values[voters], minlength=self.n_classes) + 0.5) / (len(voters) + self.n_classes / 2)

    def ballots(self, queries: Array, neighbors: Array, prior: Array) -> tuple[Array, Array]:
        """What each neighbour, and the prior, adds to the vote by which a query is scored."""
        own = self.values[queries]
        return self.values[neighbors] == own[:, None], prior[own]

    def losses(self, queries: Array, votes: Array) -> Array:
        return -np.log(votes)

    def tally(self, neighbors: Array, weights: Array, prior: Array, prior_weights: Array) -> Array:
        """The probability of each class, from weights that sum to 1 with the prior's."""
        cells = self.values[neighbors] + self.n_classes * np.arange(len(neighbors))[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), len(neighbors) * self.n_classes)
        return votes.reshape(-1, self.n_classes) + prior_weights[:, None] * prior


class Numbers(NamedTuple):
    """The values are standardised; `centre` and `unit` bring them back."""

    values: Array
    centre: float
    unit: float

    @classmethod
    def of(cls, y: Array) -> "Numbers":
        centre = float(np.quantile(y, 0.5, method="lower"))
        span = float(np.abs(y - centre).max())
        unit = span * float(np.std((y - centre) / span)) if span else 0.0
        return cls((y - centre) / (unit or 1), centre, unit)

    def for_training(self) -> "Numbers":
        """With the tails drawn in, so that a few huge values do not shape the whole space."""
        sizes = np.abs(self.values[self.values != 0])
        return Numbers.of(np.arcsinh(self.values / (4 * np.median(sizes)))) if len(sizes) else self

    def prior(self, voters: Array) -> Array:
        return np.array([self.values[voters].mean(), self.values[voters].var()])

    def ballots(self, queries: Array, neighbors: Array, prior: Array) -> tuple[Array, Array]:
        return self.values[neighbors], prior[0]

    def losses(self, queries: Array, votes: Array) -> Array:
        return (votes - self.values[queries]) ** 2

    def tally(self, neighbors: Array, weights: Array, prior: Array, prior_weights: Array) -> Array:
        """The mean and the standard deviation of the ballots, in the target's units, as two columns."""
        ballots = self.values[neighbors]
        means = (weights * ballots).sum(axis=1) + prior_weights * prior[0]
        variances = (weights * (ballots - means[:, None]) ** 2).sum(axis=1)
        variances += prior_weights * (prior[1] + (prior[0] - means) ** 2)
        return np.column_stack([self.centre + self.unit * means, self.unit * np.sqrt(variances)])


Targets = Classes | Numbers

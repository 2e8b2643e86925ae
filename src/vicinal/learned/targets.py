"""Classes and numbers. A vote on either is a weighted mean of responses: 1 for the own class, or the number itself."""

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

    def responses(self, queries: Array, neighbors: Array, prior: Array) -> tuple[Array, Array]:
        """What each neighbour, and the prior, adds to the vote by which a query is scored."""
        own = self.values[queries]
        return self.values[neighbors] == own[:, None], prior[own]

    def losses(self, queries: Array, votes: Array) -> Array:
        return -np.log(votes)

    def tally(self, neighbors: Array, weights: Array, prior: Array, prior_weights: Array) -> Array:
        """The probability of each class, from weights that sum to 1 with the prior's."""
        cells = self.values[neighbors] + self.n_classes * np.arange(len(neighbors))[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), len(neighbors) * self.n_classes)
        votes = votes.reshape(-1, self.n_classes) + prior_weights[:, None] * prior
        # However well n rows separate, they cannot show that a chance is much below 1/n.
        return votes + (1 / self.n_classes - votes) / (len(self.values) + 1)


class Numbers(NamedTuple):
    """The values are standardised; `centre` and `unit` bring them back. Beyond `reach` lie their few outliers."""

    values: Array
    centre: float
    unit: float
    reach: float

    @classmethod
    def of(cls, y: Array) -> "Numbers":
        centre = float(np.quantile(y, 0.5, method="lower"))
        span = float(np.abs(y - centre).max())
        unit = span * float(np.std((y - centre) / span)) if span else 0.0
        values = (y - centre) / (unit or 1)
        reach = np.quantile(np.abs(values[values != 0]), 0.99, method="lower") if span else 1
        return cls(values, centre, unit, 2 * float(reach))

    def for_training(self) -> "Numbers":
        """With short tails, so that the largest values do not shape the whole space."""
        sizes = np.abs(self.values[self.values != 0])
        return Numbers.of(_drawn_in(self.values, 4 * float(np.median(sizes)))) if len(sizes) else self

    def prior(self, voters: Array) -> Array:
        return np.array([self.values[voters].mean(), self.values[voters].var()])

    def responses(self, queries: Array, neighbors: Array, prior: Array) -> tuple[Array, Array]:
        return self.values[neighbors], prior[0]

    def losses(self, queries: Array, votes: Array) -> Array:
        return (_drawn_in(votes, self.reach) - _drawn_in(self.values[queries], self.reach)) ** 2

    def tally(self, neighbors: Array, weights: Array, prior: Array, prior_weights: Array) -> Array:
        """The mean and the standard deviation of the responses, in the target's units, as two columns."""
        responses = self.values[neighbors]
        means = (weights * responses).sum(axis=1) + prior_weights * prior[0]
        variances = (weights * (responses - means[:, None]) ** 2).sum(axis=1)
        variances += prior_weights * (prior[1] + (prior[0] - means) ** 2)
        return np.column_stack([self.centre + self.unit * means, self.unit * np.sqrt(variances)])


def _drawn_in(values: Array, knee: float) -> Array:
    """Straight up to about the knee, and logarithmic beyond."""
    return np.arcsinh(values / knee).clip(-7, 7)


Targets = Classes | Numbers

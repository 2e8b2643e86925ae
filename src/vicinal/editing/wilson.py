"""Wilson's editing (1972), which removes noise and smooths the boundary."""

import numpy as np

from vicinal._runtime.arrays import Array
from vicinal._runtime.growing import Growing
from vicinal.classify import voting
from vicinal.classify.targets import Labels
from vicinal.editing.training_set import TrainingSet


def wilson(training: TrainingSet, rule: voting.Rule) -> Array:
    """The rows that the others classify correctly."""
    if len(training) == 1:
        return np.arange(1)
    rule = rule._replace(k=min(rule.k, len(training) - 1))
    index = training.index(k=rule.k + 1)
    labels = Labels(np.arange(training.labels.max() + 1), Growing(training.labels))
    return np.flatnonzero(voting.classify(index, None, rule, [labels])[0] == training.labels)

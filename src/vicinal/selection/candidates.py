"""The values of k, the scalings and the metrics that are tried, given the rows and what the user asked for."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from vicinal._data import is_out_of_core
from vicinal._runtime.arrays import Array
from vicinal.classify import inputs
from vicinal.metrics.registry import names, require_distance, traits_of
from vicinal.scaling import robust, standard, unscaled
from vicinal.search import Index

COLUMN_SCALINGS = {"standard": standard, "none": unscaled, "robust": robust}
_SCALINGS = (*COLUMN_SCALINGS, "learned")
# These need no more than sums over the rows, and keep zeros zero.
SCALINGS_BY_SUMS = ("standard", "none")
_DEFAULT_KS = (*range(1, 16), 17, 19, 21, 25, 29, 35, 41, 49, 59, 71, 85, 101)
# On wider rows a Manhattan search takes several times as long as a Euclidean one.
_WIDEST_FOR_MANHATTAN = 100


def list_ks(given: Any, groups: Array) -> Array:
    n_rows, largest_group = len(groups), int(np.bincount(groups).max())
    if (room := n_rows - largest_group) == 0:
        raise ValueError(
            f"Nothing is left to predict from: X has {n_rows} sample(s), all in one group or copies of one row. "
            "Groups that share a repeated row count as one, unless repeats='independent'."
        )
    default = [k for k in _DEFAULT_KS if k <= (room + 1) // 2]
    ks = sorted(map(inputs.check_neighbor_count, listed(given, "n_neighbors", default)))
    if ks[-1] > room:
        raise ValueError(f"n_neighbors has {ks[-1]}, but only {room} rows remain when {largest_group} are left out.")
    return np.array(ks, np.int64)


def list_spaces(given_scalings: Any, given_metrics: Any, rows: Any) -> dict[str, list[str]]:
    """The metrics to try with each scaling."""
    default = ["euclidean", *["manhattan"] * (rows.shape[1] <= _WIDEST_FOR_MANHATTAN), *["cosine"] * issparse(rows)]
    metrics = listed(given_metrics, "metric", default)
    for traits, metric in zip(map(traits_of, metrics), metrics, strict=True):
        require_distance(metric, "The choice of k and weights")
        if not traits.depends_on_rows:
            Index(np.ones((1, 2)), metric)  # Refuses an unknown name before the long work.
        if issparse(rows) and not traits.sparse:
            raise ValueError(f"Sparse rows take the metrics {', '.join(names('sparse'))}, not {metric!r}.")
    possible = SCALINGS_BY_SUMS if issparse(rows) or is_out_of_core(rows) else _SCALINGS
    can_scale = all(traits_of(metric).survives_scaling for metric in metrics)
    scalings = check_names(listed(given_scalings, "scaling", possible if can_scale else ["none"]), "scaling", _SCALINGS)
    if issparse(rows) and (dense := [name for name in scalings if name not in possible]):
        raise ValueError(f"scaling={dense[0]!r} needs dense rows. Reduce X first, for instance with TruncatedSVD.")
    return {name: metrics[:1] if name == "learned" and given_metrics is None else metrics for name in scalings}


def listed(candidates: Any, name: str, default: Iterable[Any]) -> list[Any]:
    """The candidates in order and without repeats. One candidate may stand alone."""
    if candidates is None:
        return list(default)
    values = list(candidates) if isinstance(candidates, Iterable) and not isinstance(candidates, str) else [candidates]
    if not values or not all(map(np.isscalar, values)):
        raise ValueError(f"{name} must be a list of one or more names or numbers, not {candidates!r}.")
    return list(dict.fromkeys(values))


def check_names(names: list[Any], parameter: str, known: Collection[str]) -> list[str]:
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ValueError(f"Unknown {parameter} {name!r}; choose from {', '.join(known)}.")
    return names

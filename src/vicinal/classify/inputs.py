"""Checks on what the estimators are given.

Plain arrays skip scikit-learn's validation, which takes longer than a search for one row. The index finds NaN and
infinity itself.
"""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_array, validate_data

from vicinal._data import is_out_of_core, rows_of
from vicinal._data.validation import Columns, as_rows, large_integers, refuse_dask, refuse_masked
from vicinal._kernels.learning.votes import Floats
from vicinal._runtime.arrays import Array
from vicinal.classify.targets import Codes, encode
from vicinal.classify.voting import Rule, Weights
from vicinal.search.request import whole_number

Metric = str | Callable[..., float]
Priors = str | Mapping[Any, float] | ArrayLike | None

_MOST_DENSE_COLUMNS, _MOST_DENSE_CELLS = 1_000, 1 << 25


def check_rows(estimator: Any, X: Any, *, fitting: bool, accept_sparse: bool = False) -> Array:
    """Return X as a matrix, and record its columns in the estimator or compare them with those recorded."""
    is_plain = type(X) is np.ndarray and X.ndim == 2 and X.size > 0 and X.dtype.kind in "biuf"
    if is_plain and not hasattr(estimator, "feature_names_in_"):
        if fitting:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            if fitting or "_columns" in estimator.__dict__:
                _check_integers(estimator, X, fitting)
            return X
    refuse_dask(X, "X")
    options = {"accept_sparse": accept_sparse, "ensure_all_finite": False, "ensure_min_samples": int(fitting)}
    rows = validate_data(estimator, readable(X, "X"), reset=fitting, **options)
    has_integers = isinstance(rows, np.ndarray) and (rows.dtype.kind in "iu" or _may_be_rounded(X, rows))
    _check_integers(estimator, X if has_integers else None, fitting)
    return rows


def _check_integers(estimator: Any, X: Any, fitting: bool) -> None:
    """Refuse large integers that float64 would merge with each other, or with those of the fit."""
    if fitting:
        estimator.__dict__.pop("_columns", None)
    if X is not None and (integers := large_integers(X)):
        as_rows(X, "X")
        if fitting:
            estimator._columns = Columns(None, integers)
        estimator.__dict__.get("_columns", Columns()).check(X, "X")


def note_added_rows(estimator: Any, X: Any) -> None:
    """For rows that `check_rows` has passed, and that join those of the fit."""
    if not hasattr(X, "tocsr") and (columns := estimator.__dict__.get("_columns", Columns()).extended(X)).integers:
        estimator._columns = columns


def readable(values: Any, name: str) -> Any:
    """The values as NumPy and scikit-learn can take them: they would drop a mask, and know no bfloat16."""
    refuse_masked(values, name)
    dtype = getattr(values, "dtype", "")
    if getattr(dtype, "kind", "V") == "V" and "bfloat16" in str(dtype):
        return as_rows(values.reshape(-1, 1), name, may_be_empty=True).reshape(values.shape)
    return values


def check_any_rows(estimator: Any, X: Any, *, fitting: bool, accept_sparse: bool = False) -> Any:
    """As `check_rows`, for an estimator that leaves a Dask array or a large memory map where it is."""
    if not is_out_of_core(X):
        return check_rows(estimator, X, fitting=fitting, accept_sparse=accept_sparse)
    _check_integers(estimator, None, fitting)
    return validate_data(estimator, rows_of(X), reset=fitting, skip_check_array=True)


def dense_if_small(rows: Any) -> Any:
    """Sparse rows of few columns, such as a table's categories, made dense so that every method serves them."""
    is_narrow = hasattr(rows, "toarray") and rows.shape[-1] <= _MOST_DENSE_COLUMNS
    return rows.toarray() if is_narrow and math.prod(rows.shape) <= _MOST_DENSE_CELLS else rows


def check_neighbor_count(k: Any) -> int:
    """Return n_neighbors as an int. The index knows its upper limit."""
    return whole_number(k, "n_neighbors")


def check_rule(k: Any, weights: Weights, ties: str) -> Rule:
    """Gather the parameters that decide a vote."""
    if not (weights is None or callable(weights) or (isinstance(weights, str) and weights in ("uniform", "distance"))):
        raise ValueError(f"weights must be 'uniform', 'distance' or a function of the distances, not {weights!r}.")
    if ties not in ("nearest", "first"):
        raise ValueError(f"ties must be 'nearest' or 'first', not {ties!r}.")
    return Rule(check_neighbor_count(k), weights, share_ties=ties == "nearest")


def check_mode(mode: str) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" instead.')


def check_targets(estimator: Any, y: Any, n_rows: int | None, dtype: type | None = None) -> Array:
    """Return y as an array of one or two dimensions, with a line for each row."""
    if y is None:
        caller = "This function" if estimator is None else type(estimator).__name__
        raise ValueError(f"{caller} requires y to be passed, but the target y is None.")
    is_plain = type(y) is np.ndarray and 0 < y.ndim < 3 and y.size > 0 and y.dtype.kind in "biufU"
    is_plain = is_plain and (dtype is None or dtype == y.dtype or (dtype is np.float64 and y.dtype.kind in "biu"))
    if is_plain and (y.dtype.kind != "f" or np.isfinite(y).all()):
        targets = np.asarray(y, dtype)
    else:
        y = y.toarray() if hasattr(y, "toarray") else readable(y, "y")
        targets = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        targets = targets if dtype else with_exact_integers(y, targets, "y")
    if n_rows not in (None, len(targets)):
        raise ValueError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(targets)}.")
    return targets


def with_exact_integers(given: Any, array: Array, name: str) -> Array:
    """`array`, unless it is in floats that may have merged large integers. Then `given` in a type that holds them."""
    if not _may_be_rounded(given, array) or not np.isfinite(array).all() or (array % 1).any():
        return array
    cells = given.astype(object) if hasattr(given, "iloc") else given.rows() if hasattr(given, "rows") else given
    integers = np.frompyfunc(int, 1, 1)(np.array(cells, object))
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= integers.min() and integers.max() <= np.iinfo(dtype).max:
            return integers.astype(dtype)
    if (integers != array.astype(object)).any():
        raise ValueError(f"{name} has integers from {integers.min()} to {integers.max()}, which no one type can hold.")
    return array


def _may_be_rounded(given: Any, array: Array) -> bool:
    if array.dtype != np.float64 or getattr(getattr(given, "dtype", None), "kind", "") == "f":
        return False
    return max(np.fmax.reduce(array, None, initial=0), -np.fmin.reduce(array, None, initial=0)) >= 2.0**53


def joined(classes: Array, more: Array, name: str) -> Array:
    """Two lists of labels as one, in a type that keeps all apart."""
    both = np.concatenate([classes, more])
    if both.dtype == classes.dtype == more.dtype:
        return both
    both = with_exact_integers([*classes.tolist(), *more.tolist()], both, name)
    is_promoted = both.dtype.kind == "f" and "f" not in (classes.dtype.kind, more.dtype.kind)  # uint64 with int64
    return both.astype(np.int64) if is_promoted else both


def check_labels(y: Array) -> list[tuple[Array, Codes]]:
    """Return for each output its classes, and the position of each row's label among them."""
    if y.ndim == 2 and y.shape[1] == 1:
        message = "A column-vector y was passed when a 1d array was expected. Please pass y.ravel()."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    try:
        outputs = [encode(column) for column in y.reshape(len(y), -1).T]
    except TypeError as error:
        raise ValueError(f"Unknown label type: labels must be all strings or all integers ({error}).") from error
    if y.dtype.kind == "f" and any((classes % 1).any() for classes, _ in outputs):
        raise ValueError("Unknown label type: continuous. A classifier needs discrete classes.")
    if y.dtype == object and not all(isinstance(classes[0], str) for classes, _ in outputs):
        raise ValueError("Unknown label type: y has dtype object but does not hold strings. Convert it to integers.")
    return outputs


def check_more_classes(known: Sequence[Array], by_output: Sequence[Any], name: str) -> list[Array]:
    """Return for each output the known classes together with those among some more labels."""
    if len(by_output) != len(known):
        raise ValueError(f"{name} has {len(by_output)} outputs, but the estimator has {len(known)}.")
    return [
        _with_labels(classes, as_labels(labels, name), name) for classes, labels in zip(known, by_output, strict=True)
    ]


def as_labels(given: Any, name: str) -> Array:
    return with_exact_integers(given, np.asarray(readable(given, name)), name)


def codes_among(classes: Array, labels: Array) -> Codes | None:
    """Return each label's position among the classes, if it is quickly seen that they are all there."""
    if labels.dtype != classes.dtype or labels.dtype.hasobject:
        return None
    places = classes.searchsorted(labels)
    return places.astype(np.int32) if classes.take(places, mode="clip").tobytes() == labels.tobytes() else None


def _with_labels(classes: Array, labels: Array, name: str) -> Array:
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"{name} must hold a list of labels for each output, not an array of shape {labels.shape}.")
    if codes_among(classes, labels) is not None:
        return classes
    more = check_labels(labels)[0][0]
    if any(isinstance(classes[0], kind) != isinstance(more[0], kind) for kind in (str, bytes)):
        raise ValueError(
            f"{name} has labels such as {more[0]}, of another kind than the classes, such as {classes[0]}."
        )
    return encode(joined(classes, more, name))[0]


def check_classes(estimator: Any, y: ArrayLike | None, n_rows: int) -> tuple[Array, Codes]:
    """Return the classes of a single output, and the position of each row's label among them."""
    targets = check_targets(estimator, y, n_rows)
    if targets.size > n_rows:
        raise ValueError(f"y should be a 1d array, with one label for each row, but its shape is {targets.shape}.")
    return check_labels(targets)[0]


def check_groups(groups: ArrayLike, n_rows: int) -> Codes:
    """Return the number of each row's group."""
    names = as_labels(groups, "groups")
    if names.shape != (n_rows,):
        raise ValueError(f"groups needs one value for each row, shape {(n_rows,)}, but has shape {names.shape}.")
    try:
        if (names != names).any():
            raise ValueError("groups contains NaN.")
        return encode(names)[1]
    except TypeError as error:
        raise ValueError(f"groups must be all strings or all numbers ({error}).") from error


def check_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Floats | None:
    """Return a weight for each row, scaled so that no sum of them overflows."""
    weights = check_unscaled_weights(sample_weight, n_rows)
    return None if weights is None else _scaled(weights)


def check_unscaled_weights(sample_weight: ArrayLike | None, n_rows: int, *, are_all: bool = True) -> Floats | None:
    """Return a weight for each row. They may all be zero only if other rows came before."""
    if sample_weight is None:
        return None
    weights = np.asarray(readable(sample_weight, "sample_weight"))
    return _check_proportions(
        weights if weights.ndim else np.full(n_rows, weights), "sample_weight", n_rows, "row", are_all
    )


def check_priors(priors: Any, classes_by_output: list[Array]) -> list[Floats | None]:
    """Return for each output numbers in proportion to the priors of its classes."""
    n_outputs = len(classes_by_output)
    if n_outputs == 1 or priors is None or isinstance(priors, str):
        priors = [priors] * n_outputs
    elif not isinstance(priors, (list, tuple, np.ndarray)) or len(priors) != n_outputs:
        raise ValueError(f"priors must be 'uniform' or a list with an entry for each of the {n_outputs} outputs.")
    return list(map(_check_priors_of_output, priors, classes_by_output))


def keyed_by_class(values: Any, classes: Array) -> Any:
    """A pandas Series whose index holds classes, as `value_counts` gives, as a dict. Anything else as it is."""
    if not (hasattr(values, "to_dict") and hasattr(values, "index")):
        return values
    keys, names = set(map(str, values.index)), set(map(str, classes.tolist()))
    return values.to_dict() if keys <= names or names <= keys else values


def _check_priors_of_output(priors: Priors, classes: Array) -> Floats | None:
    if priors is None:
        return None
    if isinstance(priors, str):
        if priors != "uniform":
            raise ValueError(f"priors must be 'uniform', a number for each class or a dict of them, not {priors!r}.")
        return np.ones(len(classes))
    if isinstance(priors := keyed_by_class(priors, classes), Mapping):
        # Further keys are allowed, since a rare class may be absent from one fold of a cross-validation.
        if missing := [label for label in classes.tolist() if label not in priors]:
            raise ValueError(f"priors has no value for the classes {missing}.")
        priors = [priors[label] for label in classes.tolist()]
    return _scaled(_check_proportions(readable(priors, "priors"), "priors", len(classes), "class"))


def _check_proportions(values: ArrayLike, name: str, size: int, owner: str, are_all: bool = True) -> Floats:
    array = np.array(values, np.float64)
    if array.shape != (size,):
        raise ValueError(f"{name} needs one value for each {owner}, shape {(size,)}, but has shape {array.shape}.")
    largest = array.max()
    if not (array.min() >= 0 and largest < np.inf):
        raise ValueError(f"{name} contains a negative value, NaN or infinity.")
    if largest == 0 and are_all:
        raise ValueError(f"{name} must not be all zero.")
    return array


def _scaled(array: Floats) -> Floats:
    return np.ldexp(array, 1 - np.frexp(array.max())[1])  # A power of two changes no ratio.

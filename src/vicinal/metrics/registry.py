"""Every metric by name. Other code asks for a trait, and a metric has none that its entry does not claim."""

import math
import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from vicinal._data import AnyRows, rows_of
from vicinal._kernels.search import overlaps, quotients
from vicinal.metrics import measures, parameters
from vicinal.metrics.hamming import Hamming, PackedHamming
from vicinal.metrics.inner_product import LiftedProduct
from vicinal.metrics.parameters import at_hand
from vicinal.metrics.screened import Cosine, Haversine, Metric, SquaredEuclidean


class SparseForm(NamedTuple):
    """How the distance between sparse rows follows from a sum over their differences, its key."""

    squares: bool  # if not, the key is the sum of magnitudes
    takes_root: bool = False
    unit_rows: bool = False  # the rows are first made of length 1, and the key is halved


class Traits(NamedTuple):
    name: str
    # From the rows and the parameters. With this, `Index` takes the metric.
    screened: Callable[..., Metric] | None = None
    # From the number of columns, for a metric that is measured pair by pair. With neither, SciPy measures it.
    measured: Callable[[int], measures.Measure] | None = None
    aliases: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    is_norm: bool = False  # the p-norm of a linear map of the difference, so all balls have one shape
    obeys_triangle: bool = False
    is_euclidean: bool = False  # it rises with the Euclidean length between transformed rows, so a GPU can screen it
    depends_on_rows: bool = False  # the distance between two rows changes with the others, unless parameters fix it
    survives_scaling: bool = False  # it keeps its meaning when columns are centred and scaled
    is_similarity: bool = False  # negated, so it only ranks: it may be below 0, and a row may be nearer to others
    sparse: SparseForm | None = None
    allows_nan: bool = False


_scalable = partial(Traits, survives_scaling=True)
_norm = partial(_scalable, is_norm=True, obeys_triangle=True)


def _p_norm(name: str, p: float, **traits: Any) -> Traits:
    return _norm(name, partial(parameters.minkowski, p=p), is_euclidean=p == 2, **traits)


def _overlap(name: str, kind: int, **traits: Any) -> Traits:
    return Traits(name, measured=lambda _: measures.Overlap(kind), **traits)


_ALL = (
    _p_norm("euclidean", 2, aliases=("l2",), sparse=SparseForm(squares=True, takes_root=True)),
    _p_norm("manhattan", 1, aliases=("l1", "cityblock"), sparse=SparseForm(squares=False)),
    _p_norm("chebyshev", math.inf, aliases=("infinity",)),
    _norm("minkowski", parameters.minkowski, aliases=("p",), parameters=("p", "w"), is_euclidean=True),
    _norm("seuclidean", parameters.seuclidean, parameters=("V",), depends_on_rows=True, is_euclidean=True),
    _norm("mahalanobis", parameters.mahalanobis, parameters=("V", "VI"), depends_on_rows=True, is_euclidean=True),
    _scalable(
        "sqeuclidean", lambda rows: SquaredEuclidean(rows.shape[1]), sparse=SparseForm(squares=True), is_euclidean=True
    ),
    _scalable(
        "cosine", lambda rows: Cosine(at_hand(rows)), sparse=SparseForm(squares=True, unit_rows=True), is_euclidean=True
    ),
    Traits("inner_product", lambda rows: LiftedProduct(at_hand(rows)), is_similarity=True, is_euclidean=True),
    Traits("haversine", lambda rows: Haversine(at_hand(rows)), obeys_triangle=True, is_euclidean=True),
    Traits("hamming", lambda rows: Hamming(rows.shape[1]), obeys_triangle=True),
    Traits("packed_hamming", lambda rows: PackedHamming(rows.shape[1]), obeys_triangle=True),
    Traits("braycurtis", measured=partial(measures.BrayCurtisMeasure, quotients.BrayCurtis)),
    Traits("canberra", measured=partial(measures.QuotientMeasure, quotients.Canberra), obeys_triangle=True),
    Traits("nan_euclidean", measured=partial(measures.QuotientMeasure, quotients.NanEuclidean), allows_nan=True),
    _overlap("dice", overlaps.DICE),
    _overlap("jaccard", overlaps.JACCARD, obeys_triangle=True),
    _overlap("rogerstanimoto", overlaps.ROGERS_TANIMOTO, obeys_triangle=True),
    _overlap("sokalmichener", overlaps.ROGERS_TANIMOTO, obeys_triangle=True),  # one formula under two names
    _overlap("russellrao", overlaps.RUSSELL_RAO),
    _overlap("sokalsneath", overlaps.SOKAL_SNEATH, obeys_triangle=True),
    _overlap("yule", overlaps.YULE),
    Traits("correlation"),
)
METRICS = {name: traits for traits in _ALL for name in (traits.name, *traits.aliases)}


def names(trait: str) -> list[str]:
    """The main names of the metrics that have a trait."""
    return sorted({traits.name for traits in METRICS.values() if getattr(traits, trait)})


def traits_of(metric: Any, p: float = 2, given: Mapping[str, Any] | None = None) -> Traits:
    """The traits of a metric under these parameters. A function, or a name that is unknown, has none."""
    if not isinstance(metric, str) or metric not in METRICS:
        return Traits(metric if isinstance(metric, str) else "")
    traits, given = METRICS[metric], _given(given) if given else {}
    if "p" in traits.parameters:
        power = float(p) if isinstance(p := given.get("p", p), numbers.Real) else math.nan
        traits = traits if power == 2 else traits._replace(obeys_triangle=power >= 1, is_euclidean=False)
    return traits._replace(depends_on_rows=False) if given else traits


def require_distance(metric: Any, purpose: str) -> None:
    if traits_of(metric).is_similarity:
        raise ValueError(f"{purpose} needs a distance, and metric={metric!r} is none. Use 'cosine' or 'euclidean'")


def make_metric(name: str, p: float, given: Mapping[str, Any] | None, rows: AnyRows) -> Metric:
    """A metric that `Index` takes. Variances that are not given are those of `rows`."""
    traits = METRICS.get(name) if isinstance(name, str) else None
    if traits is None or traits.screened is None:
        raise ValueError(f"Unknown metric {name!r}; choose one of {', '.join(names('screened'))}")
    given = _given(given)
    if unknown := given.keys() - traits.parameters:
        raise ValueError(f"The {traits.name} metric takes no parameter {', '.join(sorted(unknown))}")
    return traits.screened(rows_of(rows, compact=True), **({"p": p} | given if "p" in traits.parameters else given))


def _given(parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (parameters or {}).items() if value is not None}

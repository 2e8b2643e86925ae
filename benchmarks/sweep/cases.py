"""What the sweep calls: a line or more for each public name."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from sklearn import cluster, impute, neighbors

import vicinal as v
from benchmarks.sweep import baselines as b
from benchmarks.sweep.awkward import KINDS, Data
from benchmarks.sweep.baselines import Baseline, Job, asking
from vicinal import scaling, spatial, theory

_RESULT = "a record that another call returns"
UNTIMED = {
    "NoSpreadWarning": "a warning",
    "theory": "a module, whose functions are timed",
    "METHODS": "a list of names",
    "ModelFileError": "an exception",
    "LinearMap": "applied in the cases of `standard` and `robust`",
    "SamworthWeights": "scored in the case of `KNeighborsClassifierCV`",
    "LearnedNeighborsRegressor": "trains and votes as the classifier does",
    "TableRegressor": "reads, chooses and learns as the classifier does",
    "unscaled": "does nothing",
    "PrototypeSelector": "`select_prototypes` under another interface",
    "kneighbors_graph": "`KNeighborsTransformer` as a function",
    "radius_neighbors_graph": "`RadiusNeighborsTransformer` as a function",
    "write_report": "timed with the `report` command",
    **dict.fromkeys(["BayesError", "SuspectLabels", "Tradeoff", "ErrorCurve", "Duplicates", "Neighborhoods"], _RESULT),
}

ALL = tuple(KINDS)
# Where the labels play no part, the last two kinds are only normal noise.
SHAPES, NARROW = ALL[:5], ALL[:4]
# For the calls that take seconds.
ONE, THREE, FILES = ("heavy-tailed",), ("skewed", "wide", "many classes"), ("skewed", "repeats", "wide")


class Case(NamedTuple):
    name: str  # It starts with the public name.
    job: Job
    baseline: Baseline
    kinds: tuple[str, ...] = ALL
    largest: tuple[str, ...] = ALL  # The kinds that go on to the largest size.
    width: int | None = None
    prepare: Callable[[Data], Any] = lambda data: data  # Untimed; both jobs get its result.


def _twins(name: str, method: str, kinds: tuple[str, ...] = SHAPES, **options: Any) -> Case:
    """An estimator beside scikit-learn's of the same name."""
    ours, theirs = (asking(getattr(library, name)(**options), method) for library in (v, neighbors))
    return Case(name, ours, Baseline("scikit-learn", theirs), kinds)


def _radius_twins(name: str, method: str, **options: Any) -> Case:
    def job(library: Any) -> Job:
        return lambda d: asking(getattr(library, name)(radius=d.radius, **options), method)(d)

    return Case(name, job(v), Baseline("scikit-learn", job(neighbors)), SHAPES, THREE + ONE, prepare=_with_radius)


def _tree_twins(name: str) -> Case:
    def job(library: Any) -> Job:
        return lambda d: partial(getattr(library, name)(d.X).query, k=10)

    return Case(name, job(v), Baseline("scikit-learn", job(neighbors)), SHAPES)


def _fit_twins(name: str, library: Any, job: Callable[[Any, Data], Any], most_rows: int, **options: Any) -> Case:
    """For an estimator whose work is on its own rows. scikit-learn's takes too long or too much beyond `most_rows`."""
    ours, theirs = (partial(job, getattr(each, name)) for each in (v, library))
    return Case(name, ours, Baseline("scikit-learn", theirs, most_rows=most_rows), SHAPES, **options)


def _impute(kind: Any, data: Data) -> Callable:
    """Every query lacks its first value, and so does every tenth row."""

    def gappy(rows: np.ndarray, step: int) -> np.ndarray:
        rows = rows.astype(np.float64)
        rows[::step, 0] = np.nan
        return rows

    model = kind().fit(gappy(data.X, 10))
    return lambda Q: model.transform(gappy(Q, 1))


def _in_batches(make: Callable, extend: Callable, ask: Callable) -> Job:
    """A tenth of the rows at a time, with a hundred queries after each."""

    def job(data: Data) -> None:
        model = None
        for stop in range(step := len(data.X) // 10, len(data.X) + 1, step):
            X, y = data.X[:stop], data.y[:stop]
            model = make(X, y) if model is None else extend(model, X, y, step)
            ask(model, data.Q[:100])

    return job


def _add_and_remove(index: v.Index, X: np.ndarray, _: np.ndarray, step: int) -> v.Index:
    index.remove(index.add(X[-step:])[:1])
    return index


_CHANGING = _in_batches(lambda X, _: v.Index(X), _add_and_remove, lambda index, Q: index.query(Q, 3))
_EXTENDING = _in_batches(
    lambda X, y: v.KNeighborsClassifier(3).fit(X, y),
    lambda model, X, y, step: model.partial_fit(X[-step:], y[-step:]),
    v.KNeighborsClassifier.predict,
)
_REFITTING = Baseline(
    "scikit-learn, refitted",
    _in_batches(
        neighbors.KNeighborsClassifier(3).fit,
        lambda model, X, y, _: model.fit(X, y),
        neighbors.KNeighborsClassifier.predict,
    ),
)


def _within(method: str) -> Job:
    return lambda d: partial(getattr(v.Index(d.X), method), radius=d.radius)


def _ball_lists(data: Data) -> Callable:
    return partial(spatial.KDTree(data.X).query_ball_point, r=data.radius)


def _calling(function: Callable, *arguments: Any) -> Job:
    return lambda d: function(d.X, d.y, *arguments)


def _scoring(model: Any) -> Job:
    return asking(model, "score_samples")


def _with_radius(data: Data) -> Data:
    """Find the radius before the clock starts."""
    assert data.radius > 0
    return data


def _errors(data: Data) -> np.ndarray:
    return np.random.default_rng(0).random(len(data.X)) ** 3 / 2


def _csv(data: Data) -> Path:
    pl.DataFrame(data.columns).write_csv(path := data.folder / "table.csv")
    return path


def _model(data: Data) -> tuple[Any, Path]:
    return v.KNeighborsClassifier().fit(data.X, data.y), data.folder / "model.vicinal"


def _saved(data: Data) -> Path:
    v.save(*(pair := _model(data)))
    b.PICKLE.job(pair)
    return pair[1]


def _parzen(data: Data) -> Callable:
    return v.ParzenClassifier(data.radius).fit(data.X, data.y).predict


def _percentiles(data: Data) -> np.ndarray:
    return _SCOTT.fit(data.X).quantile(np.arange(1, 100) / 100)


_KDE, _SCOTT, _ADAPTIVE = v.KernelDensity(), v.KernelDensity(bandwidth="scott"), v.KernelDensity(adaptive=True)
_CHOOSE_MEAN = v.KNeighborsRegressorCV(range(1, 31), "uniform", "euclidean", "none")
_CHOOSE_K = v.KNeighborsClassifierCV(range(1, 31), "uniform", "euclidean", "none")
_selecting, _of_errors = partial(_calling, v.select_prototypes), partial(Case, kinds=ONE, prepare=_errors)

CASES = [
    Case("Index.query", lambda d: partial(v.Index(d.X).query, k=10), b.NEAREST, SHAPES),
    Case("Index.query_radius", _within("query_radius"), b.WITHIN, SHAPES, THREE + ONE, prepare=_with_radius),
    Case("Index.count_radius", _within("count_radius"), b.COUNT_WITHIN, SHAPES, prepare=_with_radius),
    _twins("NearestNeighbors", "kneighbors"),
    _twins("KNeighborsClassifier", "predict_proba", ALL),
    _twins("KNeighborsRegressor", "predict"),
    _twins("KNeighborsTransformer", "transform"),
    _radius_twins("RadiusNeighborsClassifier", "predict", outlier_label="most_frequent"),
    _radius_twins("RadiusNeighborsRegressor", "predict"),
    _radius_twins("RadiusNeighborsTransformer", "transform"),
    _tree_twins("KDTree"),
    _tree_twins("BallTree"),
    Case("cKDTree", lambda d: partial(spatial.cKDTree(d.X).query, k=10), b.NEAREST, SHAPES),
    Case("KDTree, SciPy's", _ball_lists, b.WITHIN, SHAPES, THREE + ONE, prepare=_with_radius),
    _fit_twins("LocalOutlierFactor", neighbors, lambda kind, d: kind().fit(d.X), 20_000, largest=NARROW),
    _fit_twins(
        "DBSCAN", cluster, lambda kind, d: kind(d.radius).fit(d.X), 20_000, largest=NARROW, prepare=_with_radius
    ),
    _fit_twins("KNNImputer", impute, _impute, 20_000),
    Case("Index.add", _CHANGING, _REFITTING, SHAPES),
    Case("KNeighborsClassifier.partial_fit", _EXTENDING, _REFITTING, SHAPES),
    Case("KNeighborsClassifierCV, 30 values of k", _calling(_CHOOSE_K.fit), b.GRID_SEARCH, largest=SHAPES),
    Case("KNeighborsRegressorCV, 30 values of k", _calling(_CHOOSE_MEAN.fit), b.GRID_SEARCH, SHAPES),
    Case("KNeighborsClassifierCV", _calling(v.KNeighborsClassifierCV().fit), b.WIDE_GRID_SEARCH, THREE, ("wide",)),
    Case("LearnedNeighborsClassifier", _calling(v.LearnedNeighborsClassifier().fit), b.FOREST, THREE, ("wide",)),
    Case("bayes_error", _calling(v.bayes_error), b.FOREST, THREE, ("skewed",)),
    Case("suspect_labels", _calling(v.suspect_labels), b.FOREST, ("heavy-tailed", "wide"), ONE),
    Case("standard", lambda d: scaling.standard(d.X).apply(d.X), b.STANDARD, SHAPES),
    Case("robust", lambda d: scaling.robust(d.X).apply(d.X), b.ROBUST, SHAPES),
    Case("learn_metric", _calling(scaling.learn_metric), b.NCA),
    Case("KernelDensity, Scott's width", _scoring(_SCOTT), b.KDE, SHAPES),
    Case("KernelDensity", _scoring(_KDE), b.SCOTT, SHAPES),
    Case("KernelDensity, one column", _scoring(_KDE), b.SCOTT, NARROW, width=1),
    Case("KernelDensity, adaptive", _scoring(_ADAPTIVE), b.SCOTT, NARROW, width=2),
    Case("KernelDensity.cdf", asking(_SCOTT, "cdf"), b.KDE_CDF, NARROW, width=1),
    Case("KernelDensity.quantile", _percentiles, b.ONLY_CDF, NARROW, width=1),
    Case("KernelDensity.sample", lambda d: _SCOTT.fit(d.X).sample(len(d.X), 0), b.KDE_SAMPLE, NARROW),
    Case("HistogramDensity, 50 × 50", _scoring(v.HistogramDensity(50)), b.HISTOGRAM, NARROW, width=2),
    Case("HistogramDensity", _scoring(v.HistogramDensity()), b.AUTO_HISTOGRAM, NARROW, width=2),
    Case("KNeighborsDensity", _scoring(v.KNeighborsDensity()), b.ROOT_N_NEAREST, SHAPES),
    Case("BayesClassifier, Scott's width", asking(v.BayesClassifier(_SCOTT), "predict"), b.KDE_BY_CLASS, ALL, ONE),
    Case("BayesClassifier", asking(v.BayesClassifier(), "predict"), b.SCOTT_BY_CLASS, THREE + ONE, ONE),
    Case("ParzenClassifier, given width", _parzen, b.PARZEN_VOTE, largest=THREE, prepare=_with_radius),
    Case("ParzenClassifier", asking(v.ParzenClassifier(), "predict"), b.PARZEN_SEARCH, THREE, ("skewed",)),
    Case("select_prototypes, wilson", _selecting("wilson"), b.ALL_VOTES),
    Case("select_prototypes, hart", _selecting("hart"), b.CONDENSING),
    Case("select_prototypes, fcnn", _selecting("fcnn"), b.ONE_VOTE_EACH),
    Case("select_prototypes, drop3", _selecting("drop3"), b.ONE_VOTE_EACH, largest=("heavy-tailed", "sorted", "wide")),
    Case("select_prototypes, gabriel", _selecting("gabriel"), b.ONE_VOTE_EACH, largest=ALL[:6]),
    Case("select_prototypes, voronoi", _selecting("voronoi"), b.DELAUNAY, NARROW, NARROW[1:], width=2),
    Case("PrototypeClassifier", asking(v.PrototypeClassifier(), "predict"), b.ONE_VOTE_EACH, THREE, ("skewed",)),
    Case("compare_editing", lambda d: v.compare_editing(d.X, d.y, d.Q, d.truth), b.ONE_VOTE_EACH, ONE, ()),
    Case("voronoi_cells", lambda d: v.voronoi_cells(d.X), b.VORONOI, NARROW, ("heavy-tailed", "repeats"), width=2),
    _of_errors("cover_hart_bound", theory.cover_hart_bound, b.FORMULA),
    _of_errors("cover_hart_inverse", theory.cover_hart_inverse, b.FORMULA),
    _of_errors("knn_local_error", partial(theory.knn_local_error, k=9), b.LOCAL_ERROR),
    _of_errors("knn_bound", partial(theory.knn_bound, k=9), b.BINOMIAL),
    _of_errors("knn_bound_inverse", partial(theory.knn_bound_inverse, k=9), b.BINOMIAL),
    Case("read_table", v.read_table, b.PANDAS, FILES, prepare=_csv),
    Case("scan_table", lambda path: sum(map(len, v.scan_table(path))), b.PANDAS, FILES, prepare=_csv),
    Case("save", lambda pair: v.save(*pair), b.PICKLE, FILES, prepare=_model),
    Case("load", v.load, b.UNPICKLE, FILES, prepare=_saved),
    Case("TableClassifier", lambda d: v.TableClassifier().fit(d.columns, "class"), b.FOREST, FILES[1:], ("wide",)),
    Case("study_table", lambda d: v.study_table(d.columns, "class"), b.FOREST, ONE, ()),
]

"""Kernel density estimates: speed at any points, growth, grids, and the default bandwidth's quality and cost."""

import signal
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import polars.selectors
import sklearn.neighbors
from scipy.special import logsumexp
from scipy.stats import gaussian_kde

from benchmarks import datasets
from benchmarks.known_densities import KNOWN, squared_error
from benchmarks.markdown import Table, duration, megabytes, times
from benchmarks.sections.memory import traced
from benchmarks.timing import MOST_REPEATS, REPEAT_FOR, settle, timed
from vicinal import HistogramDensity, KernelDensity, KNeighborsDensity

ROWS, QUERIES, PEER_QUERIES = 20_000, 5_000, 250
SAMPLES, SPLITS = 20, 5


def run(only: str) -> None:
    for part in (points, small, growth, grid, quality, columns, choice, memory):
        if only in part.__name__:
            print(f"\n### {part.__name__.capitalize()}\n")
            part()


def _best(function: Callable[[], Any]) -> tuple[float, Any]:
    settle()
    runs = [timed(function)]
    while len(runs) < 2 or (len(runs) < 2 * MOST_REPEATS and sum(seconds for seconds, _ in runs) < REPEAT_FOR / 2):
        runs.append(timed(function))
    return min(runs, key=lambda run: run[0])


def _scores(X: np.ndarray, Q: np.ndarray, **options: Any) -> np.ndarray:
    return KernelDensity(**options).fit(X).score_samples(Q)


def _peer_time(fit: Callable[[np.ndarray], Any], ask: Callable[[Any, np.ndarray], Any], X: Any, Q: Any) -> float:
    fitting, model = timed(fit, X)
    return fitting + timed(ask, model, Q[:PEER_QUERIES])[0] * len(Q) / PEER_QUERIES


def points() -> None:
    table = Table(
        f"Fit and {QUERIES:,} queries on {ROWS:,} whitened rows, with Scott's bandwidth and default tolerances. The "
        f"peers answer each query apart, so they are timed on {PEER_QUERIES} and scaled. The error is the largest "
        "in 20 log-densities."
    )
    ratios = {}
    for source in (datasets.noise, datasets.clusters):
        for d in (1, 2, 3, 4, 8, 12, 16, 32, 64):
            X, Q = source(ROWS, d, QUERIES)
            whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(X.T)))).T
            X, Q, h = X @ whitening, Q @ whitening, ROWS ** (-1 / (d + 4))
            own, found = _best(partial(_scores, X, Q, bandwidth=h))
            direct = [logsumexp(-((X - q) ** 2).sum(axis=1) / (2 * h * h)) for q in Q[:20]]
            error = np.abs(found[:20] - direct + np.log(ROWS) + d / 2 * np.log(2 * np.pi * h * h)).max()
            scipy = _peer_time(lambda rows: gaussian_kde(rows.T), lambda model, rows: model(rows.T), X, Q)
            peer = sklearn.neighbors.KernelDensity(bandwidth=h)
            scikit = _peer_time(peer.fit, type(peer).score_samples, X, Q)
            ratios[name := f"{source.__name__}, d = {d}"] = min(scipy, scikit) / own
            durations = {"SciPy": duration(scipy), "scikit-learn": duration(scikit), "Vicinal": duration(own)}
            table.add({"data": name, **durations, "speed-up": times(ratios[name]), "error": f"{error:.0e}"})
    table.summarise("Speed-up", ratios)
    table.close()


def small() -> None:
    table = Table("Speed-up over SciPy of a fit and as many queries as rows, on noise with Scott's bandwidth.")
    for n in (100, 300, 1_000, 3_000):
        row = {"rows": f"{n:,}"}
        for d in (1, 2, 3, 8, 64):
            X, Q = datasets.noise(n, d, n)
            peer = _best(lambda X=X, Q=Q: gaussian_kde(X.T)(Q.T))[0]
            row[f"d = {d}"] = times(peer / _best(partial(_scores, X, Q, bandwidth=n ** (-1 / (d + 4))))[0])
        table.add(row)
    table.close()


def growth() -> None:
    table = Table("Fit and query at `rtol=1e-4`, with as many queries as rows and h = n^(-1/(d+4)).")
    rng = np.random.default_rng(0)
    draws = {"normal": rng.standard_normal, "Student t(2)": partial(rng.standard_t, 2)}
    for name, draw in draws.items():
        for d in (1, 2):
            seconds = {
                n: _best(partial(_scores, draw((n, d)), draw((n, d)), bandwidth=n ** (-1 / (d + 4)), rtol=1e-4))[0]
                for n in (10_000, 100_000, 1_000_000)
            }
            steps = np.exp(np.diff(np.log(list(seconds.values()))))
            durations = {f"n = {n:,}": duration(each) for n, each in seconds.items()}
            table.add({"data": f"{name}, d = {d}", **durations, "steepest step": times(steps.max())})
    table.close()


def grid() -> None:
    from KDEpy import FFTKDE

    table = Table(
        "Fit and grid, on normal rows. Errors are the largest on the grid, over the highest density. "
        "Vicinal runs with `atol` at FFTKDE's error, and with its default of a relative 1e-8."
    )
    for d, size in ((1, 32), (1, 1024), (2, 32), (2, 256)):
        for n in (1_000, 100_000, 1_000_000):
            X, h = datasets.noise(n, d, 1)[0], n ** (-1 / (d + 4))
            peer, (nodes, binned) = _best(lambda X=X, h=h, size=size: FFTKDE(bw=h).fit(X).evaluate(size))
            axes = [np.unique(column) for column in nodes.reshape(-1, d).T]

            def ours(atol: float, X: np.ndarray = X, h: float = h, axes: Any = axes) -> np.ndarray:
                return KernelDensity(bandwidth=h, atol=atol).fit(X).grid(axes)[1].ravel()

            default, exact = _best(partial(ours, 0.0))
            error = np.abs(binned - exact).max()
            own, found = _best(partial(ours, error))
            row = {"grid": " × ".join([str(size)] * d), "rows": f"{n:,}", "FFTKDE": duration(peer)}
            row |= {"its error": f"{error / exact.max():.0e}", "Vicinal": duration(own)}
            row |= {"our error": f"{np.abs(found - exact).max() / exact.max():.0e}", "speed-up": times(peer / own)}
            table.add(row | {"Vicinal, default": duration(default)})
    table.close()


def quality() -> None:
    table = Table(f"Integrated squared error of the default over SciPy's default: means of {SAMPLES} samples of 1,000.")
    ratios = {}
    for name, truth in KNOWN.items():
        errors = np.zeros(2)
        for seed in range(1000, 1000 + SAMPLES):
            x = truth.rvs(size=1000, random_state=np.random.default_rng(seed))
            # SciPy's estimate is evaluated by Vicinal, which gives the same values sooner.
            for at, bandwidth in enumerate(("auto", gaussian_kde(x).covariance)):
                model = KernelDensity(bandwidth=bandwidth, atol=1e-7).fit(x[:, None])
                errors[at] += squared_error(truth, lambda nodes, model=model: model.grid([nodes])[1])
        ratios[name] = errors[0] / errors[1]
        table.add({"density": name, "ratio": f"{ratios[name]:.3f}"})
    table.summarise("Ratio", ratios)
    table.close()


def columns() -> None:
    table = Table(
        f"Mean log-density of a held-out third, the default's less Silverman's, on every column of numbers in {SPLITS} "
        "random splits. Gains above 1 count as 1 in the mean. The mass is the trapezoid sum on the default grid."
    )
    everything = []
    for name, frame in _tables():
        frame = frame.select(polars.selectors.numeric())
        values = [each.drop_nulls().to_numpy().astype(float) for each in frame if each.drop_nulls().n_unique() > 1]
        results = [_held_out(each, seed) for each in values for seed in range(SPLITS)]
        table.add(_summary(name, results))
        everything += results
    table.add(_summary("all", everything))
    table.close()


def _tables() -> Iterator[tuple[str, polars.DataFrame]]:
    for path in sorted((datasets.path_of("faithful").parent / "tables").glob("*.csv")):
        yield path.stem, polars.read_csv(path, null_values=["NA", ""], infer_schema_length=None)


def _held_out(values: np.ndarray, seed: int) -> tuple[float, float]:
    seen, unseen = np.split(np.random.default_rng(seed).permutation(values)[:, None], [2 * len(values) // 3])
    model, silverman = (KernelDensity(bandwidth=rule).fit(seen) for rule in ("auto", "silverman"))
    (nodes,), densities = model.grid()
    return (model.score(unseen) - silverman.score(unseen)) / len(unseen), float(np.trapezoid(densities, nodes))


def _summary(name: str, results: list[tuple[float, float]]) -> dict[str, str]:
    gains, masses = np.transpose(results)
    row = {"table": name, "columns": str(len(gains) // SPLITS), "least gain": f"{gains.min():.3f}"}
    return row | {"mean gain": f"{gains.clip(max=1).mean():.3f}", "mass, off by": f"{np.abs(masses - 1).max():.4f}"}


def choice() -> None:
    table = Table("`KernelDensity().fit`, which chooses the bandwidth, on clustered rows.")
    for d in (1, 2, 8, 64):
        fits = {n: partial(KernelDensity().fit, datasets.clusters(n, d, 1)[0]) for n in (1_000, 100_000, 1_000_000)}
        table.add({"d": str(d)} | {f"n = {n:,}": duration(_best(fit)[0]) for n, fit in fits.items()})
    table.close()


def memory() -> None:
    table = Table(
        "The peak of a fit, over the size of X; what is held after a query, likewise; the peak of a query beyond that "
        "and its result; and the longest that Ctrl-C would have waited."
    )
    for estimator, n, d, counts in (
        (KernelDensity, 4_000_000, 1, (2_000_000, 8_000_000)),
        (KernelDensity, 2_000_000, 2, (1_000_000, 4_000_000)),
        (KernelDensity, 1_000_000, 8, (500, 2_000)),
        (KernelDensity, 1_000, 64, (100_000, 400_000)),
        (HistogramDensity, 2_000_000, 2, (1_000_000, 4_000_000)),
        (KNeighborsDensity, 1_000_000, 2, (10_000, 40_000)),
    ):
        X, Q = datasets.noise(n, d, max(counts))
        estimator().fit(X[:5000]).score_samples(Q[:5000])  # the compiler's memory is not the model's
        (model, held, peak), wait = _watched(partial(estimator().fit, X))
        row, workspaces = {"estimator": estimator.__name__, "X": f"{n:,} × {d}", "fit": times(peak / X.nbytes)}, []
        for count in counts:
            (result, kept, peak), pause = _watched(partial(model.score_samples, Q[:count]))
            held, wait = held + kept - result.nbytes, max(wait, pause)
            workspaces.append(f"{megabytes(peak - kept)} for {count:,}")
        table.add(row | {"held": times(held / X.nbytes), "query": ", ".join(workspaces), "Ctrl-C": duration(wait)})
    table.close()


def _watched(function: Callable[[], Any]) -> tuple[tuple[Any, int, int], float]:
    """What `traced` returns, and the longest time for which Python answered no signal."""
    answers = [time.perf_counter()]
    signal.signal(signal.SIGALRM, lambda *_: answers.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        return traced(function), float(np.diff([*answers, time.perf_counter()]).max())
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)

"""The workloads. They were fixed before the engine was written: add to them, but keep those that go badly."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks import images, oracle, sentences
from benchmarks.datasets import Arrays, MissingDataError, clusters, codes, noise, packed_bits, places, real, uniform
from benchmarks.problem import Problem, Task


@dataclass(frozen=True)
class Workload:
    """The recipe for a problem. For radius tasks, k is the number of rows that a typical ball should hold."""

    name: str
    source: Callable[[], Arrays]
    dtype: str
    k: int = 10
    metric: str = "euclidean"
    p: float = 2
    task: Task = "nearest"
    own_rows: bool = False

    def load(self) -> Problem:
        X, Q = (np.ascontiguousarray(rows, dtype=self.dtype) for rows in self.source())
        problem = Problem(X, Q, self.k, self.task, metric=self.metric, p=self.p, metric_params=self._metric_params(X))
        if self.own_rows:
            return replace(problem, Q=X, own_rows=True)
        return problem if self.task == "nearest" else replace(problem, radius=_typical_radius(problem))

    def _metric_params(self, X: np.ndarray) -> dict[str, np.ndarray]:
        if self.metric == "seuclidean":
            return {"V": X.var(axis=0, ddof=1, dtype=np.float64)}
        if self.metric == "mahalanobis":
            return {"VI": np.linalg.inv(np.cov(X, rowvar=False))}
        return {}


def _typical_radius(problem: Problem) -> float:
    reaches = [np.partition(row, problem.k)[problem.k] for row in oracle.sample_distances(problem).values()]
    # Libraries disagree about rows exactly on the boundary, so step off it.
    return float(np.median(reaches)) * 1.0001


def load_each(workloads: Iterable[Workload], only: str, remarks: list[str]) -> Iterator[tuple[str, Problem]]:
    """Names and problems of the workloads whose names contain `only`, with a remark for each that is skipped."""
    for workload in workloads:
        if only in workload.name:
            try:
                yield workload.name, workload.load()
            except MissingDataError as error:
                remarks.append(f"Skipped {workload.name}: {error}.")


SEARCH = [
    Workload("mnist", partial(real, "mnist"), "float32"),
    Workload("usps", partial(real, "usps"), "float32", k=3),
    Workload("optdigits", partial(real, "optdigits"), "float64", k=1),
    Workload("pendigits", partial(real, "pendigits"), "float64", k=3),
    Workload("letter", partial(real, "letter"), "float32"),
    Workload("shuttle", partial(real, "shuttle"), "float64", k=1),
    Workload("covertype", partial(real, "covertype_15k"), "float64", k=5),
    Workload("magic", partial(real, "magic"), "float64", k=15),
    Workload("skin", partial(real, "skin", 50_000), "float32", k=5),
    Workload("sift10k", partial(real, "sift10k"), "float32", k=100),
    Workload("glove", partial(real, "glove50_100k", 5_000), "float32"),
    Workload("igea", partial(real, "igea"), "float32"),
    Workload("waveform", partial(real, "waveform"), "float64", k=30),
    Workload("uniform-2", partial(uniform, 1_000_000, 2, 200_000), "float64", k=1),
    Workload("clusters-2", partial(clusters, 100_000, 2, 50_000), "float64", k=100),
    Workload("clusters-3", partial(clusters, 1_000_000, 3, 500_000), "float32"),
    Workload("clusters-16", partial(clusters, 100_000, 16, 10_000), "float32"),
    Workload("clusters-32", partial(clusters, 1_000_000, 32, 2_000), "float32"),
    Workload("clusters-64", partial(clusters, 50_000, 64, 5_000), "float64", k=100),
    Workload("clusters-784-near-12", partial(clusters, 60_000, 784, 2_000, near=12), "float32"),
    Workload("noise-8", partial(noise, 100_000, 8, 10_000), "float64"),
    Workload("noise-32", partial(noise, 50_000, 32, 5_000), "float64", k=1),
    Workload("noise-128", partial(noise, 100_000, 128, 5_000), "float32"),
    Workload("noise-1000", partial(noise, 10_000, 1_000, 2_000), "float64", k=5),
    Workload("embedded-definitions", partial(sentences.definitions, 20_000, 2_000), "float32"),
    Workload("embedded-nouns", partial(sentences.reverse_dictionary, 30_000, 2_000), "float32", k=20),
    Workload("embedded-digits", partial(images.digits, 20_000, 2_000), "float32"),
    Workload("own-igea", partial(real, "igea"), "float32", k=16, own_rows=True),
    Workload("own-letter", partial(real, "letter"), "float64", k=5, own_rows=True),
    Workload("own-definitions", partial(sentences.definitions, 20_000, 2_000), "float32", k=15, own_rows=True),
]

_narrow = partial(clusters, 100_000, 4, 20_000)
_wide = partial(clusters, 20_000, 64, 1_000, near=16)

METRICS = [
    Workload("manhattan-4", _narrow, "float64", metric="manhattan"),
    Workload("manhattan-usps", partial(real, "usps"), "float32", metric="manhattan"),
    Workload("chebyshev-4", _narrow, "float64", metric="chebyshev"),
    Workload("chebyshev-64", _wide, "float32", metric="chebyshev"),
    Workload("minkowski3-4", _narrow, "float64", metric="minkowski", p=3),
    Workload("minkowski3-64", _wide, "float32", metric="minkowski", p=3),
    Workload("cosine-shuttle", partial(real, "shuttle"), "float64", metric="cosine"),
    Workload("cosine-glove", partial(real, "glove50_100k", 5_000), "float32", metric="cosine"),
    Workload("seuclidean-magic", partial(real, "magic", 5_000), "float64", metric="seuclidean"),
    Workload("seuclidean-64", _wide, "float64", metric="seuclidean"),
    Workload("mahalanobis-4", _narrow, "float64", metric="mahalanobis"),
    Workload("mahalanobis-32", partial(clusters, 5_000, 32, 1_000), "float64", metric="mahalanobis"),
    Workload("haversine", partial(places, 100_000, 10_000), "float64", metric="haversine"),
    Workload("hamming-letter", partial(real, "letter"), "float32", metric="hamming"),
    Workload("hamming-128", partial(codes, 10_000, 128, 1_000, symbols=4), "float32", metric="hamming"),
    Workload("hamming-256-bits", partial(codes, 20_000, 256, 2_000, symbols=2), "float32", metric="hamming"),
    Workload("hamming-packed-64", partial(packed_bits, 500_000, 64, 1_000), "uint8", metric="packed_hamming"),
    Workload("hamming-packed-256", partial(packed_bits, 100_000, 256, 2_000), "uint8", metric="packed_hamming"),
    Workload("hamming-packed-1024", partial(packed_bits, 20_000, 1024, 2_000), "uint8", metric="packed_hamming"),
]

RADIUS = [
    Workload(f"{task}-{name}", source, dtype, k=30, task=task)
    for task in ("radius", "count")
    for name, source, dtype in [
        ("igea", partial(real, "igea"), "float32"),
        ("clusters-8", partial(clusters, 100_000, 8, 10_000), "float64"),
        ("clusters-128", partial(clusters, 50_000, 128, 2_000, near=16), "float32"),
    ]
]

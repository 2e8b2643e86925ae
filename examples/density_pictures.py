"""Redraw the manual's pictures of densities and bounds: python examples/density_pictures.py [folder]."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.patches import Circle
from scipy.stats import norm
from sklearn.datasets import make_moons
from sklearn.mixture import GaussianMixture

from vicinal import (
    BayesClassifier,
    HistogramDensity,
    Index,
    KernelDensity,
    KNeighborsDensity,
    ParzenClassifier,
    plot,
)

LIMITS = (-3, 5)


def two_bumps(rng, n):
    return np.where(rng.random(n) < 0.6, rng.normal(0, 1, n), rng.normal(3, 0.3, n))[:, None]


def draw_truth(ax):
    x = np.linspace(*LIMITS, 400)
    ax.fill_between(x, 0.6 * norm.pdf(x) + 0.4 * norm.pdf(x, 3, 0.3), color="0.88", linewidth=0)


def windows(rng):
    X = np.vstack([rng.normal(-1, 0.35, (90, 2)), rng.uniform(-3, 3, (60, 2))])
    centres = np.array([[-1, -1], [1.4, 1.4], [-1.7, 1.5], [1.5, -1.5]])
    index = Index(X)
    figure, axes = plt.subplots(1, 2, figsize=(8, 4.2))
    choices = {"Equal windows (Parzen)": np.full(4, 0.7), "Equal counts (k = 8)": index.query(centres, 8)[0][:, -1]}
    for ax, (title, radii) in zip(axes, choices.items(), strict=True):
        ax.plot(*X.T, ".", color="0.35", markersize=4)
        for centre, radius, count in zip(centres, radii, index.count_radius(centres, radii), strict=True):
            ax.add_patch(Circle(centre, radius, fill=False, color="C3", linewidth=1.5, zorder=3))
            box = {"color": "white", "pad": 1}
            ax.annotate(count, centre + 0.72 * radius, (4, 4), textcoords="offset points", color="C3", bbox=box)
        ax.set(title=title, aspect="equal", xticks=[], yticks=[], xlim=(-3.2, 3.2), ylim=(-3.2, 3.2))
    return figure


def eight_rows(_):
    X = np.array([[0.6], [1.5], [1.9], [2.2], [3.6], [5.0], [5.5], [6.6]])
    figure, ax = plt.subplots(figsize=(7, 3))
    for k in (3, 5):
        plot.density(KNeighborsDensity(k).fit(X), X, ax=ax, limits=(-1, 8), label=f"k = {k}")
    ax.set_title("The nearest-neighbour estimate from 8 rows")
    ax.legend()
    return figure


def surface(rng):
    X = rng.normal(size=(30, 2))
    figure, ax = plt.subplots(figsize=(6, 4.5), subplot_kw={"projection": "3d"})
    plot.density(KNeighborsDensity(5).fit(X), ax=ax, limits=(-2.5, 2.5), points=160, linewidth=0, antialiased=False)
    ax.set_title("The nearest-neighbour estimate, k = 5")
    return figure


def convergence(rng):
    figure, axes = plt.subplots(2, 4, figsize=(11, 4.6), sharex=True, sharey=True)
    for column, n in enumerate((16, 256, 4096, 65536)):
        X = two_bumps(rng, n)
        parzen, neighbors = KernelDensity().fit(X), KNeighborsDensity().fit(X)
        titles = f"Parzen, h = {parzen.bandwidth_:.2f}", f"neighbours, k = {neighbors.n_neighbors_}"
        for ax, model, title in zip(axes[:, column], (parzen, neighbors), titles, strict=True):
            draw_truth(ax)
            plot.density(model, ax=ax, limits=LIMITS, linewidth=1)
            ax.set(title=f"n = {n:,}: {title}", ylim=(0, 0.8))
            ax.label_outer()
    return figure


def three_estimators(rng):
    line = two_bumps(rng, 400)
    plane = make_moons(600, noise=0.15, random_state=0)[0]
    figure, axes = plt.subplots(2, 3, figsize=(11, 5.6), sharey="row")
    for (top, bottom), kind in zip(axes.T, (HistogramDensity, KernelDensity, KNeighborsDensity), strict=True):
        draw_truth(top)
        plot.density(kind().fit(line), line, ax=top, limits=LIMITS).set_title(kind.__name__)
        plot.density(kind().fit(plane), plane, ax=bottom, limits=[(-1.6, 2.6), (-1.1, 1.6)])
    return figure


def decision_regions(_):
    X, y = make_moons(300, noise=0.25, random_state=0)
    models = {
        "ParzenClassifier()": ParzenClassifier(),
        "BayesClassifier(), missing class 1 costs 10": BayesClassifier(loss=[[0, 1], [10, 0]]),
        "BayesClassifier(GaussianMixture())": BayesClassifier(GaussianMixture()),
    }
    figure, axes = plt.subplots(1, 3, figsize=(11, 3.4), sharey=True)
    for ax, (title, model) in zip(axes, models.items(), strict=True):
        plot.decision_regions(model.fit(X, y), X, y, ax=ax).set_title(title)
    return figure


def bounds(_):
    figure, ax = plt.subplots(figsize=(5.5, 4))
    plot.error_bounds(ax=ax)
    return figure


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    plt.rcParams.update({"figure.constrained_layout.use": True, "axes.titlesize": 10, "savefig.dpi": 90})
    for draw in (windows, eight_rows, surface, convergence, three_estimators, decision_regions, bounds):
        path = folder / f"{draw.__name__.replace('_', '-')}.png"
        draw(np.random.default_rng(0)).savefig(path)
        print(path)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "docs" / "pictures")

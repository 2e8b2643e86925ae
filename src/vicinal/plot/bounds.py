"""The choice of k, the limits of the error, and labels that look wrong."""

from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter, StrMethodFormatter
from sklearn.utils.validation import check_is_fitted

from vicinal import theory
from vicinal.bounds import BayesError, SuspectLabels
from vicinal.plot.axes import given_or_new
from vicinal.selection import KNeighborsClassifierCV, KNeighborsRegressorCV

_DASHES = {"uniform": "-", "distance": "--", "samworth": ":"}


def error_bounds(n_neighbors: Iterable[int] | None = None, n_classes: int = 2, *, ax: Axes | None = None) -> Axes:
    """Draw, against the Bayes error, the most that k neighbours can err with unlimited rows.

    By default k is 1, 3, 5, 9, 31 and 99. With more than two classes, only k = 1 has a bound.
    """
    ks = list(n_neighbors) if n_neighbors is not None else [1, 3, 5, 9, 31, 99] if n_classes == 2 else [1]
    if n_classes != 2 and ks != [1]:
        raise ValueError("Only k = 1 has a bound for more than two classes.")
    chance = theory.cover_hart_inverse(1, n_classes)
    least, ax = np.linspace(0, chance, 301), given_or_new(ax)
    for k in ks:
        most = theory.cover_hart_bound(least, n_classes) if k == 1 else theory.knn_bound(least, k)
        ax.plot(least, most, label=f"k = {k}")
    ax.plot(least, least, "k--", linewidth=1, label="P*")
    ax.set(xlim=(0, chance), ylim=(0, chance), aspect="equal", xlabel="Bayes error P*", ylabel="greatest k-NN error")
    ax.legend(title=f"{n_classes} classes", loc="lower right")
    return ax


def error_curve(model: KNeighborsClassifierCV | KNeighborsRegressorCV, *, ax: Axes | None = None) -> Axes:
    """Draw leave-one-out error against k: every weighting in the chosen space, and the chosen one in the others."""
    check_is_fitted(model)
    curve, ax = model.curve_, given_or_new(ax)
    for number, (space, errors) in enumerate(zip(curve.spaces, curve.errors, strict=True)):
        is_chosen = space == (model.scaling_, model.metric_)
        for weighting, line in zip(curve.weights, errors, strict=True):
            if is_chosen or weighting == model.weights_:
                color, width = ("black", 1.6) if is_chosen else (f"C{number}", 1)
                label = ", ".join([*space, weighting])
                ax.plot(curve.n_neighbors, line, _DASHES[weighting], color=color, linewidth=width, label=label)
    ax.plot(model.n_neighbors_, curve.errors.min(), "ko", label=f"chosen: k = {model.n_neighbors_}")
    is_share = not curve.scoring.startswith("neg_")
    what = f"1 − {curve.scoring}" if is_share else curve.scoring.removeprefix("neg_").replace("_", " ")
    what = "error" if curve.scoring == "accuracy" else what
    ax.set(xscale="log", xlabel="k", ylabel=f"leave-one-out {what}")
    ax.xaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)),
        major_formatter=StrMethodFormatter("{x:g}"),
        minor_formatter=NullFormatter(),
    )
    if is_share:
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(fontsize="small")
    return ax


def bayes_evidence(result: BayesError, *, ax: Axes | None = None) -> Axes:
    """Draw the interval for the Bayes error, and the held-out error of the best classifier in each representation."""
    leaders: dict[str, str] = {}
    for name in result.errors:
        leaders.setdefault(name.rpartition(" in ")[2], name)
    names, ax = list(leaders.values())[::-1], given_or_new(ax)
    ax.axvspan(result.lower, result.upper, color="C0", alpha=0.2, linewidth=0, label="interval")
    ax.axvline(result.estimate, color="C0", label="estimate")
    ax.plot([result.errors[name] for name in names], range(len(names)), "ko", label="held-out error")
    ax.set_yticks(range(len(names)), [name.replace(" in ", "\nin ") for name in names], fontsize="small")
    ax.set(xlim=(0, None), xlabel="error")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(fontsize="small")
    return ax


def suspects(result: SuspectLabels, *, ax: Axes | None = None) -> Axes:
    """Draw the highest scores in rank order, and where flagging stops. A cliff there means a clear verdict."""
    n_flagged, ax = len(result.rows), given_or_new(ax)
    scores = np.sort(result.scores)[::-1][: 3 * n_flagged + 20]
    ax.axvspan(0.5, n_flagged + 0.5, color="C3", alpha=0.2, linewidth=0, label=f"{n_flagged:,} flagged")
    ax.plot(np.arange(1, len(scores) + 1), scores, "k", drawstyle="steps-mid")
    ax.set(xlim=(0.5, len(scores) + 0.5), ylim=(-0.02, 1.02), xlabel="rank", ylabel="chance that the label is wrong")
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="upper right")
    return ax

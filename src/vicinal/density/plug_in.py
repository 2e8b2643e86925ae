"""Plug-in bandwidths for one column, as the standard deviation of a Gaussian window.

The best width is h = (2√π n R₂)^(-1/5), where Rₛ is the integral of the square of the density's s-th derivative.
These rules estimate R₂ with a pilot window, and solve for the h that the pilot's width is consistent with.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.fft import dct, next_fast_len

from vicinal._kernels.density.bins import LANES, bin_linearly, close_gaps, damped_sums
from vicinal._runtime.arrays import Array, frozen, round_up
from vicinal.density.marginal import Marginal

# A window this many rounding steps wide leaves a ripple of 0.2% at the steps.
LEAST_STEPS = 0.6

_PILOTS, _MOST_ZOOMS = 4, 24
_MOST_BINS = 1 << 20


class Detail(NamedTuple):
    """How finely a rule is solved."""

    bins_per_unit: int
    bins_per_width: int  # at least, or else the unit shrinks
    longest_gap: float  # values farther apart than this many units share no pilot window, so longer gaps are shortened
    pools: int  # of frequencies, for each factor of e
    trials: int  # widths between which fixed points are looked for
    dtype: Any


# A histogram's error hardly changes with a few per cent of its width.
FINE, ROUGH = Detail(256, 8, 24.0, 100, 48, np.float64), Detail(48, 4, 12.0, 20, 24, np.float32)


def _cosine_transform(values: Array) -> Array:
    """Of type 1. SciPy doubles its length, whereas the odd terms are a transform of type 3 of half the length."""
    half, is_odd = divmod(len(values) - 1, 2)
    if is_odd or half < 4096:
        return dct(values, type=1)
    terms, head, tail = np.empty_like(values), values[: half + 1], values[: half - 1 : -1]
    terms[1::2] = dct((head - tail)[:-1], type=3, overwrite_x=True)
    terms[::2] = _cosine_transform(head + tail)
    return terms


@functools.lru_cache(64)
def _pools(count: int, per_factor: int) -> tuple[Array, Array]:
    """Like frequencies are pooled, which makes every later sum short. Each pool's start, and twice its middle."""
    starts = np.unique(np.geomspace(1, count, int(per_factor * math.log(count))).astype(np.intp)) - 1
    return starts, starts + 1 + np.append(starts[1:], count)


class Spectrum:
    """The power of a column at each frequency, from which all Rₛ follow. Lengths are in `unit`s, near the width."""

    def __init__(self, column: Marginal, unit: float, low: float, high: float, highest: float, detail: Detail) -> None:
        self.unit, self.count, values = unit, column.count, column.values
        # The cosine transform reflects at both ends, as the estimate does at its bounds. Other ends are out of reach.
        places = np.empty(len(values))
        length = close_gaps(frozen(values), float(low), float(high), unit, detail.longest_gap, places)
        size = next_fast_len(min(int(length * detail.bins_per_unit) + 64, _MOST_BINS), real=True)
        self.bin, self.is_full, binned = length / size, size == _MOST_BINS, np.zeros(size + 2)
        shares = np.empty(0) if column.is_even else np.ascontiguousarray(column.shares)
        bin_linearly(frozen(places), frozen(shares), 0.0, 1 / self.bin, binned)
        binned[1:size] /= 2
        power = _cosine_transform(binned[:-1].astype(detail.dtype, copy=False))[1:]
        power *= power
        starts, doubled = _pools(len(power), detail.pools)
        frequencies = doubled * (math.pi / (2 * length))
        scale = 2 / length / (len(values) ** 2 if column.is_even else 1)
        self._squares, self._power = np.zeros((2, round_up(len(starts), LANES)))
        self._squares[: len(starts)] = frequencies**2
        self._power[: len(starts)] = np.add.reduceat(power, starts) * (scale * (frequencies <= highest * unit))

    def roughness(self, order: int, pilot: Array | float) -> Array:
        """Rₛ, from Σ φ⁽²ˢ⁾(xᵢ - xⱼ) with a Gaussian φ of each pilot width."""
        sums = np.array(pilot)
        damped_sums(self._power, self._squares, order, sums.reshape(-1))
        return sums

    def best_width(self, curvature: Array) -> Array:
        return (2 * math.sqrt(math.pi) * self.count * curvature) ** -0.2

    def risk(self, width: Array) -> Array:
        """Least-squares cross-validation: the integrated squared error, but for a constant."""
        own = 1 / (self.count * math.sqrt(2 * math.pi) * width)
        return self.roughness(0, math.sqrt(2) * width) - 2 * (self.roughness(0, width) - own)


# From a spectrum, and the least and greatest width in its units, to a width.
Rule = Callable[[Spectrum, float, float], float]


def fixed_points(implied: Callable[[Array], Array], least: float, most: float, trials: int = FINE.trials) -> Array:
    """The widths between the limits to which repeating `implied` converges, in rising order."""
    logs = math.log(least) + np.arange(trials) * (math.log(max(most / least, 1)) / (trials - 1))
    excess = np.log(implied(np.exp(logs))) - logs
    at = np.flatnonzero((excess[:-1] > 0) & (excess[1:] <= 0))
    crossings = logs[at] + (logs[at + 1] - logs[at]) * excess[at] / (excess[at] - excess[at + 1])
    return np.exp([*logs[:1][excess[:1] <= 0], *crossings, *logs[-1:][excess[-1:] > 0]])


def _solve(
    column: Marginal,
    low: float,
    high: float,
    rule: Rule,
    step: float,
    highest_frequency: float = math.inf,
    detail: Detail = FINE,
) -> float:
    """Apply a rule, and again on finer bins for as long as its answer is too small for them."""
    # Terrell's bound on the best width for any density of this spread.
    most, least = 1.144 * column.deviation() * column.count**-0.2, LEAST_STEPS * step
    width = unit = max(column.robust_deviation() * column.count**-0.2, least)
    for _ in range(_MOST_ZOOMS):
        spectrum = Spectrum(column, unit, low, high, highest_frequency, detail)
        width = unit * rule(spectrum, max(least / unit, 2 * spectrum.bin), min(most / unit, 4.0))
        if width > detail.bins_per_width * spectrum.bin * unit or spectrum.is_full:
            break
        most, unit = 16 * width, width * detail.bins_per_unit / (4 * detail.bins_per_width)
    return width


def sheather_jones(column: Marginal, low: float = -math.inf, high: float = math.inf) -> float:
    """Sheather and Jones's solve-the-equation rule, as R's bw.SJ."""
    deviation, n = column.robust_deviation(), column.count

    def rule(spectrum: Spectrum, least: float, most: float) -> float:
        scale = min(deviation / spectrum.unit, n**0.2)
        ratio = spectrum.roughness(2, 1.24 * scale * n ** (-1 / 7)) / spectrum.roughness(
            3, 1.23 * scale * n ** (-1 / 9)
        )

        def implied(width: Array) -> Array:
            return spectrum.best_width(spectrum.roughness(2, 1.357 * ratio ** (1 / 7) * width ** (5 / 7)))

        return float(fixed_points(implied, least, most)[-1])

    return _solve(column, low, high, rule, column.finest_step)


def default_width(column: Marginal, low: float = -math.inf, high: float = math.inf, detail: Detail = FINE) -> float:
    """Botev, Grotowski and Kroese's chain of pilots, which assumes no normal density and so finds narrow modes.

    If the chain has several fixed points, cross-validation picks among them.
    """

    def rule(spectrum: Spectrum, least: float, most: float) -> float:
        def implied(width: Array) -> Array:
            pilot = math.sqrt(2) * width
            for order in range(_PILOTS + 1, 1, -1):
                gain = (1 + 0.5 ** (order + 0.5)) / 3 * math.prod(range(1, 2 * order, 2)) / math.sqrt(math.pi / 2)
                ratio = gain / (spectrum.count * spectrum.roughness(order + 1, pilot))
                pilot = math.sqrt(2) * ratio ** (1 / (3 + 2 * order))
            return spectrum.best_width(spectrum.roughness(2, pilot))

        widths = fixed_points(implied, least, most, detail.trials)
        return float(widths[np.argmin(spectrum.risk(widths)) if len(widths) > 1 else 0])

    # Above Nyquist's frequency, rounded values hold only echoes, which a large sample would take for fine structure.
    highest = math.pi / column.step if column.is_tied else math.inf
    return _solve(column.without_repeats(), low, high, rule, column.step, highest, detail)

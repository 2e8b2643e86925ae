"""The space that a density lives in: its lengths, the volumes of its balls, and random steps through it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import roots_legendre

from vicinal._data import AnyRows, Rows
from vicinal._kernels.density import windows
from vicinal._kernels.search import norms
from vicinal._runtime.arrays import Array
from vicinal._runtime.blas import single_threaded
from vicinal.density.kernels import Kernel, Random
from vicinal.metrics import make_metric, require_distance, traits_of
from vicinal.metrics.screened import Haversine, Mahalanobis

# Beyond this power, the keys of ordinary lengths overflow or underflow.
_LARGEST_P = 32
# Coordinates are held within this, so that their differences are finite.
_FARTHEST = 1e300


@dataclass(frozen=True)
class Geometry:
    """Flat space. *Points* are (rows - centre) times `stretch`, and lengths are the p-norms of their differences."""

    dimension: int
    p: float
    stretch: Array  # a number, one for each column, or a matrix
    centre: Array

    def points(self, rows: Array) -> Array:
        """They may be the rows themselves."""
        if self.stretch.ndim == 0 and self.stretch == 1:
            return rows
        with np.errstate(over="ignore", invalid="ignore"):
            if self.stretch.ndim == 0:  # a power of two, so nothing is rounded and no centre is needed
                points = rows * self.stretch
            elif self.stretch.ndim == 1:
                points = rows - self.centre
                points *= self.stretch
            else:
                with single_threaded(rows.size * self.dimension):
                    points = (rows - self.centre) @ self.stretch
        if not max(points.max(), -points.min()) <= _FARTHEST:
            points = np.nan_to_num(points, nan=_FARTHEST).clip(-_FARTHEST, _FARTHEST)
        return points

    def in_units_of(self, bandwidth: Array) -> tuple[Self, float]:
        """A geometry in which the window is round and of a moderate width, and that width."""
        if bandwidth.ndim == 0:
            width, exponent = math.frexp(float(bandwidth))
            if self.p <= 2 and abs(exponent) < 64:  # keys are far from overflow as they are
                return self, float(bandwidth)
            return replace(self, stretch=np.asarray(np.ldexp(self.stretch, -exponent))), width
        if bandwidth.ndim == 1:
            return replace(self, stretch=self.stretch / bandwidth), 1.0
        stretch = self.stretch if self.stretch.ndim == 2 else self.stretch * np.eye(self.dimension)
        return replace(self, stretch=stretch @ np.linalg.inv(bandwidth)), 1.0

    def column_units(self) -> Array:
        """How far a step of length 1 can go along each column."""
        if self.stretch.ndim == 2:
            return np.hypot.reduce(np.linalg.inv(self.stretch), axis=0, initial=0.0)
        return np.ones(self.dimension) / self.stretch

    def metric(self, kernel: Kernel) -> windows.Lengths:
        if self.p == 2:
            return windows.EuclideanLengths(
                norms.EUCLIDEAN if kernel.shape == windows.FLAT else windows.FusedEuclidean(2.0)
            )
        if self.p in (1, math.inf):
            return windows.Lengths(norms.MANHATTAN if self.p == 1 else norms.CHEBYSHEV)
        return windows.MinkowskiLengths(norms.Minkowski(self.p))

    def lengths(self, norms: Array) -> Array:
        """The lengths that go with p-norms of differences."""
        return norms

    def log_volume(self, radius: Any) -> Any:
        """Of a ball, in the units of the rows."""
        d, stretch = self.dimension, self.stretch
        if stretch.ndim == 0:
            log_stretch = d * math.log(stretch)
        else:
            log_stretch = np.linalg.slogdet(stretch)[1] if stretch.ndim == 2 else np.log(stretch).sum()
        unit = d * (math.log(2) + math.lgamma(1 + 1 / self.p)) - math.lgamma(1 + d / self.p)
        return unit - log_stretch + d * np.log(radius)

    def log_mass(self, kernel: Kernel, width: Any) -> Any:
        """The integral of a window."""
        return self.log_volume(width) + kernel.log_mass(self.dimension)

    def deviation(self, kernel: Kernel) -> float:
        """The standard deviation of each coordinate over a window of width 1."""
        d, power = self.dimension, 1 / self.p
        share = (d + 2) / (3 * d)
        if power:
            logs = [math.lgamma(power * each) for each in (3, d, 1, d + 2)]
            share = math.exp(logs[0] + logs[1] - logs[2] - logs[3])
        return math.sqrt(kernel.mean_square(d) * share)

    def scatter(self, rows: Array, kernel: Kernel, widths: Array, random: Random) -> Array:
        """A draw from the window around each row."""
        if self.p == 2 and kernel.shape == windows.GAUSSIAN:
            steps = random.standard_normal(rows.shape) * widths[:, None]
        else:
            # Coordinates with density exp(-|x|^p) have a direction that is independent of their norm.
            steps = random.uniform(-1, 1, rows.shape)
            if self.p < math.inf:
                steps *= random.standard_gamma(1 + 1 / self.p, rows.shape) ** (1 / self.p)
            lengths = widths * kernel.draw(random, *rows.shape)
            steps *= (lengths / np.linalg.norm(steps, self.p, axis=1))[:, None]
        return rows + (steps @ np.linalg.inv(self.stretch) if self.stretch.ndim == 2 else steps / self.stretch)


class Sphere(Geometry):
    """Rows are latitudes and longitudes, points lie on the unit sphere, and densities are per steradian."""

    def points(self, rows: Array) -> Array:
        metric = Haversine(rows)
        metric.check(rows, "X")
        return metric.transform(rows)

    def in_units_of(self, bandwidth: Array) -> tuple[Self, float]:
        if bandwidth.ndim or bandwidth < 1e-100:
            raise ValueError("Under the haversine metric the bandwidth must be one number, an angle of at least 1e-100")
        return self, float(bandwidth)

    def metric(self, kernel: Kernel) -> windows.Lengths:
        return windows.ArcLengths(norms.EUCLIDEAN)

    def lengths(self, norms: Array) -> Array:
        return 2 * np.arcsin(np.minimum(norms / 2, 1))

    def log_volume(self, radius: Any) -> Any:
        return math.log(4 * math.pi) + 2 * np.log(np.sin(np.minimum(radius, math.pi) / 2))

    def log_mass(self, kernel: Kernel, width: Any) -> Any:
        """2π ∫ K(θ/h) sin θ dθ, by Gauss and Legendre. No kernel has mass beyond 40 widths that float64 can see."""
        end = np.minimum(min(kernel.reach, 40.0) * width, math.pi)
        nodes, weights = roots_legendre(96)
        angles = (end * (node + 1) / 2 for node in nodes)
        total = sum(w * kernel.height(angle / width) * np.sin(angle) for angle, w in zip(angles, weights, strict=True))
        return np.log(math.pi * end * total)

    def scatter(self, rows: Array, kernel: Kernel, widths: Array, random: Random) -> Array:
        angles, bearings = self._angles(kernel, widths, random), random.uniform(0, 2 * math.pi, len(rows))
        north, east, up = np.sin(angles) * np.cos(bearings), np.sin(angles) * np.sin(bearings), np.cos(angles)
        sine, cosine = np.sin(rows[:, 0]), np.cos(rows[:, 0])
        outward, polar = up * cosine - north * sine, up * sine + north * cosine
        longitudes = (rows[:, 1] + np.arctan2(east, outward) + math.pi) % (2 * math.pi) - math.pi
        return np.column_stack([np.arctan2(polar, np.hypot(outward, east)), longitudes])

    @staticmethod
    def _angles(kernel: Kernel, widths: Array, random: Random) -> Array:
        """By rejection: narrow windows from their likes in the plane, wide ones from the whole sphere."""
        angles, left = np.empty(len(widths)), np.arange(len(widths))
        while count := len(left):
            width = widths[left]
            planar, anywhere = width * kernel.draw(random, count, 2), np.arccos(random.uniform(-1, 1, count))
            lengths = anywhere / width
            chances = np.where(
                width > 2,
                kernel.height(lengths) * (lengths < kernel.reach),
                np.sinc(planar / math.pi) * (planar < math.pi),
            )
            angles[left] = np.where(width > 2, anywhere, planar)
            left = left[random.random(count) >= chances]
        return angles


def geometry_of(rows: AnyRows, metric: str, parameters: Mapping[str, Any] | None, kernel: Kernel | None) -> Geometry:
    """Refuse the metrics under which a window has no finite volume that is the same everywhere."""
    require_distance(metric, "A density")
    found, dimension = make_metric(metric, 2, parameters or {}, rows), rows.shape[1]
    is_sphere = isinstance(found, Haversine)
    if not (is_sphere or traits_of(metric).is_norm):
        raise ValueError(f"A window cannot be normalised under the {found.name} metric, whose distance is no norm")
    p, stretch = found.exact.norm.p, np.ones(()) if found.factors is None else found.factors
    if isinstance(found, Mahalanobis):
        stretch = found.exact.numbers.reshape(dimension, dimension)
    if kernel is not None and kernel.name == "hypercube":
        if is_sphere or stretch.ndim == 2 or p not in (2, math.inf):
            raise ValueError(f"The hypercube has a shape of its own, which the {found.name} metric cannot give it")
        p = math.inf
    if _LARGEST_P < p < math.inf:
        raise ValueError(f"p must be at most {_LARGEST_P}, or infinite, not {p:g}")
    if _is_singular(stretch) if stretch.ndim == 2 else stretch.ndim and not stretch.all():
        raise ValueError("A window cannot be normalised under a metric that ignores some direction")
    return (Sphere if is_sphere else Geometry)(dimension, p, stretch, centre_of(rows))


def centre_of(rows: AnyRows) -> Array:
    """Any point amid the rows will do, since it only saves digits."""
    few = rows[:: 1 + len(rows) // 32]
    few = np.sort(few.read() if isinstance(few, Rows) else few, axis=0)
    return few[len(few) // 2].copy()


def _is_singular(matrix: Array) -> bool:
    return bool(np.linalg.cond(matrix / np.abs(matrix).max(axis=1, keepdims=True).clip(1e-300)) > 1e7)

"""The Parzen sum as the textbook writes it."""

import math

import numpy as np
from scipy.integrate import quad
from scipy.special import logsumexp

PROFILES = {
    "gaussian": lambda r: -(r**2) / 2,
    "exponential": lambda r: -r,
    "tophat": lambda r: np.log(1.0 * (r < 1)),
    "hypercube": lambda r: np.log(1.0 * (r <= 0.5)),
    "linear": lambda r: np.log(np.maximum(1 - r, 0)),
    "epanechnikov": lambda r: np.log(np.maximum(1 - r**2, 0)),
    "cosine": lambda r: np.log(np.cos(np.pi / 2 * r) * (r < 1) + 0.0),
}


def log_heights(X, Q, h, kernel="gaussian", p=2):
    lengths = np.linalg.norm(Q[:, None] - X, np.inf if kernel == "hypercube" else p, axis=2)
    with np.errstate(divide="ignore"):
        return PROFILES[kernel](lengths / h)


def log_density(X, Q, h, kernel="gaussian", p=2, weights=None):
    """h is a number, or one for each row."""
    d, p = X.shape[1], np.inf if kernel == "hypercube" else p
    if kernel == "gaussian":
        radial = 2 ** (d / 2) * math.gamma(d / 2 + 1)
    else:
        end = {"exponential": np.inf, "hypercube": 0.5}.get(kernel, 1)
        radial = quad(lambda r: d * r ** (d - 1) * np.exp(PROFILES[kernel](np.float64(r))), 0, end, epsrel=1e-12)[0]
    ball = (2 * math.gamma(1 + 1 / p)) ** d / math.gamma(1 + d / p)
    weights = np.ones(len(X)) if weights is None else weights
    terms = log_heights(X, Q, h, kernel, p) - d * np.log(h)
    with np.errstate(divide="ignore"):
        return logsumexp(terms, axis=1, b=weights / weights.sum()) - math.log(ball * radial)

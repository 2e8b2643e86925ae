"""Nearest neighbours the naive way: every distance, in float64, from direct differences, and a stable sort."""

import math

import numpy as np

# With these the engine adds the same terms in the same order as NumPy, so distances must agree to the last bit.
_BIT_FOR_BIT = {"euclidean", "sqeuclidean", "manhattan", "chebyshev", "hamming", "packed_hamming", "inner_product"}
_POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf, "seuclidean": 2, "mahalanobis": 2}


def _plain_lengths(terms, p):
    if p == math.inf:
        return terms.max(axis=1)
    keys = (terms**p).sum(axis=1)
    return np.sqrt(keys) if p == 2 else keys ** (1 / p)


def _lengths(differences, p):
    """The p-norm of each row, in a unit that keeps the powers within float64's range."""
    terms = np.abs(differences)
    peaks = terms.max(axis=1)
    units = np.ldexp(0.5, np.frexp(peaks)[1]) if p in (1, 2, math.inf) else np.where(peaks > 0, peaks, 1.0)
    return np.where(peaks < np.inf, units * _plain_lengths(terms / units[:, None], p), np.inf)


def _unit_rows(rows):
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    scaled = rows / np.where(peaks > 0, peaks, 1.0)
    return scaled / np.where(peaks > 0, np.sqrt((scaled**2).sum(axis=1, keepdims=True)), 1.0)


def _distances_from(query, rows, metric, p, parameters):
    differences = rows - query
    match metric:
        case "sqeuclidean":
            return (differences**2).sum(axis=1)
        case "hamming":
            return (rows != query).sum(axis=1) / len(query)
        case "packed_hamming":
            return np.unpackbits((rows.astype(int) ^ query.astype(int)).astype(np.uint8), axis=1).sum(axis=1) / 1
        case "inner_product":
            plain, unit = (rows * query).sum(axis=1), 2.0**-530
            return 0.0 - np.where(np.isfinite(plain), plain, (rows * unit * (query * unit)).sum(axis=1) / unit / unit)
        case "cosine":
            halved_squares = ((_unit_rows(rows) - _unit_rows(query[None])) ** 2).sum(axis=1) / 2
            return np.where(rows.any(axis=1) == query.any(), halved_squares, 1.0)
        case "haversine":
            north, east = np.sin(differences.T / 2) ** 2
            return 2 * np.arcsin(np.sqrt(np.clip(north + np.cos(rows[:, 0]) * np.cos(query[0]) * east, 0, 1)))
        case "seuclidean":
            differences /= np.sqrt(parameters["V"])
        case "mahalanobis":
            differences = differences @ np.linalg.cholesky(parameters["VI"])
        case "minkowski" if "w" in parameters:
            weights = np.asarray(parameters["w"], np.float64)
            differences *= np.where(weights > 0, weights ** (1 / p), 0)
    return _lengths(differences, _POWERS.get(metric, p))


def all_distances(X, Q=None, metric="euclidean", p=2, metric_params=None):
    """[query, row]. Without Q the rows are the queries, and each one's distance to itself is NaN, which sorts last."""
    rows = np.array(X, np.float64, order="C")
    queries = rows if Q is None else np.array(Q, np.float64, order="C")
    with np.errstate(all="ignore"):
        np.setbufsize(1 << 17)  # Older NumPy sums a longer row in pieces, which changes the order of its terms.
        table = np.array([_distances_from(query, rows, metric, p, metric_params or {}) for query in queries])
    if Q is None:
        np.fill_diagonal(table, np.nan)
    return table


def nearest(table, k):
    order = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(table, order, axis=1), order


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def assert_restricted(index, fresh, Q, where, numbers, k=5):
    """Under `where`, every query gives what the fresh index of the rows with these numbers does."""
    k = min(k, len(numbers) - (Q is None))
    for queries in [None] if Q is None else [Q, Q[:1]]:
        distances, places = fresh.query(queries, k)
        assert_same(index.query(queries, k, where=where), (distances, numbers[places]))
        distances, places, offsets = fresh.query_radius(queries, radii := distances[:, -1])
        assert_same(index.query_radius(queries, radii, where=where), (distances, numbers[places], offsets))
        np.testing.assert_array_equal(index.count_radius(queries, radii, where=where), np.diff(offsets))


def _unscreened_table(index, Q, naive):
    """The index's own distances, which must be near the naive ones. Asking for all rows lets no screen rule one out."""
    if Q is None and index.n_rows == 1:
        return naive
    distances, order = index.query(Q, index.n_rows - (Q is None))
    table = np.full(naive.shape, np.nan)
    np.put_along_axis(table, order, distances, axis=1)
    # Unit rows and angles are rounded before their difference is taken.
    if index.metric in ("cosine", "haversine"):
        np.testing.assert_allclose(table, naive, rtol=1e-7, atol=1e-20 if index.metric == "cosine" else 1e-7)
    else:
        np.testing.assert_allclose(table, naive, rtol=1e-10, atol=2e-323 * index.n_columns)
    return table


def assert_exact(index, X, Q=None, ks=(1, 10), **options):
    """The k nearest, and the lists and counts at and just below the k-th distance, equal the oracle's."""
    table = all_distances(X, Q, **options)
    if index.metric not in _BIT_FOR_BIT:
        table = _unscreened_table(index, Q, table)
    (distances, order), least = nearest(table, len(X)), -np.inf if index.metric == "inner_product" else 0
    for k in sorted({min(k, len(X) - (Q is None)) for k in ks} - {0}):
        assert_same(index.query(Q, k), (distances[:, :k], order[:, :k]))
        for one in [] if Q is None else [slice(0, 1), slice(-1, None)]:  # single queries take a way of their own
            assert_same(index.query(Q[one], k), (distances[one, :k], order[one, :k]))
        for radius in (distances[:, k - 1], np.nextafter(distances[:, k - 1], least)):
            kept = distances <= radius[:, None]
            counts = kept.sum(axis=1)
            assert_same(index.query_radius(Q, radius), (distances[kept], order[kept], np.append(0, counts.cumsum())))
            np.testing.assert_array_equal(index.count_radius(Q, radius), counts)

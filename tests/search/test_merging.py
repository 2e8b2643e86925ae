import numpy as np
import pytest

from vicinal import Index
from vicinal.search.lists import merged


def lists_of(X, Q, k, first_row):
    parts = []
    Index(X).visit_nearest(Q, min(k, len(X)), lambda found: parts.append(found._replace(rows=found.rows + first_row)))
    return parts


@pytest.mark.parametrize("k", [1, 7])
def test_merged_shards_give_the_whole_sets_lists_with_their_ties(k):
    rng = np.random.default_rng(0)
    X, Q = rng.integers(0, 4, (200, 3)), rng.integers(0, 4, (50, 3))
    parts = [part for start, stop in [(90, 200), (0, 3), (3, 90)] for part in lists_of(X[start:stop], Q, k, start)]
    found = merged(parts, len(Q), k)
    for query, distances in enumerate(np.sqrt(((Q[:, None] - X) ** 2).sum(axis=2))):
        order = np.argsort(distances, kind="stable")
        listed = found.rows[found.offsets[query] : found.offsets[query + 1]]
        assert listed.tolist() == order[distances[order] <= distances[order[k - 1]]].tolist()

"""What the classifier and the regressor share: the fit, and the votes on queries and on held-out rows."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._runtime.arrays import Array
from vicinal._runtime.threads import map_items
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, State
from vicinal.learned.batches import with_every_class
from vicinal.learned.features import Blanks, Ramps
from vicinal.learned.space import Embedding
from vicinal.learned.targets import Targets
from vicinal.learned.training import train
from vicinal.learned.window import WINDOWS, Lists, Voters, Window, best_without_each
from vicinal.search.request import whole_number
from vicinal.search.subset import Choice
from vicinal.selection.copies import copy_ids
from vicinal.selection.folds import deal_folds, join_groups

# For each fold: its rows that train the others, the rows that vote on it, and its rows that choose the window. Past
# these, a fit grows only by one search of fixed cost for each further row.
_MOST_TRAINED, _MOST_VOTING, _MOST_SCORED = 25_000, 40_000, 3_000


class LearnedNeighbors(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """All rows vote on a query, in the joined space. The other folds vote on a training row, in its fold's space."""

    _saved_attributes: ClassVar[tuple[str, ...]] = ("error_", "folds_", "n_steps_")
    max_steps: int
    repeats: str
    random_state: int | None
    n_jobs: int | None

    def transform(self, X: ArrayLike) -> Array:
        """Return the queries' places in the learned space, where distances are Euclidean, as float32."""
        return self._images_of(X)

    def kneighbors(
        self, X: ArrayLike, n_neighbors: int = 5, return_distance: bool = True, *, where: ArrayLike | None = None
    ) -> Any:
        """Return the distances and numbers of the nearest training rows in the learned space, which weigh most.

        `where` is a mask or the numbers of the rows to search among.
        """
        images, k = self._images_of(X), inputs.check_neighbor_count(n_neighbors)
        mask = None if where is None else Choice.checked(where, len(self._order)).mask()[self._order]
        found = self._voters.nearest(images, k, self.n_jobs, mask)
        return found if return_distance else found[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return self._space.width

    @property
    def _format_version(self) -> int:
        return 2

    def _check_rows(self, X: ArrayLike, *, fitting: bool) -> Array:
        self._check_parameters()
        rows = as_rows(inputs.check_rows(self, X, fitting=fitting), "X", may_be_empty=True)
        largest_magnitude(np.where(np.isnan(rows), 0, rows), "X")
        return rows

    def _queries(self, X: ArrayLike) -> Array:
        self._check_fitted()
        return self._check_rows(X, fitting=False)

    def _images_of(self, X: ArrayLike) -> Array:
        queries = self._queries(X)
        return self._space.images(queries, self.n_jobs)

    def _fit(self, rows: Array, targets: Targets, groups: ArrayLike | None) -> Array:
        """Learn the spaces and windows, and return the held-out vote on each row."""
        max_steps, blanks = whole_number(self.max_steps, "max_steps"), Blanks.learn(rows)
        seed, filled = int(check_random_state(self.random_state).randint(2**31 - 1)), blanks.fill(rows)
        copies = copy_ids(filled, self.repeats, targets.values, self.n_jobs)
        _, groups, self.folds_ = deal_folds(targets.values, join_groups(copies, groups))
        if not self.folds_.any():
            raise ValueError(
                f"Nothing is left to learn from: X has {len(rows)} sample(s), all in one group or copies of one row. "
                "Groups that share a repeated row count as one, unless repeats='independent'."
            )
        # Voters stand in random order, so that a list which ends among tied rows holds a fair sample of them.
        self._rows, self._targets, self._order = rows.copy(), targets, np.random.default_rng(0).permutation(len(rows))
        by_fold = [self._order[self.folds_[self._order] == fold] for fold in range(self.folds_.max() + 1)]
        chosen = np.concatenate([with_every_class(each, targets, _MOST_TRAINED) for each in by_fold])
        chosen, space = self._order[np.isin(self._order, chosen)], Embedding(blanks, Ramps.learn(filled), [])
        features, known = space.features(rows[chosen], self.n_jobs), targets._replace(values=targets.values[chosen])
        networks, self.n_steps_ = train(
            features, known, groups[chosen], self.folds_[chosen], max_steps, seed, self.n_jobs
        )
        self._space = space._replace(networks=networks)
        self._index_rows()
        return self._choose_windows(by_fold)

    def _index_rows(self) -> None:
        self._images = self._space.images(self._rows, self.n_jobs)
        self._voters = Voters(self._images[self._order], self._order, self._targets, self.n_jobs)

    def _fold_voters(self, fold: int) -> Voters:
        rows = self._order[self.folds_[self._order] != fold][:_MOST_VOTING]
        return Voters(self._space.in_fold(self._images[rows], fold), rows, self._targets, self.n_jobs)

    def _choose_windows(self, by_fold: list[Array]) -> Array:
        """Return the held-out vote on each row."""

        def score(fold: int) -> tuple[Voters, Array, list[Lists]]:
            voters, rows = self._fold_voters(fold), by_fold[fold][:_MOST_SCORED]
            return voters, *voters.losses(self._space.in_fold(self._images[rows], fold), rows, self.n_jobs)

        def vote(fold: int) -> Array:
            window, rest = self._fold_windows[fold], by_fold[fold][_MOST_SCORED:]
            votes = map_items(partial(voters[fold].tally, window=window), batches[fold], self.n_jobs)
            if len(rest):
                votes.append(voters[fold].vote(self._space.in_fold(self._images[rest], fold), window, self.n_jobs))
            return np.concatenate(votes)

        voters, losses, batches = zip(*map_items(score, range(len(by_fold)), self.n_jobs), strict=True)
        self._window = WINDOWS[np.sum(losses, axis=0).argmin()]
        self._fold_windows = [WINDOWS[at] for at in best_without_each(losses)]
        return np.concatenate(map_items(vote, range(len(by_fold)), self.n_jobs))[np.concatenate(by_fold).argsort()]

    def _vote(self, X: ArrayLike) -> Array:
        images = self._images_of(X)
        return self._voters.vote(images, self._window, self.n_jobs)

    def _vote_as_rows(self, X: ArrayLike, rows: ArrayLike | None) -> Array:
        queries, n_rows = self._queries(X), len(self.folds_)
        numbers = np.arange(n_rows) if rows is None else np.asarray(rows)
        if numbers.shape != (len(queries),):
            raise ValueError(f"X has {len(queries)} rows, but stands for training rows of shape {numbers.shape}.")
        if numbers.dtype.kind not in "iu" or not numbers.size or numbers.min() < 0 or numbers.max() >= n_rows:
            raise ValueError(f"rows must hold numbers of training rows, from 0 to {n_rows - 1}.")
        folds = self.folds_[numbers]

        def vote(fold: int) -> Array:
            images = self._space.of_fold(fold).images(queries[folds == fold], self.n_jobs)
            return self._fold_voters(fold).vote(images, self._fold_windows[fold], self.n_jobs)

        return np.concatenate(map_items(vote, np.unique(folds), self.n_jobs))[folds.argsort(kind="stable").argsort()]

    def _saved_data(self) -> State:
        return self._space.to_state() | {
            "rows": self._rows,
            "order": self._order,
            "targets": self._targets._asdict(),
            "window": self._window._asdict(),
            "fold_windows": [window._asdict() for window in self._fold_windows],
        }

    def _restore_with(self, targets: Targets, state: State) -> None:
        self._rows, self._order, self._targets = state["rows"], state["order"], targets
        self._space, self._window = Embedding.from_state(state), Window(**state["window"])
        self._fold_windows = [Window(**each) for each in state["fold_windows"]]
        self._index_rows()

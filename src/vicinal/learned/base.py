"""What the classifier and the regressor share: the fit, the space and the search."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state

from vicinal._data.validation import as_rows, largest_magnitude
from vicinal._runtime.arrays import Array, spans
from vicinal._runtime.threads import run
from vicinal.classify import inputs
from vicinal.classify.estimator import Estimator, State
from vicinal.learned.features import Blanks, Ramps
from vicinal.learned.network import Network
from vicinal.learned.targets import Targets
from vicinal.learned.training import train
from vicinal.learned.window import WINDOWS, Voters, Window, best_without_each
from vicinal.search.request import whole_number
from vicinal.selection.copies import copy_ids
from vicinal.selection.folds import deal_folds, join_groups

# Past these, the time and memory of a fit grow only by one short search for each further row.
_MOST_TRAINED, _MOST_HELD_OUT_VOTERS, _MOST_SCORED = 100_000, 40_000, 1_500
_ROWS_AT_ONCE = 1_024


class LearnedNeighbors(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, auto_wrap_output_keys=("transform",)
):
    """Each fold learns a space without its own rows. Side by side, those spaces make the one that queries meet."""

    _saved_attributes: Any = ("error_", "folds_", "n_steps_")
    max_steps: int
    repeats: str
    random_state: int | None
    n_jobs: int | None

    def transform(self, X: ArrayLike) -> Array:
        """Return the queries' places in the learned space, where distances are Euclidean, as float32."""
        return self._images(self._queries(X))

    def kneighbors(self, X: ArrayLike, n_neighbors: int = 5, return_distance: bool = True) -> Any:
        """Return the distances and numbers of the nearest training rows in the learned space, which weigh most."""
        images, k = self._images(self._queries(X)), inputs.check_neighbor_count(n_neighbors)
        found = self._voters.nearest(images, k, self.n_jobs)
        return found if return_distance else found[1]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return sum(network.width for network in self._networks)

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

    def _fit(self, rows: Array, targets: Targets, groups: ArrayLike | None) -> Array:
        """Learn the spaces and windows, and return the held-out vote on each row."""
        max_steps = whole_number(self.max_steps, "max_steps")
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        self._rows, self._targets, self._blanks = rows.copy(), targets, Blanks.learn(rows)
        filled = self._blanks.fill(rows)
        copies = copy_ids(filled, self.repeats, targets.values, self.n_jobs)
        sample = deal_folds(targets.values, join_groups(copies, groups))
        if not sample.folds.any():
            raise ValueError(
                f"Nothing is left to learn from: X has {len(rows)} sample(s), all in one group or copies of one row. "
                "Groups that share a repeated row count as one, unless repeats='independent'."
            )
        self.folds_, self._ramps = sample.folds, Ramps.learn(filled)
        # Voters stand in random order, so that a list which ends among tied rows holds a fair sample of them.
        self._order = np.random.default_rng(0).permutation(len(rows))
        chosen = np.concatenate([self._order[self.folds_[self._order] == fold][:1] for fold in np.unique(self.folds_)])
        chosen = self._order[np.isin(self._order, chosen) | (np.arange(len(rows)) < _MOST_TRAINED)]
        features = self._by_pieces(rows[chosen], lambda features: features)
        self._networks, self.n_steps_ = train(
            features,
            targets._replace(values=targets.values[chosen]),
            *(sample.groups[chosen], self.folds_[chosen], max_steps, seed, self.n_jobs),
        )
        self._index_rows()
        self._choose_windows()
        return self._vote_held_out(None, np.arange(len(rows)))

    def _index_rows(self) -> None:
        images = self._images(self._rows)
        self._voters = Voters(images, self._order, self._targets, self.n_jobs)
        # What is joined is shrunk, so that its distances are on the scale of each fold's own.
        self._fold_images = np.hsplit(images, len(self._networks))

    def _fold_voters(self, fold: int) -> Voters:
        rows = self._order[self.folds_[self._order] != fold][:_MOST_HELD_OUT_VOTERS]
        return Voters(self._fold_images[fold] * len(self._networks) ** 0.5, rows, self._targets, self.n_jobs)

    def _choose_windows(self) -> None:
        losses = []
        for fold, images in enumerate(self._fold_images):
            held = self._order[self.folds_[self._order] == fold][:_MOST_SCORED]
            losses.append(self._fold_voters(fold).losses(images[held] * len(self._networks) ** 0.5, held, self.n_jobs))
        self._window = WINDOWS[np.sum(losses, axis=0).argmin()]
        self._fold_windows = [WINDOWS[at] for at in best_without_each(losses)]

    def _vote(self, X: ArrayLike) -> Array:
        images = self._images(self._queries(X))
        return self._voters.vote(images, self._window, self.n_jobs)

    def _vote_as_rows(self, X: ArrayLike, rows: ArrayLike | None) -> Array:
        queries, n_rows = self._queries(X), len(self.folds_)
        numbers = np.arange(n_rows) if rows is None else np.asarray(rows)
        if numbers.shape != (len(queries),):
            raise ValueError(f"X has {len(queries)} rows, but stands for training rows of shape {numbers.shape}.")
        if numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= n_rows:
            raise ValueError(f"rows must hold numbers of training rows, from 0 to {n_rows - 1}.")
        return self._vote_held_out(queries, numbers)

    def _vote_held_out(self, queries: Array | None, numbers: Array) -> Array:
        folds, votes = self.folds_[numbers], []
        for fold in np.unique(folds):
            if queries is None:
                images = self._fold_images[fold][numbers[folds == fold]] * len(self._networks) ** 0.5
            else:
                images = self._by_pieces(queries[folds == fold], self._networks[fold].apply)
            votes.append(self._fold_voters(fold).vote(images, self._fold_windows[fold], self.n_jobs))
        return np.concatenate(votes)[folds.argsort(kind="stable").argsort()]

    def _images(self, rows: Array) -> Array:
        def join(features: Array) -> Array:
            return np.hstack([network.apply(features) for network in self._networks]) / len(self._networks) ** 0.5

        return self._by_pieces(rows, join)

    def _by_pieces(self, rows: Array, read: Callable[[Array], Array]) -> Array:
        """Apply a function to the rows' features, which are many times as large as the rows."""
        pieces, answers = list(spans(len(rows) or 1, _ROWS_AT_ONCE)), {}

        def fill(at: int) -> None:
            answers[at] = read(self._ramps.apply(self._blanks.fill(rows[pieces[at]])))

        run(fill, range(len(pieces)), self.n_jobs)
        return np.concatenate([answers.pop(at) for at in range(len(pieces))])

    def _saved_data(self) -> State:
        return {
            "rows": self._rows,
            "order": self._order,
            "blanks": self._blanks._asdict(),
            "ramps": self._ramps._asdict(),
            "networks": [network._asdict() for network in self._networks],
            "window": self._window._asdict(),
            "fold_windows": [window._asdict() for window in self._fold_windows],
            "targets": self._targets._asdict(),
        }

    def _restore_with(self, targets: Targets, state: State) -> None:
        self._rows, self._order, self._targets = state["rows"], state["order"], targets
        self._blanks, self._ramps = Blanks(**state["blanks"]), Ramps(**state["ramps"])
        self._networks = [Network(**each) for each in state["networks"]]
        self._window, self._fold_windows = Window(**state["window"]), [Window(**each) for each in state["fold_windows"]]
        self._index_rows()

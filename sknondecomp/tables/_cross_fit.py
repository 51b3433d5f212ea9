"""Labels for an encoding to learn from, without any row learning from its own."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from sknondecomp._data import FitData, Folds
from sknondecomp._data.splits import Splits
from sknondecomp._data.target import Codes
from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.validation import typical_weights

MAX_TARGETS = 16  # More classes or labels are projected onto this many directions.
INNER_FOLDS = 5
# This z-score is about 2.5 true standard errors, since cross-fitted rows predict each other, which
# doubles the variance.
SIGNIFICANT = 3.5
MIN_CORRELATION = 0.15
# Many columns of a table are tested for codes, and a faint effect is not worth an embedding.
CODE_SIGNIFICANT, MIN_CODE_CORRELATION = 4.5, 0.04
MIN_AND_MAX_CLASS_SAMPLE_ROWS = 20, 300
PRIOR_ROWS = 8  # A level's rate is drawn towards the overall one by so many rows.


@dataclass(frozen=True, eq=False)
class CrossFitTargets:
    """Rows' labels and folds. A held-out row learns only from its member's training rows."""

    y: Codes  # For a regression, these are floats.
    weight: np.ndarray
    groups: Any
    folds: Folds
    seed: int
    splits: Splits = field(default_factory=Splits)

    @classmethod
    def of(cls, data: FitData, folds: Folds) -> Self:
        """Describe data that is fitted on these folds."""
        return cls(data.y, data.weight, data.groups, folds, data.seed, data.splits)

    @cached_property
    def class_samples(self) -> list[np.ndarray]:
        """Some rows of each class that has enough to show what its columns look like."""
        if self.y.ndim > 1 or self.y.dtype.kind == "f":
            return []
        common = np.flatnonzero(np.bincount(self.y) >= MIN_AND_MAX_CLASS_SAMPLE_ROWS[0])
        classes = (np.flatnonzero(self.y == k) for k in common)
        return [rows[:: 1 + len(rows) // MIN_AND_MAX_CLASS_SAMPLE_ROWS[1]] for rows in classes]

    @cached_property
    def row_weight(self) -> np.ndarray:
        """Weights with mean 1. A score need only rank, so classes meet each other half way."""
        weight = self.weight
        if self.y.ndim == 1 and self.y.dtype.kind != "f":
            weight = weight / np.nan_to_num(typical_weights(weight, self.y), nan=1)[self.y]
            weight = weight / np.sqrt(np.maximum(np.bincount(self.y, weight), 1))[self.y]
        return weight / weight[weight > 0].mean()

    @cached_property
    def targets(self) -> np.ndarray:
        """What to predict: a few centred columns."""
        y: Any = self.y
        if y.ndim == 1 and (y.dtype.kind == "f" or y.max() < 2):
            y = y[:, None] / (y.std() or 1)
        else:
            y = y if y.ndim == 2 else sparse.eye_array(y.max() + 1, format="csr")[y]
            directions = np.random.default_rng(0).normal(size=(y.shape[1], MAX_TARGETS))
            y = y @ directions if y.shape[1] > MAX_TARGETS else y.toarray()
        return y - np.average(y, 0, self.row_weight)

    @cached_property
    def rows(self) -> np.ndarray:
        """The rows that any member trains on."""
        return np.unique(np.concatenate(self.folds.train))

    def fit_out_of_fold(
        self, learn: Callable[[np.ndarray], np.ndarray], features: sparse.csr_array
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the coefficients for new rows, and each row's unseen score."""
        rest = np.setdiff1d(self.rows, np.concatenate([[], *self.folds.test]))
        keys = rest if self.groups is None else np.asarray(self.groups)[rest].astype(str)
        distinct, owner = np.unique(keys, return_inverse=True)
        if len(distinct) == len(rest):  # A group of one row says nothing.
            owner = np.arange(len(rest))
        fold = np.random.default_rng(self.seed).permutation(len(distinct))[owner] % INNER_FOLDS
        inner = [(rest[fold != k], rest[fold == k]) for k in np.unique(fold)]
        splits = [*inner, *zip(*self.folds, strict=False)]
        learnt = [learn(train) if len(train) else None for train, _ in splits]
        # The folds' mean scores new rows on the scale of the held-out ones; a refit would not.
        coefficients = learn(self.rows) if inner else np.mean(np.array(learnt), 0)
        scores = features @ coefficients
        for (_, test), own in zip(splits, learnt, strict=True):
            scores[test] = 0 if own is None else features[test] @ own
        return coefficients, scores

    def is_informative(self, scores: np.ndarray) -> bool:
        """Tell whether unseen scores follow the targets, beyond chance."""
        weight = self.row_weight[:, None]
        products = (weight * (scores - np.average(scores, 0, self.row_weight)) * self.targets).sum(
            1
        )
        return bool(products.sum() > SIGNIFICANT * np.linalg.norm(products))

    def gains_by(self, fine: np.ndarray, coarse: np.ndarray) -> bool:
        """Tell whether the rates of fine codes explain much that those of coarse ones do not."""
        rates, rough = (self._rates(codes, codes.max() + 1)[1] for codes in (fine, coarse))
        least = max(MIN_CORRELATION, SIGNIFICANT / len(rates) ** 0.5)
        return self.correlation(rates - rough, self.targets - rough, slice(None)) > least

    def level_effects(self, values: np.ndarray) -> tuple[bool, bool]:
        """Tell whether the targets follow the numbers' order, and their single values beyond it.

        Each row is predicted from the other rows of its bin of values, and of its own value.
        """
        rows = self.rows[np.isfinite(values[self.rows])]
        distinct, level = np.unique(values[rows], return_inverse=True)
        n_bins = int(np.clip(min(len(distinct) // 4, len(rows) // 100), 1, 64))
        bins, weight = level * n_bins // max(len(distinct), 1), self.row_weight[rows, None]

        def sums(codes: np.ndarray, terms: np.ndarray) -> np.ndarray:
            return np.stack([np.bincount(codes, each)[codes] for each in terms.T], 1)

        def follows(codes: np.ndarray, within: np.ndarray) -> bool:
            left = self.targets[rows] - sums(within, weight * self.targets[rows]) / sums(
                within, weight
            )
            others = (sums(codes, weight * left) - weight * left) / (
                sums(codes, weight) - weight + PRIOR_ROWS
            )
            products = (weight * others * left).sum(1)
            is_sure = products.sum() > CODE_SIGNIFICANT * np.linalg.norm(products)
            return bool(is_sure and self.correlation(others, left, rows) > MIN_CODE_CORRELATION)

        if len(distinct) < 2:
            return False, False
        # A steep or curved effect also differs within a bin, but it is alike for neighbours.
        terms, sizes = weight * self.targets[rows], np.bincount(level, weight[:, 0]) + PRIOR_ROWS
        rates, noise = (
            np.array([np.bincount(level, each) for each in t.T]) for t in (terms, terms**2)
        )
        rates = rates / sizes - (rates / sizes).mean(1, keepdims=True)
        is_rough = (rates[:, 1:] * rates[:, :-1]).sum() < (rates**2 - noise / sizes**2).sum() / 2
        return follows(bins, 0 * bins), bool(is_rough) and follows(level, bins)

    def correlation(self, a: np.ndarray, b: np.ndarray, rows: np.ndarray | slice) -> float:
        """Return the weighted correlation of two matrices, which have these rows."""
        weight = self.row_weight[rows]
        a, b = (np.sqrt(weight)[:, None] * (v - np.average(v, 0, weight + 1e-12)) for v in (a, b))
        return float((a * b).sum() / (np.linalg.norm(a) * np.linalg.norm(b) or 1))

    def rated(self, rows: Matrix, n_levels: list[int]) -> tuple[list[np.ndarray], Any]:
        """Target-encode the last columns, which hold codes.

        Return each level's smoothed mean targets, and the rows with their unseen ones.
        """
        if not n_levels:
            return [], rows
        codes = rows[:, -len(n_levels) :].astype(np.intp).T
        tables, rates = zip(*map(self._rates, codes, n_levels), strict=True)
        return [*tables], np.concatenate([rows[:, : -len(n_levels)], *rates], axis=1)

    def _rates(self, codes: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
        def learn(rows: np.ndarray) -> np.ndarray:
            weight = self.row_weight[rows]
            sums = [np.bincount(codes[rows], weight * t, n_levels) for t in self.targets[rows].T]
            return (sums / (np.bincount(codes[rows], weight, n_levels) + PRIOR_ROWS)).T

        return self.fit_out_of_fold(learn, sparse.eye_array(n_levels, format="csr")[codes])


def with_rates(rows: Matrix, tables: list[np.ndarray]) -> Any:
    """Apply the tables of `CrossFitTargets.rated` to new rows."""
    if not tables:
        return rows
    codes = rows[:, -len(tables) :].astype(np.intp).T
    rates = (table[column] for table, column in zip(tables, codes, strict=True))
    return np.concatenate([rows[:, : -len(tables)], *rates], axis=1)

"""Copies of rows, which would put a held-out row among the training rows too."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from sknondecomp._data.fingerprints import Coded, fingerprints, mixed, sparse_fingerprints
from sknondecomp._data.fit_data import FitData
from sknondecomp._utils.validation import typical_weights
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning

ADVICE = (
    "Resampling is not needed, since the decision is tuned. If you want it, put it inside the "
    "wrapper, as in PluginFClassifier(make_pipeline(sampler, model))."
)

# Copies are many if these fractions of one class's distinct rows, or of all of them, have one. Most
# natural tables stay below both.
OVERSAMPLED, REPEATED = 0.15, 0.34
# An oversampled class has copies at least so many times as often as the largest class.
CONTRAST = 3
MIN_DISTINCT, MIN_DISTINCT_IN_CLASS = 50, 5
# Above this probability of agreeing by accident, equal rows are not taken for copies.
CHANCE = 0.05
ROUND_RATIOS = np.arange(1, 11) / 10
MAX_COPIES_IN_BOOTSTRAP = 2.2
# Random draws give counts a variance of about their mean, and nature gives far more.
NATURAL_SPREAD = 3
UNEVEN_P_VALUE = 0.001


class Copies(NamedTuple):
    """The sets of rows with equal features and labels, among the rows that have any weight."""

    distinct: np.ndarray  # This is the position of each set's first row.
    sets: np.ndarray  # This is the number of each row's set.
    oversampled: int | None  # This class has far more copies than the largest one.
    are_many: bool
    are_resampled: bool
    may_be_resampled: bool

    @classmethod
    def find(cls, data: FitData, columns: Sequence[Coded] | None) -> Self | None:
        """Return None if there are no equal rows, or if they may well agree by accident."""
        if columns:
            features = fingerprints(columns := _without_keys(columns))
        elif sparse.issparse(data.X):
            features = sparse_fingerprints(data.X)
        else:
            return None
        labels = data.y if data.y.ndim == 1 else sparse_fingerprints(data.y)
        rows = np.flatnonzero(data.weight)
        keys = (features + mixed(labels.astype(np.uint64), -1))[rows]
        _, first, sets, counts = np.unique(keys, True, True, True)
        if len(kept := rows[first]) == len(rows) or len(kept) < MIN_DISTINCT:
            return None
        classes = data.y[kept] if data.y.ndim == 1 else np.zeros(len(kept), int)
        oversampled = _most_copied_class(classes, counts)
        # If equal rows have unequal labels, the features may take few values.
        n_conflicts = len(kept) - len(np.unique(features[kept]))
        if n_conflicts > CHANCE * np.count_nonzero(counts > 1) and (
            oversampled is None or _coincidence(data.X, columns) * len(kept) >= CHANCE
        ):
            return None
        if oversampled is None:
            is_multiplied = np.gcd.reduce(counts) > 1
            if not is_multiplied and _coincidence(data.X, columns) * len(kept) >= CHANCE:
                return None
            are_many = is_multiplied or np.mean(counts > 1) > REPEATED
            is_sure = is_multiplied or (are_many and counts.mean() < MAX_COPIES_IN_BOOTSTRAP)
            extra = counts - 1
        else:
            are_many, is_sure = True, _has_a_samplers_mark(oversampled, classes, sets)
            extra = counts[classes == oversampled] - 1
        is_possible = is_sure or (are_many and extra.var() < NATURAL_SPREAD * extra.mean())
        return cls(kept, sets, oversampled, bool(are_many), bool(is_sure), bool(is_possible))

    def __str__(self) -> str:
        n_rows = len(self.sets)
        return f"{n_rows - len(self.distinct):,} of {n_rows:,} rows are copies of other rows"


def without_copies(data: FitData, columns: Sequence[Coded] | None) -> FitData:
    """Keep one of each row, with a warning, if the copies can only have been made.

    Where many rows repeat but that may be natural, all stay, and copies share a fold.
    """
    if (found := Copies.find(data, columns)) is None or not found.are_many:
        return data
    rows, kept, sets = np.flatnonzero(data.weight), found.distinct, found.sets
    if not found.are_resampled:
        if found.may_be_resampled:
            warn(
                f"{found}. That is fine if new rows repeat them as often. If they come from "
                f"resampling, they distort the prevalences: drop them. {ADVICE}",
                ReliabilityWarning,
            )
        return _in_one_fold(data, sets, rows)
    if data.splits.backtests or not data.splits.is_automatic:  # Each split needs kept rows.
        shuffled = np.random.default_rng(data.seed).permutation(len(rows))
        kept = rows[shuffled[np.unique(sets[shuffled], return_index=True)[1]]]
    weight, usual = data.weight.copy(), typical_weights(data.weight, data.y)
    # A class that has been weighted down again keeps its total weight.
    if found.oversampled is not None and usual[found.oversampled] >= np.nanmax(usual):
        remedy = "as after oversampling. Each now counts once"
    else:
        remedy = "which would bias held-out scores. They were merged into weights"
        weight[kept] = np.bincount(sets, data.weight[rows])
        weight /= np.nanmin(typical_weights(weight[kept], data.y[kept]))
    warn(f"{found}, {remedy}; to keep them, pass groups. {ADVICE}", ReliabilityWarning)
    return replace(data, weight=weight).subset(np.sort(kept))


def _in_one_fold(data: FitData, sets: np.ndarray, rows: np.ndarray) -> FitData:
    if not data.splits.is_automatic or data.validation or data.comm.size > 1:
        return data
    groups = np.full(len(data.weight), -1)
    groups[rows] = sets
    return replace(data, groups=groups)


def _most_copied_class(classes: np.ndarray, counts: np.ndarray) -> int | None:
    """Return a class whose rows have copies far more often than the largest one's do."""
    sizes = np.bincount(classes)
    prevalences = np.bincount(classes, counts > 1) / np.maximum(sizes, 1)
    suspect = int(np.where(sizes >= MIN_DISTINCT_IN_CLASS, prevalences, 0).argmax())
    stands_out = prevalences[suspect] > OVERSAMPLED + CONTRAST * prevalences[sizes.argmax()]
    return suspect if stands_out and sizes[suspect] >= MIN_DISTINCT_IN_CLASS else None


def _has_a_samplers_mark(code: int, classes: np.ndarray, sets: np.ndarray) -> bool:
    """Tell whether a class was drawn up to a round ratio, or multiplied."""
    totals, own = np.bincount(classes[sets]), classes == code
    largest = totals[np.bincount(classes).argmax()]
    is_round = np.abs(totals[code] - ROUND_RATIOS * largest).min() < 1
    is_multiplied = np.gcd.reduce(np.bincount(sets)[own]) > 1
    # A round ratio may be the design of a study, unless the copies are as even as random draws.
    extra = np.bincount(sets)[own] - 1
    is_drawn = (
        extra.mean() >= 0.5
        and chdtrc(len(extra) - 1, len(extra) * extra.var() / extra.mean()) > UNEVEN_P_VALUE
    )
    return bool((is_round and is_drawn) or is_multiplied)


def _without_keys(columns: Sequence[Coded]) -> Sequence[Coded]:
    """Leave out row numbers and keys, which may have been added after the copying."""
    rest = [column for column in columns if not column.is_key]
    # Without a column that matters, rows may agree by accident.
    is_safe = (
        len(rest) < len(columns)
        and rest
        and _coincidence(None, rest) * len(rest[0].values) < CHANCE
    )
    return rest if is_safe else columns


def _coincidence(X: Any, columns: Sequence[Coded] | None) -> float:
    """Return the chance that two rows agree, if the columns are independent."""
    if not columns:
        used = np.bincount(sparse.csr_array(X).indices) / X.shape[0]
        return float(np.prod(used**2 + (1 - used) ** 2))
    counts = (np.unique(column.values, return_counts=True)[1] for column in columns)
    return float(np.prod([each @ each / each.sum() ** 2 for each in counts]))

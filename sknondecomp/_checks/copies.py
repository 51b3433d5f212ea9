"""Copies of rows, which would put a held-out row among the training rows too."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from sknondecomp._checks.fingerprints import fingerprints, mixed, sparse_fingerprints
from sknondecomp._data import FitData
from sknondecomp._utils.validation import typical_weights
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.tables._columns import Column
from sknondecomp.tables._texts import words_per_text

ADVICE = (
    "Resampling is not needed, since the decision is tuned. If you want it, put it inside the "
    "wrapper, as in PluginFClassifier(make_pipeline(sampler, model))."
)

# Fractions of the distinct rows that have a copy: of a class, and of all. Most natural repeats stay
# below these.
OVERSAMPLED, REPEATED = 0.15, 0.34
CONTRAST = 3  # of an oversampled class's prevalence with that of the class left alone
MIN_DISTINCT, MIN_DISTINCT_IN_CLASS = 50, 5
CHANCE = 0.05  # of a row meeting its like by accident, or under another label
ROUND_RATIOS = np.arange(1, 11) / 10
BOOTSTRAP = 2.2  # copies of a row, on average, that a resample of all rows stays below
NATURAL_SPREAD = 3  # Random draws give counts a variance of about their mean; nature far more.
UNEVEN = 0.001  # the p-value below which counts are too uneven for random draws
PROBED_ROWS = 200
LONG_TEXT = 7  # words, which seldom agree by accident


def without_copies(data: FitData, columns: list[Column] | None) -> FitData:
    """Keep one of each row, with a warning, if the copies can only have been made.

    Where many rows repeat but that may be natural, all stay, and copies share a fold.
    """
    if columns:
        columns = _without_ids(columns)
        features = fingerprints(columns)
    elif sparse.issparse(data.X):
        features = sparse_fingerprints(data.X)
    else:
        return data
    labels = data.y if data.y.ndim == 1 else sparse_fingerprints(data.y)
    rows = np.flatnonzero(data.weight)
    keys = (features + mixed(labels.astype(np.uint64), -1))[rows]
    _, first, owner, counts = np.unique(keys, True, True, True)
    if len(kept := rows[first]) == len(rows) or len(kept) < MIN_DISTINCT:
        return data
    if len(kept) - len(np.unique(features[kept])) > CHANCE * np.count_nonzero(counts > 1):
        return data  # equal rows with unequal labels: the features take few values
    classes = data.y[kept] if data.y.ndim == 1 else np.zeros(len(kept), int)
    suspect = _most_copied_class(classes, counts)
    if suspect is None:
        is_multiplied = np.gcd.reduce(counts) > 1
        is_common = np.mean(counts > 1) > REPEATED
        if not (
            is_multiplied or (is_common and _coincidence(data.X, columns) * len(kept) < CHANCE)
        ):
            return data
        is_made, extra = is_multiplied or counts.mean() < BOOTSTRAP, counts - 1
    else:
        is_made = _has_a_samplers_mark(suspect, classes, owner)
        extra = counts[classes == suspect] - 1
    found = f"{len(rows) - len(kept):,} of {len(rows):,} rows are copies of other rows"
    if not is_made:
        if extra.var() < NATURAL_SPREAD * extra.mean():
            warn(
                f"{found}. That is fine if new rows repeat them as often. If they come from "
                f"resampling, they distort the prevalences: drop them. {ADVICE}",
                ReliabilityWarning,
            )
        return _in_one_fold(data, keys, rows)
    if data.splits.backtests or not data.splits.is_automatic:  # Each split needs kept rows.
        shuffled = np.random.default_rng(data.seed).permutation(len(rows))
        kept = rows[shuffled[np.unique(owner[shuffled], return_index=True)[1]]]
    weight, usual = data.weight.copy(), typical_weights(data.weight, data.y)
    if suspect is not None and usual[suspect] >= np.nanmax(usual):  # unless weighted back
        remedy = "as after oversampling. Each now counts once"
    else:
        remedy = "which would bias held-out scores. They were merged into weights"
        weight[kept] = np.bincount(owner, data.weight[rows])
        weight /= np.nanmin(typical_weights(weight[kept], data.y[kept]))
    warn(f"{found}, {remedy}; to keep them, pass groups. {ADVICE}", ReliabilityWarning)
    return replace(data, weight=weight).subset(np.sort(kept))


def _in_one_fold(data: FitData, keys: np.ndarray, rows: np.ndarray) -> FitData:
    if not data.splits.is_automatic or data.validation or data.comm.size > 1:
        return data
    groups = np.full(len(data.weight), -1)
    groups[rows] = np.unique(keys, return_inverse=True)[1]
    return replace(data, groups=groups)


def warn_of_repeated_texts(data: FitData, columns: list[Column]) -> None:
    """Warn if long texts come in several rows of one class, which folds then split."""
    for column in (column for column in columns if words_per_text(column) >= LONG_TEXT):
        rows = np.flatnonzero(column.values >= 0)
        counts = np.bincount(column.values[rows])
        n_mixed = np.unique([column.values[rows], data.y[rows]], axis=1).shape[
            1
        ] - np.count_nonzero(counts)
        if np.mean(counts > 1) > REPEATED and n_mixed < CHANCE * np.count_nonzero(counts > 1):
            warn(
                f"{np.mean(counts > 1):.0%} of the texts in column {column.name!r} come in "
                "several rows with the same label. That biases the held-out scores, unless new "
                "rows will repeat the same texts. Pass the column as groups.",
                ReliabilityWarning,
            )


def _most_copied_class(classes: np.ndarray, counts: np.ndarray) -> int | None:
    """Return a class whose rows have copies far more often than the largest one's do."""
    sizes = np.bincount(classes)
    prevalences = np.bincount(classes, counts > 1) / np.maximum(sizes, 1)
    suspect = int(np.where(sizes >= MIN_DISTINCT_IN_CLASS, prevalences, 0).argmax())
    stands_out = prevalences[suspect] > OVERSAMPLED + CONTRAST * prevalences[sizes.argmax()]
    return suspect if stands_out and sizes[suspect] >= MIN_DISTINCT_IN_CLASS else None


def _has_a_samplers_mark(code: int, classes: np.ndarray, owner: np.ndarray) -> bool:
    """Tell whether a class was drawn up to a round ratio, or multiplied."""
    totals, own = np.bincount(classes[owner]), classes == code
    largest = totals[np.bincount(classes).argmax()]
    is_round = np.abs(totals[code] - ROUND_RATIOS * largest).min() < 1
    is_multiplied = np.gcd.reduce(np.bincount(owner)[own]) > 1
    # A round ratio may be the design of a study, unless the copies are as even as random draws.
    extra = np.bincount(owner)[own] - 1
    is_drawn = (
        extra.mean() >= 0.5
        and chdtrc(len(extra) - 1, len(extra) * extra.var() / extra.mean()) > UNEVEN
    )
    return bool((is_round and is_drawn) or is_multiplied)


def _without_ids(columns: list[Column]) -> list[Column]:
    """Leave out row numbers and keys, which may have been added after the copying."""

    def is_id(column: Column) -> bool:
        if column.levels is not None:
            is_distinct = len(column.levels) == len(column.values)
            return is_distinct and not any(" " in text for text in column.texts)
        parts = column.values[:PROBED_ROWS], column.values  # The first few nearly always settle it.
        return column.kind == "number" and all(
            not np.fmod(part.astype(float), 1).any() and len(np.unique(part)) == len(part)
            for part in parts
        )

    with np.errstate(invalid="ignore"):
        rest = [column for column in columns if not is_id(column)]
    # Without a column that matters, rows may agree by accident.
    is_safe = (
        len(rest) < len(columns)
        and rest
        and _coincidence(None, rest) * len(rest[0].values) < CHANCE
    )
    return rest if is_safe else columns


def _coincidence(X: Any, columns: list[Column] | None) -> float:
    """Return the chance that two rows agree, if the columns are independent."""
    if not columns:
        used = np.bincount(sparse.csr_array(X).indices) / X.shape[0]
        return float(np.prod(used**2 + (1 - used) ** 2))
    counts = (np.unique(column.values, return_counts=True)[1] for column in columns)
    return float(np.prod([each @ each / each.sum() ** 2 for each in counts]))

"""Training rows that come back as new ones, whose scores would flatter the model."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from sknondecomp._checks.columns import columns_of
from sknondecomp._checks.fingerprints import fingerprints, sparse_fingerprints
from sknondecomp._data import FitData
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.tables._columns import Column

EXCESS = 0.15  # of the new rows, beyond the fraction of training rows that repeat each other
LABEL_BITS = np.uint64(24)  # of a key; the others are a hash of the features


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """A hash of each training row with its label."""

    keys: np.ndarray
    repeated: float  # the fraction of the rows whose features another training row has too

    @classmethod
    def of(cls, data: FitData, columns: list[Column] | None) -> Self | None:
        """Remember the rows, if X can be read."""
        if (keys := _keys(data, columns)) is None:
            return None
        counts = np.unique(keys >> LABEL_BITS, return_counts=True)[1]
        return cls(np.unique(keys), float(counts[counts > 1].sum() / len(keys)))

    def warn_of_validation(self, validation: FitData) -> None:
        """Warn if X_val has many of the rows, under any labels."""
        keys = _keys(validation, columns_of(validation.X))
        if keys is not None and self._is_unnatural(is_known := self._has_features(keys)):
            warn(
                f"{is_known.mean():.0%} of the rows of X_val are also in X, which biases the "
                "calibration and the threshold. Leave them out of X.",
                ReliabilityWarning,
            )

    def require_new(self, data: FitData) -> None:
        """Refuse the training rows. The same cases with later outcomes are new evidence."""
        if (keys := _keys(data, columns_of(data.X))) is None:
            return
        is_seen = np.isin(keys, self.keys)
        relabelled = np.mean(self._has_features(keys) & ~is_seen)
        if self._is_unnatural(is_seen) and relabelled <= self.repeated:
            raise ValueError(
                f"{is_seen.mean():.0%} of these rows were passed to fit, with the same labels. The "
                "model scores its training rows too well, which would bias the threshold. Pass "
                "only new rows, or call update_threshold() to retune on the held-out scores of fit."
            )

    def _has_features(self, keys: np.ndarray) -> np.ndarray:
        return np.isin(keys >> LABEL_BITS, self.keys >> LABEL_BITS)

    def _is_unnatural(self, is_seen: np.ndarray) -> bool:
        return bool(is_seen.mean() > self.repeated + EXCESS + len(is_seen) ** -0.5)


def _keys(data: FitData, columns: list[Column] | None) -> np.ndarray | None:
    """Hash the rows that have any weight, alike in every table and process."""
    if columns:
        features = fingerprints([c if c.levels is None else _by_spelling(c) for c in columns])
    elif sparse.issparse(data.X):
        features = sparse_fingerprints(data.X)
    else:
        return None
    labels = data.y.astype(np.uint64) if data.y.ndim == 1 else sparse_fingerprints(data.y)
    return ((features << LABEL_BITS) + labels % (1 << LABEL_BITS))[data.weight > 0]


def _by_spelling(column: Column) -> Column:
    hashes = [zlib.crc32(text.encode(errors="replace")) for text in column.texts]
    return Column(column.name, "number", column.per_row(hashes, np.nan))

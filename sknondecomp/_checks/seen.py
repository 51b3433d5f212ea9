"""Training rows that come back as new ones, whose scores would flatter the model."""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score

from sknondecomp._checks.columns import columns_of
from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._data.fingerprints import fingerprints, mixed, sparse_fingerprints
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ReliabilityWarning
from sknondecomp.tables._columns import Column

# Validation rows may repeat training rows this much more often than those repeat each other.
EXCESS = 0.15
# New rows are suspect if they leave so small a part of the held-out error, beyond any chance.
ERROR_LEFT, STANDARD_ERRORS = 1 / 3, 4
ADVICE = "Pass only new rows, or call update_threshold() to retune on the held-out scores of fit."


@dataclass(frozen=True)
class TableDigest:
    """One number for all the features of the training table, which tells nothing of any row."""

    value: int
    total_weight: float

    @classmethod
    def of(cls, data: FitData, columns: list[Column] | None) -> Self | None:
        """Digest the rows in any order, if X can be read."""
        if (hashes := _hashes(data, columns)) is None:
            return None
        return cls(int(mixed(hashes, 0).sum()) >> 1, float(data.weight.sum()))

    def require_new(self, data: FitData) -> None:
        """Refuse the training table. Counted rows may be the same ones, with other counts."""
        given = self.of(data, columns_of(data.X))
        is_recounted = data.is_weighted and not np.isclose(data.weight.sum(), self.total_weight)
        if given is not None and given.value == self.value and not is_recounted:
            raise ValueError(
                "X is the table that was passed to fit. The model scores its training rows too "
                f"well, which would bias the threshold. {ADVICE}"
            )


def warn_of_shared_rows(data: FitData) -> None:
    """Warn if X_val has many of the rows of X, under any labels."""
    assert data.validation is not None
    own = _hashes(data, columns_of(data.X))
    other = _hashes(data.validation, columns_of(data.validation.X))
    if own is None or other is None:
        return
    own, other = own[data.weight > 0], other[data.validation.weight > 0]
    counts, shared = np.unique(own, return_counts=True)[1], np.isin(other, own).mean()
    if shared > counts[counts > 1].sum() / len(own) + EXCESS + len(other) ** -0.5:
        warn(
            f"{shared:.0%} of the rows of X_val are also in X, which biases the calibration and "
            "the threshold. Leave them out of X.",
            ReliabilityWarning,
        )


def warn_if_too_good(new: OutOfFoldScores, held_out: OutOfFoldScores) -> None:
    """Warn if labelled rows are ranked far better than the held-out rows were."""
    classes = np.intersect1d(new.y, held_out.y)
    if len(classes) < 2:
        return
    now, before = (np.mean([_auc(each, k) for k in classes]) for each in (new, held_out))
    # This bounds the variance of an AUC, whatever the scores' distribution.
    fewest = np.array([np.sort(each.sizes()[classes])[-2] for each in (new, held_out)])
    error = np.sqrt(before * (1 - before) * (1 / fewest).sum())
    if 1 - now < ERROR_LEFT * (1 - before) and now - before > STANDARD_ERRORS * error:
        warn(
            f"These rows have a ROC AUC of {now:.3f}, and the held-out rows had only "
            f"{before:.3f}. If the model was trained on them, they bias the threshold. {ADVICE}",
            ReliabilityWarning,
        )


def _auc(scored: OutOfFoldScores, code: int) -> float:
    logits = scored.scores
    own = log_softmax(logits, 1)[:, code] if logits.shape[1] > 1 else logits[:, 0] * (2 * code - 1)
    return roc_auc_score(scored.y == code, own, sample_weight=scored.weight)


def _hashes(data: FitData, columns: list[Column] | None) -> np.ndarray | None:
    """Hash each row's features, alike in every table and process."""
    if columns:
        return fingerprints([c if c.levels is None else _by_spelling(c) for c in columns])
    return sparse_fingerprints(data.X) if sparse.issparse(data.X) else None


def _by_spelling(column: Column) -> Column:
    hashes = [zlib.crc32(text.encode(errors="replace")) for text in column.texts]
    return Column(column.name, "number", column.per_row(hashes, np.nan))

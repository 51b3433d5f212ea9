"""The classes or labels to predict, and the conversion between them and their codes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_consistent_length

from sknondecomp._data import labels, tags
from sknondecomp._data.spelling import review_classes, review_tags
from sknondecomp._utils.validation import check_indicator, check_weights, find_label
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning, ParameterWarning
from sknondecomp.measures import Measure

# Codes are one class number per row, or a matrix of labels.
Codes: TypeAlias = np.ndarray | sparse.csr_array

CLEARLY_RARER = 0.4  # The rarer class is taken as positive with no warning up to this prevalence.
CLEARLY_COMMONER = 0.7  # The label 1 is taken as positive with no warning up to this prevalence.


@dataclass(frozen=True, eq=False)
class Target:
    """Two classes, more, or a matrix of labels.

    A class's code is its position in `ordered`, which has the positive one of two last.
    """

    # Classes are sorted. For a matrix, these are its columns' names or numbers.
    classes: np.ndarray
    positive: Any = None
    matrix_dtype: str | None = None  # Predictions get the type of the user's label matrix.
    is_sparse: bool = False
    is_tags: bool = False  # The user lists each row's labels, and they are held as a sparse matrix.
    order: tuple[Any, ...] | None = None  # An ordered Categorical gives its levels in this order.

    @property
    def is_matrix(self) -> bool:
        """Whether a row can have several labels."""
        return self.matrix_dtype is not None

    @property
    def n_outputs(self) -> int:
        """Logits per row: one for two classes, else one per class or label."""
        return len(self.classes) if self.positive is None else 1

    @property
    def ordered(self) -> np.ndarray:
        """The label of each code."""
        return labels.ordered(self.classes, self.positive)

    @property
    def is_flipped(self) -> bool:
        """Whether the codes run against the sorted classes."""
        return self.positive is not None and bool(self.positive == self.classes[0])

    def public(self, by_class: np.ndarray) -> np.ndarray:
        """Swap between the order of the codes and that of `classes`, along the last axis."""
        return by_class[..., ::-1].copy() if self.is_flipped else by_class

    def decode(self, codes: Codes) -> Any:
        """Return labels for codes; a matrix gets integers too wide to overflow."""
        return codes.astype(np.int64) if self.is_matrix else self.ordered[codes]

    def as_given(self, margins: Codes) -> Any:
        """Return the labels whose margins are above 0, in the form of the user's matrix."""
        if self.is_tags:
            return tags.as_lists(sparse.csr_array(margins), self.classes)
        return (margins > 0).astype(self.matrix_dtype)

    def tabulated(self, y: Any) -> Any:
        """Return later tags, or named columns, as a matrix of the fitted labels."""
        if not self.is_tags:
            return tags.in_order(y, self.classes) if self.is_matrix else y
        return tags.as_matrix(tags.read_tags(y), self.classes)

    def encode(self, y: Codes) -> Codes:
        """Return the codes of what `read_labels` gave."""
        if y.ndim == 1 and self.is_matrix:
            raise ValueError("The model was fitted on a matrix of labels; pass one as y.")
        if y.ndim == 1:
            return labels.encode(y, self.ordered)
        if not self.is_matrix or y.shape[1] != len(self.classes):
            raise ValueError(
                f"y has {y.shape[1]} label columns, unlike the target of the first fit."
            )
        return y

    def check_classes(self, classes: Any) -> None:
        """Require that `partial_fit` names the same classes, if any."""
        if classes is None or (
            self.is_matrix and np.array_equal(classes, range(len(self.classes)))
        ):
            return
        if np.unique(classes).tolist() != sorted(self.classes.tolist()):
            raise ValueError(
                f"classes={np.unique(classes).tolist()} is not the same as on the first call, "
                f"{self.classes.tolist()}."
            )

    @classmethod
    def of_matrix(cls, given: Any, named: Any = None) -> Self:
        """Describe a label matrix as the user gave it, or tags, which a stream has `named`."""
        if tags.is_tags(given):
            found = tags.distinct_tags(*tags.read_tags(given), () if named is None else named)
            review_tags(found)
            return cls(found, None, "int8", is_sparse=True, is_tags=True)
        matrix = given if (is_sparse := sparse.issparse(given)) else np.asarray(given)
        dtype = np.dtype(int) if matrix.dtype == object else matrix.dtype
        names = tags.column_names(given)
        return cls(
            np.arange(matrix.shape[1]) if names is None else names, None, dtype.name, is_sparse
        )

    @classmethod
    def of_classes(
        cls, y: np.ndarray, weight: np.ndarray, named: Any, pos_label: Any, measure: Measure | None
    ) -> Self:
        """Learn the classes, which a stream has `named`."""
        classes = np.unique(y if named is None else labels.check_labels(named, "classes"))
        totals = np.bincount(labels.encode(y, classes), weight, len(classes))
        if len(present := classes[totals > 0] if named is None else classes) < 2:
            raise ValueError(
                f"y has only one class with any weight ({present.tolist()}). "
                "Training needs rows of at least 2 classes."
            )
        review_classes(classes)
        if len(classes) > 2:
            return cls(classes)
        matters = measure is not None and not measure._is_symmetric()
        counts = np.bincount(labels.encode(y, classes), weight > 0, 2)
        return cls(classes, _positive(classes, totals, counts, pos_label, matters))


def read_labels(
    y: Any, sample_weight: Any, n_rows: int, *, as_matrix: bool
) -> tuple[Codes, np.ndarray]:
    """Validate labels and their weights."""
    checked = check_indicator(y) if as_matrix else labels.check_labels(y)
    if as_matrix and not checked.shape[1]:
        raise ValueError("y has no label columns. Give it one for each label.")
    check_consistent_length(np.empty((n_rows, 0)), checked)
    return checked, check_weights(sample_weight, n_rows)


def read_matrix(
    y: Any, fitted: Target | None, named: Any, agreed: Callable[[Any], Any] = lambda own: own
) -> tuple[Target | None, Any]:
    """Return the target if it is known or has many labels, and y with any tags as a matrix."""
    if fitted is None:
        is_matrix = y is not None and (tags.is_tags(y) or labels.is_multilabel(y))
        fitted = agreed(Target.of_matrix(y, named) if is_matrix else None)
    elif fitted.is_tags and (new := {*chain(*tags.read_tags(y))} - {*fitted.classes.tolist()}):
        warn(
            f"The model has no column for {len(new):,} tag(s), such as {min(new)!r}, so it "
            "ignores them. Fit it again, or pass all tags as classes in the first call of "
            "partial_fit.",
            DataWarning,
        )
    return fitted, y if fitted is None else fitted.tabulated(y)


def require_classes(y: Any, classes: Any) -> None:
    """Refuse the first chunk of a stream if its classes are not known."""
    if classes is None and tags.is_tags(y):
        raise ValueError("Pass all the stream's tags as classes on the first call to partial_fit.")
    if classes is None and not labels.is_multilabel(y):
        raise ValueError("classes must be passed on the first call to partial_fit.")


def _positive(
    classes: np.ndarray, totals: np.ndarray, counts: np.ndarray, pos_label: Any, matters: bool
) -> Any:
    """Return the positive class: as given, else by convention, else the rarer."""
    if pos_label is not None:
        return classes[find_label(classes, pos_label)]
    if labels.conventional_positive(classes) is not None:
        share = min(totals[1] / totals.sum(), counts[1] / counts.sum())
        if matters and CLEARLY_COMMONER < share < 1:
            warn(
                f"The label {classes.tolist()[1]} was taken as positive, but has "
                f"{share:.0%} of the rows. Set pos_label, or pass y == label, to choose. "
                "VotingClassifier and StackingClassifier encode the sorted labels as 0 and 1.",
                ParameterWarning,
            )
        return classes[1]
    rarer = int(totals[1] <= totals[0])
    if matters and not 0 < totals[rarer] <= CLEARLY_RARER * totals.sum():
        doubt = "The classes are nearly balanced" if totals[rarer] else "A class has no rows yet"
        warn(
            f"{doubt}, and the rarer, {classes.tolist()[rarer]!r}, was taken as positive. Set "
            "pos_label, or pass y == label, to choose.",
            ParameterWarning,
        )
    return classes[rarer]

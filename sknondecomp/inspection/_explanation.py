"""The result of `explain`."""

import datetime
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from sknondecomp._data.labels import encode, is_missing
from sknondecomp._utils.validation import check_number, find_label
from sknondecomp.tables._columns import seconds
from sknondecomp.tables._kinds import DAY, DAYS_IN_YEAR


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Each column's contribution to each row's log-odds, under the names that shap uses.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_features) or (n_samples, n_features, n_classes)
        The Shapley values: of the positive class if there are two, and otherwise of each class.
    base_values : ndarray of shape (n_samples,) or (n_samples, n_classes)
        The log-odds of the reference. A row's log-odds are its base value plus the sum of its
        values.
    data : ndarray of shape (n_samples, n_features)
        The cells of X.
    feature_names : list
        The names of the columns of X.
    output_names : list
        The class that is explained, or all the classes if there are more than two. Of two, it is
        the one that the model calls positive, and `of_class` gives the other.
    classes : list
        The model's classes.
    predicted : ndarray of shape (n_samples,) or None
        With more than two classes, the one that the model predicts for each row.
    """

    values: np.ndarray
    base_values: np.ndarray
    data: np.ndarray
    feature_names: list[Any]
    output_names: list[Any]
    classes: list[Any] | None = None
    predicted: np.ndarray | None = None

    def __repr__(self) -> str:
        n_rows, n_columns = self.data.shape
        return f"Explanation({n_rows} rows, {n_columns} columns, classes {self.output_names})"

    def of_class(self, label: Any) -> "Explanation":
        """Return the explanation of one class.

        Parameters
        ----------
        label : label
            The class.

        Returns
        -------
        Explanation
        """
        k = find_label(np.array(self.classes or self.output_names), label, "label")
        if self.values.ndim == 3:
            parts = self.values[..., k], self.base_values[:, k]
            return Explanation(*parts, self.data, self.feature_names, [label])
        if label == self.output_names[0]:
            return self
        return replace(
            self, values=-self.values, base_values=-self.base_values, output_names=[label]
        )

    def top_reasons(self, k: int = 3) -> list[list[tuple[Any, Any, float]]]:
        """Return the columns that raise each row's log-odds the most.

        Parameters
        ----------
        k : int, default=3
            The maximum number of reasons per row. Columns that lower the log-odds are never listed.

        Returns
        -------
        list
            For each row, a list of (column, cell, contribution), the largest first. With more
            than two classes, the reasons are those of the class that the model predicts.
        """
        check_number("k", k, 1, integer=True)
        values = self.values
        if values.ndim == 3:
            values = values[np.arange(len(values)), :, predicted_outputs(self)]
        return [
            [
                (self.feature_names[j], cells[j], float(row[j]))
                for j in np.argsort(-row, stable=True)[:k]
                if row[j] > 1e-9
            ]
            for row, cells in zip(values, self.data.tolist(), strict=True)
        ]

    def to_shap(self) -> Any:
        """Return a `shap.Explanation`, for the plots of the shap package, which this needs.

        Returns
        -------
        shap.Explanation
            Its `data` holds numbers, as the plots need: NaN for a missing value, years for dates,
            and codes for text. Its `display_data` holds the cells.
        """
        import shap

        numbers, shown = self.data, None
        if self.data.dtype.kind not in "biuf":
            numbers, shown = (
                np.stack(each, 1) for each in zip(*map(_plottable, self.data.T), strict=True)
            )
        return shap.Explanation(
            self.values,
            self.base_values,
            numbers,
            shown,
            feature_names=[*map(str, self.feature_names)],
            output_names=[*map(str, self.output_names)] if self.values.ndim == 3 else None,
        )


def predicted_outputs(found: Explanation) -> np.ndarray:
    """Return the position of each row's predicted class, among more than two."""
    if found.predicted is None:
        return (found.base_values + found.values.sum(1)).argmax(1)
    return encode(found.predicted, np.array(found.output_names))


def _plottable(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a column as floats, and as what a plot should print."""
    is_known = ~is_missing(cells := cells.astype(object))
    numbers, known = np.full(len(cells), np.nan), cells[is_known]
    if all(isinstance(cell, Real) for cell in known):
        numbers[is_known] = known
        return numbers, numbers.astype(object)
    texts = np.where(is_known, [*map(str, cells)], "missing").astype(object)
    if all(isinstance(cell, datetime.date) for cell in known):
        numbers[is_known] = [1970 + seconds(cell) / (DAYS_IN_YEAR * DAY) for cell in known]
    else:
        numbers[:] = np.unique(texts, return_inverse=True)[1]
    return numbers, texts

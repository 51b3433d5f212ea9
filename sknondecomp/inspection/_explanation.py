"""The result of `explain`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sknondecomp._utils.validation import check_number, find_label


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
        The positive class, or all the classes.
    """

    values: np.ndarray
    base_values: np.ndarray
    data: np.ndarray
    feature_names: list[Any]
    output_names: list[Any]

    def __repr__(self) -> str:
        n_rows, n_columns = self.data.shape
        return f"Explanation({n_rows} rows, {n_columns} columns, classes {self.output_names})"

    def of_class(self, label: Any) -> "Explanation":
        """Return the explanation of one of several classes.

        Parameters
        ----------
        label : label
            The class.

        Returns
        -------
        Explanation
        """
        k = find_label(np.array(self.output_names), label, "label")
        if self.values.ndim == 2:
            return self
        parts = self.values[..., k], self.base_values[:, k]
        return Explanation(*parts, self.data, self.feature_names, [label])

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
            than two classes, the reasons are those of the row's likeliest class.
        """
        check_number("k", k, 1, integer=True)
        values = self.values
        if values.ndim == 3:
            values = values[np.arange(len(values)), :, (self.base_values + values.sum(1)).argmax(1)]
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
        """
        import shap

        return shap.Explanation(
            self.values,
            self.base_values,
            self.data,
            feature_names=[*map(str, self.feature_names)],
            output_names=[*map(str, self.output_names)] if self.values.ndim == 3 else None,
        )

"""Reading `sensitive_features`, and counting rows by subgroup."""

from typing import Any, NamedTuple, Self

import numpy as np

from sknondecomp._data.labels import is_missing
from sknondecomp._utils.frames import as_frame
from sknondecomp.measures._base import divide

BLANKS = {"", "nan", "<NA>"}  # A file or `astype(str)` turns a missing value into one of these.


class Subgroups(NamedTuple):
    """Each row's subgroup. With several columns, a subgroup is a combination of their values."""

    codes: np.ndarray
    names: list[Any]

    @classmethod
    def of(cls, given: Any, n_rows: int) -> Self:
        """Read a column, a table or a dict of columns."""
        if (frame := as_frame(given)) is not None:
            given = frame.to_dict(as_series=False)
        if (
            isinstance(given, np.ndarray) and given.dtype.kind == "M"
        ):  # Dates would otherwise become integers.
            given = given.astype("datetime64[us]")
        values = np.array([*given.values()] if isinstance(given, dict) else given, dtype=object)
        values = values.T if isinstance(given, dict) else values
        if values.ndim not in (1, 2) or len(values) != n_rows or not values.size:
            raise ValueError(
                f"sensitive_features must have one row for each of the {n_rows} rows of y, in "
                f"one column or several; got shape {values.shape}."
            )
        values = values.reshape(n_rows, -1)
        blanks = [v for v in {*values.ravel()} if isinstance(v, str) and v.strip() in BLANKS]
        if is_missing(values).any() or blanks:
            raise ValueError(
                "sensitive_features has missing values. Drop those rows, or give them a value "
                'such as "unknown", which makes them a subgroup.'
            )
        keys = [*map(tuple, values)] if values.shape[1] > 1 else values[:, 0].tolist()
        try:
            names = sorted(dict.fromkeys(keys))
        except TypeError as error:
            raise ValueError(
                "sensitive_features mixes strings and numbers; use one of the two."
            ) from error
        return cls(np.fromiter(map({k: i for i, k in enumerate(names)}.get, keys), np.intp), names)

    def take(self, rows: Any) -> Self:
        """Return the subgroups of some rows."""
        return self._replace(codes=self.codes[rows])

    def totals(self, y: np.ndarray, weight: np.ndarray, n_classes: int) -> np.ndarray:
        """Sum the weights into (subgroups, classes)."""
        cells = np.bincount(self.codes * n_classes + y, weight, len(self.names) * n_classes)
        return cells.reshape(-1, n_classes)

    def sizes(
        self,
        y: np.ndarray,
        weight: np.ndarray,
        n_classes: int,
        groups: np.ndarray | None,
        values: np.ndarray,
    ) -> np.ndarray:
        """Return how many independent, equal rows would tell as much of each cell's mean `values`.

        That lies between its groups and its rows (both by Kish), as far as a group's rows agree.
        """
        totals = self.totals(y, weight, n_classes)
        of_rows = divide(totals**2, self.totals(y, weight**2, n_classes))
        if groups is None or np.bincount(groups).max(initial=1) == 1:
            return of_rows
        cells = self.codes * n_classes + y
        pairs, owner = np.unique(groups * totals.size + cells, return_inverse=True)

        def squared_sums(terms: np.ndarray) -> np.ndarray:
            sums = np.bincount(pairs % totals.size, np.bincount(owner, terms) ** 2, totals.size)
            return sums.reshape(totals.shape)

        means = divide(self.totals(y, weight * values, n_classes), totals)
        errors = weight * (values - means.ravel()[cells])
        of_groups = divide(totals**2, squared_sums(weight))
        # A spread between few groups is itself unsure: this is the variance of Student's t.
        doubt = of_groups / np.maximum(of_groups - 3, 0.5)
        share = divide(self.totals(y, errors**2, n_classes), doubt * squared_sums(errors) + 1e-12)
        return np.maximum(of_rows * share.clip(max=1), of_groups)

    def confusion(
        self, y: np.ndarray, predicted: np.ndarray, weight: np.ndarray, n_classes: int
    ) -> np.ndarray:
        """Sum the weights into (subgroups, true classes, predicted classes)."""
        cells = self.totals(y * n_classes + predicted, weight, n_classes**2)
        return cells.reshape(-1, n_classes, n_classes)

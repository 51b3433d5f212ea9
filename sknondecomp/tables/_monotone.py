"""From `monotonic_cst` to a direction for each column of an encoding's output."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from sknondecomp._data import Target
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import as_frame
from sknondecomp.tables._columns import column_names, read_column
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._guessing import asked_kinds, fit_column
from sknondecomp.tables._kinds import Empty, Number


@dataclass(frozen=True)
class Directions:
    """For each column of X, 1 if the score must rise with it, -1 if it must fall, and else 0."""

    signs: np.ndarray
    # The constrained columns are declared plain numbers here, so that they get no codes.
    column_kinds: Any

    @classmethod
    def of(
        cls, monotonic_cst: Any, column_kinds: dict[Any, str] | None, X: Any, target: Target
    ) -> Self:
        """Validate the constraints, in either of scikit-learn's forms."""
        if monotonic_cst is None:
            return cls(np.zeros(0), column_kinds)
        if target.is_matrix or target.n_outputs > 1:
            raise ValueError(
                f"monotonic_cst is for two classes, and y has {len(target.classes)} classes or "
                "labels. Fit one model for each, against the rest."
            )
        if isinstance(X, DatasetRows):
            raise ValueError("monotonic_cst needs X as a frame or an array, and not a Dataset.")
        names = column_names(X := check_table(X))
        signs, asked = read_signs(monotonic_cst, names), asked_kinds(column_kinds, names)
        for j in (
            np.flatnonzero(signs).tolist()
            if as_frame(X) is not None or X.dtype.kind not in "biuf"
            else ()
        ):
            column = read_column(X, j, asked[j])
            is_number = column.kind == "number" and asked[j] in (None, "number")
            if not (
                is_number
                or isinstance(fit_column(column, asked[j], None, False, False)[0], Number | Empty)
            ):
                raise ValueError(
                    f"monotonic_cst names the column {names[j]!r}, which is not read as numbers. "
                    "Turn its values into numbers in their order, or leave it unconstrained."
                )
        if not hasattr(X, "tocsr"):
            asked = [
                kind or ("number" if sign else None)
                for kind, sign in zip(asked, signs, strict=True)
            ]
        return cls(signs, {name: kind for name, kind in zip(names, asked, strict=True) if kind})

    def of_outputs(self, encoding: Encoding | None) -> np.ndarray | None:
        """Return the direction of each encoded column. A flag for missing values has none."""
        if not self.signs.any():
            return None
        if encoding is None:
            return self.signs
        if (owners := encoding.output_owners()) is None:
            raise ValueError("monotonic_cst is not for wide sparse input. Pass a dense array.")
        scaler: Any = encoding.scaler
        is_number = np.arange(len(owners)) < len(scaler.continuous) + len(scaler.two_valued)
        signs = self.signs[owners] * is_number
        if (np.bincount(owners[is_number], minlength=len(self.signs))[self.signs != 0] > 1).any():
            raise ValueError("monotonic_cst names a column that is not read as numbers.")
        return signs


def read_signs(given: Any, names: list[Any]) -> np.ndarray:
    """Return each column's sign, from a dict by column or a value for each."""
    if not hasattr(given, "items"):  # A dict and a Series both have `items`.
        if np.shape(given) != (len(names),):
            raise ValueError(
                f"monotonic_cst must be a dict by column, or have one value for each of the "
                f"{len(names)} columns; got {given!r}."
            )
        given = dict(zip(names, given, strict=True))
    signs = np.zeros(len(names))
    for key, sign in given.items():
        if key not in names and key not in range(len(names)):
            raise ValueError(
                f"monotonic_cst names the column {key!r}, which X lacks. Use a position, or one "
                f"of {names[:20]}."
            )
        if not isinstance(sign, Real) or sign not in (-1, 0, 1):
            raise ValueError(f"monotonic_cst[{key!r}] must be 1, -1 or 0; got {sign!r}.")
        signs[names.index(key) if key in names else key] = sign
    return signs

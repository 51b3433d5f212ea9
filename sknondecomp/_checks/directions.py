"""Monotone constraints that run against the data, as when their sign is for the other class."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.stats import rankdata

from sknondecomp._data import FitData
from sknondecomp._utils.warnings import muted, warn
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.tables._columns import column_names
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._monotone import read_signs
from sknondecomp.tables._scalers import as_dense

# The second name is that of LightGBM, XGBoost and CatBoost.
PARAMETERS = "monotonic_cst", "monotone_constraints"
ROWS_PER_CLASS = 2500
STANDARD_ERRORS = 4
MAX_INPUTS = 500


def constraints_of(model: Any) -> tuple[str, Any] | None:
    """Return the name and the value of another library's monotone constraints, if it has any."""
    params = model.get_params() if hasattr(model, "get_params") else {}
    return next(((name, params[name]) for name in PARAMETERS if params.get(name) is not None), None)


def rows_to_check(data: FitData) -> np.ndarray:
    """Return the positions of enough rows of both classes."""
    classes = (np.flatnonzero((data.y == k) & (data.weight > 0)) for k in (0, 1))
    return np.sort(np.concatenate([rows[:: 1 + len(rows) // ROWS_PER_CLASS] for rows in classes]))


def warn_of_directions(
    name: str,
    given: Any,
    X: Any,
    is_of_class: np.ndarray,
    label: Any,
    groups: np.ndarray,
    column_kinds: Any = None,
) -> None:
    """Name the columns whose effect on a class is clearly the opposite of their sign.

    The effect must show alone and beside the other columns, since a constraint may rightly undo
    either of those.
    """
    names = column_names(X := check_table(X))
    if isinstance(given, str):  # XGBoost also takes a string, such as "(1,0,-1)".
        given = [int(sign) for sign in re.findall(r"-?\d+", given)] if ":" not in given else {}
    if not isinstance(given, Mapping) and not hasattr(given, "items"):
        given = dict(zip(names, given, strict=False))  # XGBoost takes fewer signs than columns.
    signs = read_signs(
        {key: sign for key, sign in given.items() if key in names or key in range(len(names))},
        names,
    )
    with muted(Warning):
        encoding, matrix = Encoding.fit(X, None, codes=False, column_kinds=column_kinds)
    if (owners := encoding.output_owners()) is None:
        return
    inputs, sources = encoding.scaler(matrix), encoding.layout.owners()

    def falls(j: int, others: np.ndarray) -> bool:
        values = as_dense(matrix[:, [sources.index(j)]])[:, 0]
        rows = np.flatnonzero(~np.isnan(values))
        ranks, beside = signs[j] * rankdata(values[rows]), inputs[rows][:, others][:, :MAX_INPUTS]
        return _falls_with(ranks, is_of_class[rows], beside, groups[rows])

    numbers = [
        j for j in np.flatnonzero(signs).tolist() if encoding.layout.kinds[j].name == "number"
    ]
    alone = [j for j in numbers if falls(j, owners < 0)]
    # Columns that all have the wrong sign would take up each other's effect.
    against = [names[j] for j in alone if falls(j, ~np.isin(owners, alone))]
    if against:
        warn(
            f"{name} runs against the data in the column(s) {against[:10]}, so the model can make "
            f"no use of them. Here, 1 means that the probability of the class {label!r} rises "
            "with a column, and -1 that it falls. scikit-learn's own signs are for the last class "
            "in sorted order, which may be the other one. If so, reverse them.",
            ParameterWarning,
        )


def _falls_with(
    values: np.ndarray, flags: np.ndarray, others: np.ndarray, groups: np.ndarray
) -> bool:
    """Test for a negative correlation, once a linear fit to the other columns is taken off."""
    basis, both = np.c_[np.ones(len(values)), others], np.c_[values, flags]
    products = (both - basis @ np.linalg.lstsq(basis, both)[0]).prod(1)
    of_groups = np.bincount(np.unique(groups, return_inverse=True)[1], products - products.mean())
    error = max(np.linalg.norm(products), np.linalg.norm(of_groups))
    return bool(products.sum() < -STANDARD_ERRORS * error - 1e-6)

"""A module's inputs by name, held as one structured array, whose rows can be cut and joined."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sknondecomp._utils.validation import check_plain_input


def as_records(X: Mapping[str, Any]) -> np.ndarray:
    """Validate named arrays or tensors. Integers and booleans keep their kind."""
    arrays = {name: _checked(name, X[name]) for name in sorted(X, key=str)}
    if len({*map(len, arrays.values())}) != 1:
        found = {name: len(array) for name, array in arrays.items()}
        raise ValueError(f"Each input in X needs one row per sample; their lengths are {found}.")
    fields = [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()]
    records = np.empty(len(next(iter(arrays.values()))), fields)
    for name, array in arrays.items():
        records[name] = array
    return records


def is_records(rows: Any) -> bool:
    """Tell whether these rows come from `as_records`."""
    return rows.dtype.names is not None


def row_cells(rows: Any) -> int:
    """Return about how many values a row of a dense form of these rows holds."""
    return rows.dtype.itemsize // 4 + 1 if is_records(rows) else int(np.prod(rows.shape[1:]))


def _checked(name: Any, values: Any) -> np.ndarray:
    try:
        if not isinstance(name, str):
            raise TypeError("its key is not a string")
        array = np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)
        array = check_plain_input(array.reshape(len(array), -1)).reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"X[{name!r}] must be a dense array of finite numbers, with rows of one length, such "
            f"as padded tokens. {error}"
        ) from error
    kinds = {"b": bool, "i": np.int64, "u": np.int64}
    return array.astype(kinds.get(array.dtype.kind, np.float32), copy=False)

"""Matching values to classes or labels by name, where both sides have names."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sknondecomp._utils.frames import as_frame


def names_of(values: Any) -> list[Any] | None:
    """Return the keys of a dict, the index of a Series or the columns of a frame."""
    if (frame := as_frame(values)) is not None:
        return frame.columns
    return [*values.keys()] if hasattr(values, "keys") and not hasattr(values, "tocsr") else None


def are_comparable(first: list[Any] | None, second: list[Any] | None) -> bool:
    """Tell whether two sides have names. A default index has none beside words or other numbers."""
    if first is None or second is None:
        return False
    positions = [names for names in (first, second) if names == [*range(len(names))]]
    return not positions or {*first} <= {*second} or {*second} <= {*first}


def unnamed(values: Any) -> Any:
    """Return a dict's values as a list, and anything else as it is."""
    return [*values.values()] if isinstance(values, Mapping) and names_of(values) else values


def by_name(values: Any, names: Any, what: str) -> Any:
    """Put the last axis of `values` into the order of `names`, if both are named."""
    own, names = names_of(values), None if names is None else np.asarray(names, object).tolist()
    if own is None or not are_comparable(own, names):
        return unnamed(values)
    if odd := {*own} ^ {*names}:
        raise ValueError(
            f"{what} is matched by name, and its names differ from the classes or labels by "
            f"{sorted(odd, key=str)[:5]}. Rename them, or pass an array in the order {names[:20]}."
        )
    position = {name: i for i, name in enumerate(own)}
    return np.asarray(unnamed(values))[..., [position[name] for name in names]]


def columns_by_name(scores: Any, classes: Any) -> Any:
    """Reorder a frame whose columns are the classes. Names such as "p0" go by position."""
    names = names_of(scores)
    is_named = names is not None and classes is not None and {*names} == {*classes}
    return by_name(scores, classes, "The frame") if is_named else scores

"""Matrices of costs: the true class by row, and the predicted one by column."""

from typing import Any

import numpy as np


def check_costs(costs: Any, classes: np.ndarray, n_rows: int) -> np.ndarray:
    """Return a matrix for each row, in the order of `classes`; a pandas frame is read by label."""
    labels, n_classes = classes.tolist(), len(classes)
    if hasattr(costs, "loc") and np.ndim(costs) == 2:
        if not all(len(axis) == n_classes and {*axis} == {*labels} for axis in costs.axes):
            raise ValueError(
                f"A frame of costs must have the classes {labels[:20]} as its index (true) and "
                "as its columns (predicted). Label it with those, or pass an array in that "
                "order."
            )
        costs = costs.reindex(index=labels, columns=labels)
    shapes = (n_classes, n_classes), (n_rows, n_classes, n_classes)
    wanted = (
        f"costs must be numbers of shape {shapes[0]}, or {shapes[1]} for a matrix per row, with "
        f"the true class by row and the predicted one by column, in the order {labels[:20]}"
    )
    try:
        costs = np.asarray(costs, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{wanted}; {error}.") from error
    if costs.shape not in shapes:
        raise ValueError(f"{wanted}; got shape {costs.shape}.")
    if not np.isfinite(costs).all():
        raise ValueError("costs must be finite. Give a forbidden decision a very large cost.")
    return np.broadcast_to(costs, shapes[1])

"""Checks that held-out rows are new to the model, and like the rows to come."""

from sknondecomp._checks.interpolation import warn_of_interpolation
from sknondecomp._checks.seen import warn_of_shared_rows
from sknondecomp._checks.weights import warn_of_heavy_row
from sknondecomp._data import FitData
from sknondecomp.tables._columns import Column


def warn_of_biased_scores(data: FitData, columns: list[Column]) -> None:
    """Name whatever in the rows would make held-out scores too good, or too noisy."""
    warn_of_heavy_row(data)
    if data.validation:
        warn_of_shared_rows(data)
    if len(getattr(data.X, "shape", ())) == 2 and not data.target.is_matrix:
        warn_of_interpolation(data, columns)

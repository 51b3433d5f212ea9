"""Checks that held-out rows are new to the model, and like the rows to come."""

from dataclasses import replace

from sknondecomp._checks.amounts import refuse_amounts
from sknondecomp._checks.columns import columns_of
from sknondecomp._checks.copies import warn_of_repeated_texts, without_copies
from sknondecomp._checks.interpolation import warn_of_interpolation
from sknondecomp._checks.seen import TableDigest, warn_of_shared_rows
from sknondecomp._checks.time import TrainingTimeRange, read_times
from sknondecomp._checks.weights import warn_of_heavy_row
from sknondecomp._data import FitData

__all__ = ["TrainingTimeRange", "audit"]


def audit(
    data: FitData, *, holds_out: bool
) -> tuple[FitData, tuple[TrainingTimeRange, ...], TableDigest | None]:
    """Mend, or warn of, what would bias held-out scores; and note what later rows are held to."""
    refuse_amounts(data, columns := columns_of(data.X))
    # Each process has other rows, and all must end with the same model.
    seen = TableDigest.of(data, columns) if data.comm.size == 1 else None
    if not holds_out:
        return data, (), seen
    warn_of_heavy_row(data)
    is_table = columns is not None and len(getattr(data.X, "shape", ())) == 2
    if columns and is_table and not data.target.is_matrix:
        warn_of_interpolation(data, columns)
    if data.validation:
        warn_of_shared_rows(data, columns)
    times, time_ranges = read_times(data, columns) if columns and is_table else (None, ())
    data, time_ranges = replace(data, times=times), time_ranges if data.shuffles else ()
    # Groups are the user's own word on which rows belong together.
    if data.groups is not None:
        return data, time_ranges, seen
    distinct = without_copies(data, columns)
    if columns and is_table and distinct is data and data.y.ndim == 1:
        warn_of_repeated_texts(data, columns)
    return distinct, time_ranges, seen

"""Warnings that point at the user's line."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Packages whose frames lie between a user's call and this library's code.
GO_BETWEENS = {"sknondecomp", "sklearn", "imblearn", "skorch", "joblib", "contextlib"}


_MUTED: ContextVar[tuple[type[Warning], ...]] = ContextVar("muted", default=())


@contextmanager
def muted(*categories: type[Warning]) -> Iterator[None]:
    """Hold back this library's warnings in this thread. Python's filters would do so in all."""
    token = _MUTED.set(_MUTED.get() + categories)
    try:
        yield
    finally:
        _MUTED.reset(token)


def warn(message: str, category: type[Warning]) -> None:
    """Warn from the nearest line outside this library and those that call it for the user."""
    if issubclass(category, _MUTED.get()):
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in GO_BETWEENS:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)

"""Checks of parameters and weights, and the guard around `fit`."""

import functools
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

Method = TypeVar("Method", bound=Callable[..., Any])


def check_number(
    name: str,
    value: Any,
    low: float,
    high: float = math.inf,
    *,
    integer: bool = False,
    strict: bool = False,
    also: Collection[str | None] = (),
) -> None:
    """Require a finite number in a range (open if `strict`), or one of `also`."""
    if isinstance(value, str | None) and value in also:
        return
    if isinstance(value, Integral if integer else Real) and not isinstance(value, bool):
        number = float(value)
        inside = low < number < high if strict else low <= number <= high
        if inside and math.isfinite(number):
            return
    wanted = "an integer" if integer else "a number"
    if high < math.inf:
        wanted += f" in ({low}, {high})" if strict else f" in [{low}, {high}]"
    else:
        wanted += f" above {low}" if strict else f" of at least {low}"
    wanted = " or ".join([wanted, *map(repr, also)])
    raise ValueError(f"{name} must be {wanted}; got {value!r}.")


def check_option(name: str, value: Any, options: Collection[Any]) -> None:
    """Require one of a few strings, booleans or None."""
    if not isinstance(value, str | bool | np.bool_ | None) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_verbose(verbose: Any) -> None:
    """Require a boolean or an integer of at least 0."""
    check_number("verbose", int(verbose) if isinstance(verbose, bool) else verbose, 0, integer=True)


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return one non-negative float a row; ones for None."""
    if sample_weight is None:
        return np.ones(n_rows)
    weight = np.asarray(sample_weight).astype(np.float64)
    if weight.ndim == 0:
        weight = np.full(n_rows, weight)
    if weight.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must hold one value for each of the {n_rows} rows; "
            f"got shape {weight.shape}."
        )
    if not np.isfinite(weight).all() or (weight < 0).any():
        raise ValueError("sample_weight must be finite and not negative.")
    if n_rows and not weight.any():
        raise ValueError("Every sample_weight is zero; give some rows a weight.")
    return weight


def draw_seed(random_state: Any) -> int:
    """Return a seed; for None a fresh one, since global random state is left alone."""
    if random_state is None:
        return int(np.random.default_rng().integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise ValueError(
            "random_state must be None, an integer from 0 to 2**32 - 1 or a RandomState; "
            f"got {random_state!r}."
        ) from error


def count_rows(X: Any) -> int:
    """Return the number of rows of an array, frame, sparse matrix or list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def refuse_texts(X: Any) -> None:
    """Name the missing step where raw texts are passed in place of a table."""
    is_vector = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if is_vector and isinstance(next(iter(X), None), str):
        raise ValueError(
            "X is a 1D sequence of texts, and a 2D array is expected. Put TextEncoder or "
            "TfidfVectorizer before the estimator, in a Pipeline."
        )


def take_rows(X: Any, rows: np.ndarray) -> Any:
    """Select rows by position, keeping the kind of container."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if sparse.issparse(X):
        return X.tocsr()[rows]
    return X[rows] if hasattr(X, "shape") else [X[row] for row in rows]


def all_or_nothing(method: Method) -> Method:
    """Put an estimator's attributes back if a method fails or is interrupted.

    The method must replace fitted objects rather than change them in place.
    """

    @functools.wraps(method)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return method(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


def forget_fit(estimator: Any) -> None:
    """Drop fitted attributes, so that none outlives a refit on other kinds of data."""
    for name in list(vars(estimator)):
        if name.endswith("_") and not name.endswith("__"):
            delattr(estimator, name)

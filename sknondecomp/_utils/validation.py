"""Checks of parameters and weights, and the guard around `fit`."""

import copy
import functools
import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, check_random_state

Method = TypeVar("Method", bound=Callable[..., Any])


def check_number(
    name: str,
    value: object,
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


def check_option(name: str, value: object, options: Collection[Any]) -> None:
    """Require one of a few strings, booleans or None."""
    if not isinstance(value, str | bool | np.bool_ | None) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_verbose(verbose: object) -> None:
    """Require a boolean or an integer of at least 0."""
    check_number("verbose", int(verbose) if isinstance(verbose, bool) else verbose, 0, integer=True)


def check_weights(sample_weight: Any, n_rows: int) -> np.ndarray:
    """Return one non-negative float per row; ones for None."""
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


def check_thresholds(threshold: Any, n_labels: int) -> np.ndarray:
    """Return a threshold for each label."""
    thresholds = np.asarray(threshold, dtype=np.float64)
    if thresholds.shape not in ((), (n_labels,)) or not (thresholds >= 0).all():
        raise ValueError(
            f"threshold must be one probability, or one for each of the {n_labels} "
            f"labels; got {threshold!r}."
        )
    return thresholds * np.ones(n_labels)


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


def refuse_texts(X: Any) -> None:
    """Name the missing step where raw texts are passed in place of a table."""
    is_vector = isinstance(X, list | tuple) or len(getattr(X, "shape", ())) == 1
    if is_vector and not isinstance(X, dict) and isinstance(next(iter(X), None), str):
        raise ValueError(
            "X is a 1D sequence of texts, and a 2D array is expected. Pass a frame with the texts "
            "as a column, or put TextEncoder or TfidfVectorizer first, in a Pipeline."
        )


def check_sparse(X: Any, name: str = "X") -> None:
    """Refuse sparse indices that lie outside the shape, which would crash compiled code."""
    try:
        if hasattr(X, "check_format"):
            copy.copy(X).check_format()  # The check also tidies the object that it is called on.
        elif sparse.issparse(X) and X.format == "coo":
            sparse.coo_array((X.data, X.coords), shape=X.shape)
    except ValueError as error:
        raise ValueError(
            f"{name} is a malformed sparse matrix of shape {X.shape}: {error}. Build it with a "
            "shape that holds all its indices, counted from 0."
        ) from error


def check_plain_input(X: Any) -> Any:
    """Validate numbers that go to a module as they are, without copying them."""
    X = check_array(X, accept_sparse="csr", dtype=None, allow_nd=True, ensure_all_finite=False)
    try:
        X = X if X.dtype.kind in "biuf" else X.astype(object).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"X must be numeric to reach the module as it is ({error}). Encode it in a "
            "Pipeline (TextEncoder, for text), or set preprocess=True."
        ) from error
    values = X.data if sparse.issparse(X) else X
    largest = max(float(values.max()), -float(values.min())) if values.size else 0
    if not largest <= float(np.finfo(np.float32).max):
        problem = "NaN" if np.isnan(largest) else "infinity or a value too large for float32"
        raise ValueError(
            f"X contains {problem}, and it goes to the module as it is. Impute and scale "
            "it in a Pipeline, or set preprocess=True."
        )
    return X


def as_plain_batch(rows: Any, integers: bool) -> np.ndarray:
    """Make a few rows dense, as float32 or as the integers that an Embedding takes."""
    rows = rows.toarray() if sparse.issparse(rows) else np.asarray(rows)
    if rows.dtype.names:  # Each named input keeps its own type.
        return rows
    if integers and rows.dtype.kind == "f" and (rows % 1).any():
        raise ValueError("The module was fitted on integer ids, and X has fractions.")
    return rows.astype(np.int64 if integers else np.float32, copy=False)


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


def typical_weights(weight: np.ndarray, y: Any) -> np.ndarray:
    """Return each class's median weight, or NaN; a label matrix counts as one class."""
    codes = y if y.ndim == 1 else np.zeros(len(weight), int)
    by_class = (weight[(codes == k) & (weight > 0)] for k in range(codes.max(initial=0) + 1))
    return np.array([np.median(part) if len(part) else np.nan for part in by_class])


def check_n_jobs(n_jobs: object) -> None:
    """Require what joblib takes."""
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs):
        raise ValueError(f"n_jobs must be None, -1 or a number of jobs; got {n_jobs!r}.")


def check_indicator(Y: Any, name: str = "y") -> sparse.csr_array:
    """Return a multi-label target as a canonical CSR array of ones."""
    check_sparse(Y, name)
    try:
        Y = Y if sparse.issparse(Y) else np.asarray(Y)
        matrix = sparse.csr_array(Y.astype(float) if Y.dtype == object else Y, copy=True)
    except (TypeError, ValueError):
        matrix = None
    if matrix is not None and matrix.ndim == 2:
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if (matrix.data == 1).all():
            return matrix.astype(np.int8)
    raise ValueError(
        f"{name} must be a (rows, labels) matrix of 0 and 1, dense or sparse, with no "
        "NaN. MultiLabelBinarizer(sparse_output=True) makes one from lists of labels."
    )


def find_label(classes: np.ndarray, label: Any, name: str = "pos_label") -> int:
    """Return the position of the label that a parameter names."""
    if label not in classes.tolist():
        is_recoded = classes.tolist() == [*range(len(classes))]
        if str(label) in map(str, classes.tolist()):
            raise ValueError(
                f"{name}={label!r} is not one of the labels {classes.tolist()}, since it has "
                "another type. Write it as it is in y."
            )
        hint = " Ensembles such as VotingClassifier encode the sorted labels as 0, 1 and so on."
        raise ValueError(
            f"{name}={label!r} is not one of the labels {classes.tolist()}.{hint * is_recoded}"
        )
    return classes.tolist().index(label)


def check_dual_params(reward: object, decay: object) -> None:
    """Check what DUPLE and DENIM keep their running rates by."""
    check_option("reward", reward, ("sigmoid", "count"))
    check_number("decay", decay, 0.01, 1, also=["auto"])

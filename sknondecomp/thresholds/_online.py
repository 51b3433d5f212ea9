"""Online F-measure optimisation (OFO; Busa-Fekete et al. 2015)."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from sknondecomp._storage import VersionedState, stored_as
from sknondecomp._utils.validation import check_number
from sknondecomp.thresholds._input import check_binary, require_probabilities

# Below this many scores, Python is done before Numba has loaded.
WORTH_COMPILING = 30_000
FIXED_PASSES = 30


def _loop(
    columns: np.ndarray,
    truth: np.ndarray,
    scores: np.ndarray,
    weight: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    floors: np.ndarray,
    beta_squared: float,
) -> None:
    for i in range(len(scores)):
        j = columns[i]
        predicted = scores[i] >= max(a[j] / b[j], floors[j])
        a[j] += weight[i] * (truth[i] & predicted)
        b[j] += weight[i] * (beta_squared * truth[i] + predicted)


@functools.cache
def _compiled_loop() -> Callable[..., None] | None:
    try:
        from sknondecomp._utils.numba import compiled
    except (ImportError, OSError):  # Numba is absent, or does not suit this NumPy or system.
        return None
    return compiled(_loop)


def run_ofo(
    events: tuple[np.ndarray, ...], a: np.ndarray, b: np.ndarray, floors: np.ndarray, beta: float
) -> None:
    """Update counts in place from (column, truth, score, weight) arrays, in order.

    Column j has the threshold max(a[j] / b[j], floors[j]).
    """
    if len(events[0]) >= WORTH_COMPILING and (compiled := _compiled_loop()):
        compiled(*events, a, b, floors, float(beta**2))
        return
    # Python is several times as fast on lists as on arrays.
    lists = [array.tolist() for array in (*events, a, b, floors)]
    _loop(*lists, beta_squared=beta**2)  # type: ignore[misc]
    a[:], b[:] = lists[4], lists[5]


@stored_as("sknondecomp.thresholds")
class OFO(VersionedState):
    """A threshold for F-beta, tuned on a stream in constant memory.

    It keeps two counts, a and b, and predicts each row with the threshold a / b. It then adds 1 to
    a for a true positive, and adds beta^2 y + prediction to b. On calibrated probabilities the
    threshold converges to the optimal one, which is the best achievable F divided by 1 + beta^2.

    Parameters
    ----------
    beta : float, default=1.0
        The beta of the F-measure.
    a, b : float, default=1.0 and 4.0
        The starting counts. Their ratio is the first threshold.

    Examples
    --------
    >>> OFO(a=1, b=4).update([1, 0, 1], [0.9, 0.5, 0.1]).threshold
    0.25
    """

    def __init__(self, *, beta: float = 1.0, a: float = 1.0, b: float = 4.0) -> None:
        check_number("beta", beta, 0, strict=True)
        check_number("a", a, 0, strict=True)
        check_number("b", b, a)
        self.beta, self.a, self.b = beta, a, b

    @property
    def threshold(self) -> float:
        """Predict the positive class where the probability reaches this."""
        return self.a / self.b

    def update(
        self, y: Any, scores: Any, *, pos_label: Any = None, sample_weight: Any = None
    ) -> Self:
        """Go through more rows, in order.

        Parameters
        ----------
        y : array-like of shape (n_samples,)
            True labels. Booleans are the fastest.
        scores : array-like of shape (n_samples,)
            The positive class's probabilities.
        pos_label : label, default=None
            Needed unless the labels are {0, 1}, {-1, 1} or booleans.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        self
        """
        data = check_binary(y, scores, sample_weight, pos_label)
        require_probabilities(data[1], "OFO")
        a, b = np.array([self.a], float), np.array([self.b], float)
        run_ofo((np.zeros(len(data[1]), np.int32), *data), a, b, np.zeros(1), self.beta)
        self.a, self.b = float(a[0]), float(b[0])
        return self


def ofo_threshold(
    y: Any,
    scores: Any,
    *,
    beta: float = 1.0,
    pos_label: Any = None,
    sample_weight: Any = None,
    random_state: Any = 0,
) -> float:
    """Run OFO to convergence on a fixed set of scores.

    It starts from the fixed point of OFO's update over all rows at once. It then makes up to 200
    shuffled passes, and gives the later passes more weight.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        True labels, of rows that the scoring model did not train on.
    scores : array-like of shape (n_samples,)
        The positive class's probabilities, calibrated.
    beta : float, default=1.0
        The beta of the F-measure.
    pos_label : label, default=None
        Needed unless the labels are {0, 1}, {-1, 1} or booleans.
    sample_weight : array-like of shape (n_samples,), default=None
        Row weights.
    random_state : int or RandomState, default=0
        Seeds the order of the rows.

    Returns
    -------
    float
        Predict the positive class where `scores >= threshold`.
    """
    positive, scores, weight = check_binary(y, scores, sample_weight, pos_label)
    check_number("beta", beta, 0, strict=True)
    rng = check_random_state(random_state)
    weight = weight / weight.mean()
    # OFO never forgets the false positives of a low start, which swamp a rare class. So it
    # starts where whole passes at a fixed threshold settle, from predicting every row.
    hits, start = weight * positive, 0.0
    for _ in range(FIXED_PASSES):
        size = beta**2 * hits.sum() + weight @ (predicted := scores >= start)
        start, before = max(hits @ predicted / size, start, 0.5 / len(scores)), start
        if start == before:
            break
    tuner = OFO(beta=beta, a=min(start, 1) * max(size, 1), b=max(size, 1))
    for done in range(np.clip(150_000 // len(scores), 2, 200)):
        rows = rng.permutation(len(scores))
        tuner.update(positive[rows], scores[rows], sample_weight=weight[rows])
        kept = (done + 1) / (done + 3)
        tuner.a, tuner.b = tuner.a * kept, tuner.b * kept
    return tuner.threshold

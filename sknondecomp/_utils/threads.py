"""Using the cores that the user allows, and no more."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import joblib
from threadpoolctl import ThreadpoolController

MAX_THREADS = 4  # They take turns at the interpreter's lock between NumPy's short calls.

# The limit is the whole process's, so the first caller sets it and the last one lifts it.
_LOCK, _LIMIT = threading.Lock(), ExitStack()
_n_callers = 0

_pools = cache(ThreadpoolController)  # Finding the libraries takes milliseconds.


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Idle the BLAS threads of NumPy and SciPy, which would spin on the cores that others need.

    A BLAS that runs on OpenMP is left alone, since torch shares its threads.
    """
    global _n_callers
    with _LOCK:
        if not _n_callers:
            _LIMIT.enter_context(_pools().select(threading_layer="pthreads").limit(limits=1))
        _n_callers += 1
    try:
        yield
    finally:
        with _LOCK:
            _n_callers -= 1
            if not _n_callers:
                _LIMIT.close()


def allowed_threads() -> int:
    """Return the lowest limit that OMP_NUM_THREADS, threadpoolctl or a joblib worker has set."""
    limits = (pool["num_threads"] or MAX_THREADS for pool in _pools().info())
    return min(MAX_THREADS, joblib.cpu_count(), *limits)


def run_on_threads(task: Callable[[Any], None], items: Sequence[Any]) -> None:
    """Call a task that spends its time in NumPy on each item."""
    if len(items) < 2 or (n_threads := allowed_threads()) == 1:
        for item in items:
            task(item)
        return
    with one_blas_thread(), ThreadPoolExecutor(n_threads) as pool:
        list(pool.map(task, items))

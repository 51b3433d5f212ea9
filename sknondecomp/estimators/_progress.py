"""Telling a progress bar and scikit-learn's callbacks about epochs.

The callback API is new and still changing, so all use of it is here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # before scikit-learn 1.9

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Stands in where scikit-learn has no callbacks."""

    def with_callbacks(method: Any) -> Any:
        """Leave the method as it is."""
        return method


__all__ = ["CallbackSupportMixin", "Progress", "with_callbacks"]


class Progress:
    """One fit, as a task whose subtasks are the epochs."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, sample_weight: Any, *, fit: bool = True
    ) -> None:
        metadata = {} if sample_weight is None else {"sample_weight": sample_weight}
        self._arguments = {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
        self._verbose = estimator.verbose and fit
        self._task = self._epoch = None
        self.stopped = False  # by a callback
        if fit and hasattr(estimator, "_init_callback_context"):
            self._task = estimator._init_callback_context(max_subtasks=None)
            self._task.call_on_fit_task_begin(**self._arguments)

    @contextmanager
    def stage(self, name: str, epochs: int, measure: str) -> Iterator[None]:
        """Show a bar while a stage runs."""
        self._name, self._measure = name, measure
        self._bar = tqdm(desc=name, total=epochs, unit="epoch") if self._verbose else None
        try:
            yield
            if self._bar is not None:
                self._bar.total = self._bar.n  # an early stop is a finished stage
        finally:
            if self._bar is not None:
                self._bar.close()

    def begin_epoch(self) -> None:
        """Announce an epoch."""
        if self._task is not None:
            self._epoch = self._task.subcontext(task_name=f"{self._name} epoch")
            self._epoch.call_on_fit_task_begin(**self._arguments)

    def end_epoch(self, record: dict[str, Any], snapshot: Callable[[], dict[str, Any]]) -> bool:
        """Report an epoch; tell whether a callback wants training to stop."""
        if self._bar is not None:
            rows = "held-out" if "valid_measure" in record else "training"
            value = record.get("valid_measure", record["train_measure"])
            self._bar.set_postfix_str(f"{rows} {self._measure} {value:.3f}", refresh=False)
            self._bar.update()
        if self._epoch is not None:
            self.stopped = self._epoch.call_on_fit_task_end(
                **self._arguments, reconstruction_attributes=snapshot
            )
        return self.stopped

    def end(self) -> None:
        """Announce the fitted model."""
        if self._task is not None:
            self._task.call_on_fit_task_end(**self._arguments, reconstruction_attributes={})

"""Telling a progress bar and scikit-learn's callbacks about stages and epochs.

The callback API is new and still changing, so all use of it is here.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._predictors import Predictor
from sknondecomp._predictors.network import Record

try:
    from sklearn.callback import CallbackSupportMixin, with_callbacks
except ImportError:  # scikit-learn has callbacks from 1.9 on.

    class CallbackSupportMixin:  # type: ignore[no-redef]
        """Stands in where scikit-learn has no callbacks."""

    def with_callbacks(method: Any) -> Any:
        """Leave the method as it is."""
        return method


__all__ = ["CallbackSupportMixin", "Listener", "with_callbacks"]


class Listener:
    """Shows a bar and, once it reports to an estimator, makes each epoch a subtask of its fit."""

    def __init__(self, verbose: int = 0) -> None:
        self._verbose = verbose
        self._task: Any = None

    def report_to(
        self, estimator: Any, data: FitData, decide: Callable[[Predictor, OutOfFoldScores], Any]
    ) -> None:
        """Announce a fit. `decide` makes the fitted state that a callback may ask for."""
        # This method is documented, despite its name.
        if hasattr(estimator, "_init_callback_context"):
            metadata = {"sample_weight": data.weight} if data.is_weighted else {}
            y, self._decide = data.target.decode(data.y), decide
            self._arguments = {"estimator": estimator, "X": data.X, "y": y, "metadata": metadata}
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
                self._bar.total = self._bar.n  # A stage that stops early is finished.
        finally:
            if self._bar is not None:
                self._bar.close()

    def begin_epoch(self) -> None:
        """Announce an epoch."""
        if self._task is not None:
            self._epoch = self._task.subcontext(task_name=f"{self._name} epoch")
            self._epoch.call_on_fit_task_begin(**self._arguments)

    def end_epoch(
        self, record: Record, snapshot: Callable[[], tuple[Predictor, OutOfFoldScores]]
    ) -> bool:
        """Report an epoch; tell whether a callback wants training to stop."""
        if self._bar is not None:
            rows = "held-out" if "valid_measure" in record else "training"
            value = record.get("valid_measure", record["train_measure"])
            self._bar.set_postfix_str(f"{rows} {self._measure} {value:.3f}", refresh=False)
            self._bar.update()
        return self._task is not None and self._epoch.call_on_fit_task_end(
            **self._arguments,
            reconstruction_attributes=lambda: {"_fitted": self._decide(*snapshot())},
        )

    def end(self, fitted: Any) -> None:
        """Announce the fitted state."""
        if self._task is not None:
            self._task.call_on_fit_task_end(
                **self._arguments, reconstruction_attributes={"_fitted": fitted}
            )

"""A picture of training."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from sknondecomp._data.labels import ordered
from sknondecomp._utils.wrappers import unwrap
from sknondecomp.plotting._base import LEGEND_CLASSES, Display


class HistoryDisplay(Display):
    """The measure by training step, with DAME's level or the duals on a second axis.

    The measure is that of the raw logits. Pre-training does not optimise it, so the pre-training
    part of the curve is often far below what a tuned threshold would reach.

    Parameters
    ----------
    history : list of dict
        An estimator's `history_`.
    measure_name : str
        The label of the y axis.
    classes : sequence
        The class of each dual.
    stage_kept : bool, default=True
        The estimator's `measure_stage_kept_`.

    Attributes
    ----------
    state_ax_ : matplotlib Axes or None
        The second axis.
    """

    def __init__(
        self,
        *,
        history: list[dict[str, Any]],
        measure_name: str,
        classes: Sequence[Any],
        stage_kept: bool = True,
    ) -> None:
        self.stage_kept = stage_kept
        self.history, self.measure_name, self.classes = history, measure_name, classes

    @classmethod
    def from_estimator(cls, estimator: Any, *, name: str | None = None, ax: Any = None) -> Self:
        """Draw a fitted network's history.

        Parameters
        ----------
        estimator : fitted estimator, Pipeline or search
            One of this library's networks, or a PluginFClassifier over one.
        name : str, default=None
            Names this model in the legend, so that several can share the axes.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        HistoryDisplay
        """
        check_is_fitted(estimator)
        model = unwrap(estimator)[0]
        model = unwrap(getattr(model, "estimator_", model))[0]
        if not hasattr(model, "history_"):
            raise ValueError(f"{type(model).__name__} has no history_; pass a network estimator.")
        classes = ordered(model.classes_, model.pos_label_).tolist()
        display = cls(
            history=model.history_,
            measure_name=model.__sknondecomp_fitted__().rule.config.objective().name,
            classes=classes,
            stage_kept=model.measure_stage_kept_,
        )
        return display.plot(ax, name=name)

    def _series(self, key: str) -> tuple[list[int], list[Any]]:
        records = [record for record in self.history if key in record]
        return [record["steps"] for record in records], [record[key] for record in records]

    def _draw(self, ax: Any) -> None:
        lines = ax.get_legend_handles_labels()[0]  # Other models may have drawn on these axes.
        for key, label in (("train_measure", "training rows"), ("valid_measure", "held-out rows")):
            if key in self.history[0]:
                lines += ax.plot(*self._series(key), marker=".", label=self._named(label))
        start = 0
        for stage, records in groupby(self.history, lambda record: record["stage"]):
            end = [*records][-1]["steps"]
            if stage == "measure" and start:
                label = "measure stage" if self.stage_kept else "measure stage, not kept"
                lines.append(ax.axvspan(start, end, color="0.92", label=label))
            start = end
        ax.set(xlabel="steps", ylabel=self.measure_name)
        self.state_ax_ = None
        for key in ("level", "duals"):
            steps, values = self._series(key)
            if steps:
                self.state_ax_ = ax.twinx()
                self.state_ax_.set_ylabel(key)
                labels = key if key == "level" else [f"dual of {name}" for name in self.classes]
                drawn = self.state_ax_.plot(steps, values, "x--", label=labels)
                for number, line in enumerate(drawn):
                    line.set_color(f"C{2 + number % 8}")
                lines += drawn if len(drawn) <= LEGEND_CLASSES else []
        ax.legend(handles=lines, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)

"""A picture of an explanation."""

from numbers import Real
from typing import Any, Self

import numpy as np

from sknondecomp._utils.validation import check_number
from sknondecomp.inspection import Explanation, explain
from sknondecomp.inspection._explanation import predicted_outputs
from sknondecomp.plotting._base import Display

MAX_LETTERS_IN_CELL = 30


class ExplanationDisplay(Display):
    """One row's contributions, or each column's mean absolute contribution over all rows.

    Parameters
    ----------
    explanation : Explanation
        What `sknondecomp.inspection.explain` returns. With more than two classes, a row is shown
        for its predicted class; `explanation.of_class(label)` picks another.
    row : int, default=None
        The position of the row to show; None shows the overall importance.
    max_columns : int, default=10
        The number of bars. One more bar shows the sum of the remaining columns.
    """

    def __init__(
        self, explanation: Explanation, *, row: int | None = None, max_columns: int = 10
    ) -> None:
        check_number("row", row, 0, len(explanation.values) - 1, integer=True, also=[None])
        check_number("max_columns", max_columns, 1, integer=True)
        self.explanation, self.row, self.max_columns = explanation, row, max_columns

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        row: int | None = None,
        background: Any = None,
        name: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Explain rows, and draw the result.

        Parameters
        ----------
        estimator, X, background
            As in `sknondecomp.inspection.explain`.
        row : int, default=None
            The position of the row to show; None shows the overall importance.
        name : str, default=None
            The title of the picture.
        ax : matplotlib Axes, default=None
            Where to draw.

        Returns
        -------
        ExplanationDisplay
        """
        return cls(explain(estimator, X, background=background), row=row).plot(ax, name=name)

    def _draw(self, ax: Any) -> None:
        found, row, names = self.explanation, self.row, [*map(str, self.explanation.feature_names)]
        if row is None:
            values = np.abs(found.values).reshape(*found.data.shape, -1).mean((0, 2))
            ax.set(xlabel="mean absolute contribution to the log-odds")
        else:
            output = predicted_outputs(found)[row] if found.values.ndim == 3 else 0
            found = found.of_class(label := found.output_names[output])
            values = found.values[row]
            cells = (
                f"{c:.4g}" if isinstance(c, Real) else str(c) for c in found.data[row].tolist()
            )
            names = [
                f"{name} = {cell[:MAX_LETTERS_IN_CELL]}"
                for name, cell in zip(names, cells, strict=True)
            ]
            ax.set(xlabel=f"contribution to the log-odds of class {label}")
        shown, rest = np.split(np.argsort(-np.abs(values), stable=True), [self.max_columns])
        names = [names[j] for j in shown] + [f"{len(rest)} other columns"] * bool(len(rest))
        bars = np.r_[values[shown], values[rest].sum()][: len(names)]
        ax.barh(range(len(bars)), bars, color=np.where(bars > 0, "C3", "C0"), tick_label=names)
        ax.invert_yaxis()

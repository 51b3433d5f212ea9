"""The result of `compare`, as a table, in words and as a picture."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import stats

from sknondecomp._data.splits import Split
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.model_selection._fitting import FoldResult, perfect_score
from sknondecomp.model_selection._page import Decisions, page
from sknondecomp.model_selection._task import Task
from sknondecomp.plotting._base import Display

CONFIDENCE = 0.95


class Outcome(NamedTuple):
    """A model's result in each fold, or why it has none."""

    folds: list[FoldResult]
    error: str = ""

    def figures(self, n_folds: int) -> dict[str, np.ndarray]:
        """Return each figure by fold, with NaN where it is undefined."""
        if not self.folds:
            return dict.fromkeys(("score", "seconds"), np.full(n_folds, np.nan))
        scores, seconds, confusions, _ = zip(*self.folds, strict=True)
        figures = {"score": np.array(scores), "seconds": np.array(seconds)}
        if confusions[0] is None or len(confusions[0]) != 2:
            return figures
        counts = np.array(confusions)
        with np.errstate(invalid="ignore"):
            precision, recall = counts[:, 1, 1] / [counts[:, :, 1].sum(1), counts[:, 1].sum(1)]
        return figures | {"precision": precision, "recall": recall}


def _limits(task: Task, scores: np.ndarray) -> tuple[float, float]:
    """Return the least and the greatest score that the measure can have, where they are known."""
    if isinstance(task.measure, OperatingPoint):  # It is minus the shortfall if the bound fails.
        return (-task.measure._bounded[2] if (scores < 0).any() else 0), 1
    counts = np.bincount(task.data.y)
    wrong, right = perfect_score(task, counts, 1), perfect_score(task, counts)
    if right == 0 > wrong and not (scores > 0).any():  # It is minus a cost or an error.
        return -np.inf, 0
    if right != 1 or (scores > 1).any():
        return -np.inf, np.inf
    return (0 if wrong == 0 and not (scores < 0).any() else -np.inf), 1


def corrected_interval(values: np.ndarray, overlap: float) -> np.ndarray:
    """Return each row's mean over folds, and the two ends of its interval.

    Folds share training rows, so their mean varies more than their spread suggests. `overlap` is
    the ratio of test rows to training rows, which corrects for that (Nadeau and Bengio 2003).
    """
    mean, n_folds = values.mean(1), values.shape[1]
    if n_folds < 2:
        return np.array([mean, mean + np.nan, mean + np.nan])
    error = np.sqrt((1 / n_folds + overlap) * values.var(1, ddof=1))
    return mean + np.outer([0, -1, 1], stats.t.ppf(0.5 + CONFIDENCE / 2, n_folds - 1) * error)


@dataclass(eq=False, repr=False)
class Comparison(Display):
    """Several models' scores on the same folds. `compare` describes the attributes."""

    table: dict[str, np.ndarray]
    measure_name: str
    n_folds: int  # This counts only the folds that were scored.
    fold_scores: dict[str, np.ndarray]
    notes: list[str]
    _decisions: Decisions | None
    _refitted: Any = None

    @classmethod
    def of(
        cls,
        outcomes: dict[str, Outcome],
        task: Task,
        splits: list[Split],
        is_run: np.ndarray,
        notes: list[str],
    ) -> Self:
        """Rank the models; those that failed come last. `splits` are the folds that were run."""
        figures = [each.figures(len(splits)) for each in outcomes.values()]

        def column(name: str) -> np.ndarray:
            return np.array([each.get(name, each["score"]) for each in figures])

        by_fold = np.full((len(outcomes), len(is_run)), np.nan)
        by_fold[:, is_run] = column("score")
        is_scored = np.isfinite(by_fold).any(0)
        scores = by_fold[:, is_scored] if is_scored.any() else by_fold
        order = np.argsort(-scores.mean(1), stable=True)
        overlap = float(np.mean([len(test) / len(train) for train, test in splits]))
        own = corrected_interval(scores, overlap).clip(*_limits(task, scores))
        table = {"name": np.array([*outcomes], object)}
        table |= zip(("score", "low", "high"), own, strict=True)
        names = "difference", "difference_low", "difference_high"
        table |= zip(names, corrected_interval(scores - scores[order[0]], overlap), strict=True)
        for name in ("precision", "recall", "seconds"):
            if any(name in each for each in figures):
                table[name] = np.ma.masked_invalid(column(name)).mean(1).filled(np.nan)
        table["error"] = np.array([each.error for each in outcomes.values()], object)
        table = {name: values[order] for name, values in table.items()}
        fold_scores = dict(zip(table["name"], by_fold[order], strict=True))
        decisions = Decisions.of(outcomes[table["name"][0]].folds, task, splits)
        return cls(table, task.measure.name, scores.shape[1], fold_scores, notes, decisions)

    @property
    def best_estimator(self) -> Any:
        """The best model, fitted on all rows."""
        if self._refitted is None:
            raise AttributeError("There is no best_estimator. Call compare with refit=True.")
        return self._refitted

    def to_html(self) -> str:
        """Return one page with the table, the plots and the notes, which needs no other file.

        Returns
        -------
        str
        """
        text = self._rows(), self._sentences(), self.notes
        return page(self.table, self.measure_name, *text, self._decisions)

    def _rows(self) -> list[list[str]]:
        table, rates = self.table, [name for name in ("precision", "recall") if name in self.table]

        largest = np.abs(np.nan_to_num(table["score"])).max() or 1
        form = f".{max(3, 2 - int(np.log10(largest)))}f"  # Small costs need more digits.

        def estimate(i: int, form: str, *names: str) -> str:
            value, low, high = (format(table[name][i], form) for name in names)
            return value if self.n_folds < 2 else f"{value} ({low} to {high})"

        rows = [["model", self.measure_name, "against the best", *rates, "seconds"]]
        for i in np.flatnonzero(table["error"] == "").tolist():
            gap = estimate(i, f"+{form}", "difference", "difference_low", "difference_high")
            cells = [table["name"][i], estimate(i, form, "score", "low", "high"), gap if i else ""]
            cells += [f"{table[name][i]:.3f}".replace("nan", "-") for name in rates]
            rows.append([*cells, f"{table['seconds'][i]:.1f}"])
        return rows

    def _sentences(self) -> list[str]:
        names, errors = self.table["name"], self.table["error"]
        said = [
            f"{name} failed. {error}" for name, error in zip(names, errors, strict=True) if error
        ]
        if errors[0]:
            return said
        if self.n_folds < 2:
            return ["One split gives no intervals, so the models cannot be told apart.", *said]
        close = names[1:][self.table["difference_high"][1:] >= 0]
        if len(close):
            said.insert(0, f"The best, {names[0]}, cannot be told from {' or '.join(close)}.")
        elif said and len(beaten := names[1:][errors[1:] == ""]):
            said.insert(0, f"Of those that ran, {names[0]} beats {' and '.join(beaten)}.")
        elif not said and len(names) > 1:
            said.insert(0, f"The best, {names[0]}, is clearly ahead of the others.")
        return [f"The intervals are at {CONFIDENCE:.0%}, from {self.n_folds} folds.", *said]

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *self._sentences(), *(f"Note: {n}" for n in self.notes)])

    def _repr_html_(self) -> str:
        return self.to_html()

    def _size(self) -> tuple[float, float]:
        return 6.4, 1.2 + 0.45 * len(self.table["name"])

    def _draw(self, ax: Any) -> None:
        table, places = self.table, np.arange(len(self.table["name"]))
        reach = abs(np.array([table["low"], table["high"]]) - table["score"])
        ax.errorbar(table["score"], places, xerr=reach, fmt="o", capsize=3)
        pairs = zip(table["name"], table["error"], strict=True)
        ax.set_yticks(places, [f"{name} (failed)" if error else name for name, error in pairs])
        ax.set(xlabel=f"{self.measure_name}, with its {CONFIDENCE:.0%} interval")
        ax.set_ylim(len(places) - 0.5, -0.5)

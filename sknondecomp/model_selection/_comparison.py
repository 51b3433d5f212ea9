"""The result of `compare`, as a table, in words and as a picture."""

from dataclasses import dataclass, field
from html import escape
from typing import Any, Self

import numpy as np
from scipy import stats

from sknondecomp.plotting._base import Display

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Outcome:
    """A model's figures in each fold, or why it has none."""

    folds: dict[str, np.ndarray] = field(default_factory=dict)
    error: str = ""

    @classmethod
    def of(cls, scores: dict[str, np.ndarray]) -> Self:
        """Read what `cross_validate` returned."""
        folds = {k.removeprefix("test_"): v for k, v in scores.items() if k.startswith("test_")}
        if not np.isfinite(folds["score"]).all():
            return cls(error="Its score in some fold is not a finite number.")
        return cls(folds | {"seconds": scores["fit_time"] + scores["score_time"]})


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
    """Several models' scores on the same folds. `compare` describes the columns of `table`."""

    table: dict[str, np.ndarray]
    measure_name: str
    n_folds: int

    @classmethod
    def of(
        cls,
        outcomes: dict[str, Outcome],
        measure: str,
        n_folds: int,
        overlap: float,
        limits: tuple[float, float],
    ) -> Self:
        """Rank the models; those that failed come last."""

        def column(name: str) -> np.ndarray:
            missing = np.full(n_folds, np.nan)
            return np.array([each.folds.get(name, missing) for each in outcomes.values()])

        order = np.argsort(-(scores := column("score")).mean(1), stable=True)
        own = corrected_interval(scores, overlap)
        if not ((scores < limits[0]) | (scores > limits[1])).any():
            own = own.clip(*limits)
        table = {"name": np.array([*outcomes], object)}
        table |= zip(("score", "low", "high"), own, strict=True)
        names = "difference", "difference_low", "difference_high"
        table |= zip(names, corrected_interval(scores - scores[order[0]], overlap), strict=True)
        if any("recall" in each.folds for each in outcomes.values()):
            table |= {name: column(name).mean(1) for name in ("precision", "recall")}
        table["seconds"] = column("seconds").mean(1)
        table["error"] = np.array([each.error for each in outcomes.values()], object)
        return cls({name: values[order] for name, values in table.items()}, measure, n_folds)

    def _rows(self) -> list[list[str]]:
        table, rates = self.table, [name for name in ("precision", "recall") if name in self.table]

        def estimate(i: int, form: str, *names: str) -> str:
            value, low, high = (format(table[name][i], form) for name in names)
            return value if self.n_folds < 2 else f"{value} ({low} to {high})"

        rows = [["model", self.measure_name, "against the best", *rates, "seconds"]]
        for i in np.flatnonzero(table["error"] == "").tolist():
            gap = estimate(i, "+.3f", "difference", "difference_low", "difference_high")
            cells = [table["name"][i], estimate(i, ".3f", "score", "low", "high"), gap if i else ""]
            cells += [f"{table[name][i]:.3f}" for name in rates]
            rows.append([*cells, f"{table['seconds'][i]:.1f}"])
        return rows

    def _sentences(self) -> list[str]:
        names, errors = self.table["name"], self.table["error"]
        said = [
            f"{name} failed. {error}" for name, error in zip(names, errors, strict=True) if error
        ]
        if self.n_folds < 2:
            return ["One split gives no intervals, so the models cannot be told apart.", *said]
        close = names[1:][self.table["difference_high"][1:] >= 0]
        if len(close):
            said.insert(0, f"The best, {names[0]}, cannot be told from {' or '.join(close)}.")
        elif len(names) - len(said) > 1:
            said.insert(0, f"The best, {names[0]}, is clearly ahead of the others.")
        return [f"The intervals are at {CONFIDENCE:.0%}, from {self.n_folds} folds.", *said]

    def __repr__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *self._sentences()])

    def _repr_html_(self) -> str:
        rows = (
            "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
            for row, tag in ((row, "td" if i else "th") for i, row in enumerate(self._rows()))
        )
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        return f"<table>{table}</table><p>{'<br>'.join(map(escape, self._sentences()))}</p>"

    def _size(self) -> tuple[float, float]:
        return 6.4, 1.2 + 0.45 * len(self.table["name"])

    def _draw(self, ax: Any) -> None:
        table, places = self.table, np.arange(len(self.table["name"]))
        ax.errorbar(table["score"], places, xerr=table["high"] - table["score"], fmt="o", capsize=3)
        pairs = zip(table["name"], table["error"], strict=True)
        ax.set_yticks(places, [f"{name} (failed)" if error else name for name, error in pairs])
        ax.set(xlabel=f"{self.measure_name}, with its {CONFIDENCE:.0%} interval")
        ax.set_ylim(len(places) - 0.5, -0.5)

"""A comparison as one HTML page. It draws its own SVG, since matplotlib is optional."""

from html import escape
from typing import NamedTuple, Self

import numpy as np
from sklearn.metrics import precision_recall_curve

from sknondecomp._data.splits import Split
from sknondecomp.model_selection._fitting import FoldResult
from sknondecomp.model_selection._task import Task

CURVE_POINTS = 300
# The rules name their class, so that they leave the rest of a notebook alone.
STYLE = """
.comparison { font: 15px/1.5 system-ui, sans-serif; max-width: 52em; margin: 1em }
.comparison table { border-collapse: collapse; font-variant-numeric: tabular-nums }
.comparison :is(th, td) { text-align: left; padding: .2em .7em; border-bottom: 1px solid #8885 }
.comparison svg { display: block; max-width: 100%; margin: 1em 0; overflow: visible }
.comparison text { fill: currentColor; font-size: 13px }
.comparison .note { border-left: 4px solid #e69f00; padding-left: .7em }
.comparison .grid { stroke: #8884 }
.comparison .line { stroke: #0072b2; stroke-width: 2; fill: none }
.comparison circle { fill: #d55e00 }
"""


class Decisions(NamedTuple):
    """What the best model did with the test rows of all folds, where there are two classes."""

    positive: str
    confusion: np.ndarray
    curve: np.ndarray | None  # The first row has recalls, and the second precisions.

    @classmethod
    def of(cls, folds: list[FoldResult], task: Task, splits: list[Split]) -> Self | None:
        """Pool the folds, including those in which the measure is undefined."""
        if not folds or folds[0].confusion is None or task.data.target.positive is None:
            return None
        *_, confusions, rankings = zip(*folds, strict=True)
        y, curve = np.concatenate([task.data.y[test] for _, test in splits]), None
        if rankings[0] is not None and np.isfinite(ranking := np.concatenate(rankings)).all():
            precision, recall, _ = precision_recall_curve(y, ranking)
            kept = np.unique(np.rint(recall[:-1] * CURVE_POINTS)[::-1], return_index=True)[1]
            curve = np.array([recall, precision])[:, -2::-1][:, kept]
        return cls(str(task.data.target.positive), np.sum(confusions, 0), curve)

    def in_words(self, name: str) -> str:
        """Say what the model does with 1,000 rows."""
        per_1000 = 1000 * self.confusion / self.confusion.sum()
        digits = int(max(0, np.ceil(1 - np.log10(per_1000[1].sum() or 10))))
        (_, alarms), (missed, found) = per_1000.round(digits)
        n = f"{{:,.{digits}f}}".format
        return (
            f"Of each 1,000 rows, {n(found + missed)} have the label \u201c{self.positive}\u201d. "
            f"The best model, {name}, flags {n(found + alarms)} rows: {n(found)} rightly, and "
            f"{n(alarms)} as false alarms. It misses {n(missed)}. These counts come from rows that "
            "it had not been trained on."
        )


def page(
    table: dict[str, np.ndarray],
    measure: str,
    rows: list[list[str]],
    sentences: list[str],
    notes: list[str],
    decisions: Decisions | None,
) -> str:
    """Return the document, in ASCII, so that it can be saved in any encoding."""
    title = f"Models compared by {measure}"
    cells = ("".join(_tag("td" if i else "th", cell) for cell in row) for i, row in enumerate(rows))
    body = [
        _tag("h2", title),
        f"<table>{''.join(f'<tr>{row}</tr>' for row in cells)}</table>",
        *(_tag("p", sentence) for sentence in sentences),
        *(_tag("p", note, 'class="note"') for note in notes),
        _intervals(table, measure) if len(rows) > 1 else "",
    ]
    if decisions:
        body += [_tag("h3", "What the best model would do")]
        body += [_tag("p", decisions.in_words(table["name"][0])), _trade_off(decisions)]
    document = (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta name="viewport" content="width=device-width">{_tag("title", title)}'
        f'<style>{STYLE}</style></head><body><div class="comparison">{"".join(body)}</div>'
        "</body></html>\n"
    )
    return document.encode("ascii", "xmlcharrefreplace").decode()


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes and ' '}{attributes}>{escape(text)}</{name}>"


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return _tag("text", text, f'x="{x:.0f}" y="{y + 4:.0f}" text-anchor="{anchor}"')


def _line(xs: object, ys: object, kind: str = "line") -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in np.broadcast(np.array(xs), np.array(ys)))
    return f'<polyline class="{kind}" points="{points}"/>'


def _dot(x: float, y: float) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="5"/>'


def _svg(width: int, height: int, parts: list[str]) -> str:
    return f'<svg width="{width}" viewBox="0 0 {width} {height}" role="img">{"".join(parts)}</svg>'


def _intervals(table: dict[str, np.ndarray], measure: str) -> str:
    names = table["name"][table["error"] == ""]
    values = np.array([table[name][: len(names)] for name in ("score", "low", "high")])
    low, high = np.nanmin(values), np.nanmax(values)
    step = 10 ** np.floor(np.log10((high - low) or 0.1))
    step /= 5 if high - low < 2 * step else 1
    ticks = step * np.arange(np.floor(low / step), np.floor(high / step - 1e-9) + 2)
    left, bottom = 20 + 8 * max(map(len, names)), 30 * len(names)
    places = np.linspace(left, left + 440, len(ticks))
    parts = [_text(left + 220, bottom + 36, f"{measure}, with its interval")]
    for tick, x in zip(ticks, places, strict=True):
        parts += [_line(x, [0, bottom], "grid"), _text(x, bottom + 14, f"{tick + 0:.6g}")]
    for k, (score, *ends) in enumerate(np.interp(values, ticks, places).T):
        parts += [_text(left - 12, y := 15 + 30 * k, names[k], "end")]
        parts += [_line(ends, y) if np.isfinite(ends).all() else "", _dot(score, y)]
    return _svg(left + 460, bottom + 48, parts)


def _trade_off(decisions: Decisions) -> str:
    (_, alarms), (missed, found) = decisions.confusion
    if decisions.curve is None:
        return ""
    parts = [
        _text(40, 8, "Precision: the fraction of the flagged rows that are right", "start"),
        _text(260, 308, "Recall: the fraction of the positive rows that are flagged"),
    ]
    for tick in np.linspace(0, 1, 6):
        x, y = 40 + 440 * tick, 270 - 240 * tick
        parts += [_line(x, [30, 270], "grid"), _text(x, 286, f"{tick:.1f}")]
        parts += [_line([40, 480], y, "grid"), _text(32, y, f"{tick:.1f}", "end")]
    parts.append(_line(40 + 440 * decisions.curve[0], 270 - 240 * decisions.curve[1]))
    if found:
        parts.append(
            _dot(40 + 440 * found / (found + missed), 270 - 240 * found / (found + alarms))
        )
    caption = "The curve shows what other thresholds would give, and the dot is the model as it is."
    return _svg(500, 320, parts) + _tag("p", caption)

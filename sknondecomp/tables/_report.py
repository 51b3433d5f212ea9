"""How each column was read, as a fitted attribute and in a notebook."""

from collections.abc import Sequence
from html import escape
from typing import Any, NamedTuple, Self

from sknondecomp.tables._guessing import TIME_INDEX
from sknondecomp.tables._kinds import Kind

SHOWN_COLUMNS = 200  # More would make a notebook slow.


class ColumnReport(NamedTuple):
    """A column's kind, whether the model uses it, and a note that says how or why not."""

    kind: str
    used: bool
    note: str

    @classmethod
    def of(cls, kind: Kind, is_used: bool, is_timed: bool) -> Self:
        """Describe a fitted kind."""
        says_why = kind.name in ("dropped", "text") or kind.n_levels == 0
        reason = "it is empty" if kind.name == "empty" else "it does not vary in the training rows"
        if is_timed:
            note = "its time is not used outside the training range"
            name = kind.name if kind.name == "date" else TIME_INDEX
            return cls(name, is_used, "; ".join(filter(None, [kind.note, note])))
        return cls(kind.name, is_used, kind.note if is_used or says_why else reason)


def columns_html(estimator: Any) -> str:
    """Return a table of an estimator's `columns_`, if it has them, with unused columns first."""
    if not (columns := getattr(estimator, "columns_", None)):
        return ""
    shown = sorted(columns.items(), key=lambda item: item[1].used)[:SHOWN_COLUMNS]
    rows = [("Column", "Read as", "Used", "Note")]
    rows += [(name, kind, "yes" if used else "no", note) for name, (kind, used, note) in shown]
    return table_html("How the columns are read", rows)


def table_html(title: str, rows: Sequence[Sequence[Any]]) -> str:
    """Return a table that folds away, whose cells stay text."""
    cells = (
        "".join(f'<td style="text-align: left">{escape(str(cell))}</td>' for cell in row)
        for row in rows
    )
    table = "".join(f"<tr>{row}</tr>" for row in cells)
    return f"<details open><summary>{title}</summary><table>{table}</table></details>"


class ShowsColumns:
    """Adds that table to scikit-learn's HTML view."""

    @property
    def _repr_html_(self) -> Any:
        diagram = super()._repr_html_  # type: ignore[misc]
        return lambda: diagram() + self._fitted_html()

    def _fitted_html(self) -> str:
        return columns_html(self)

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**kwargs)  # type: ignore[misc]
        return bundle | ({"text/html": self._repr_html_()} if "text/html" in bundle else {})

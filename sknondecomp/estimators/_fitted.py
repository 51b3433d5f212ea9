"""All that a fit leaves behind."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sknondecomp._checks.dates import LastDate
from sknondecomp._checks.order import ClassOrder
from sknondecomp._checks.profile import ClassProfile
from sknondecomp._checks.seen import TableDigest
from sknondecomp._data import FitData, Target
from sknondecomp._decision import ClassRule, Rule
from sknondecomp._predictors import Predictor
from sknondecomp._utils.frames import Columns, Matrix
from sknondecomp.tables._report import ColumnReport


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedState:
    """A model and a rule. An estimator takes a new one whole, so a failure changes nothing.

    No field has a default, and only `of` builds a state. All later ones are copies with changes.
    """

    columns: Columns
    predictor: Predictor
    rule: Rule
    rows_seen: int
    weight_unit: float | None  # A sample weight of this size counts as 1, once it is known.
    last_dates: tuple[LastDate, ...]
    order: ClassOrder | None  # This tracks the order in which a stream's classes come.
    out_of_fold_proba: Matrix | None
    profile: ClassProfile | None  # This describes each class's features.
    subgroup_rates: dict[str, Any] | None  # These rates come from the held-out rows.
    seen: TableDigest | None

    @classmethod
    def of(cls, data: FitData, predictor: Predictor, rule: Rule) -> Self:
        """Return the state after the first rows, with nothing yet known about them."""
        return cls(
            columns=Columns.of(data.X),
            predictor=predictor,
            rule=rule,
            rows_seen=int(data.comm.sum(len(data.weight))),
            weight_unit=data.weight_unit,
            last_dates=(),
            order=None,
            out_of_fold_proba=None,
            profile=None,
            subgroup_rates=None,
            seen=None,
        )

    def after_chunk(self, data: FitData, predictor: Predictor, rule: Rule) -> Self:
        """Put a further trained predictor in, and drop what described the old one's scores."""
        return replace(
            self.with_rule(rule),
            predictor=predictor,
            rows_seen=self.rows_seen + len(data.weight),
            weight_unit=data.weight_unit,
            last_dates=tuple(each.extended(data.X) for each in self.last_dates),
            out_of_fold_proba=None,
        )

    @property
    def target(self) -> Target:
        """The classes or labels."""
        return self.rule.config.target

    @property
    def column_report(self) -> dict[Any, ColumnReport] | None:
        """How each column is read, where this library reads them."""
        encoding = self.predictor.table_encoding
        return encoding.report(self.columns.names) if encoding else None

    def with_rule(self, rule: Rule) -> Self:
        """Put another rule in, and drop what described the decisions of the old one."""
        return replace(self, rule=rule, subgroup_rates=None)

    def class_rule(self, asker: str) -> ClassRule:
        """Return the rule, for something that a matrix of labels does not have."""
        if not isinstance(self.rule, ClassRule):
            raise ValueError(f"{asker} needs one class per row, and this model is multi-label.")
        return self.rule

"""All that a fit leaves behind."""

from dataclasses import dataclass, replace
from typing import Any, Self

from sknondecomp._checks.order import ClassOrder
from sknondecomp._checks.profile import ClassProfile
from sknondecomp._checks.seen import TableDigest
from sknondecomp._checks.time import TrainingTimeRange
from sknondecomp._data import Target
from sknondecomp._decision import ClassRule, Rule
from sknondecomp._predictors import Predictor
from sknondecomp._utils.frames import Columns
from sknondecomp.tables._report import ColumnReport


@dataclass(frozen=True, eq=False)
class FittedState:
    """A model and a rule. An estimator takes a new one whole, so a failure changes nothing."""

    columns: Columns
    predictor: Predictor
    rule: Rule
    rows_seen: int
    weight_unit: float | None  # the sample weight that counts as 1, once it is known
    time_ranges: tuple[TrainingTimeRange, ...] = ()
    order: ClassOrder | None = None  # of a stream
    out_of_fold_proba: Any = None  # of the rows of `fit`
    profile: ClassProfile | None = None  # of a quantifier's classes
    subgroup_rates: dict[str, Any] | None = None  # on the held-out rows
    seen: TableDigest | None = None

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

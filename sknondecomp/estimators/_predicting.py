"""What a fitted state says about new rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sknondecomp._decision import ClassRule, LabelRule
from sknondecomp._decision.shift import Sample
from sknondecomp._utils.frames import Matrix
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.prevalence._quantify import require_rows


@dataclass(frozen=True)
class Predictions:
    """Checks new rows against those of `fit`, and puts them to the predictor and the rule."""

    name: str  # Messages call the estimator by this name.
    as_rows: Callable[[Any], Any]
    fitted: FittedState

    def rows(self, X: Any) -> Any:
        """Return X as something that has rows, and the fitted columns."""
        self.fitted.columns.check(X := self.as_rows(X), self.name)
        for last_date in self.fitted.last_dates:
            last_date.check(X)
        return X

    def sample(self, X: Any, rule: ClassRule) -> Sample | None:
        """Compare unlabelled rows, if there are any, with those that a rule was tuned on."""
        if X is None:
            return None
        require_rows(X)
        return Sample.of(rule, self.fitted.predictor, self.fitted.profile, self.rows(X))

    def proba(self, X: Any) -> Matrix:
        """Return the probabilities."""
        return self.fitted.rule.proba(self.fitted.predictor, self.rows(X))

    def margins(self, X: Any, proba: Callable[[Any], Matrix]) -> Matrix:
        """Return what decides, from the estimator's `proba`, which a subclass may override."""
        rule = self.fitted.rule
        if isinstance(rule, LabelRule) and rule.is_searched:
            return rule.searched_margins(self.fitted.predictor, self.rows(X))
        return rule.margins(proba(X))

    def cheapest(self, X: Any, costs: Any) -> Matrix:
        """Return the labels of least expected cost."""
        return self.fitted.class_rule("costs").cheapest(self.fitted.predictor, self.rows(X), costs)

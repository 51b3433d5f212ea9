"""What DAME and DUPLE add for subgroups."""

from dataclasses import dataclass, replace
from typing import Any

from sknondecomp._data import Target
from sknondecomp._data.reading import labels_of
from sknondecomp._decision import RuleConfig
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.frames import as_rows
from sknondecomp.estimators._learner import FitOptions
from sknondecomp.estimators._network import NetworkEstimator
from sknondecomp.measures import RateGap, WorstSubgroup
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.measures._subgroups import SubgroupGoal, check_constraints
from sknondecomp.metrics._subgroups import make_subgroup_scorer


@dataclass(kw_only=True, repr=False, eq=False)
class SubgroupEstimator(NetworkEstimator):
    """A network estimator whose measure stage can have duals over subgroups."""

    constraints: list[RateGap] | None = None

    subgroup_rates_ = FittedAttribute("_fitted.subgroup_rates")
    __metadata_request__fit = {"sensitive_features": True}  # noqa: RUF012
    __metadata_request__score = {"sensitive_features": True}  # noqa: RUF012

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, sensitive_features: Any = None
    ) -> float:
        """Return the estimator's own measure on these rows; greater is better.

        It does not look at `constraints`; `make_subgroup_scorer` does.

        Parameters
        ----------
        X : array-like, frame or sparse matrix
            Rows with the same columns as in `fit`.
        y : array-like of shape (n_samples,)
            Their labels; None if X is a Dataset of (x, y) pairs.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        sensitive_features : array-like, default=None
            Their subgroups, which only a `WorstSubgroup` needs.

        Returns
        -------
        float
        """
        config = self.__sknondecomp_fitted__().rule.config
        if not (config.goal and config.goal.for_worst):
            return super().score(X, y, sample_weight)
        scorer = make_subgroup_scorer(WorstSubgroup(config.measure))
        return scorer(self, X, labels_of(as_rows(X), y), sample_weight, sensitive_features)

    def _goal(self) -> SubgroupGoal | None:
        for_worst = isinstance(self.measure, WorstSubgroup)
        bounds = check_constraints(self.constraints)
        return SubgroupGoal(for_worst, bounds) if for_worst or bounds else None

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        if (goal := self._goal()) is None:
            return super()._rule_config(target, seed)
        if target.is_matrix:
            raise ValueError(
                "Subgroups need one class per row, and y is multi-label. Leave "
                "sensitive_features out."
            )
        if goal.constraints and len(target.classes) > 2:
            raise ValueError(f"RateGap is for two classes, and y has {len(target.classes)}.")
        if getattr(self.measure, "confidence", None) and isinstance(self.measure, OperatingPoint):
            raise ValueError(
                "A guarantee would move the threshold, and so break the bounds between "
                "subgroups. Drop confidence=."
            )
        measure = self.measure.measure if isinstance(self.measure, WorstSubgroup) else self.measure
        return RuleConfig(target, measure, "sto", seed, goal=goal)

    def _options(self) -> FitOptions:
        return replace(super()._options(), takes_subgroups=True)

"""What DAME and DUPLE add for subgroups."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sknondecomp._data import FitData, OutOfFoldScores, Target
from sknondecomp._data.reading import labels_of
from sknondecomp._data.subgroups import Subgroups
from sknondecomp._decision import ClassRule, RuleConfig
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.frames import as_rows, take_rows
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.estimators._network import NetworkEstimator
from sknondecomp.measures import RateGap, WorstSubgroup
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.measures._subgroups import SubgroupGoal, check_constraints
from sknondecomp.metrics._subgroups import make_subgroup_scorer, rates_table
from sknondecomp.tables._columns import SHARED

REPORT_CONFIDENCE = 0.95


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
        for_worst, bounds = (
            isinstance(self.measure, WorstSubgroup),
            check_constraints(self.constraints),
        )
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

    def _with_subgroups(self, data: FitData, config: RuleConfig, given: Any) -> FitData:
        if given is None:
            return data
        if data.target.is_matrix:
            raise ValueError(
                "Subgroups need one class per row, and y is multi-label. Leave "
                "sensitive_features out."
            )
        obstacles = {
            "cv=False": self.cv is False,
            "X_val": data.validation,
            "distributed=True": self.distributed,
        }
        for name in filter(obstacles.get, obstacles):
            raise ValueError(
                f"Training for subgroups needs held-out folds and a single process. Drop {name}."
            )
        subgroups = Subgroups.of(given, len(data.weight))
        if config.goal:
            _require_every_class(subgroups, data)
        return replace(data, subgroups=subgroups)

    def _trainer(self, config: RuleConfig, start: Any) -> Any:
        trainer = super()._trainer(config, start)
        return replace(
            trainer, objective=replace(trainer.objective, has_subgroups=bool(config.goal))
        )

    def _train(
        self, data: FitData, config: RuleConfig, start: FittedState | None
    ) -> tuple[FittedState, OutOfFoldScores]:
        if config.goal and data.subgroups is None:
            raise ValueError(
                "WorstSubgroup and constraints need each row's subgroup. Call fit(X, y, "
                "sensitive_features=...) on this estimator, not on a wrapper around it; in a "
                "Pipeline, set sklearn.set_config(enable_metadata_routing=True)."
            )
        fitted, held_out = super()._train(data, config, start)
        if held_out.subgroups and isinstance(rule := fitted.rule, ClassRule):
            decided = held_out.y, rule.decided(held_out), held_out.weight
            table = rates_table(
                held_out.subgroups,
                *decided,
                data.target.ordered,
                REPORT_CONFIDENCE,
                held_out.groups,
            )
            kept = np.flatnonzero(table["n_rows"] >= SHARED)  # One row's rates are its label.
            table = {name: take_rows(column, kept) for name, column in table.items()}
            fitted = replace(fitted, subgroup_rates=table)
        return fitted, held_out

    def _stream(self, data: FitData, start: FittedState | None) -> Any:
        self._refuse_without_subgroups("partial_fit")
        return super()._stream(data, start)

    def _present_rule(self) -> Any:
        self._refuse_without_subgroups("update_threshold")
        return super()._present_rule()

    def _refuse_without_subgroups(self, method: str) -> None:
        if self._goal() or (hasattr(self, "_fitted") and self._fitted.rule.config.goal):
            raise ValueError(
                f"{method} ignores the subgroups, and would undo what the model was trained for. "
                "Call fit again with all the rows."
            )


def _require_every_class(subgroups: Subgroups, data: FitData) -> None:
    if len(subgroups.names) < 2:
        raise ValueError("sensitive_features has only one value, so there is nothing to compare.")
    empty = np.argwhere(subgroups.totals(data.y, data.weight, len(data.target.classes)) == 0)
    if len(empty):
        name, label = subgroups.names[empty[0, 0]], data.target.ordered.tolist()[empty[0, 1]]
        raise ValueError(
            f"The subgroup {name!r} has no rows of the class {label!r}, so its rates are unknown. "
            "Merge it with another subgroup. Cut a numeric column, such as age, into bands."
        )

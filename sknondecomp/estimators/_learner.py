"""What an estimator's parameters ask of fitting, streaming and retuning."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from sknondecomp._data import FitData, OutOfFoldScores, Target
from sknondecomp._data.reading import read_data
from sknondecomp._decision import Rule, RuleConfig
from sknondecomp._distributed import SINGLE_PROCESS, Communicator
from sknondecomp._predictors import Predictor
from sknondecomp._training import Trainer
from sknondecomp._utils.warnings import warn
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.measures import get_measure
from sknondecomp.measures._names import MeasureLike


@dataclass(frozen=True)
class FitOptions:
    """How the rows are to be read and split, which is known before there is a trainer."""

    cv: Any
    time: Any = None
    pos_label: Any = None
    takes_labels: bool = False  # This says whether y may be a matrix of labels, or tags.
    takes_subgroups: bool = False
    distributed: bool = False
    warm_start: bool = False


@dataclass(frozen=True)
class Learner:
    """An estimator's parameters and hooks. With these, no job needs the estimator itself."""

    name: str
    params: dict[str, Any]
    measure: MeasureLike
    options: FitOptions
    as_rows: Callable[[Any], Any]
    rule_config: Callable[[Target, int], RuleConfig]
    trainer: Callable[[RuleConfig, Predictor | None], Trainer]
    train: Callable[[Trainer, FitData, RuleConfig], tuple[FittedState, OutOfFoldScores]]

    def read(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        fitted: FittedState | None,
        classes: Any = None,
        comm: Communicator = SINGLE_PROCESS,
    ) -> FitData:
        """Validate labelled rows, against what has been fitted if anything has."""
        X = self.as_rows(X)
        if fitted is not None:
            fitted.columns.check(X, self.name)
        data = read_data(
            X,
            y,
            sample_weight,
            target=fitted.target if fitted else None,
            weight_unit=fitted.weight_unit if fitted else None,
            takes_labels=self.options.takes_labels,
            pos_label=self.options.pos_label,
            measure=get_measure(self.measure),
            classes=classes,
            comm=comm,
        )
        is_named = self.params.get("pos_label") is not None
        if fitted is None and data.target.positive is None and is_named:
            warn(f"pos_label is ignored: y has {data.target.n_outputs} classes.", ParameterWarning)
        return replace(data, seed=fitted.rule.config.seed) if fitted else data

    def present_rule(self, fitted: FittedState, method: str) -> Rule:
        """Return the fitted rule, set for a method to retune it by the present parameters."""
        rule, positive = fitted.rule, fitted.target.positive
        if positive is not None and (given := self.params.get("pos_label")) not in (None, positive):
            raise ValueError(
                f"pos_label has changed to {given!r}, but the model was fitted with "
                f"'{positive}' as the positive class. Set it back, or fit a new model."
            )
        config = self.rule_config(rule.config.target, rule.config.seed)
        refuse_subgroups(method, rule.config, config)
        return rule.reconfigured(config)


def refuse_subgroups(method: str, *configs: RuleConfig) -> None:
    """Keep a method that has no subgroups from moving a rule that is meant for them."""
    if any(config.goal for config in configs):
        raise ValueError(
            f"{method} ignores the subgroups, and would undo what the model was trained for. "
            "Call fit again with all the rows."
        )

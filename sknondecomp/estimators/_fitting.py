"""`fit`: read the rows, check them, train a predictor, and tune a rule."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

from sknondecomp._checks import audit
from sknondecomp._checks.profile import ClassProfile
from sknondecomp._checks.samples import by_samples
from sknondecomp._checks.subgroups import with_subgroups
from sknondecomp._checks.time import (
    TrainingTimeRange,
    ranges_that_matter,
    rates_move,
    with_later_validation,
)
from sknondecomp._checks.weights import warn_of_balancing
from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._data.reading import read_validation
from sknondecomp._decision import ClassRule, RuleConfig, fit_rule, subgroups
from sknondecomp._decision.guarantees import certify_threshold, is_guarantee, set_aside
from sknondecomp._distributed import Communicator
from sknondecomp._predictors import Predictor
from sknondecomp._training import Trainer
from sknondecomp._training.backtests import backtest, forward_order, with_backtests
from sknondecomp._utils.frames import Columns
from sknondecomp._utils.validation import draw_seed
from sknondecomp._utils.warnings import muted
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.estimators._learner import Learner
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.prevalence._groups import are_samples


class FitArguments(NamedTuple):
    """The arguments of `fit`, as the user gave them."""

    X: Any
    y: Any
    sample_weight: Any
    groups: Any
    validation: tuple[Any, Any, Any]
    sensitive_features: Any
    params: dict[str, Any]


def fit(
    learner: Learner, given: FitArguments, start: FittedState | None, comm: Communicator
) -> FittedState:
    """Return all that a fit leaves behind. A warm start goes on from `start`."""
    data = _read(learner, given, start, comm)
    config, n_rows = learner.rule_config(data.target, data.seed), len(data.weight)
    data = with_subgroups(data, given.sensitive_features, config.goal)
    _check_shards(learner, data, config, start)
    trainer = learner.trainer(config, start.predictor if start else None)

    if config.adjust == "groups":
        data = by_samples(data, is_held_out=data.cv is not False or trainer.is_frozen)
    elif config.adjust == "auto" and are_samples(data.group_codes(), data.y, data.weight):
        data = replace(data, in_blocks=True)
    warn_of_balancing(data, config.objective() if config.search else None)
    time_ranges: tuple[TrainingTimeRange, ...] = ()
    seen = reserve = None
    if not (trainer.is_frozen or trainer.is_pairwise):
        data, time_ranges, seen = audit(data, holds_out=data.cv is not False)
    # A date tells a sample's prevalence, which a quantifier must find from the rows themselves.
    data = replace(data, hides_times=config.adjust is not None)
    has_validation, n_folds = (
        data.validation is not None,
        data.cv if data.makes_own_folds else "auto",
    )
    data = with_later_validation(data) or data
    is_forward = forward_order(data) is not None and not (trainer.is_frozen or trainer.is_pairwise)
    if config.search and is_guarantee(config.objective()):
        data, reserve = _with_reserve(data, trainer, is_forward)

    if is_forward:
        fitted, held_out = _train_with_backtests(learner, trainer, data, config, n_folds)
    else:
        fitted, held_out = learner.train(trainer, data, config)
    predictor, rule = fitted.predictor, fitted.rule
    if reserve is not None:
        rule = certify_threshold(rule, predictor.scored(reserve))
    is_bounded = config.goal or (is_forward and isinstance(config.objective(), OperatingPoint))
    judged = held_out.later if held_out.later and is_bounded else held_out
    rule.review(judged)

    score = partial(rule.proba, predictor)
    profile = None
    if isinstance(rule, ClassRule) and config.search and not trainer.is_pairwise:
        inflation = held_out.variance_inflation()[:-1]
        profile = ClassProfile.fit(data, inflation, quantifies=config.adjust is not None)
    rates = None
    if held_out.subgroups and isinstance(rule, ClassRule):
        rates = subgroups.report(config, judged, rule.decided(judged))
    return replace(
        fitted,
        rule=rule,
        time_ranges=ranges_that_matter(time_ranges, data, predictor.table_encoding, score),
        out_of_fold_proba=None if has_validation else rule.out_of_fold_proba(held_out, n_rows),
        profile=profile,
        subgroup_rates=rates,
        seen=seen,
    )


def decide(
    trainer: Trainer,
    data: FitData,
    config: RuleConfig,
    predictor: Predictor,
    held_out: OutOfFoldScores,
) -> tuple[FittedState, OutOfFoldScores]:
    """Tune a rule for what a trainer has returned, and say on which scores."""
    if data.validation is not None:
        held_out = replace(predictor.scored(data.validation), rows=None)
    elif data.cv is False and not trainer.is_frozen:
        held_out = replace(held_out, was_trained_on=True)
    if held_out.was_trained_on and not trainer.tunes_on_training_rows:
        rule = fit_rule(config).adjusted(held_out)
    else:
        rule = fit_rule(config, held_out)
    return FittedState.of(data, predictor, rule), held_out


def _train_with_backtests(
    learner: Learner, trainer: Trainer, data: FitData, config: RuleConfig, cv: str | int
) -> tuple[FittedState, OutOfFoldScores]:
    """Train on all rows, and let the user's forward splits judge."""
    data = replace(data, in_time_order=True)
    with muted(ParameterWarning):  # which making the first trainer has given
        cold = learner.trainer(config, None)  # A warm start has seen the later rows.
    # These come first, so that callbacks' files end with the deployed network.
    later = backtest(cold, data, by_subgroup=bool(config.goal)) if config.search else None
    fitted, held_out = learner.train(trainer, replace(data, cv=cv), config)
    if later is None:
        return fitted, held_out
    held_out = with_backtests(held_out, later)
    return fitted.with_rule(fit_rule(config, held_out)), held_out


def _read(
    learner: Learner, given: FitArguments, start: FittedState | None, comm: Communicator
) -> FitData:
    data = learner.read(given.X, given.y, given.sample_weight, start, comm=comm)
    seed = data.comm.first(draw_seed(learner.params.get("random_state")))
    data = replace(data, cv=learner.options.cv, groups=given.groups, params=given.params, seed=seed)
    kinds = (learner.params.get(name) for name in ("column_kinds", "estimator__column_kinds"))
    data = replace(data, column_kinds=next(filter(None, kinds), None))
    if given.sensitive_features is not None and not learner.options.takes_subgroups:
        raise ValueError(
            f"{learner.name} cannot train for subgroups. Use DAMEClassifier or "
            "DUPLEClassifier, or leave sensitive_features out."
        )
    if any(part is not None for part in given.validation):
        X, y, weight = given.validation
        rows = read_validation(
            data, None if X is None else learner.as_rows(X), y, weight, learner.name
        )
        return replace(data, validation=rows)
    data.comm.refuse({"a splitter as cv": not isinstance(data.cv, str | Real)})
    return data.with_listed_splits()


def _check_shards(
    learner: Learner, data: FitData, config: RuleConfig, start: FittedState | None
) -> None:
    comm, columns = data.comm, Columns.of(data.X)
    comm.require_same_params(learner.params)
    comm.require_same("columns", columns.count if columns.names is None else [*columns.names])
    comm.require_same("use of groups", data.groups is not None)
    comm.refuse(
        {
            "a warm start": start,
            'adjust="groups"': config.adjust == "groups",
            "confidence=": is_guarantee(config.objective()),
            "X_val": data.validation,
        }
    )


def _with_reserve(data: FitData, trainer: Trainer, is_forward: bool) -> tuple[FitData, FitData]:
    """Return the rows to fit, and rows that the predictor will not see, for a guarantee."""
    if is_forward or rates_move(data):
        cause = "the held-out rows follow the others" if is_forward else "the class rates change"
        raise ValueError(
            f"A guarantee holds only for rows that are drawn like those it was tested on, and here "
            f"{cause} in time. Drop confidence=, and read expected_score().bound_probability. For "
            "rows of one known period, fit without confidence=, then set it, and pass a random "
            "sample of that period to update_threshold(X, y). If a date only tells how old "
            "something is, give it as an age."
        )
    # Rows that only calibrate are as good as new, since calibration keeps their ranking.
    if trainer.is_frozen or (data.validation and not trainer.stops_on_validation):
        return data, data.validation or data
    if trainer.is_pairwise:
        raise ValueError("Pairwise input cannot set rows aside for a guarantee. Pass X_val.")
    return set_aside(data)

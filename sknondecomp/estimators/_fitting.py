"""`fit`: read the rows, check them, train a predictor, and tune a rule."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sknondecomp._checks import warn_of_biased_scores
from sknondecomp._checks.amounts import refuse_amounts
from sknondecomp._checks.columns import columns_of, used_columns
from sknondecomp._checks.dates import (
    DateColumn,
    LastDate,
    date_columns,
    last_dates,
    read_counter,
    warn_of_moving_rates,
)
from sknondecomp._checks.leaks import warn_of_repeated_texts, warn_of_telling_ids
from sknondecomp._checks.profile import ClassProfile
from sknondecomp._checks.samples import require_samples
from sknondecomp._checks.seen import TableDigest
from sknondecomp._checks.weights import warn_of_balancing
from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._data.copies import without_copies
from sknondecomp._data.reading import read_validation, with_subgroups
from sknondecomp._decision import ClassRule, RuleConfig, fit_rule, subgroups
from sknondecomp._decision.guarantees import certify_threshold, is_guarantee, set_aside
from sknondecomp._distributed import Communicator
from sknondecomp._predictors import Predictor
from sknondecomp._training import Trainer
from sknondecomp._training.backtests import backtest, newest_window, with_backtests
from sknondecomp._training.splitting import joined_with_validation, resolve_splits
from sknondecomp._utils.frames import Columns
from sknondecomp._utils.validation import draw_seed
from sknondecomp._utils.warnings import muted
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.estimators._learner import Learner
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.prevalence._groups import are_samples
from sknondecomp.tables._columns import Column


class FitArguments(NamedTuple):
    """The arguments of `fit`, as the user gave them."""

    X: Any
    y: Any
    sample_weight: Any
    groups: Any
    validation: tuple[Any, Any, Any]
    sensitive_features: Any
    params: dict[str, Any]


class Table(NamedTuple):
    """The columns of X, as the checks read them."""

    is_read: bool  # The rows of a frozen model and pairwise input are left alone.
    columns: dict[int, Column]
    dates: list[DateColumn]
    counters: list[DateColumn]  # These whole numbers never fall along the rows.


def fit(
    learner: Learner, given: FitArguments, start: FittedState | None, comm: Communicator
) -> FittedState:
    """Return all that a fit leaves behind. A warm start goes on from `start`."""
    data = _read(learner, given, start, comm)
    config, n_rows = learner.rule_config(data.target, data.seed), len(data.weight)
    trainer = learner.trainer(config, start.predictor if start else None)
    data = with_subgroups(data, given.sensitive_features, config.goal)
    _check_shards(learner, data, config, start)
    data, table = _with_splits(data, learner.options.time, config, trainer)
    seen = _check_rows(data, table, config)
    data = _without_leaks(data, table)
    data, reserve = _with_reserve(data, config, trainer, table)
    fitted, held_out = _train(learner, trainer, data, config)
    fitted = _with_guarantee(fitted, reserve)
    _review_ids(fitted, data, table.columns)
    fitted = _reviewed(fitted, data, held_out, trainer)
    has_folds = all(part is None for part in given.validation)
    return replace(
        fitted,
        last_dates=_last_dates(fitted, data, table),
        out_of_fold_proba=fitted.rule.out_of_fold_proba(held_out, n_rows) if has_folds else None,
        seen=seen,
    )


def _with_splits(
    data: FitData, time: Any, config: RuleConfig, trainer: Trainer
) -> tuple[FitData, Table]:
    """Read the columns, and settle the folds and the backtests."""
    if time is not None and data.validation is not None:
        data = joined_with_validation(data, time)
    is_read = not (trainer.is_frozen or trainer.is_pairwise)
    columns = used_columns(data) if is_read else {}
    dates, counters = date_columns(data, columns), date_columns(data, columns, read_counter)
    data = replace(data, splits=resolve_splits(data, time, dates, is_trained=not is_read))
    data = _for_quantifier(data, config, trainer) if config.adjust else data
    return data, Table(is_read, columns, dates, counters)


def _for_quantifier(data: FitData, config: RuleConfig, trainer: Trainer) -> FitData:
    """Hide the times, and hold natural samples out whole."""
    if in_blocks := config.adjust == "groups":
        require_samples(data, is_held_out=data.splits.cv is not False or trainer.is_frozen)
    elif config.adjust == "auto":
        in_blocks = are_samples(data.group_codes(), data.y, data.weight)
    return data.split_by(data.splits.cv, in_blocks=in_blocks, hides_times=True)


def _check_rows(data: FitData, table: Table, config: RuleConfig) -> TableDigest | None:
    """Warn of whatever would bias the scores. Return a digest by which X can be recognised."""
    warn_of_balancing(data, config.objective() if config.search else None)
    if not table.is_read:
        return None
    refuse_amounts(data, columns := [*table.columns.values()])
    if data.splits.cv is not False:
        warn_of_biased_scores(data, columns)
    if data.comm.size > 1:  # Each process has other rows, and all must end with the same model.
        return None
    return TableDigest.of(data, columns_of(data.X) if data.column_kinds else columns)


def _without_leaks(data: FitData, table: Table) -> FitData:
    """Keep copies from meeting across the folds, unless the user's groups say what belongs."""
    if not table.is_read or data.splits.cv is False or data.groups is not None:
        return data
    distinct = without_copies(data, columns := [*table.columns.values()])
    if distinct is data and data.y.ndim == 1:
        warn_of_repeated_texts(data, columns)
    return distinct


def _with_guarantee(fitted: FittedState, reserve: FitData | None) -> FittedState:
    if reserve is None:
        return fitted
    return fitted.with_rule(certify_threshold(fitted.rule, fitted.predictor.scored(reserve)))


def _last_dates(fitted: FittedState, data: FitData, table: Table) -> tuple[LastDate, ...]:
    dates = [] if data.splits.backtests else table.dates + table.counters
    score = partial(fitted.rule.proba, fitted.predictor)
    return last_dates(dates, data, fitted.predictor.table_encoding, score)


def _review_ids(fitted: FittedState, data: FitData, columns: dict[int, Column]) -> None:
    is_whole = data.positions is None and len(getattr(data.X, "shape", ())) == 2
    if is_whole and data.y.ndim == 1 and data.splits.cv is not False:
        encoding = fitted.predictor.table_encoding
        report = encoding.report(None) if encoding and columns else {}
        warn_of_telling_ids(
            data, [c for j, c in columns.items() if j not in report or report[j].used]
        )


def _reviewed(
    fitted: FittedState, data: FitData, held_out: OutOfFoldScores, trainer: Trainer
) -> FittedState:
    """Warn if the held-out scores do not support the rule, and add what describes them."""
    rule, config = fitted.rule, fitted.rule.config
    is_bounded = config.goal or (
        data.splits.backtests and isinstance(config.objective(), OperatingPoint)
    )
    judged = held_out.later if held_out.later and is_bounded else held_out
    rule.review(judged)
    if not isinstance(rule, ClassRule):
        return fitted
    if config.search and not trainer.is_pairwise:
        inflation, quantifies = held_out.variance_inflation()[:-1], config.adjust is not None
        fitted = replace(fitted, profile=ClassProfile.fit(data, inflation, quantifies=quantifies))
    if held_out.subgroups:
        fitted = replace(
            fitted, subgroup_rates=subgroups.report(config, judged, rule.decided(judged))
        )
    return fitted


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
    elif data.splits.cv is False and not trainer.is_frozen:
        held_out = replace(held_out, was_trained_on=True)
    if held_out.was_trained_on and not trainer.tunes_on_training_rows:
        rule = fit_rule(config).with_adjuster(held_out)
    else:
        rule = fit_rule(config, held_out)
    return FittedState.of(data, predictor, rule), held_out


def _train(
    learner: Learner, trainer: Trainer, data: FitData, config: RuleConfig
) -> tuple[FittedState, OutOfFoldScores]:
    """Train the model to deploy, and let any backtests judge it."""
    if not data.splits.backtests:
        return learner.train(trainer, data, config)
    with muted(ParameterWarning):  # Making the first trainer has given these.
        cold = learner.trainer(config, None)  # A warm start has seen the later rows.
    # These come first, so that callbacks' files end with the deployed network.
    later = backtest(cold, data, by_subgroup=bool(config.goal)) if config.search else None
    fitted, held_out = learner.train(trainer, newest_window(data), config)
    if later is None:
        return fitted, held_out
    held_out = with_backtests(held_out, later)
    return fitted.with_rule(fit_rule(config, held_out)), held_out


def _read(
    learner: Learner, given: FitArguments, start: FittedState | None, comm: Communicator
) -> FitData:
    data = learner.read(given.X, given.y, given.sample_weight, start, comm=comm)
    seed = data.comm.first(draw_seed(learner.params.get("random_state")))
    kinds = (value for name, value in learner.params.items() if name.endswith("column_kinds"))
    data = replace(data, groups=given.groups, params=given.params, seed=seed)
    data = replace(data, column_kinds=next(filter(None, kinds), None)).split_by(learner.options.cv)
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
    return data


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


def _with_reserve(
    data: FitData, config: RuleConfig, trainer: Trainer, table: Table
) -> tuple[FitData, FitData | None]:
    """Return the rows to fit and, for a guarantee, rows that the predictor will not see."""
    if not (config.search and is_guarantee(config.objective())):
        return data, None
    if data.splits.is_declared:
        raise ValueError(
            "A guarantee holds only for rows that are drawn like those it was tested on, and here "
            "the rows of interest come later in time. Drop confidence=, and read "
            "expected_score().bound_probability. For rows of one known period, fit without "
            "confidence=, then set it, and pass a random sample of that period to "
            "update_threshold(X, y)."
        )
    dates = date_columns(data, used_columns(data)) if trainer.is_frozen else table.dates
    warn_of_moving_rates(dates)
    # Rows that only calibrate are as good as new, since calibration keeps their ranking.
    if trainer.is_frozen or (data.validation and not trainer.stops_on_validation):
        return data, data.validation or data
    if trainer.is_pairwise:
        raise ValueError("Pairwise input cannot set rows aside for a guarantee. Pass X_val.")
    return set_aside(data)

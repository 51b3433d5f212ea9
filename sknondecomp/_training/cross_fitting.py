"""Fitting another library's classifier on folds."""

import copy
from dataclasses import dataclass, replace
from inspect import signature
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.parallel import Parallel, delayed

from sknondecomp._checks.columns import columns_of
from sknondecomp._checks.directions import constraints_of, rows_to_check, warn_of_directions
from sknondecomp._data import FitData, Folds, OutOfFoldScores, Target
from sknondecomp._data.folds import block_splits, period_codes
from sknondecomp._data.labels import encode
from sknondecomp._data.target import Codes
from sknondecomp._predictors.wrapped import (
    Classifier,
    Member,
    WrappedPredictor,
    least_probability,
    to_logits,
)
from sknondecomp._storage import VersionedState
from sknondecomp._training import Trainer
from sknondecomp._training.inner_labels import InnerLabels
from sknondecomp._training.routing import fit_arguments
from sknondecomp._utils.bars import counted
from sknondecomp._utils.frames import cut, take_columns, take_rows
from sknondecomp._utils.nets import is_skorch_net
from sknondecomp._utils.warnings import muted
from sknondecomp._utils.wrappers import last_step, tags_of
from sknondecomp.exceptions import ShiftWarning
from sknondecomp.thresholds._events import MIN_SCORE

AUTO_FOLDS = 5
# Rare labels need every held-out row that they can get, while that is cheap.
MAX_ROWS_IN_LABEL_FOLDS, LABEL_FRACTION = 50_000, 0.2


def _require_probabilities(estimator: Classifier) -> None:
    if not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"estimator must be a classifier instance with predict_proba; got {estimator!r}. "
            'CalibratedClassifierCV adds probabilities to one that has none, and "precomputed" '
            "takes scores as X."
        )


def seeded_clone(estimator: Classifier, seed: int) -> Classifier:
    """Clone a classifier, giving the seed to every part that has none."""
    if isinstance(estimator, type):
        raise ValueError(f"estimator must be a classifier instance, as in {estimator.__name__}().")
    if not hasattr(type(estimator), "predict_proba"):  # A stack has it only once it is fitted.
        _require_probabilities(estimator)
    try:
        model = clone(estimator)
    except RuntimeError as error:
        raise ValueError(
            "The estimator cannot be copied for each fold, since it changes one of its parameters. "
            "Leave that parameter out. In place of CatBoost's class_weights, set "
            "scale_pos_weight or auto_class_weights; its cat_features can be a tuple. The cause: "
            f"{error}"
        ) from error
    if isinstance(model, FrozenEstimator):
        return model
    params = model.get_params()
    parts = {"": model} | {f"{name}__": part for name, part in params.items()}
    # CatBoost lists only the parameters that were set, and has two names for its seed.
    unset = {
        f"{prefix}random_state": seed
        for prefix, part in parts.items()
        if hasattr(part, "get_params")
        and not isinstance(parts.get(prefix.removesuffix("estimator__")), FrozenEstimator)
        and (
            f"{prefix}random_state" in params
            or "random_state" in signature(type(part).__init__).parameters
        )
        and all(params.get(prefix + name) is None for name in ("random_state", "random_seed"))
    }
    return model.set_params(**unset) if unset else model


def labels_for(model: Classifier, target: Target, y: Codes) -> Any:
    """Return a matrix of labels in a form that the model takes."""
    labels = target.decode(y)
    takes_sparse = isinstance(last_step(model), VersionedState | OneVsRestClassifier)
    return labels if takes_sparse and target.is_sparse else labels.toarray()


def trained_on_chunk(member: Member, data: FitData) -> Member:
    """Return a copy of a member that has had one more call of `partial_fit`."""
    # Ours never change their arrays in place.
    model = (copy.copy if isinstance(member.estimator, VersionedState) else copy.deepcopy)(
        member.estimator
    )
    classes: Any = np.arange(len(data.target.classes))
    if data.target.is_matrix:
        labels = labels_for(model, data.target, data.y)
        classes = [[0, 1]] * len(classes) if isinstance(model, MultiOutputClassifier) else classes
    else:
        inner = InnerLabels.of(model, data.target, classes)
        if hasattr(model, "classes_") and member.codes is None:  # It knows the user's labels.
            inner = InnerLabels(
                data.target, encode(model.classes_, data.target.ordered), model.classes_
            )
        labels, classes, member = inner(data.y), inner.names, replace(member, codes=inner.codes)
    arguments = fit_arguments(model, data, "partial_fit")
    _require_probabilities(model := model.partial_fit(data.X, labels, classes=classes, **arguments))
    return replace(member, estimator=model)


@dataclass(frozen=True)
class CrossFitTrainer(Trainer):
    """The trainer of a wrapped classifier."""

    template: Classifier
    keeps_folds: bool  # Otherwise one more copy is fitted on all rows.
    verbose: int = 0
    n_jobs: int | None = None
    start: WrappedPredictor | None = None  # A stream goes on from this predictor.

    @property
    def is_frozen(self) -> bool:
        return isinstance(self.template, FrozenEstimator)

    @property
    def is_pairwise(self) -> bool:
        tags = tags_of(self.template)
        return bool(tags and not is_skorch_net(self.template) and tags.input_tags.pairwise)

    @property
    def stops_on_validation(self) -> bool:
        stops = getattr(self.template, "early_stopping", 0) is True
        return stops and "X_val" in signature(self.template.fit).parameters

    def fit(self, data: FitData) -> tuple[WrappedPredictor, OutOfFoldScores]:
        """Fit a copy on each fold, and score the rows that it held out."""
        data.comm.refuse({"a Pipeline around the network itself, or arguments for its fit": True})
        if self.is_frozen:
            data = data.split_by(False)
            _require_classes_of(self.template, data.target)
        elif self.is_pairwise and np.shape(data.X)[1:] != data.weight.shape:
            raise ValueError(
                f"The estimator takes pairwise input, so X must be square; got {np.shape(data.X)}."
            )
        is_large = data.target.is_matrix and len(data.weight) > MAX_ROWS_IN_LABEL_FOLDS
        auto = LABEL_FRACTION if is_large else data.folds_unless_large(AUTO_FOLDS)
        folds = blocks_of_time(data, auto) or data.folds(auto)
        arguments = fit_arguments(seeded_clone(self.template, data.seed), data, "fit")
        if (judge := data.validation) is not None and self.stops_on_validation:
            arguments |= {"X_val": judge.X, "y_val": data.target.decode(judge.y)}
            arguments["sample_weight_val"] = judge.weight if judge.is_weighted else None
        whole, trainer = None, self
        if data.target.is_matrix and hasattr(type(self.template), "__sknondecomp_held_out__"):
            whole = self._fit_member(data, arguments, None)
            if (held_out := _own_scores(whole.estimator, data, arguments)) is not None:
                return WrappedPredictor(data.target, [whole]), held_out
            trainer = replace(self, template=whole.estimator.__sknondecomp_for_folds__())

        sides = folds.train if self.keeps_folds else [None, *folds.train[: len(folds.test)]]
        total, sides = len(sides), sides[1:] if whole else sides
        jobs = (delayed(trainer.fit_fold)(data, arguments, rows) for rows in sides)
        # Copies that are not kept are dropped as soon as they have scored their fold.
        fitted = Parallel(self.n_jobs, return_as="generator")(jobs)
        fitted = chain([whole], fitted) if whole else fitted
        members: Any = iter(counted(fitted, total, "fit", self.verbose))
        kept = [*members] if self.keeps_folds or not folds.test else [next(members)]
        members = kept if self.keeps_folds or not folds.test else members
        _check_directions(kept[0], data)
        if data.validation is not None:
            folds = (data := data.validation).folds(0)
        parts = zip(members, (take_rows(data.X, rows) for rows in folds.scored), strict=True)
        model, rows = WrappedPredictor(data.target, kept), np.concatenate(folds.scored)
        if data.target.is_matrix:
            floor = np.full(len(data.target.classes), MIN_SCORE)
            scores = [replace(model, members=[m]).labels_reaching(X, floor) for m, X in parts]
            return model, data.scored(sparse.vstack(scores, format="csr"), rows)
        with muted(ShiftWarning):  # One block of time may well differ from the others.
            proba = np.concatenate([member.proba(X, data.target) for member, X in parts])
        least = least_probability(proba)
        model = replace(model, least_probability=least)
        held_out = data.scored(to_logits(proba, least), rows)
        if self.keeps_folds:
            held_out = held_out.for_ensemble(
                lambda: model.member_logits(take_rows(data.X, rows)), folds.test
            )
        if data.splits.times is not None and (folds.test or self.is_frozen):
            held_out = held_out.with_later(held_out, data.splits.times[rows])
        return model, held_out

    def update(self, data: FitData) -> tuple[WrappedPredictor, None]:
        """Train a copy of the classifier on a chunk."""
        start = self.start or WrappedPredictor(
            data.target, [Member(seeded_clone(self.template, data.seed))]
        )
        return replace(start, members=[trained_on_chunk(start.members[0], data)]), None

    def fit_fold(self, data: FitData, arguments: dict[str, Any], rows: np.ndarray | None) -> Member:
        """Fit a copy on some rows, or on all."""
        try:
            return self._fit_member(data, arguments, rows)
        except ValueError as error:
            texts = [column.name for column in columns_of(data.X) or () if column.levels]
            if texts and len(getattr(data.X, "shape", ())) == 2:
                error.add_note(
                    f"X has text, in the columns {texts[:5]}. If the inner model takes only "
                    "numbers, wrap make_pipeline(sknondecomp.tables.TableTransformer(), model)."
                )
            elif data.target.is_matrix and rows is not None:
                error.add_note(
                    "This was on a fold, which may lack a rare label. OneVsRestClassifier "
                    "and PLTClassifier allow for that."
                )
            raise

    def _fit_member(
        self, data: FitData, arguments: dict[str, Any], rows: np.ndarray | None
    ) -> Member:
        X, y, columns = data.X, data.y, None
        if rows is not None:
            X, y = take_rows(X, rows), y[rows]
            arguments = cut(arguments, rows, len(data.weight))
            if self.is_pairwise:
                X, columns = take_columns(X, rows), rows
        model = seeded_clone(self.template, data.seed)
        if data.target.is_matrix:
            labels, codes = labels_for(model, data.target, y), None
        else:
            inner = InnerLabels.of(model, data.target, np.unique(y))
            labels, codes, arguments = inner(y), inner.codes, inner.recoded(arguments)
        if self.is_frozen:  # A frozen model has classes of its own.
            return Member(model, None, columns)
        if is_skorch_net(model[-1] if isinstance(model, Pipeline) else model):
            from sknondecomp._training.skorch import fit_net

            fit_net(model, X, labels, data.seed, arguments)
        else:
            model.fit(X, labels, **arguments)
        _require_probabilities(model)
        return Member(model, codes, columns, sparse.issparse(X))


def blocks_of_time(data: FitData, auto: int | float) -> Folds | None:
    """Hold out whole periods, since no time can be hidden from another library's model."""
    times = data.splits.times
    if times is None or not data.splits.is_automatic or data.validation or data.splits.in_blocks:
        return None
    groups = data.group_codes()  # A group stays whole, at its mean time.
    times = np.bincount(groups, period_codes(times, len(times))) / np.bincount(groups)
    cv = auto if data.splits.cv == "auto" else data.splits.cv
    splits = block_splits(period_codes(times[groups], len(groups)), data.weight > 0, cv)
    # A class that lives in one period must still be learnt, and a lone part must show them all.
    sides = [train for train, _ in splits] + [np.concatenate([test for _, test in splits])]
    classes = (
        [np.unique(data.y[rows][data.weight[rows] > 0]) for rows in sides]
        if data.y.ndim == 1
        else []
    )
    if not classes or min(map(len, classes)) < len(data.target.classes):
        return None
    return data.split_by(splits).folds(0)


def _check_directions(member: Member, data: FitData) -> None:
    """Check the monotone constraints of a model that was fitted here, on its own columns."""
    constraints = constraints_of(model := last_step(member.estimator))
    is_foreign = not isinstance(model, VersionedState)
    if constraints and is_foreign and member.codes is not None and data.target.positive is not None:
        rows, code = rows_to_check(data), member.codes[-1]
        X = member.innermost(take_rows(data.X, rows))[1]
        warn_of_directions(
            *constraints,
            X,
            data.y[rows] == code,
            data.target.ordered.tolist()[code],
            data.group_codes()[rows],
        )


def _require_classes_of(frozen: Classifier, target: Target) -> None:
    """Require that the rows which tune a fitted model have each of its classes."""
    if target.is_matrix or is_skorch_net(last_step(frozen)):
        return
    known = np.asarray(getattr(frozen, "classes_", [])).tolist()
    absent = [label for label in known if label not in target.classes.tolist()]
    if 0 < len(absent) < len(known):
        raise ValueError(
            f"y has no rows of the classes {absent}, which the frozen model predicts, so no "
            "decision can be tuned for them. Add labelled rows of those classes."
        )


def _own_scores(
    trees: Classifier, data: FitData, arguments: dict[str, Any]
) -> OutOfFoldScores | None:
    """Return the scores of rows that label trees held out, if their folds suit the data."""
    is_free = isinstance(data.splits.cv, str) and data.groups is None and data.validation is None
    # Their folds are of the rows that they know to have any weight.
    if not (is_free and (data.weight.all() or "sample_weight" in arguments)):
        return None
    rows = np.flatnonzero(data.weight)
    scores = trees.__sknondecomp_held_out__(take_rows(data.X, rows), MIN_SCORE)
    return None if scores is None else data.scored(scores, rows)

"""Fitting and scoring the classifier inside a meta-estimator."""

import copy
import warnings
from collections.abc import Iterable, Iterator
from inspect import signature
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import validate_data
from skorch import NeuralNet, NeuralNetBinaryClassifier

from sknondecomp._bars import counted
from sknondecomp._calibration import least_probability, to_logits
from sknondecomp._held_out import HeldOut
from sknondecomp._labels import encode, ordered
from sknondecomp._storage import VersionedState
from sknondecomp._validation import take_rows
from sknondecomp._wrappers import fitted_positive, last_step, unwrap
from sknondecomp.estimators._decision import DecidingClassifier
from sknondecomp.estimators._folds import Folds
from sknondecomp.estimators._modules import (
    as_plain_batch,
    check_plain_input,
    seeded_torch,
    takes_integers,
)
from sknondecomp.nn._net import stopped_on_purpose


def seeded_clone(estimator: Any, seed: int) -> Any:
    """Clone a classifier, giving the seed to every part that has none."""
    if isinstance(estimator, type) or not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"estimator must be a classifier instance with predict_proba; got {estimator!r}. "
            "CalibratedClassifierCV adds probabilities to one that has none."
        )
    model = clone(estimator)
    unset = [
        k
        for k, v in model.get_params().items()
        if k.split("__")[-1] == "random_state" and v is None
    ]
    return model.set_params(**dict.fromkeys(unset, seed)) if unset else model


def working_copy(model: Any) -> Any:
    """Copy a fitted model before training it on; ours never change arrays in place."""
    return copy.copy(model) if isinstance(model, VersionedState) else copy.deepcopy(model)


def fit_arguments(
    model: Any, weight: np.ndarray | None, groups: Any = None, method: str = "fit"
) -> dict[str, Any]:
    """Return the keywords by which a model takes row weights, and groups if it has folds."""
    if isinstance(model, FrozenEstimator):
        return {}
    if isinstance(model, Pipeline):
        if get_config()["enable_metadata_routing"]:
            return {} if weight is None else {"sample_weight": weight}
        name, last = model.steps[-1]
        return {f"{name}__{k}": v for k, v in fit_arguments(last, weight, groups).items()}
    named = signature(getattr(model, method)).parameters
    arguments = {"groups": groups} if groups is not None and "groups" in named else {}
    if weight is None:
        return arguments
    hands_on = any(p.kind is p.VAR_KEYWORD for p in named.values())  # as searches and votes do
    if "sample_weight" in named or (hands_on and not isinstance(model, NeuralNet)):
        return arguments | {"sample_weight": weight}
    warnings.warn(
        f"{type(model).__name__} takes no sample_weight, so the weights reach only the "
        "calibration and the decision rule.",
        stacklevel=2,
    )
    return arguments


def _for_skorch(net: Any, X: Any) -> Any:
    X = check_plain_input(X)
    if sparse.issparse(X):
        return sparse.csr_matrix(X, dtype=np.float32)
    return as_plain_batch(X, takes_integers(net.module_, X))


def reach_inner(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the innermost fitted model, and X as it takes it."""
    model, X = unwrap(model, X)
    return model, _for_skorch(model, X) if isinstance(model, NeuralNet) else X


class MetaClassifier(DecidingClassifier):
    """A classifier whose logits come from another model's probabilities."""

    estimator: Any
    _seed: int

    def _template(self) -> Any:
        return self.estimator

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inner = self._template()
        if isinstance(inner, NeuralNet):
            tags.input_tags.sparse = True
        elif hasattr(inner, "__sklearn_tags__") and not isinstance(inner, type):
            tags.input_tags = copy.copy(get_tags(inner).input_tags)
        return tags

    def _labels_of(self, codes: np.ndarray) -> np.ndarray:
        return ordered(self.classes_, self.pos_label_)[codes]

    def _asked_positive(self) -> Any:
        inner = last_step(self._template())
        choices = self.pos_label, fitted_positive(inner), getattr(inner, "pos_label", None)
        return next((label for label in choices if label is not None), None)

    def _fit_inner(self, X: Any, target: Any, weight: np.ndarray | None, groups: Any) -> Any:
        """Fit a new copy of the inner model."""
        model = seeded_clone(self._template(), self._seed)
        options = fit_arguments(model, weight, groups)
        if isinstance(model, NeuralNet):
            return self._fit_skorch(model, X, target)
        if isinstance(model, Pipeline) and isinstance(model[-1], NeuralNet):
            before = Pipeline([*model.steps[:-1], (model.steps[-1][0], "passthrough")])
            self._fit_skorch(model[-1], before.fit_transform(X, target), target)
            return model
        return model.fit(X, self._target_for(model, target), **options)

    def _target_for(self, model: Any, target: Any) -> Any:
        if target.ndim == 1:
            return self._labels_of(target)
        takes_sparse = isinstance(last_step(model), VersionedState | OneVsRestClassifier)
        return target if takes_sparse and self._labels_are_sparse else target.toarray()

    def _fit_skorch(self, net: Any, X: Any, target: Any) -> Any:
        """Fit a plain net on float32 and class codes, seeded, without losing a Ctrl-C."""
        floats = target.ndim == 2 or isinstance(net, NeuralNetBinaryClassifier)
        y = (target.toarray() if target.ndim == 2 else target).astype(
            np.float32 if floats else np.int64
        )
        with seeded_torch(self._seed, torch.device(net.device or "cpu")):
            net.initialize().partial_fit(_for_skorch(net, X), y)
        finished = sum("train_loss" in epoch for epoch in net.history)
        if finished < net.max_epochs and not stopped_on_purpose(net):
            raise KeyboardInterrupt
        return net

    def _inner_proba(self, model: Any, X: Any) -> np.ndarray:
        """Return a model's probabilities in private order, with 0 for classes it lacks."""
        if isinstance(last_step(model), NeuralNet):
            net, X = reach_inner(model, X)
            proba = net.predict_proba(X).astype(np.float64)
        else:
            given = model.predict_proba(X)
            proba = np.zeros((len(given), len(self.classes_)))
            proba[:, encode(model.classes_, ordered(self.classes_, self.pos_label_))] = given
        if proba.shape[1:] != self.classes_.shape or not ((proba >= 0) & (proba <= 1 + 1e-6)).all():
            raise ValueError(
                f"{type(model).__name__}.predict_proba must return a probability for each "
                f"of the {len(self.classes_)} classes, with no NaN; got shape {proba.shape} "
                f"and values from {proba.min():g} to {proba.max():g}."
            )
        return proba

    def _inner_logits(self, model: Any, X: Any) -> np.ndarray:
        return to_logits(self._inner_proba(model, X), self._least_probability)

    def _fit_folds(
        self, X: Any, target: Any, weight: np.ndarray | None, groups: Any, folds: Folds
    ) -> Iterator[Any]:
        """Yield a model fitted on each fold's training rows."""
        for rows in counted(folds[0], len(folds[0]), "fold", getattr(self, "verbose", 0)):
            own = [None if part is None else np.asarray(part)[rows] for part in (weight, groups)]
            try:
                model = self._fit_inner(take_rows(X, rows), target[rows], *own)
            except ValueError as error:
                if target.ndim == 2:
                    error.add_note(
                        "This was on a fold, which may lack a rare label. OneVsRestClassifier "
                        "and PLTClassifier allow for that."
                    )
                raise
            yield model

    def _score_folds(
        self,
        models: Iterable[Any],
        X: Any,
        target: np.ndarray,
        weight: np.ndarray,
        parts: list[np.ndarray],
    ) -> HeldOut:
        """Score each model's own part of the rows."""
        pairs = zip(models, parts, strict=True)
        proba = np.concatenate(
            [self._inner_proba(model, take_rows(X, rows)) for model, rows in pairs]
        )
        self._least_probability = least_probability(proba)
        rows = np.concatenate(parts)
        return to_logits(proba, self._least_probability), target[rows], weight[rows]

    def _check_input(self, X: Any, *, reset: bool) -> Any:
        """Record or check the columns; the inner model checks the rest."""
        if not (hasattr(X, "shape") or isinstance(X, list | tuple)):
            X = np.asarray(X)
        # A list is a table only if it holds rows of numbers; lists of words vary in length.
        first = np.asarray(X[:1]) if isinstance(X, list | tuple) else None
        if len(X.shape) > 1 if first is None else first.ndim > 1 and first.dtype.kind in "biuf":
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X

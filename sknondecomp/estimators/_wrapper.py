"""The base of the estimators that wrap a classifier."""

import copy
from dataclasses import replace
from typing import Any, Self

from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import MetadataRouter

from sknondecomp._data.folds import check_cv
from sknondecomp._decision import RuleConfig
from sknondecomp._predictors import Predictor
from sknondecomp._predictors.precomputed import as_scores
from sknondecomp._predictors.wrapped import (
    Classifier,
    WrappedNetwork,
    WrappedPredictor,
)
from sknondecomp._training import Trainer
from sknondecomp._training.cross_fitting import (
    CrossFitTrainer,
    seeded_clone,
)
from sknondecomp._training.nested import NestedTrainer
from sknondecomp._training.precomputed import PrecomputedTrainer
from sknondecomp._training.routing import METHODS, router_to
from sknondecomp._utils.nets import is_skorch_net
from sknondecomp._utils.validation import check_n_jobs, check_verbose
from sknondecomp._utils.warnings import warn
from sknondecomp._utils.wrappers import declared_time, fitted_positive, last_step, tags_of
from sknondecomp.estimators._base import Estimator
from sknondecomp.estimators._fitting import FitArguments
from sknondecomp.estimators._learner import FitOptions
from sknondecomp.exceptions import ParameterWarning


class Wrapper(Estimator):
    """An estimator whose logits come from the classifier that it is given."""

    estimator: Any
    n_jobs: int | None = None
    verbose = 0
    _keeps_folds = False

    def _template(self) -> Classifier:
        return self.estimator

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.estimator, str) and self.estimator == "precomputed"

    def _rows(self, X: Any) -> Any:
        return super()._rows(as_scores(X) if self._is_precomputed else X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if is_skorch_net(self._template()):
            tags.input_tags.sparse = True
        elif inner := tags_of(self._template()):
            tags.input_tags = copy.copy(inner.input_tags)
        return tags

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe which metadata this estimator takes, and what it routes to the wrapped one.

        Returns
        -------
        MetadataRouter
        """
        router = router_to(self._template(), type(self).__name__, unless_told=False)
        own = super().get_metadata_routing()
        for method in METHODS:  # What the inner model has asked for need not be asked for twice.
            asks = getattr(own, method)
            for name in router.consumes(method, [k for k, v in asks.requests.items() if v is None]):
                asks.add_request(param=name, alias=True)
        return router.add_self_request(own)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        **params: Any,
    ) -> Self:
        """Fit the inner model, and tune the decision on held-out probabilities.

        Parameters
        ----------
        X : array-like, frame, sparse matrix or list
            Whatever the inner model takes.
        y : array-like of shape (n_samples,), or matrix of shape (n_samples, n_labels)
            Class labels; PluginFClassifier also takes tags, or a dense or sparse matrix of 0 and 1.
        sample_weight : array-like of shape (n_samples,), default=None
            Relative row weights, for the inner model, the calibration and the threshold.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in one fold, also in an inner search.
        X_val, y_val, sample_weight_val : array-like, default=None
            A validation set to use in place of folds. The inner model is then fitted once, on all
            of X. A network, a blend or a model with `early_stopping=True` also uses the validation
            set for early stopping.
        **params : dict
            Arguments for the inner model's `fit`. With metadata routing enabled, the inner model
            must request them. Arguments with one value per row are split into folds along with X.

        Returns
        -------
        self

        Notes
        -----
        `sample_weight` and `groups` reach an inner model, search or Pipeline that takes them, and
        weights that it cannot take still reach the calibration. With metadata routing on, they
        follow the inner model's requests. `random_state` seeds every part of the inner model that
        has no seed.

        The model always gets sparse or dense rows as it did in `fit`, because XGBoost reads an
        unstored cell as missing. A precomputed kernel is cut along both axes. A class that a fold
        lacks gets a probability of 0 there, and a fold with only one class is left out.

        `init_score`, `base_margin` and `baseline` are refused, since predictions would lack them;
        pass those scores as a column of X. A custom objective that returns raw scores is refused
        too, and so is CatBoost's `class_weights`, with which scikit-learn cannot clone the model.
        """
        # Another library's model may take them, but one threshold of ours would undo its work.
        subgroups = params.pop("sensitive_features", None)
        validation = X_val, y_val, sample_weight_val
        return self._fit(FitArguments(X, y, sample_weight, groups, validation, subgroups, params))

    def _options(self) -> FitOptions:
        template = self._template()
        inner, is_frozen = last_step(template), isinstance(template, FrozenEstimator)
        positives = self.pos_label, fitted_positive(inner), getattr(inner, "pos_label", None)
        has_folds = isinstance(self.cv, str) and is_own(template) and template.cv is not False
        return FitOptions(
            template.cv if has_folds else self.cv,
            declared_time(self),
            next((label for label in positives if label is not None), None),
            takes_labels=not self._keeps_folds,  # An inner model that does not will say so.
            distributed=not is_frozen and getattr(inner, "distributed", False) is True,
        )

    def _check_params(self) -> None:
        inner = last_step(self._template())
        if is_own(inner) and getattr(inner, "_goal", lambda: None)():
            raise ValueError(
                f"{type(self).__name__} would tune a decision of its own, which ignores the "
                f"subgroups. Use the {type(inner).__name__} by itself."
            )
        check_cv(self.cv)
        check_n_jobs(self.n_jobs)
        check_verbose(self.verbose)
        if self._is_precomputed and self.time is not None:
            raise ValueError("Precomputed scores have no column of times. Leave time at None.")
        if self._is_precomputed or isinstance(self._template(), FrozenEstimator):
            unused = {"cv": self.cv not in ("auto", False), "n_jobs": self.n_jobs is not None}
            for name in filter(unused.get, unused):
                warn(
                    f"{name} has no effect, since nothing is fitted on folds. Leave it at its "
                    "default.",
                    ParameterWarning,
                )

    def _trainer(self, config: RuleConfig, start: Predictor | None) -> Trainer:
        if self._is_precomputed:
            return PrecomputedTrainer()
        inner = self._template()
        trainer = CrossFitTrainer(inner, self._keeps_folds, self.verbose, self.n_jobs)
        if isinstance(start, WrappedNetwork):
            return NestedTrainer(start.estimator, trainer)
        if start is None and is_own(inner):
            own = {} if isinstance(self.cv, str) else {"cv": self.cv}
            own |= {"pos_label": config.target.positive, "verbose": self.verbose or inner.verbose}
            own |= {} if self.n_jobs is None else {"n_jobs": self.n_jobs}
            own = {name: value for name, value in own.items() if name in inner.get_params()}
            network = seeded_clone(inner, config.seed).set_params(**own)
            # One that holds nothing out has no honest scores, and is cross-fitted like any other.
            if network.cv is not False or self.cv is False:
                if self.n_jobs is not None and "n_jobs" not in own:
                    warn(
                        "n_jobs has no effect, since a network trains all its folds together. "
                        "Leave it at None.",
                        ParameterWarning,
                    )
                return NestedTrainer(network, trainer)
        assert start is None or isinstance(start, WrappedPredictor)
        return replace(trainer, start=start)


def is_own(model: Classifier) -> bool:
    """Tell whether this is a network or a blend, which brings its own held-out scores."""
    return hasattr(type(model), "__sknondecomp_fit__")

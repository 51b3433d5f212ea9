"""The base of the estimators that train a network. Only training imports torch."""

import copy
import inspect
from dataclasses import fields, replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from sknondecomp._data import FitData, OutOfFoldScores, Target
from sknondecomp._data.reading import with_subgroups
from sknondecomp._decision import RuleConfig
from sknondecomp._distributed import SINGLE_PROCESS
from sknondecomp._predictors import Predictor
from sknondecomp._predictors.network import NetworkPredictor
from sknondecomp._predictors.tabular import TabularWeights
from sknondecomp._training import Trainer
from sknondecomp._training.network import prefixes
from sknondecomp._training.network.listener import CallbackSupportMixin, Listener, with_callbacks
from sknondecomp._training.network.params import (
    NetworkParams,
    Objective,
    check_params,
    preprocesses,
)
from sknondecomp._utils.attributes import FittedAttribute
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import as_rows, is_named
from sknondecomp._utils.nets import is_skorch_net
from sknondecomp._utils.validation import check_plain_input, draw_seed, refuse_texts
from sknondecomp._utils.warnings import warn
from sknondecomp.estimators._base import Estimator
from sknondecomp.estimators._fitted import FittedState
from sknondecomp.estimators._fitting import decide
from sknondecomp.estimators._learner import FitOptions
from sknondecomp.estimators._streaming import take_chunk
from sknondecomp.exceptions import ParameterWarning
from sknondecomp.measures import get_measure
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.tables._encoding import check_table
from sknondecomp.thresholds._multilabel import label_search

if TYPE_CHECKING:
    from sknondecomp._training.network.trainer import NetworkTrainer
    from sknondecomp.nn._ensemble import Ensemble

Kind = TypeVar("Kind", bound=type)


def takes_prefixes(cls: Kind) -> Kind:
    """Let a dataclass's constructor take names such as `module__width`, as `set_params` does."""
    plain = cls.__init__  # type: ignore[misc]

    @wraps(plain)
    def init(self: NetworkEstimator, *args: Any, **params: Any) -> None:
        prefixes.refuse_skorch_arguments(params, cls.__name__, TypeError)
        plain(self, *args, **{name: value for name, value in params.items() if "__" not in name})
        if prefixed := {name: value for name, value in params.items() if "__" in name}:
            self.set_params(**prefixed)

    cls.__init__ = init  # type: ignore[misc]
    return cls


class NetworkEstimator(NetworkParams, CallbackSupportMixin, Estimator):
    """Pre-trains on log loss, then trains for the measure. A subclass supplies `_objective`."""

    encoder_ = FittedAttribute("_fitted.predictor.encoder", may_be_none=True)
    history_ = FittedAttribute("_fitted.predictor.history")
    measure_stage_kept_ = FittedAttribute("_fitted.predictor.stage_kept")
    plan_ = FittedAttribute("_fitted.predictor.plan", may_be_none=True)
    _network = FittedAttribute("_fitted.predictor.network")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # The shared parameters are documented after its own.
        if cls.__module__.startswith("sknondecomp."):
            own, _, examples = str(inspect.getdoc(cls)).partition("\n\nExamples\n")
            shared = str(inspect.getdoc(NetworkParams)).partition("\n\n")[2]
            cls.__doc__ = f"{own}\n\n{shared}\n" + (examples and f"\nExamples\n{examples}\n")

    def _objective(self) -> Objective:
        raise NotImplementedError

    @property
    def module_(self) -> "Ensemble":
        """The ensemble, as a torch module."""
        network = self._network
        from sknondecomp._training.network.modules import module_of

        return module_of(network)

    @module_.setter
    def module_(self, module: "Ensemble") -> None:
        from sknondecomp._training.network.modules import network_like

        self._network = network_like(self._network, module)

    def __getstate__(self) -> dict[str, Any]:
        if isinstance(network := getattr(self, "_network", None), TabularWeights):
            network.follow_view()
        return super().__getstate__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = tags.input_tags.string = preprocesses(self)
        return tags

    def __sknondecomp_fit__(self, data: FitData) -> OutOfFoldScores:
        """Fit on a wrapper's data, and give it the held-out scores."""
        self._check_params()
        own = replace(
            data, X=self._rows(data.X), seed=data.comm.first(draw_seed(self.random_state))
        )
        if self.distributed and data.comm is SINGLE_PROCESS:
            raise ValueError("A blend trains in one process. Set distributed=False in its members.")
        config = self._rule_config(own.target, own.seed)
        own = with_subgroups(own, None, config.goal)
        self._fitted, held_out = self._train(self._trainer(config, None), own, config)
        return held_out

    def __sknondecomp_update__(self, data: FitData) -> OutOfFoldScores | None:
        """Train on a wrapper's chunk, and give it the held-out scores of any refit."""
        self._check_params()
        start = getattr(self, "_fitted", None)
        seed = start.rule.config.seed if start else data.seed
        own = replace(data, X=self._rows(data.X), seed=seed)
        self._fitted, held_out = take_chunk(self._learner(), start, own)
        return held_out

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add those with a prefix, such as `module__width`.

        Returns
        -------
        params : dict
        """
        params = super().get_params(deep)
        return params | prefixes.unfolded(params) if deep else params

    def __sklearn_clone__(self) -> Self:
        if not is_skorch_net(self.module):
            return super().__sklearn_clone__()
        # A clone of the net would lose its weights, and nothing here changes it.
        bare = copy.copy(self)
        bare.module = None
        return Estimator.__sklearn_clone__(bare).set_params(module=self.module)

    def set_params(self, **params: Any) -> Self:
        """Set parameters. One with a prefix goes into a copy of its dict, callback or net.

        Parameters
        ----------
        **params : dict
            Parameter names and values.

        Returns
        -------
        self
        """
        prefixes.refuse_skorch_arguments(params, type(self).__name__, ValueError)
        super().set_params(**prefixes.folded(self.get_params(deep=False), params))
        if "device" in params and hasattr(getattr(self, "_network", None), "device"):
            self._network = replace(self._network, device=str(self.device))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Score a chunk, train on it for one pass, and retune the rule on those scores.

        The first chunk fixes the categories. If fewer than 1% of the rows are outside the commonest
        class, one pass would learn too little, so the model is periodically refitted on a stored
        sample of the stream instead. `cv`, `head`, `freeze_body` and the numbers of epochs apply
        only to such a refit, except that `pretrain_epochs=0` or `max_epochs=0` always turns that
        stage's loss off. If a chunk raises an error, the model is unchanged.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            New rows.
        y : array-like of shape (n_samples,)
            Their labels, which may all be of one class.
        classes : array-like, default=None
            All the labels of the stream; needed on the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        self

        Notes
        -----
        A numeric column that is constant at first gets its scale when it begins to move, and one
        that leaves the range of its scale is rescaled, with a warning. After `fit`, the stream
        trains on log loss alone if `measure_stage_kept_` is false. `history_` keeps the last 100
        chunks.
        """
        return self._partial_fit(X, y, classes, sample_weight, {})

    def _options(self) -> FitOptions:
        return FitOptions(
            self.cv,
            self.time,
            self.pos_label,
            takes_labels=self.__sklearn_tags__().classifier_tags.multi_label,
            distributed=self.distributed is True,
            warm_start=self.warm_start is True,
        )

    def _check_params(self) -> None:
        check_params(self)

    def _warn_if_unused(self, *names: str) -> None:
        """Name any of the measure stage's parameters that was set although the stage is off."""
        changed = [name for name in names if getattr(self, name) != getattr(type(self), name)]
        if changed and self.max_epochs == 0:
            warn(
                f"{changed[0]} has no effect, since max_epochs=0 turns the measure stage off. "
                "Leave it at its default, or raise max_epochs.",
                ParameterWarning,
            )

    def _rows(self, X: Any) -> Any:
        if is_named(X) and (self.module is None or preprocesses(self)):
            raise ValueError(
                "X is a dict. Pass a table as a DataFrame, and one row as "
                "pandas.DataFrame([row]). To give a dict of arrays to your own module as "
                "keyword arguments, set module and preprocess=False."
            )
        if not (isinstance(X := as_rows(X), DatasetRows) or is_named(X)):
            refuse_texts(X)
            if len(getattr(X, "shape", ())) < 2:
                is_table = preprocesses(self) or getattr(self, "encoder_", None) is not None
                X = check_table(X) if is_table else check_plain_input(X)
        if isinstance(X, DatasetRows):
            train = prefixes.loader_options(self.module, "train", self.iterator_train_params)
            valid = prefixes.loader_options(self.module, "valid", self.iterator_valid_params)
            X = replace(X, options=train | valid, training_options=train)
        return super()._rows(X)

    def _rule_config(self, target: Target, seed: int) -> RuleConfig:
        if target.is_matrix:
            return RuleConfig(target, self.measure, label_search(get_measure(self.measure)), seed)
        is_bounded = isinstance(self.measure, OperatingPoint)  # `update_threshold` does the same.
        return RuleConfig(target, self.measure, "margin" if is_bounded else "expected", seed)

    def _trainer(self, config: RuleConfig, start: Predictor | None) -> Trainer:
        from sknondecomp._training.network.skorch_net import settings_of
        from sknondecomp._training.network.trainer import NetworkTrainer

        assert start is None or isinstance(start, NetworkPredictor)
        params = {field.name: getattr(self, field.name) for field in fields(NetworkParams)}
        objective = replace(self._objective(), has_subgroups=bool(config.goal))
        return NetworkTrainer(settings_of(params), objective, config, start, Listener(self.verbose))

    @with_callbacks
    def _train(
        self, trainer: Trainer, data: FitData, config: RuleConfig
    ) -> tuple[FittedState, OutOfFoldScores]:
        decided = partial(decide, trainer, data, config)
        listener = cast("NetworkTrainer", trainer).listener
        listener.report_to(self, data, lambda *scored: decided(*scored)[0])
        fitted, held_out = decided(*trainer.fit(data))
        listener.end(fitted)
        return fitted, held_out

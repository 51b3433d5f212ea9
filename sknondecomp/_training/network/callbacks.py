"""Making skorch's callbacks mean, for an ensemble trained in stages, what they do for one net.

Each stage has its own net and its own copies of the callbacks, and all share one history.
"""

import copy
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from fnmatch import fnmatch
from functools import partial
from io import IOBase
from os import PathLike
from typing import Any, Protocol

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from skorch import callbacks as kinds
from skorch.callbacks import Callback
from skorch.callbacks.scoring import ScoringBase
from torch import Tensor, nn
from torch.optim.lr_scheduler import OneCycleLR, ReduceLROnPlateau

from sknondecomp._data.labels import conventional_positive
from sknondecomp._predictors.plan import StagePlan
from sknondecomp._training.network.params import NetworkParams
from sknondecomp._training.network.prefixes import named_callbacks
from sknondecomp._training.network.targets import Targets
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import ParameterWarning, ReliabilityWarning

LOGGERS = (
    kinds.MlflowLogger,
    kinds.NeptuneLogger,
    kinds.SacredLogger,
    kinds.TensorBoard,
    kinds.WandbLogger,
)
LASTING = *LOGGERS, kinds.TrainEndCheckpoint  # These begin and end once in a fit.
SAVERS = kinds.Checkpoint, kinds.EarlyStopping
NOT_NUMBERS = {"stage", "duals"}  # These keys of the history hold no numbers.

_MEMBER = re.compile(r"^members\.\d+\.")


Net = Any  # This stands for StageNet, which imports this module.


class StageFacts(Protocol):
    """What callbacks are set up by."""

    @property
    def validates(self) -> bool: ...

    @property
    def batches_per_epoch(self) -> int: ...

    @property
    def plan(self) -> StagePlan: ...


class Callbacks:
    """The user's callbacks, for one call of `fit` or `partial_fit`."""

    def __init__(self, params: NetworkParams, targets: Targets) -> None:
        self.params, self.targets = params, targets
        self.given = [callback for _, callback in named_callbacks(params.callbacks)]
        # Loggers hold connections, which cannot be copied.
        self.lasting = {
            id(each): copy.copy(each) for each in self.given if isinstance(each, LASTING)
        }
        self.has_begun = False  # This is set when the first stage begins.

    def for_stage(
        self, stage: StageFacts, module: nn.Module, epoch: int, *, resumes: bool
    ) -> list[Any]:
        """Return copies for a stage after `epoch`. Only a new model `resumes` from a checkpoint."""
        copies = copy.deepcopy(self.given, dict(self.lasting))
        for callback in copies:
            self._check(callback, stage.validates)
            if isinstance(callback, kinds.ParamMapper):
                self._set_up_mapper(callback.initialize(), module, epoch)
            elif isinstance(callback, ScoringBase):
                self._set_up_scoring(callback.initialize())
            elif isinstance(callback, LOGGERS):
                ignored = np.ravel(getattr(callback, "keys_ignored", None) or []).tolist()
                callback.set_params(keys_ignored=[*ignored, *NOT_NUMBERS])
            elif isinstance(callback, kinds.LRScheduler):
                _set_up_scheduler(callback.initialize(), stage)
            elif getattr(callback, "batches_per_epoch", None) in ("auto", "count"):
                callback.set_params(batches_per_epoch=stage.batches_per_epoch)
        return [each for each in copies if resumes or not isinstance(each, kinds.LoadInitState)]

    def call(self, callback: Callback, event: str, net: Net, arguments: dict[str, Any]) -> None:
        """Tell a callback of an event."""
        is_seam = event == "on_train_end" or (event == "on_train_begin" and self.has_begun)
        if isinstance(callback, LASTING) and is_seam:
            return
        if isinstance(callback, kinds.GradientNormClipping) and event == "on_grad_computed":
            arguments = arguments | {"named_parameters": _dense(arguments["named_parameters"])}
        saves = isinstance(callback, SAVERS) and event in ("on_epoch_end", "on_train_end")
        with net.judged_weights() if saves else nullcontext():
            getattr(callback, event)(net, **arguments)

    def _check(self, callback: Callback, validates: bool) -> None:
        name, monitor = type(callback).__name__, getattr(callback, "monitor", None)
        if isinstance(callback, kinds.InputShapeSetter) or not getattr(
            callback, "use_caching", True
        ):
            raise ValueError(
                "callbacks cannot read the data set: drop InputShapeSetter (a module class "
                "is given n_features), and leave use_caching=True."
            )
        for option in ("f_pickle", "save_model"):
            if (
                isinstance(value := getattr(callback, option, None), str | bool | IOBase | PathLike)
                and value
            ):
                raise ValueError(
                    f"{name} cannot take {option}: the skorch net runs one stage of training, "
                    "and is not the whole model. Set "
                    f"{option}={False if value is True else None}, and pickle the estimator."
                )
        if not validates and isinstance(callback, SAVERS) and str(monitor).startswith("valid_"):
            raise ValueError(
                f"{name} monitors {monitor!r}, but cv=False holds no rows out. Set cv, or "
                f"monitor={str(monitor).replace('valid', 'train')!r}."
            )
        if self.has_begun:
            return
        if not validates and isinstance(callback, ScoringBase) and not callback.on_train:
            warn(f"{name} has no rows to score. Set cv, or on_train=True.", ParameterWarning)
        is_seeded = self.params.random_state is not None
        if validates and isinstance(callback, kinds.LoadInitState) and not is_seeded:
            warn(
                "LoadInitState needs the same folds as before. Otherwise it would hold out rows "
                "that the saved network was trained on. Set random_state.",
                ReliabilityWarning,
            )

    def end(self, net: Net) -> None:
        """Tell the lasting callbacks that the fit is over; the net holds its weights."""
        for callback in self.lasting.values():
            callback.on_train_end(net, X=None, y=None)

    def _set_up_mapper(self, mapper: Callback, module: nn.Module, done: int) -> None:
        patterns, weights = mapper.patterns, dict(module.named_parameters())
        matchers = [partial(_matches, pattern) for pattern in patterns]
        matched = [weight for name, weight in weights.items() if any(m(name) for m in matchers)]
        mapper.set_params(patterns=matchers)
        if epoch := getattr(mapper.at, "keywords", {}).get("epoch"):  # A stream trims its history.
            mapper.set_params(at=lambda net: net.history[-1, "epoch"] == epoch)
        if self.has_begun:
            return
        may_thaw = any(isinstance(each, kinds.Unfreezer) for each in self.given)
        is_late = isinstance(mapper, kinds.Freezer) and not may_thaw and epoch and epoch <= done
        if is_late and any(weight.requires_grad for weight in matched):
            warn(
                f"Freezer acts at epoch {epoch}, which is past. Set at={done + 1}.",
                ParameterWarning,
            )
        if not matched:
            known = [*dict.fromkeys(_MEMBER.sub("", name) for name in weights)]
            warn(
                f"{type(mapper).__name__}'s patterns {patterns} match no parameter. Choose from "
                f"{known[:20]}.",
                ParameterWarning,
            )

    def _set_up_scoring(self, scoring: Callback) -> None:
        # A scorer that is only named cannot be told its positive label, so with other labels
        # than 0 and 1 it scores the codes, in which the positive class is 1.
        target = self.targets.target
        is_plain = target.positive is None or conventional_positive(target.classes)
        if scoring.scoring_ is not None and (is_plain or not isinstance(scoring.scoring_, str)):
            on_labels = partial(_score_labels, get_scorer(scoring.scoring_), self.targets)
            scoring.set_params(scoring=on_labels, name=scoring.name_)


def _set_up_scheduler(scheduler: Callback, stage: StageFacts) -> None:
    """Set attributes, which the callback hands to its policy."""
    given = scheduler.kwargs
    if "last_epoch" not in given and scheduler.policy_ is not ReduceLROnPlateau:
        scheduler.last_epoch = -1  # skorch would count the history's epochs, of other stages too.
    if scheduler.policy_ is OneCycleLR:  # This scheduler refuses to go past its end.
        planned = given.get("total_steps") or given.get("epochs", 0) * given.get(
            "steps_per_epoch", 0
        )
        per_epoch = (
            stage.batches_per_epoch - stage.validates if scheduler.step_every == "batch" else 1
        )
        scheduler.total_steps = max(planned, stage.plan.epochs * per_epoch)


def _dense(named_parameters: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """Yield the parameters, with a stand-in for any whose gradient is sparse."""
    for name, weight in named_parameters:
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.coalesce()
            values, weight = weight.grad.values(), nn.Parameter(weight.grad.values())
            weight.grad = values  # The values share the sparse gradient's memory.
        yield name, weight


def _matches(pattern: str | Callable[[str], bool], name: str) -> bool:
    """Match a parameter by its name in the ensemble, or in the user's module."""
    test = pattern if callable(pattern) else partial(fnmatch, pat=pattern)
    return bool(test(name) or test(_MEMBER.sub("", name)))


class Labelled(ClassifierMixin, BaseEstimator):
    """A net that answers in the user's labels."""

    def __init__(self, net: Net, targets: Targets) -> None:
        self.net, self.targets, self.target = net, targets, targets.target
        self.classes_ = self.target.classes

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("net", "decision_function", "estimator_"):
            raise AttributeError(name)
        return getattr(self.net, name)

    @property
    def pos_label_(self) -> Any:
        """The positive class, which this library's scorers read."""
        return self.target.positive

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities of the raw logits, in the order of the classes."""
        return self.target.public(self.net.predict_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        """Return the labels of the raw logits."""
        return self.targets.decide(self.net.predict_proba(X))


def _score_labels(
    scorer: Callable[..., float], targets: Targets, net: Net, X: Any, y: Any
) -> float:
    return scorer(Labelled(net, targets), X, targets.target.decode(np.asarray(y)))

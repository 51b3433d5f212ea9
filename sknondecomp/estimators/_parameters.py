"""The parameters that all network estimators share."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from skorch.callbacks import InputShapeSetter

from sknondecomp._validation import check_number, check_option, check_verbose
from sknondecomp.estimators._folds import check_cv

# What a fitted network was built on, so that training it further cannot change.
DESIGN = "module", "module_params", "hidden_layer_sizes", "preprocess", "pos_label"
STREAM_DESIGN = *DESIGN, "optimizer"


# As a dataclass, it spares subclasses an `__init__`.
@dataclass(kw_only=True, repr=False, eq=False)
class NetworkParameters:
    """Every network estimator takes these parameters, by keyword, and has these attributes.

    Other Parameters
    ----------------
    module : torch.nn.Module class or instance, default=None
        Your own network, which returns logits; None for the built-in one. An instance
        is copied, and training starts from its weights. A class is given `n_features`,
        `n_outputs` and `vocab_size` where its signature names them.
    module_params : dict, default=None
        Arguments for a module class. Grids reach them as `module__<name>`.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        The built-in network's layers.
    preprocess : bool or "auto", default="auto"
        Whether to encode, impute and scale X. "auto" does so for the built-in network
        and passes X through to your own.
    cv : "auto", int, float, splitter, list of splits or False, default="auto"
        Folds, each training one member of an ensemble; or the share of rows to hold
        out. False trains one network on all rows, with no calibration or tuned rule.
    pretrain_epochs : int or "auto", default="auto"
        Passes over the rows on log loss; 0 starts cold. "auto" is up to 10 epochs of
        sampled batches, stopped on held-out rows.
    max_epochs : int or "auto", default="auto"
        Passes over the rows on the measure.
    lr : float or "auto", default="auto"
        A constant learning rate. "auto" suits the network's size, and warms up and
        decays.
    batch_size : int or "auto", default="auto"
        Rows for each member in one step.
    optimizer : torch optimizer class, default=None
        None is fused AdamW, with Muon on the built-in network's hidden layers.
    optimizer_params : dict, default=None
        Arguments for the optimizer. Grids reach them as `optimizer__<name>`.
    callbacks : list of skorch callbacks, default=None
        Each stage of training runs its own copy of them.
    device : str or torch.device, default="cpu"
        Where to train: "cpu", "cuda" or "auto". The fitted model is on the CPU.
    pos_label : label, default=None
        The positive one of two classes. By default 1 for the labels {0, 1}, {-1, 1}
        or booleans, and otherwise the rarer class.
    random_state : int or RandomState, default=None
        Seeds the folds, the weights, the batches and any dropout.
    warm_start : bool, default=False
        Let `fit` go on from the fitted network, with the same encoder and folds.
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    pos_label_ : label or None
        The positive class, if there are two.
    threshold_ : float
        With two classes, the least probability at which the positive one is predicted.
    decision_weights_ : ndarray of shape (n_classes,)
        With more classes, the factor on each probability before the greatest is taken.
    module_ : torch.nn.Module
        The ensemble; it returns the members' mean logits, before calibration.
    encoder_ : TableEncoder or None
        What turns X into the input of `module_`.
    history_ : list of dict
        For each epoch: `stage`, `steps`, `train_loss`, `valid_loss`, `train_measure`
        and `valid_measure` (the true measure of the raw logits), and `level` or `duals`.
    measure_stage_kept_ : bool
        Whether the model is the one trained for the measure. It is False where that
        stage did not run or held-out rows did not favour it.
    n_features_in_ : int
        Columns seen in `fit`.
    feature_names_in_ : ndarray of str
        Their names, if X had them.
    """

    module: Any = None
    module_params: dict[str, Any] | None = None
    hidden_layer_sizes: Sequence[int] | str = "auto"
    preprocess: bool | str = "auto"
    cv: Any = "auto"
    pretrain_epochs: int | str = "auto"
    max_epochs: int | str = "auto"
    lr: float | str = "auto"
    batch_size: int | str = "auto"
    optimizer: Any = None
    optimizer_params: dict[str, Any] | None = None
    callbacks: Any = None
    device: Any = "cpu"
    pos_label: Any = None
    random_state: Any = None
    warm_start: bool = False
    verbose: int = 0

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        is_ours = cls.__module__.startswith("sknondecomp.")
        if is_ours and cls.__doc__ and "Parameters\n" in cls.__doc__:
            shared = str(inspect.getdoc(NetworkParameters)).partition("\n\n")[2]
            cls.__doc__ = f"{inspect.getdoc(cls)}\n\n{shared}\n"

    def set_params(self, **params: Any) -> Self:
        """Set parameters; `module__x` and `optimizer__x` go into a copy of their dict.

        Parameters
        ----------
        **params : dict
            Parameter names and values.

        Returns
        -------
        self
        """
        if any(key.startswith("callbacks__") for key in params):
            raise ValueError(
                "A callback's own parameters cannot be set. Set whole callbacks lists."
            )
        nested = [key for key in params if key.startswith(("module__", "optimizer__"))]
        for key in nested:
            owner, _, name = key.partition("__")
            holder = f"{owner}_params"
            current = params.get(holder, getattr(self, holder))
            params[holder] = {**(current or {}), name: params.pop(key)}
        return super().set_params(**params)  # type: ignore[misc]

    def _check_parameters(self) -> None:
        for name in ("pretrain_epochs", "max_epochs"):
            check_number(name, getattr(self, name), 0, integer=True, also=["auto"])
        if self.pretrain_epochs == 0 == self.max_epochs:
            raise ValueError("pretrain_epochs and max_epochs are both 0; raise one of them.")
        check_number("lr", self.lr, 0, 1e30, strict=True, also=["auto"])
        check_number("batch_size", self.batch_size, 1, integer=True, also=["auto"])
        check_option("preprocess", self.preprocess, ("auto", True, False))
        check_option("warm_start", self.warm_start, (True, False))
        check_verbose(self.verbose)
        check_cv(self.cv)
        if self._layers() is not None:
            for size in self._layers() or ():
                check_number("Each of hidden_layer_sizes", size, 1, integer=True)
            if self.module is not None:
                raise ValueError(
                    "hidden_layer_sizes is for the built-in network. Size your module "
                    "with module_params."
                )
        if self.module is None and self.module_params:
            raise ValueError("module_params needs a module class; module is None.")
        kinds: Any
        for name, kinds, wanted in (
            ("module", Callable, "a torch module class or instance"),
            ("optimizer", Callable, "a torch optimizer class"),
            ("module_params", dict, "a dict"),
            ("optimizer_params", dict, "a dict"),
            ("callbacks", list | tuple, "a list of skorch callbacks"),
        ):
            if not isinstance(value := getattr(self, name), kinds | None):
                raise ValueError(f"{name} must be {wanted} or None; got {value!r}.")
        for callback in self.callbacks or ():
            callback = callback[-1] if isinstance(callback, tuple) else callback
            if isinstance(callback, InputShapeSetter) or not getattr(callback, "use_caching", True):
                raise ValueError(
                    "callbacks cannot read the data set: drop InputShapeSetter (a module class "
                    "is given n_features), and leave use_caching=True."
                )

    def _require_same_design(self, fresh: bool, names: tuple[str, ...]) -> None:
        for name in () if fresh else names:
            was, now = self._design[name], getattr(self, name)
            if was is not now and repr(was) != repr(now):
                raise ValueError(
                    f"{name} has changed, so the fitted network cannot be trained further. Set "
                    "it back, or call fit with warm_start=False."
                )
        self._design: dict[str, Any] = {name: getattr(self, name) for name in STREAM_DESIGN}

    def _layers(self) -> list[Any] | None:
        """Return the hidden layer sizes that were asked for; None for "auto"."""
        sizes = self.hidden_layer_sizes
        if isinstance(sizes, str) and sizes == "auto":
            return None
        return list(sizes) if np.ndim(sizes) == 1 else [sizes]

"""How a network is to be trained: the shared parameters, and each estimator's method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from sknondecomp._data.folds import check_cv
from sknondecomp._training.network.prefixes import LOADER_OPTIONS
from sknondecomp._utils.nets import is_skorch_net
from sknondecomp._utils.validation import check_number, check_option, check_verbose
from sknondecomp.measures._names import MeasureLike

if TYPE_CHECKING:
    from torch.nn import Module


# As a dataclass, it spares the estimators an `__init__`.
@dataclass(kw_only=True, repr=False, eq=False)
class NetworkParams:
    """Every network estimator takes these parameters after `measure`, and has these attributes.

    Other Parameters
    ----------------
    module : torch.nn.Module class or instance, or skorch net, default=None
        Your own network, which returns logits or probabilities; None for the built-in one. An
        instance is copied, and training starts from its weights. A class receives `n_features`,
        `n_outputs` and `vocab_size` if its constructor has parameters with those names. A skorch
        net also brings its training settings, where the estimator's own are at their defaults.
    module_params : dict, default=None
        Arguments for a module class. They can also be set as `module__<name>`.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        The number of units in each hidden layer of the built-in network.
    preprocess : bool or "auto", default="auto"
        Whether to encode, impute and scale X. "auto" does so for the built-in network
        and passes X through to your own.
    column_kinds : dict, default=None
        Overrides the inferred kinds that `columns_` shows. Each key is a column's name or position.
        Each value is "number", "category", "date", "text" or "drop", or a date format such as
        "%d/%m/%Y". For numbers that are stored as strings, it can also be "decimal point", "decimal
        comma", "duration" or "minutes and seconds".
    monotonic_cst : dict or array-like of shape (n_features,), default=None
        Monotonic constraints on numeric columns, for the built-in network and two classes. With 1,
        the probability of `pos_label_` never falls as the column rises, and with -1 it never rises.
        scikit-learn's signs are for `classes_[1]` instead, so with "fraud" and "ok" they are the
        reverse. A column with 0 or no entry is unconstrained. The constraint holds for every input,
        but it does not order a missing value against the numbers.
    cv : "auto", int, float, splitter, list of splits or False, default="auto"
        The cross-validation folds. Each fold trains one member of the ensemble. A float is the
        fraction of rows to hold out as one validation set. False trains one network on all rows,
        with no calibration and no tuned threshold. Forward splits, as from `TimeSeriesSplit`, are
        backtests, and the ensemble then trains on all rows, or on the newest if they use a window.
    time : str or int, default=None
        The name or position of a column of dates or numbers that says when each row happened, in
        any order. The model is then judged by backtests: three for cv="auto", or as many as a
        number in `cv` says. A splitter in `cv` sees the rows in time order.
    pretrain_epochs : int or "auto", default="auto"
        The number of epochs of pre-training on log loss. With 0, the network trains on the measure
        from its initial weights. An epoch is a number of sampled batches that suits the data.
        For the built-in network, "auto" means 10, and 10 or more stop early when the held-out rows
        show no more gain. Your own module trains until they show none. With your own module or
        optimizer, a number counts whole passes over the rows, as in skorch.
    max_epochs : int or "auto", default="auto"
        The number of such epochs on the measure, and 0 turns that stage off. With a number,
        the result is always kept. "auto" runs a short stage, and undoes it if the held-out rows
        show that it did harm.
    lr : float or "auto", default="auto"
        The peak of a schedule that warms up and then decays. The measure stage after pre-training
        takes a fraction of it. "auto" is about 0.03 for the built-in network, and far lower for a
        large module. An `LRScheduler` callback replaces the schedule. In `partial_fit`, which has
        no end to decay towards, a number is a constant rate.
    batch_size : int or "auto", default="auto"
        The number of rows that each member of the ensemble gets in one step, or -1 for all.
    optimizer : torch optimizer class, default=None
        The default is AdamW, with the Muon optimizer on the built-in network's hidden layers.
    optimizer_params : dict, default=None
        Arguments for the optimizer. They can also be set as `optimizer__<name>`. As in
        skorch, `param_groups` is a list of pairs such as `("head.*", {"lr": 0.01})`.
    iterator_train_params : dict, default=None
        Arguments for the DataLoader that reads a Dataset, such as `collate_fn` and `num_workers`.
        They can also be set as `iterator_train__<name>`.
    iterator_valid_params : dict, default=None
        Arguments that replace those for held-out rows and in prediction, such as a `collate_fn`
        that does not augment. They can also be set as `iterator_valid__<name>`.
    callbacks : list of skorch callbacks, or of (name, callback) pairs, default=None
        The callbacks are copied before use. They see one history that spans both stages of
        training. Their parameters can be set as `callbacks__<name>__<parameter>`.
    device : str or torch.device, default="cpu"
        Where to train: "cpu", "cuda" or "auto". Your own module also predicts there, if the
        device is present. The fitted model is stored on the CPU.
    distributed : bool, default=False
        Train one model in all processes of the torch.distributed group, each of which calls `fit`
        with its own shard of the rows. `batch_size` is then the total over all processes.
    pos_label : label, default=None
        The positive class of a binary target. The default is 1 for the labels {0, 1}, {-1, 1} or
        booleans, and otherwise the rarer class.
    random_state : int or RandomState, default=None
        Seeds the folds, the weights, the batches and any dropout.
    warm_start : bool, default=False
        If True, `fit` continues to train the fitted network, with the same encoder and folds.
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    pos_label_ : label or None
        The positive class, if there are two.
    threshold_ : float
        With two classes, the positive class is predicted where its probability is at least this.
    decision_weights_ : ndarray of shape (n_classes,) or (n_classes, n_classes)
        With more than two classes, `predict` returns the class that maximises `predict_proba(X) *
        decision_weights_`. For weighted kappa, costs and functions, this can be a matrix of gains
        by true (row) and predicted (column) class, and the product is then a matrix product.
    module_ : torch.nn.Module
        The ensemble as a torch module. It returns the members' mean logits, before calibration.
    out_of_fold_proba_ : ndarray of shape (n_samples, n_classes)
        Each training row's probabilities from a model that was not trained on it, on the scale of
        `predict_proba`. A row that was never held out has NaN. The attribute needs a fit with
        folds, and is absent after a multi-label or distributed fit.
    backtest_scores_ : ndarray of shape (n_periods,)
        After a fit with forward splits, the measure of the present decisions on all the rows of
        each backtest.
    columns_ : dict
        For each column, a named tuple of its `kind`, whether it is `used`, and a `note`.
    encoder_ : TableEncoder or None
        The preprocessing that turns X into the input of `module_`.
    history_ : list of dict
        One record per epoch. Its keys are `stage`, `steps`, `train_loss`, `valid_loss`,
        `train_measure` and `valid_measure`, and also `level` or `duals` in the measure stage. The
        two measures are those of the raw logits, with no tuned threshold.
    measure_stage_kept_ : bool
        Whether the fitted model includes the training on the measure. It is False with
        `max_epochs=0`, and when the held-out rows showed that the stage did harm.
    plan_ : Plan
        The values that were chosen for the "auto" parameters: the number of members, the layers,
        and each stage's epochs, batch size and learning rate. It is None for a model that was
        stored by release 0.2 or earlier.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of str
        The column names seen in `fit`, if X had any.

    Notes
    -----
    Inside `torch.autocast`, a module runs in the lower precision, while the losses and the built-in
    network keep theirs. Use bfloat16, since gradients are not scaled as float16 needs. A compiled
    module trains with the same options, and the fitted model holds plain modules. Training a module
    borrows torch's global random generator under a lock, so such fits take turns within one
    process.

    With your own module or optimizer, a number of epochs counts whole passes over the rows. If the
    held-out loss is still falling clearly when pre-training ends, a warning names the parameter to
    raise. In `partial_fit`, a number in `lr` is constant, the history goes on, and each chunk is
    one epoch, which is validated before it is trained on.

    Inside a callback, a batch holds class codes and one block of rows for each member. `Freezer`,
    `Unfreezer`, `Initializer` and `ParamMapper` match your module's own parameter names in every
    member; DAME's measure stage can unfreeze the body only with `freeze_body=False`.
    `EarlyStopping` ends the present stage, and its `load_best` replaces the automatic choice of the
    epoch. `GradientNormClipping` clips all members' gradients together.

    `Checkpoint` saves the averaged weights, which are those that a fit keeps, and
    `TrainEndCheckpoint` saves once. `LoadInitState` loads once, into a new model, and both stages
    then run in full; set `random_state`, so that the folds stay the same. It loads the optimizer's
    state only if that was saved in the first stage.

    `EpochScoring` and `BatchScoring` score the raw logits, in your labels. With `on_train=True`
    they score the training batches, which oversample rare classes unless an epoch is a pass. A
    scheduler replaces the automatic schedule, starts anew in each stage, and goes on across the
    chunks of a stream; a `OneCycleLR` is stretched to last through its stage. Loggers such as
    `TensorBoard` begin and end once in a fit, and are tested only against stand-ins for their
    services.

    The network has no `n_jobs`. Like scikit-learn's histogram boosting, it uses the cores that
    `OMP_NUM_THREADS` or `threadpoolctl` allows, and the number of threads changes its results only
    by rounding. A long prediction runs on up to four threads. A fit gains less from a second
    thread, so the best use of many cores is to run fits side by side, as with `GridSearchCV(...,
    n_jobs=-1)`. joblib then limits each worker's threads. While the network fits or predicts on
    threads, it limits NumPy's BLAS to one thread, so that the two do not compete for the cores.

    With `distributed=True`, the processes exchange each class's total weight, a sample of at most
    30,000 rows and half of any shard for the encoding, gradients and confusion counts, and the
    scores and labels of their held-out rows. The largest shard sets the pace, and a group stays in
    one fold even if it lies in several shards. An error in one process is raised in all. The
    encoding learns nothing from the labels, so free text is read as in a stream, and wide tables
    are not screened. Copies of rows are checked only within each shard. `X_val`, `time`, a splitter
    as `cv`, a warm start, `partial_fit`, `adjust="groups"`, subgroups and guarantees are refused.
    Callbacks run in every process and must decide alike, so give a `Checkpoint` a different folder
    in each.
    """

    measure: MeasureLike = "f1"
    module: Any = None
    module_params: dict[str, Any] | None = None
    hidden_layer_sizes: Sequence[int] | str = "auto"
    preprocess: bool | str = "auto"
    column_kinds: dict[Any, str] | None = None
    monotonic_cst: Any = None
    cv: Any = "auto"
    time: str | int | None = None
    pretrain_epochs: int | str = "auto"
    max_epochs: int | str = "auto"
    lr: float | str = "auto"
    batch_size: int | str = "auto"
    optimizer: Any = None
    optimizer_params: dict[str, Any] | None = None
    iterator_train_params: dict[str, Any] | None = None
    iterator_valid_params: dict[str, Any] | None = None
    callbacks: Any = None
    device: Any = "cpu"
    distributed: bool = False
    pos_label: Any = None
    random_state: Any = None
    warm_start: bool = False
    verbose: int = 0


def check_params(params: NetworkParams) -> None:
    """Refuse what cannot be trained with."""
    for name in ("pretrain_epochs", "max_epochs"):
        check_number(name, getattr(params, name), 0, integer=True, also=["auto"])
    if params.pretrain_epochs == 0 == params.max_epochs:
        raise ValueError("pretrain_epochs and max_epochs are both 0; raise one of them.")
    check_number("lr", params.lr, 0, 1e30, strict=True, also=["auto"])
    if not (isinstance(params.batch_size, int) and params.batch_size == -1):
        check_number("batch_size", params.batch_size, 1, integer=True, also=["auto"])
    check_option("preprocess", params.preprocess, ("auto", True, False))
    check_option("warm_start", params.warm_start, (True, False))
    check_option("distributed", params.distributed, (True, False))
    check_verbose(params.verbose)
    check_cv(params.cv)
    if layer_sizes(params) is not None:
        for size in layer_sizes(params) or ():
            check_number("Each of hidden_layer_sizes", size, 1, integer=True)
        if params.module is not None:
            raise ValueError(
                "hidden_layer_sizes is for the built-in network. Size your module "
                "with module_params."
            )
    if params.module is None and params.module_params:
        raise ValueError("module_params needs a module class; module is None.")
    if params.column_kinds is not None and not preprocesses(params):
        raise ValueError(
            "column_kinds has no effect unless X is preprocessed. Set preprocess=True."
        )
    if params.monotonic_cst is not None and params.module is not None:
        raise ValueError(
            "monotonic_cst is for the built-in network, and cannot constrain your own module. "
            "Leave module at None, or build the constraint into the module."
        )
    kinds: Any
    for name, kinds, wanted in (
        (
            "module",
            object if is_skorch_net(params.module) else Callable,
            "a torch module or a skorch net",
        ),
        ("optimizer", Callable, "a torch optimizer class"),
        ("module_params", dict, "a dict"),
        ("optimizer_params", dict, "a dict"),
        ("iterator_train_params", dict, "a dict"),
        ("iterator_valid_params", dict, "a dict"),
        ("callbacks", list | tuple, "a list of skorch callbacks"),
    ):
        if not isinstance(value := getattr(params, name), kinds | None):
            raise ValueError(f"{name} must be {wanted} or None; got {value!r}.")
    check_number("optimizer__lr", (params.optimizer_params or {}).get("lr", 1), 0, strict=True)
    for part in ("train", "valid"):
        for name, value in (getattr(params, f"iterator_{part}_params") or {}).items():
            if name not in LOADER_OPTIONS and (name, value) != ("shuffle", part == "train"):
                raise ValueError(
                    f"iterator_{part}__{name} cannot be set, since the estimator draws each "
                    f"batch's rows. Use batch_size or sample_weight, or one of {LOADER_OPTIONS}."
                )


def layer_sizes(params: NetworkParams) -> tuple[Any, ...] | None:
    """Return the hidden layer sizes that were asked for; None for "auto"."""
    sizes = params.hidden_layer_sizes
    if isinstance(sizes, str) and sizes == "auto":
        return None
    return tuple(sizes) if np.ndim(sizes) == 1 else (sizes,)


def preprocesses(params: NetworkParams) -> bool:
    """Tell whether X goes through a TableEncoder."""
    asked = params.preprocess
    return params.module is None if isinstance(asked, str) else bool(asked)


@dataclass(frozen=True)
class Objective:
    """What sets one network estimator's training apart."""

    # Makes the measure stage's loss from the measure, `n_classes`, `class_totals` (None in a
    # stream) and `n_members`. Without one, all epochs are spent on log loss.
    criterion: "Callable[..., Module] | None" = None
    class_weight: str | dict[Any, float] | None = None  # These weights apply to log loss.
    head: str | None = None  # The measure stage trains this part, or all layers if it is None.
    # The stage in which a user's module gains from the mixed loss, under automatic settings.
    mixed_stage: str | None = None
    # Subgroups need the scores themselves to change, which takes longer.
    has_subgroups: bool = False
    whole_batches: bool = False  # A loss that reads the measure off each batch needs large ones.

"""How a network was trained, with every automatic setting resolved."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StagePlan:
    """How long and how fast one stage of training runs.

    Attributes
    ----------
    name : {"pretrain", "measure", "stream"}
        What `history_` calls the stage.
    epochs : int
        The maximum number of epochs, as `pretrain_epochs` and `max_epochs` count them.
    steps_per_epoch : int or None
        The number of sampled batches in an epoch. None means one pass over the rows.
    batch_size : int
        The rows that each member gets in one step.
    lr : float
        The peak learning rate.
    final_lr_factor : float or None
        After a warm-up, the rate falls to this fraction of its peak. None keeps it constant.
    patience : int or None
        The stage stops after this many epochs without a gain on the held-out rows.
    averages_weights : bool
        Whether the result is a running average of the weights, as of its best epoch.
    head : str or None
        The only part of the module that is trained. None means that all layers are trained.
    may_be_undone : bool
        Whether the stage is undone if the held-out rows show that it did harm.
    holds_rate : bool
        Whether the rate stays at its peak until the held-out rows show no more gain, and only then
        decays. `epochs` is then a cap, and the patience grows with the length of the run.
    """

    name: str
    epochs: int
    steps_per_epoch: int | None
    batch_size: int
    lr: float
    final_lr_factor: float | None = None
    patience: int | None = None
    averages_weights: bool = False
    head: str | None = None
    may_be_undone: bool = False
    holds_rate: bool = False


@dataclass(frozen=True)
class Plan:
    """The settings that a network was trained with; an estimator shows it as `plan_`.

    Attributes
    ----------
    preprocess : bool
        Whether X goes through a `TableEncoder`.
    n_members : int
        The number of networks in the ensemble.
    hidden_layer_sizes : tuple of int or None
        The layers of the built-in network. None for your own module.
    dropout : tuple of two floats, or None
        The built-in network's dropout of sparse inputs and of its last hidden layer.
    fine_frequency : float
        Half of the periodic embedding's initial frequencies are multiplied by this factor, which
        grows with the number of rows.
    pretrain, measure, stream : StagePlan or None
        The stages of the latest call of `fit` or `partial_fit`. A stage that was not planned is
        None.
    module_output : {"logits", "softmax", "log_softmax", "sigmoid"} or None
        What your own module was found to return. None for the built-in network.
    """

    preprocess: bool
    n_members: int
    hidden_layer_sizes: tuple[int, ...] | None
    dropout: tuple[float, float] | None = None
    fine_frequency: float = 1.0
    pretrain: StagePlan | None = None
    measure: StagePlan | None = None
    stream: StagePlan | None = None
    module_output: str | None = None

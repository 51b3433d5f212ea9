"""What "auto" means. Nothing after `resolve` compares a parameter with it.

`architecture` settles what is needed to build the module, and `resolve` then plans its training.
The numbers were chosen on the benchmarks' tables, with other seeds than the reported ones.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from torch import nn

from sknondecomp._data import FitData
from sknondecomp._data.ensembles import MIN_MEMBERS
from sknondecomp._data.folds import HELD_OUT_FRACTION
from sknondecomp._predictors.plan import Plan, StagePlan
from sknondecomp._training.network.batches import Batches
from sknondecomp._training.network.optim import has_scheduler, is_pretrained
from sknondecomp._training.network.params import NetworkParams, Objective, layer_sizes, preprocesses
from sknondecomp.nn._ensemble import Ensemble
from sknondecomp.tables._encoding import WIDE


@dataclass(frozen=True)
class Recipe:
    """The defaults for one kind of network and target."""

    n_members: int = 5
    layers: tuple[int, ...] = (128, 64)
    lr: float = 0.03  # This rate is for the built-in optimizer.
    # The first is for few rows, and the second for many.
    max_batch_sizes: tuple[int, int] = (128, 128)
    passes: int = 36
    max_steps: int = 1600
    patience: int | None = 3
    # At least this fraction of the rows counts towards the steps, however rare a class is.
    min_row_fraction: float = 0.0
    dropout: tuple[float, float] | None = None
    measure_steps: int = 8  # Each epoch of the measure stage has so many steps.
    measure_batch_size: int = 128
    measure_lr: float | None = None
    fine_frequency: float = 1.0  # This multiplies half of the periodic embedding's frequencies.


MODULE = Recipe()
# Members are small and cheap here, and more of them beat wider ones.
BINARY = Recipe(n_members=8, layers=(48, 32), passes=54, max_steps=900, patience=2)
# The smallest of many classes are learnt last, after epochs with no visible gain.
MULTICLASS = Recipe(
    max_batch_sizes=(96, 256), passes=36, max_steps=900, patience=None, min_row_fraction=0.4
)
MULTICLASS_PASSES = 64  # Many classes get so many passes where the optimizer is not Muon.
# A network soon learns a rare label's few rows by heart, and a batch must hold some of them.
MULTILABEL = Recipe(
    lr=0.013,
    passes=13,
    dropout=(0.25, 0.5),
    measure_steps=20,
    measure_batch_size=256,
    measure_lr=0.002,
)

EPOCHS, MEASURE_EPOCHS = 10, 2  # Each epoch costs a pass over the held-out rows.
# The measure stage starts from good, averaged weights, which a full rate would shake loose.
HEAD_LR_FACTOR, BODY_LR_FACTOR = 0.1, 0.05
# With subgroups, the measure stage must change all layers, so the stages share the usual steps.
SUBGROUP_STEPS_FACTOR, SUBGROUP_LR_FACTOR = 0.45, 0.3
MANY_OUTPUTS, WIDE_LAYER = 30, (256,)  # A narrow last layer cannot tell so many outputs apart.
# A linear model or a head has few parameters, so its steps are cheap and a high rate is safe.
FEW_PARAMETERS = 2000
USUAL_ROWS = 20_000  # Beyond so many rows, the network, its steps and its batches grow.
MAX_GROWTH = 50  # The network stops growing at this multiple of the usual rows.
# A user's module gets this rate over the root of its size, up to a limit.
MODULE_LR, MAX_MODULE_LR, MODULE_BATCH_SIZE = 2.0, 0.01, 64
# Its rate is held for up to so many epochs, whose steps are within these bounds.
MAX_HELD_EPOCHS, HELD_EPOCH_STEPS, HELD_PATIENCE = 150, (25, 500), 8
UNJUDGED_STEPS = 1000  # Without held-out rows, it takes at least so many steps.
PRETRAINED_STEPS = 200  # So many steps are enough to fine-tune an encoder.
STREAM_BATCH_SIZE = 128
STREAM_SLOWING_STEPS, STREAM_MIN_LR_FACTOR = 500, 0.2  # It must still be able to follow a drift.
# A loss that reads the measure off each batch needs this many rows of the rare class in it.
WHOLE_BATCH_RARE_ROWS, WHOLE_BATCH_SIZES, WHOLE_BATCH_STEPS = 50, (256, 6000), 300


def _recipe(params: NetworkParams, data: FitData) -> Recipe:
    if data.target.is_matrix:
        recipe = MULTILABEL
    else:
        recipe = MULTICLASS if data.target.n_outputs > 1 else BINARY
        recipe = _grown(recipe, data) if _grows(params, data) else recipe
    if params.module is not None:
        recipe = replace(recipe, n_members=MODULE.n_members)
    # Other optimizers need more steps than Muon.
    if params.module is not None or params.optimizer is not None:
        is_multiclass = recipe.patience is None
        recipe = replace(
            recipe,
            passes=MULTICLASS_PASSES if is_multiclass else MODULE.passes,
            max_steps=MODULE.max_steps,
            patience=None if is_multiclass else MODULE.patience,
        )
    return recipe


def _grows(params: NetworkParams, data: FitData) -> bool:
    """Tell whether this is the built-in network on a table, whose members cost little."""
    is_wide = sparse.issparse(data.X) and data.X.shape[1] > WIDE
    return params.module is None and not (is_wide or data.target.is_matrix)


def _grown(recipe: Recipe, data: FitData) -> Recipe:
    """Spend more rows on fewer and wider members, which see finer detail and learn more slowly."""
    growth = float(np.clip(data.comm.sum(len(data.weight)) / USUAL_ROWS, 1, MAX_GROWTH))
    return replace(
        recipe,
        n_members=max(round(recipe.n_members / growth**0.45), MIN_MEMBERS),
        layers=tuple(8 * round(size * growth**0.25 / 8) for size in recipe.layers),
        lr=recipe.lr / growth**0.4,
        patience=recipe.patience and round(recipe.patience * growth**0.5),
        fine_frequency=growth,
    )


def auto_cv(params: NetworkParams, data: FitData) -> int | float:
    """Return the number of folds, or the fraction to hold out, for cv="auto"."""
    if is_pretrained(params.module):
        return HELD_OUT_FRACTION
    n_members = _recipe(params, data).n_members
    return n_members if _grows(params, data) else data.folds_unless_large(n_members)


def members_without_folds(params: NetworkParams, data: FitData) -> int:
    """Return the number of members where X_val takes the place of the folds."""
    if data.splits.cv != "auto":
        return data.splits.cv or 1
    # Copies of a user's module may start alike, and cost a whole fit each.
    return max(int(auto_cv(params, data)), 1) if params.module is None else 1


def architecture(params: NetworkParams, data: FitData, n_members: int) -> Plan:
    """Return a plan with no stages yet, which is enough to build the module."""
    if params.module is not None:
        return Plan(preprocesses(params), n_members, None)
    recipe, layers = _recipe(params, data), layer_sizes(params)
    if layers is None and data.target.n_outputs > MANY_OUTPUTS:
        layers = WIDE_LAYER
    elif layers is None:
        # Few members must be wider.
        layers = recipe.layers if n_members > 2 else max(recipe.layers, MODULE.layers)
        if params.monotonic_cst is not None:  # Constraints take the freedom of half the units.
            layers = tuple(size * 3 // 2 for size in layers)
    return Plan(preprocesses(params), n_members, layers, recipe.dropout, recipe.fine_frequency)


def stages(params: NetworkParams, objective: Objective) -> tuple[int | None, int | None]:
    """Return the epochs on log loss and on the measure; None leaves the number to `resolve`."""
    given = params.pretrain_epochs, params.max_epochs
    first, second = (None if epochs == "auto" else int(epochs) for epochs in given)
    if objective.criterion is None:
        return (first or 0) + (second or 0) or None, 0
    return first, second


def resolve(
    params: NetworkParams,
    objective: Objective,
    data: FitData,
    module: Ensemble,
    batches: Batches,
    *,
    is_trained: bool,
) -> Plan:
    """Plan a call of `fit` for a module, which `is_trained` in a warm start."""
    if params.batch_size == -1:
        params = replace(params, batch_size=batches.total_rows())
    recipe, (pretrain_epochs, measure_epochs) = _recipe(params, data), stages(params, objective)
    pretrain = measure = None
    if pretrain_epochs != 0:
        pretrain = _from_scratch("pretrain", params, pretrain_epochs, recipe, module, batches)
        # A pretrained model trains too briefly to be worth two more copies.
        averages = bool(batches.test or pretrain.steps_per_epoch) and not is_pretrained(module)
        pretrain = replace(pretrain, averages_weights=averages)
        if pretrain_epochs is None and _is_deep(params, module) and not has_scheduler(params):
            pretrain = _to_convergence(params, pretrain, batches)
    head = objective.head and module.find_head(objective.head, batches.example())
    if measure_epochs != 0 and (pretrain or is_trained):
        if objective.head is None and measure_epochs is None and is_pretrained(module):
            # Training all layers would double the time.
            head = module.find_head("auto", batches.example())
        measure = _fine_tuning(params, measure_epochs, recipe, module, head, batches)
    elif measure_epochs != 0:
        measure = _from_scratch("measure", params, measure_epochs, recipe, module, batches)
    if measure and objective.has_subgroups:
        stage = _from_scratch("measure", params, measure_epochs, recipe, module, batches)
        head = None if objective.head == "auto" else head
        measure = replace(stage, patience=None, averages_weights=True, head=head)
        if pretrain or is_trained:
            is_as_given = has_scheduler(params) and params.lr != "auto"
            measure = _shortened(measure, 1 if is_as_given else SUBGROUP_LR_FACTOR)
            pretrain = pretrain and _shortened(pretrain, 1)
    if measure and objective.whole_batches:
        passes = replace(measure, steps_per_epoch=None, patience=None)
        measure = _in_whole_batches(params, passes if measure_epochs else measure, batches)
    plan = architecture(params, data, module.n_members)
    return replace(plan, pretrain=pretrain, measure=measure)


def resolve_stream(params: NetworkParams, data: FitData, module: Ensemble, steps_done: int) -> Plan:
    """Plan one pass over a chunk. An automatic rate falls slowly, and never to zero."""
    if params.batch_size == -1:
        params = replace(params, batch_size=int(data.comm.sum(len(data.weight))))
    slowing = max((1 + steps_done / STREAM_SLOWING_STEPS) ** -0.5, STREAM_MIN_LR_FACTOR)
    lr = _rate(params, _lr(params, MODULE, module, None) * slowing / 2)
    stage = StagePlan("stream", 1, None, 16 if is_pretrained(module) else STREAM_BATCH_SIZE, lr)
    stream = replace(_as_given(params, None, stage), averages_weights=True)
    return replace(architecture(params, data, module.n_members), dropout=None, stream=stream)


def _as_given(params: NetworkParams, epochs: int | None, stage: StagePlan) -> StagePlan:
    """Put the batch size and the epochs that the user set in place of the automatic ones."""
    if params.batch_size != "auto":
        stage = replace(stage, batch_size=int(params.batch_size))
    if epochs is None:
        return stage
    if params.module is not None or params.optimizer is not None:  # A recipe counts in passes.
        return replace(stage, epochs=epochs, steps_per_epoch=None, patience=None)
    patience = stage.patience and round(stage.patience * epochs / stage.epochs)
    return replace(stage, epochs=epochs, patience=patience if epochs >= stage.epochs else None)


def _rate(params: NetworkParams, automatic: float, first: float | None = None) -> float:
    """Return a stage's peak rate. One that follows a `first` stage keeps its ratio to that's."""
    if params.lr == "auto":
        return automatic
    if first is None or has_scheduler(params):
        return float(params.lr)
    return min(automatic * (float(params.lr) / first), max(automatic, float(params.lr)))


def usual_rate(params: NetworkParams, data: FitData, module: Ensemble) -> float:
    """Return the automatic rate of pre-training; 0 for a user's optimizer, as it may not suit."""
    return 0 if params.optimizer else _starting_lr(params, _recipe(params, data), module)


def _shortened(stage: StagePlan, lr_factor: float) -> StagePlan:
    steps = stage.steps_per_epoch and max(int(SUBGROUP_STEPS_FACTOR * stage.steps_per_epoch), 15)
    return replace(stage, steps_per_epoch=steps, lr=lr_factor * stage.lr)


def _member_size(module: Ensemble, head: str | None) -> int:
    return sum(weight.numel() for weight in module.split(head).parameters) // module.n_members


def _lr(params: NetworkParams, recipe: Recipe, module: Ensemble, head: str | None) -> float:
    """Return a rate for the part that is trained, which is the lower the larger that is."""
    if params.module is None and params.optimizer is None:
        return recipe.lr
    if head is None and is_pretrained(module):  # This gives 1e-4 for MiniLM, and 4.5e-5 for BERT.
        return float(np.clip(0.47 / _member_size(module, head) ** 0.5, 1e-5, 1e-4))
    return float(np.clip(0.3 / _member_size(module, head) ** 0.5, 0.002, 0.05))


def _is_deep(params: NetworkParams, module: Ensemble) -> bool:
    """Tell whether this is a user's module that is neither pretrained nor a single linear layer."""
    if params.module is None or is_pretrained(module):
        return False
    layers = [part for part in module.modules() if any(True for _ in part.parameters(False))]
    return len(layers) > module.n_members or not isinstance(layers[0], nn.Linear)


def _starting_lr(params: NetworkParams, recipe: Recipe, module: Ensemble) -> float:
    """Return the rate of the stage that trains all layers from their first weights."""
    lr = _lr(params, recipe, module, None)
    if not _is_deep(params, module):
        return lr
    # A step touches few of an embedding's rows, so those do not count towards the size.
    tables = (part for part in module.modules() if isinstance(part, nn.Embedding | nn.EmbeddingBag))
    size = _member_size(module, None) - sum(t.weight.numel() for t in tables) // module.n_members
    return float(np.clip(MODULE_LR / max(size, 1) ** 0.5, 0.001, max(lr, MAX_MODULE_LR)))


def _effective_rows(recipe: Recipe, batches: Batches) -> float:
    """Count a member's training rows, with common classes thinned as in sampling."""
    counts = [(batches.chance[r].sum(), recipe.min_row_fraction * len(r)) for r in batches.train]
    return float(batches.comm.sum(np.array(counts)).max(1).mean())


def _from_scratch(
    name: str,
    params: NetworkParams,
    epochs: int | None,
    recipe: Recipe,
    module: Ensemble,
    batches: Batches,
) -> StagePlan:
    """Plan the stage that a network starts with."""
    n_rows, lr = batches.total_rows(), _rate(params, _starting_lr(params, recipe, module))
    if is_pretrained(module):  # A pretrained model gets a few passes, and more if the rows are few.
        batch_size = 16 if n_rows < 5000 else 32
        passes = int(np.clip(np.ceil(PRETRAINED_STEPS * batch_size / n_rows), 2, EPOCHS))
        return _as_given(params, epochs, StagePlan(name, passes, None, batch_size, lr, 0.05))
    rows, growth = _effective_rows(recipe, batches), max(n_rows / USUAL_ROWS, 1) ** 0.5
    largest = np.clip(rows / 24, *recipe.max_batch_sizes)
    batch_size = int(np.clip(rows // 4, 8, largest) * min(growth, 8))
    batch_size *= 2 if module.n_members < 3 else 1  # A step of few members is mostly overhead.
    stage = _as_given(params, None, StagePlan(name, EPOCHS, None, batch_size, lr, 0.3))
    min_steps = recipe.passes * (3 if rows < 100 else 7)
    steps = np.clip(recipe.passes * rows / stage.batch_size, min_steps, recipe.max_steps * growth)
    stage = replace(stage, steps_per_epoch=int(steps / EPOCHS), patience=recipe.patience)
    return _as_given(params, epochs, stage)


def _to_convergence(params: NetworkParams, stage: StagePlan, batches: Batches) -> StagePlan:
    """Let held-out rows set the length for a user's module, whose needs cannot be known."""
    if params.batch_size == "auto":
        growth = min(max(batches.total_rows() / USUAL_ROWS, 1) ** 0.5, 8)
        stage = replace(stage, batch_size=min(stage.batch_size, int(MODULE_BATCH_SIZE * growth)))
    if not batches.test:
        return replace(
            stage, steps_per_epoch=max(stage.steps_per_epoch or 0, UNJUDGED_STEPS // EPOCHS)
        )
    # Scoring the held-out rows should take a small part of an epoch.
    n_held_out = batches.comm.sum(max(map(len, batches.test)))
    steps = int(np.clip(2 * n_held_out / stage.batch_size, *HELD_EPOCH_STEPS))
    return replace(
        stage,
        epochs=MAX_HELD_EPOCHS,
        steps_per_epoch=steps,
        final_lr_factor=0.1,
        patience=HELD_PATIENCE,
        holds_rate=True,
    )


def _fine_tuning(
    params: NetworkParams,
    epochs: int | None,
    recipe: Recipe,
    module: Ensemble,
    head: str | None,
    batches: Batches,
) -> StagePlan:
    """Plan the measure stage of a network that has been trained on log loss."""
    batch_size = int(np.clip(_effective_rows(recipe, batches), 16, 512))
    if params.module is not None and _member_size(module, head) <= FEW_PARAMETERS:
        stage = StagePlan("measure", 20, 30, batch_size, 0.1, 0.1)
    else:
        factor = HEAD_LR_FACTOR if head else BODY_LR_FACTOR
        lr = recipe.measure_lr or factor * _lr(params, recipe, module, head)
        batch_size = min(batch_size, recipe.measure_batch_size)
        stage = StagePlan("measure", MEASURE_EPOCHS, recipe.measure_steps, batch_size, lr, 0.1)
    stage = replace(stage, lr=_rate(params, stage.lr, _starting_lr(params, recipe, module)))
    may_be_undone = epochs is None and bool(batches.test)
    return _as_given(params, epochs, replace(stage, head=head, may_be_undone=may_be_undone))


def _in_whole_batches(params: NetworkParams, stage: StagePlan, batches: Batches) -> StagePlan:
    """Adapt a stage to a loss that reads the measure off each batch, as STRUCT-ANN's does."""
    n_rows, counts = batches.total_rows(), batches.comm.sum(np.bincount(batches.y, minlength=2))
    if params.batch_size == "auto":
        enough = np.clip(WHOLE_BATCH_RARE_ROWS * counts.sum() / counts.min(), *WHOLE_BATCH_SIZES)
        stage = replace(stage, batch_size=int(min(enough, n_rows)))
    if stage.steps_per_epoch is None:
        return stage
    steps = min(stage.epochs * stage.steps_per_epoch, WHOLE_BATCH_STEPS)
    return replace(stage, epochs=-(-steps * stage.batch_size // n_rows), steps_per_epoch=None)

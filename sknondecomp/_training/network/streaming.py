"""One pass over a chunk, carrying on from the chunks before."""

from dataclasses import replace

from torch import Tensor, nn

from sknondecomp._predictors.network import Stream
from sknondecomp._training.network.stages import ROUND_LENGTH, Training, schedulers_of
from sknondecomp._training.network.targets import LogLoss
from sknondecomp._utils.torch import as_arrays, as_tensors, copy_module
from sknondecomp.nn._criterion import MeasureCriterion

STEPS_AFTER_FIT = 400  # A model from `fit` is worth keeping, so the average leaves it slowly.


class Anchored(nn.Module):
    """Log loss plus a measure's criterion.

    A stream has no time for two stages, and on the measure alone it starts cold.
    """

    def __init__(self, log_loss: nn.Module, criterion: nn.Module) -> None:
        super().__init__()
        self.log_loss, self.criterion = log_loss, criterion
        if isinstance(criterion, MeasureCriterion):
            self.update, self.report = criterion.update, criterion.report
            criterion.caps_gains = True  # The measure could otherwise drown the log loss.

    def forward(self, logits: Tensor, y: Tensor, sample_weight: Tensor) -> Tensor:
        """Add the two."""
        batch = logits, y, sample_weight
        return self.log_loss(*batch) + self.criterion(*batch)


def train_on_chunk(training: Training, on_log_loss: bool) -> Stream:
    """Train `training.module`, a running average of the weights; return the new state."""
    batches, average, targets = training.batches, training.module, training.targets
    old = training.start.stream or Stream(steps=STEPS_AFTER_FIT if training.log else 0)
    weight = batches.weight[batches.train[0]]
    rows = old.rows + len(weight)
    mean_weight = (old.mean_weight * old.rows + weight.sum()) / rows
    training.batches = replace(batches, weight=batches.weight / mean_weight)
    totals = old.class_totals + targets.totals(batches.y, batches.weight)

    criterion: nn.Module = LogLoss(targets.class_factors(totals), training.start.shift)
    # After `fit`, the stream goes on with the loss that was kept.
    if on_measure := training.start.stage_kept:
        for_measure = training.criterion(None, round_length=ROUND_LENGTH)
        if old.criterion:
            for_measure.load_state_dict(as_tensors(old.criterion))
        criterion = Anchored(criterion, for_measure) if on_log_loss else for_measure

    training.module = newest = copy_module(average)
    if old.weights:
        newest.load_state_dict(as_tensors(old.weights))
    assert training.plan.stream is not None
    net = training.run(training.plan.stream, criterion, average, old)
    states = as_arrays(newest.state_dict()), as_arrays(net.optimizer_.state_dict())
    criterion_state = as_arrays(for_measure.state_dict()) if on_measure else None
    schedulers = [as_arrays(scheduler.state_dict()) for scheduler in schedulers_of(net)]
    counts = rows, float(mean_weight), totals, net.stage.steps_done
    return Stream(*counts, *states, criterion_state, schedulers)

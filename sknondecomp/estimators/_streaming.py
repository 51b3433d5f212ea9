"""One pass over a chunk, carrying on from the chunks before."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from sknondecomp.estimators import _schedule as schedules
from sknondecomp.estimators._training import Training, member_size
from sknondecomp.nn._criteria import MeasureCriterion
from sknondecomp.nn._rewards import LogLoss

# Plain values and tensors on the CPU, so that it can be stored.
StreamState = dict[str, Any]


class Anchored(nn.Module):
    """Log loss plus a measure's criterion.

    A stream has no time for two stages, and on the measure alone it starts cold.
    """

    def __init__(self, log_loss: LogLoss, criterion: Any) -> None:
        super().__init__()
        self.log_loss, self.criterion = log_loss, criterion
        if isinstance(criterion, MeasureCriterion):
            self.update, self._report = criterion.update, criterion._report
            criterion._caps_gains = True  # or the measure could drown the log loss

    def forward(self, *batch: Tensor) -> Tensor:
        """Add the two."""
        return self.log_loss(*batch) + self.criterion(*batch)


def _on_cpu(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _on_cpu(value) for key, value in state.items()}
    return state.detach().to("cpu", copy=True) if isinstance(state, Tensor) else state


def train_on_chunk(training: Training, state: StreamState | None) -> StreamState:
    """Train `training.module`, a running average of the weights; return the new state."""
    estimator, data, average = training.estimator, training.data, training.module
    old = state or {"rows": 0, "mean weight": 0.0, "class totals": 0.0, "steps": 0}
    weight = data.weight[data.train[0]]
    rows = old["rows"] + len(weight)
    mean_weight = (old["mean weight"] * old["rows"] + weight.sum()) / rows
    training.data = replace(data, weight=data.weight / mean_weight)
    totals, factors = old["class totals"], None
    if data.y.ndim == 1:
        totals = totals + np.bincount(data.y, data.weight, len(estimator.classes_))
        factors = estimator._class_weight(totals)

    criterion: nn.Module = LogLoss(factors)
    # After `fit`, the stream goes on with the loss that held-out rows chose.
    on_log_loss, on_measure = estimator._epochs()[0] != 0, estimator.measure_stage_kept_
    if on_measure:
        criterion = for_measure = estimator._make_criterion(None, average.n_members)
        if old.get("criterion"):
            for_measure.load_state_dict(old["criterion"])
        if on_log_loss:
            criterion = Anchored(LogLoss(factors), for_measure)

    training.module = copy.deepcopy(average)
    if state:
        training.module.load_state_dict(state["weights"])
    schedule = schedules.streaming(
        estimator, member_size(average), training.own_optimizer, old["steps"]
    )
    # A model from `fit` is worth keeping, so the average leaves it slowly.
    steps = old["steps"] or (400 if training.history else 0)
    stage = training.stage("stream", schedule, average=average, steps_done=steps)
    optimizer = training.run(stage, criterion, optimizer_state=old.get("optimizer"))
    newest, training.module = training.module, average
    return {
        "rows": rows,
        "mean weight": mean_weight,
        "class totals": totals,
        "steps": stage.steps_done,
        "weights": _on_cpu(newest.state_dict()),
        "optimizer": _on_cpu(optimizer.state_dict()),
        "criterion": _on_cpu(for_measure.state_dict()) if on_measure else None,
    }

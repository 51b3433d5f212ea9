"""The skorch net that runs one stage of training."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from skorch import NeuralNetClassifier
from skorch.callbacks import LRScheduler
from skorch.history import History
from torch import Tensor

from sknondecomp._predictors.plan import StagePlan
from sknondecomp._training.network.averaging import WeightAverage
from sknondecomp._training.network.batches import Batch, Batches, interleave
from sknondecomp._training.network.callbacks import Callbacks
from sknondecomp._training.network.schedule import Schedule
from sknondecomp._training.network.targets import Targets
from sknondecomp._utils.torch import stopped_on_purpose
from sknondecomp.measures import Measure
from sknondecomp.nn import DAMECriterion
from sknondecomp.nn._criterion import MeasureCriterion
from sknondecomp.nn._monotone import project

LEVEL_ROWS = 20_000  # So many rows per member are enough to set DAME's level.
# This fraction of the draws favours rows with a high held-out error, which saves a tenth of the
# time.
HARD_FRACTION = 0.6
# The training measure counts so many logits at a time, since each batch alone would be slow.
COUNTED_LOGITS = 2**15


@dataclass
class Stage:
    """What a stage trains, on which rows, and who hears of its epochs."""

    plan: StagePlan
    schedule: Schedule
    batches: Batches
    targets: Targets
    measure: Measure
    forward: Callable[[Tensor], Tensor]  # This gives the logits of a batch.
    rng: np.random.Generator
    callbacks: Callbacks
    before_epoch: Callable[[], None]
    after_epoch: Callable[["StageNet"], bool]  # This tells whether to stop.
    average: WeightAverage | None  # If there is an average, the held-out rows judge it.
    steps_done: int = 0
    # This rates held-out logits by subgroup.
    judge: Callable[[MeasureCriterion, np.ndarray], float] | None = None

    @property
    def validates(self) -> bool:
        """Whether it scores the held-out rows or, in a stream, the chunk before its pass."""
        return bool(self.batches.test or (self.plan.name == "stream" and self.callbacks.given))

    @property
    def batches_per_epoch(self) -> int:
        """How often `on_batch_end` is called in an epoch."""
        rows = np.empty((1, self.batches.total_rows()))
        steps = self.plan.steps_per_epoch or len(interleave(rows, self.plan.batch_size)[1])
        return steps + self.validates


def _beside_rows(inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: each for name, each in inputs.items() if name != "X"}


class StopTrainingError(Exception):
    """Ends a stage early, in good order."""


class StageNet(NeuralNetClassifier):
    """Trains an ensemble on sliced batches, with no step waiting for the device.

    `optimizer` is a function of no arguments. The result's held-out logits are left in
    `held_out_logits`, unless a callback may have changed the weights since.
    """

    def begin(self, stage: Stage, history: History) -> None:
        """Get ready to train, after the epochs of `history`."""
        self.stage, self._chance, self._is_over = stage, stage.batches.chance, False
        self.held_out_logits: np.ndarray | None = None
        self.predict_nonlinearity = lambda z: torch.from_numpy(stage.targets.proba(z.cpu().numpy()))
        self.initialize()
        self.history = history
        self._bounds = self.module_.weight_bounds()
        self._weights = [each for group in self.optimizer_.param_groups for each in group["params"]]
        self._n_members = torch.tensor(float(self.module_.n_members), device=self.device)
        self._peak_rates = [group["lr"] for group in self.optimizer_.param_groups]
        self._user_sets_lr = any(isinstance(c, LRScheduler) for _, c in self.callbacks_)
        self.notify("on_train_begin", X=stage.batches, y=stage.batches.y)

    def run(self) -> None:
        """Train. Unlike `fit`, this lets Ctrl-C through."""
        stage = self.stage
        try:
            self.fit_loop(stage.batches, epochs=stage.plan.epochs)
        except StopTrainingError:
            pass
        except KeyboardInterrupt:
            if not stopped_on_purpose(self):
                raise
        user_picks = any(getattr(callback, "load_best", False) for _, callback in self.callbacks_)
        if stage.average is not None and not user_picks:
            self.held_out_logits = stage.average.restore_best()
        self.notify("on_train_end", X=stage.batches, y=stage.batches.y)
        if self.callbacks_:
            self.held_out_logits = None
        self.module_.begin_step(is_light=False)
        self.module_.eval().zero_grad()

    @contextmanager
    def judged_weights(self) -> Iterator[None]:
        """Put the weights that held-out rows judge, and that a fit keeps, into `module_`."""
        swap = self.stage.average.swap if self.stage.average else lambda: None
        swap()
        try:
            yield
        finally:
            swap()

    # The following methods are skorch's hooks.

    def notify(self, method_name: str, **cb_kwargs: Any) -> None:
        getattr(self, method_name)(self, **cb_kwargs)
        for _, callback in self.callbacks_:
            self.stage.callbacks.call(callback, method_name, self, cb_kwargs)

    def on_epoch_begin(self, net: "StageNet", **kwargs: Any) -> None:
        if self._is_over:
            raise StopTrainingError
        before = self.history[-1] if self.history else {"epoch": 0, "steps": 0}
        self.history.new_epoch()
        self.history[-1].update(
            epoch=before["epoch"] + 1, stage=self.stage.plan.name, steps=before["steps"]
        )
        self.stage.before_epoch()

    def on_epoch_end(self, net: "StageNet", **kwargs: Any) -> None:
        if hasattr(self.criterion_, "report"):
            self.history[-1].update(self.criterion_.report())
        average, has_stalled = self.stage.average, False
        if average and self.stage.batches.test:
            loss = self.history[-1]["valid_loss"]
            has_stalled = self.stage.schedule.ends(
                loss, average.quality, average.epochs_without_gain
            )
        self._is_over = self.stage.after_epoch(self) or has_stalled

    def load_params(self, *args: Any, checkpoint: Any = None, **kwargs: Any) -> None:
        if checkpoint is not None:  # Another stage had another optimizer and criterion.
            saved = checkpoint.f_history_ and History.from_file(checkpoint.f_history_)
            if not saved or saved[-1].get("stage") != self.stage.plan.name:
                checkpoint = copy.copy(checkpoint)
                checkpoint.f_optimizer = checkpoint.f_criterion = None
        super().load_params(*args, checkpoint=checkpoint, **kwargs)

    def get_default_callbacks(self) -> list[Any]:
        return []

    def initialize_optimizer(self, *args: Any, **kwargs: Any) -> "StageNet":
        self.optimizer_ = self.optimizer()
        return self

    def check_data(self, X: Any, y: Any = None) -> None:
        pass

    def get_split_datasets(self, X: Batches, y: Any = None) -> tuple[Batches, Batches | None]:
        return X, X if self.stage.validates else None

    def get_iterator(self, dataset: Batches, training: bool = False) -> Batches:
        return dataset

    def infer(self, x: Tensor, **fit_params: Any) -> Tensor:
        return self.stage.forward(x)

    def train_step(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        # skorch's own version is a twentieth of a small module's step.
        steps = []

        def closure() -> Tensor:
            for weight in self._weights:
                weight.grad = None
            steps.append(self.train_step_single(batch))
            if self.callbacks_:
                named = [*self.module_.named_parameters()]
                self.notify("on_grad_computed", named_parameters=named, batch=batch, training=True)
            return steps[-1]["loss"]

        self.optimizer_.step(closure)
        return steps[0]

    def train_step_single(self, batch: Batch, **fit_params: Any) -> dict[str, Tensor]:
        inputs, y = batch
        logits = self.infer(inputs["X"])
        loss = self.criterion_(logits, y, **_beside_rows(inputs))
        loss.backward(self._n_members)  # Each member gets its gradient as if alone.
        comm = self.stage.batches.comm
        loss = comm.average_gradients(self._weights, loss.detach(), self._fraction)
        # An optimizer that searches along a line needs the loss of these gradients.
        return {"loss": loss * self.module_.n_members, "y_pred": logits.detach()}

    def run_single_epoch(
        self, iterator: Batches, training: bool, *args: Any, **kwargs: Any
    ) -> None:
        batches = self.stage.batches
        if training and self.stage.validates and not batches.test:
            self._validate(batches.train)  # A stream's chunk is scored while it is still new.
        if training:
            self._train_epoch()
        elif batches.test:
            self._judge(self._validate(batches.test))

    # One epoch

    def _train_epoch(self) -> None:
        stage, plan, batches = self.stage, self.stage.plan, self.stage.batches
        if isinstance(self.criterion_, DAMECriterion) and self.criterion_.round_length is None:
            self._set_level()
        index, weight, size = batches.epoch(
            plan.steps_per_epoch, plan.batch_size, self._chance, stage.rng
        )
        steps_per_epoch = -(-index.shape[1] // size)
        self._fraction = size / batches.comm.sum(size)
        self.module_.train()
        losses, pending = [], []
        counts: Any = 0
        for batch in batches.batches(index, weight, size, stage.rng):
            stage.steps_done += 1
            self._set_lr(stage.steps_done / steps_per_epoch)
            is_long = plan.name == "pretrain" or stage.judge is not None
            self.module_.begin_step(is_light=is_long and stage.steps_done % 2 == 1)
            step = self._train_batch(batch)
            losses.append(step["loss"])
            pending.append((step["y_pred"], batch[1], batch[0]["sample_weight"]))
            if len(pending) * step["y_pred"].numel() >= COUNTED_LOGITS:
                counts, pending = counts + self._counted(pending), []
        if stage.average:
            stage.average.update(stage.steps_done, is_last=True)
        for module in (self.module_, *([stage.average.module] if stage.average else [])):
            # The buffers include BatchNorm's statistics.
            batches.comm.average(module.buffers(), self._fraction)
        loss = torch.stack(losses).mean().item() / self.module_.n_members
        self._require_finite(loss + sum(p.sum().item() for p in self.module_.parameters()))
        self._log("train", loss, counts + self._counted(pending), index.shape[1], len(losses))
        self.history[-1]["steps"] += len(losses)

    def _train_batch(self, batch: Batch) -> dict[str, Tensor]:
        # Batches enter the history only for callbacks: reading a loss waits for the device.
        if self.callbacks_:
            self.notify("on_batch_begin", batch=batch, training=True)
        step = self.train_step(batch)
        project(self._bounds)
        if hasattr(self.criterion_, "update"):  # This takes the dual step.
            self.criterion_.update(step["y_pred"], batch[1], **_beside_rows(batch[0]))
        if self.stage.average:
            self.stage.average.update(self.stage.steps_done)
        if self.callbacks_:
            self._end_batch("train", batch, step["loss"] / self.module_.n_members, step["y_pred"])
        return step

    def _counted(self, steps: list[tuple[Tensor, Tensor, Tensor]]) -> Any:
        joined = map(torch.cat, zip(*steps, strict=True))
        return self.stage.targets.confusion(*joined) if steps else 0

    def _end_batch(self, prefix: str, batch: Batch, loss: Tensor, logits: Tensor) -> None:
        self.history.record_batch(f"{prefix}_loss", loss.item())
        self.history.record_batch(f"{prefix}_batch_size", len(logits))
        training = prefix == "train"
        self.notify("on_batch_end", batch=batch, training=training, loss=loss, y_pred=logits)

    def _set_lr(self, epochs_done: float) -> None:
        if self.stage.plan.final_lr_factor is not None and not self._user_sets_lr:
            factor = self.stage.schedule.factor(epochs_done)
            for group, peak in zip(self.optimizer_.param_groups, self._peak_rates, strict=True):
                group["lr"] = peak * factor

    def _set_level(self) -> None:
        """Start a round of DAME."""
        batches, rng, plan = self.stage.batches, self.stage.rng, self.stage.plan
        n_rows = min(LEVEL_ROWS, (plan.steps_per_epoch or LEVEL_ROWS) * plan.batch_size)
        if len(batches) <= n_rows:
            index, weight = batches.shuffled(rng)
        else:
            index, weight = batches.sampled(n_rows, batches.chance, rng)
        weight = weight * batches.fraction / weight.mean(1, keepdims=True) / index.shape[1]
        self.module_.eval()
        logits = batches.outputs(self.infer, index)
        self.criterion_.set_level(logits, *batches.tensors(index.ravel(), weight.ravel()))

    def _validate(self, parts: list[np.ndarray]) -> np.ndarray:
        batches, average, comm = self.stage.batches, self.stage.average, self.stage.batches.comm
        self.module_.eval()
        logits = batches.outputs(average.module.block_logits if average else self.infer, parts)
        self._require_finite(logits.sum().item())
        index = np.concatenate(parts)
        y, weight = batches.tensors(index, batches.weight[index])
        # The criterion takes equal blocks of rows, so long folds lose their last few.
        starts = np.cumsum([0, *map(len, parts[:-1])])
        even = (starts[:, None] + np.arange(min(map(len, parts)))).ravel()
        loss = self.criterion_(logits[even], y[even], weight[even], **batches.metadata(index[even]))
        loss = comm.sum(loss * len(index)) / comm.sum(len(index))
        self._log("valid", loss.item(), self._counted([(logits, y, weight)]), len(index), 1)
        if self.callbacks_:
            batch = {"sample_weight": weight}, y
            self.notify("on_batch_begin", batch=batch, training=False)
            self._end_batch("valid", batch, loss, logits)
        return logits.cpu().numpy()

    def _judge(self, logits: np.ndarray) -> None:
        """Note how good this epoch's average is, and which rows it gets wrong."""
        stage, batches, self.held_out_logits = self.stage, self.stage.batches, logits
        if stage.average is None:
            return
        if stage.judge is not None:
            return stage.average.judge(stage.judge(self.criterion_, logits), logits)
        index = np.concatenate(batches.test)
        scored = batches.comm.concatenate(logits, batches.y[index], batches.weight[index])
        stage.average.judge(stage.targets.quality(*scored), logits)
        errors = stage.targets.errors(logits, batches.y[index])
        if errors is not None and len(index) >= np.count_nonzero(batches.weight):
            # Rows that were scored badly are drawn more often, and their weights undo the bias.
            hard = np.full(len(batches.weight), 1e-9)
            hard[index] += errors
            rare, hard = (part / (part @ batches.weight) for part in (batches.chance, hard))
            self._chance = (1 - HARD_FRACTION) * rare + HARD_FRACTION * hard

    def _log(self, prefix: str, loss: float, counts: Tensor, n_rows: int, n_batches: int) -> None:
        stage, comm = self.stage, self.stage.batches.comm
        value = stage.targets.value(stage.measure, comm.sum(counts).cpu().numpy(), comm.sum(n_rows))
        *earlier, row = self.history
        # Stages have different losses, and the same measure.
        losses = [r.get(f"{prefix}_loss", np.inf) for r in earlier if r["stage"] == row["stage"]]
        values = [r.get(f"{prefix}_measure", -np.inf) for r in earlier]
        row |= {
            f"{prefix}_loss": loss,
            f"{prefix}_loss_best": loss < min(losses, default=np.inf),
            f"{prefix}_measure": value,
            f"{prefix}_measure_best": value > max(values, default=-np.inf),
            f"{prefix}_batch_count": n_batches,
        }

    def _require_finite(self, value: float) -> None:
        if not np.isfinite(value):
            raise ValueError(
                f"Training diverged: the loss or the weights are not finite in epoch "
                f"{len(self.history)} of the {self.stage.plan.name} stage. Lower lr (now "
                f"{self.stage.plan.lr:g}), scale the features, or check that the "
                "module returns finite logits."
            )

"""The stages of a fit: pre-training, the measure stage and its held-out test."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from sknondecomp._held_out import HeldOut
from sknondecomp.estimators import _schedule as schedules
from sknondecomp.estimators._progress import Progress
from sknondecomp.nn import TabularNetwork
from sknondecomp.nn._batches import Data
from sknondecomp.nn._ensemble import Ensemble, Split
from sknondecomp.nn._net import Record, Schedule, Stage, StageNet, balancing_chance
from sknondecomp.nn._optimizer import PackedOptimizer
from sknondecomp.nn._rewards import LogLoss

if TYPE_CHECKING:
    from sknondecomp.estimators._base import NetworkClassifier

CACHED_ROWS = 50_000  # of a frozen body's outputs, for each member


class Training:
    """Trains one module for one estimator, and keeps the history."""

    def __init__(
        self,
        estimator: "NetworkClassifier",
        module: Ensemble,
        data: Data,
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.estimator, self.module, self.data = estimator, module, data
        self.rng, self.progress = rng, progress
        self.history: list[Record] = list(getattr(estimator, "history_", []))
        self.logits: np.ndarray | None = None  # of the held-out rows, if known
        self.own_optimizer = estimator.module is None and estimator.optimizer is None
        if isinstance(module, TabularNetwork):
            module.sparse_gradient = self.own_optimizer

    def held_out(self) -> HeldOut:
        """Return the held-out rows' scores; with cv=False, the training rows'."""
        parts = self.data.test or self.data.train
        if self.logits is None:
            self.logits = self.data.outputs(self.module.eval()._blocks, parts).cpu().numpy()
        rows = np.concatenate(parts)
        return self.logits.astype(np.float64), self.data.y[rows], self.data.weight[rows]

    def pretrain(self, epochs: Any, class_weight: np.ndarray | None) -> None:
        """Train on log loss, and keep the averaged weights of the best epoch."""
        schedule = schedules.from_scratch(
            self.estimator, epochs, self.data, member_size(self.module), self.own_optimizer
        )
        averaged = bool(self.data.test) or epochs == "auto"
        average = copy.deepcopy(self.module).eval() if averaged else None
        self.run(self.stage("pretrain", schedule, average=average), LogLoss(class_weight))
        self.module = average or self.module

    def train_cold(self) -> None:
        """Train all layers on the measure alone."""
        estimator = self.estimator
        schedule = schedules.from_scratch(
            estimator, estimator.max_epochs, self.data, member_size(self.module), self.own_optimizer
        )
        self.run(self.stage("measure", schedule), self._criterion())

    def fine_tune(self, shift: bool) -> bool:
        """Train a pre-trained network on the measure; tell whether that was kept."""
        estimator, before = self.estimator, self.held_out()
        fallback = copy.deepcopy(self.module.state_dict()), self.logits
        baseline, offset = estimator._try_rule(before)
        if shift:  # Sigmoid rewards only see rows near 0, so the best boundary goes there.
            self.module.offset += torch.as_tensor(offset).to(self.module.offset)
        example = next(
            self.data.rows.batches(
                np.resize(self.data.train[0], n := 2 * self.module.n_members), [n]
            )
        )
        split = estimator._trained_part(self.module, example)
        size = sum(p.numel() for p in split.parameters) // self.module.n_members
        schedule = schedules.fine_tuning(estimator, self.data, size, self.own_optimizer)
        stage = self.stage("measure", schedule)
        if split.body is not None:
            stage.data, stage.forward = self._cache(split.body, schedule), split.head
        self.run(stage, self._criterion(), split if split.body else None)
        if not self.data.test:
            return True
        after = self.held_out()
        # A gain well inside the noise of the rarest class is not worth a change.
        counts = np.bincount(after[1])
        margin = 0.1 * abs(baseline) / np.sqrt(counts[counts > 0].min())
        if estimator._try_rule(after)[0] > baseline + margin:
            return True
        self.module.load_state_dict(fallback[0])
        self.logits = fallback[1]
        return False

    def stage(self, name: str, schedule: Schedule, **options: Any) -> Stage:
        """Describe a stage on all the data."""
        if name == "measure" and self.estimator._learns_from_whole_batches:
            schedule = schedules.in_whole_batches(self.estimator, self.data, schedule)
        return Stage(
            name, self.data, schedule, self.estimator._bound_measure(), self.rng, **options
        )

    def run(
        self,
        stage: Stage,
        criterion: nn.Module,
        part: Split | None = None,
        optimizer_state: Any = None,
    ) -> Any:
        """Run a stage through skorch, and return its optimizer."""
        estimator = self.estimator
        done = self.history[-1] if self.history else {"epoch": 0, "steps": 0}
        first_step = done["steps"] - stage.steps_done

        def make_optimizer() -> Any:
            try:
                optimizer = self._optimizer(stage.schedule.lr, part)
            except TypeError as error:
                raise ValueError(f"optimizer_params do not fit the optimizer: {error}") from error
            if optimizer_state is not None:
                optimizer.load_state_dict(copy.deepcopy(optimizer_state))
                for group in optimizer.param_groups:
                    group["lr"] = stage.schedule.lr
            return optimizer

        def after_epoch(record: Record, module: Ensemble) -> bool:
            return self.progress.end_epoch(
                record, lambda: self._snapshot(module, net.held_out_logits)
            )

        net = StageNet(
            self.module,
            criterion=criterion,
            optimizer=make_optimizer,
            lr=stage.schedule.lr,
            max_epochs=stage.schedule.epochs,
            batch_size=stage.schedule.batch_size,
            callbacks=copy.deepcopy(estimator.callbacks),
            device=self.data.rows.device,
            classes=np.arange(len(estimator.classes_)),
            train_split=None,
            verbose=0,
        )
        stage.before_epoch, stage.after_epoch = self.progress.begin_epoch, after_epoch
        with self.progress.stage(stage.name, stage.schedule.epochs, stage.measure.name):
            records = net.run(stage)
        self.history += [
            r | {"epoch": done["epoch"] + r["epoch"], "steps": first_step + r["steps"]}
            for r in records
        ]
        self.logits = net.held_out_logits
        self.module.zero_grad()
        return net.optimizer_

    def _criterion(self) -> nn.Module:
        data, n_classes = self.data, len(self.estimator.classes_)
        totals = [np.bincount(data.y[rows], data.weight[rows], n_classes) for rows in data.train]
        return self.estimator._make_criterion(np.array(totals), self.module.n_members)

    def _optimizer(self, lr: float, part: Split | None) -> Any:
        options = dict(self.estimator.optimizer_params or {})
        if self.own_optimizer and part is None:
            assert isinstance(self.module, TabularNetwork)
            groups = self.module._parameter_groups()
            if "weight_decay" in options:
                groups = [group | {"weight_decay": options["weight_decay"]} for group in groups]
            return PackedOptimizer(groups, lr, **options)
        kind = self.estimator.optimizer or torch.optim.AdamW
        if kind in (torch.optim.Adam, torch.optim.AdamW) and "foreach" not in options:
            options.setdefault("fused", True)
        parameters = part.parameters if part else self.module.parameters()
        return kind([p for p in parameters if p.requires_grad], lr=lr, **options)

    def _cache(self, body: Callable[[Tensor], Tensor], schedule: Schedule) -> Data:
        """Run the frozen body once, with dropout off, on the rows that the head needs."""
        data = self.data
        needed = (
            CACHED_ROWS
            if schedule.steps is None
            else min(schedule.epochs * schedule.steps * schedule.batch_size, CACHED_ROWS)
        )
        self.module.eval()
        if len(data) <= needed:
            return data.through(body, *data.shuffled(self.rng))
        return data.through(
            body, *data.sampled(needed, balancing_chance(data.y, data.weight), self.rng)
        )

    def _snapshot(self, module: Ensemble, logits: np.ndarray | None) -> dict[str, Any]:
        """Return the attributes of the estimator if training stopped now."""
        model, now = copy.copy(self.estimator), copy.copy(self)
        now.module, now.logits = copy.deepcopy(module), logits
        model._conclude(now, warn=False)
        return dict(vars(model))


def member_size(module: Ensemble) -> int:
    """Count one member's parameters."""
    return sum(p.numel() for p in module.parameters()) // module.n_members

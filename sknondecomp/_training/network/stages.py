"""The stages of one call of `fit` or `partial_fit`, which share a module and a history."""

import copy
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Checkpoint, LRScheduler, PrintLog
from skorch.history import History
from torch import Tensor, nn

from sknondecomp._checks.chance import warn_if_improving, warn_of_cap
from sknondecomp._data import FitData, OutOfFoldScores
from sknondecomp._data.ensembles import MIN_MEMBERS, OtherMembers, owners
from sknondecomp._decision import Rule, RuleConfig, fit_rule, subgroups
from sknondecomp._decision.comparison import is_clearly_worse
from sknondecomp._predictors.network import NetworkPredictor, Record, Stream
from sknondecomp._predictors.plan import Plan, StagePlan
from sknondecomp._training.network.averaging import WeightAverage
from sknondecomp._training.network.batches import Batches
from sknondecomp._training.network.callbacks import Callbacks
from sknondecomp._training.network.defaults import usual_rate
from sknondecomp._training.network.listener import Listener
from sknondecomp._training.network.loop import Stage, StageNet
from sknondecomp._training.network.modules import network_like
from sknondecomp._training.network.optim import is_pretrained, make_optimizer
from sknondecomp._training.network.params import Objective
from sknondecomp._training.network.schedule import HeldSchedule, Schedule
from sknondecomp._training.network.skorch_net import Settings
from sknondecomp._training.network.targets import LogLoss, Targets
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.torch import as_tensors, copy_module
from sknondecomp.measures import ExpectedCost, Measure, WorstSubgroup
from sknondecomp.measures._operating_points import OperatingPoint
from sknondecomp.nn._criterion import MeasureCriterion
from sknondecomp.nn._dame import DAMECriterion
from sknondecomp.nn._ensemble import Ensemble

ROUND_LENGTH = 10  # DAME takes a new level after so many batches, where an epoch is no round.
CACHED_ROWS = 50_000  # Each member caches a frozen body's outputs for at most so many rows.
BOOKKEEPING = re.compile(r"batches|(train|valid)_(loss_best|measure_best|batch_count)")


@dataclass
class Training:
    """Trains one module, stage by stage."""

    params: Settings
    objective: Objective
    config: RuleConfig  # This configures the rule that judges the measure stage.
    plan: Plan
    data: FitData
    targets: Targets
    batches: Batches
    start: NetworkPredictor  # The result has this predictor's encoder and design.
    module: Ensemble
    rng: np.random.Generator
    listener: Listener
    logits: np.ndarray | None = None  # These are the held-out rows' logits, if they are known.
    stopped: bool = False  # The listener may stop the training.
    nets: list[StageNet] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.callbacks = Callbacks(self.params, self.targets)
        # What callbacks see of the history, and what came before that.
        self.log: list[Record] = []
        self.earlier = self.start.history
        if self.plan.stream:  # A stream's chunks make up one run.
            self.log, self.earlier = [row | {"batches": [{}]} for row in self.earlier], []

    def pretrain(self, plan: StagePlan) -> None:
        """Train on log loss or, for a user's module with an automatic length, on the mixed loss."""
        totals = self.data.comm.sum(self.targets.totals(self.batches.y, self.batches.weight))
        factors = self.targets.class_factors(totals)
        guess = self.targets.loss_of_guess(totals * (1 if factors is None else factors))
        criterion: nn.Module = LogLoss(factors, self.start.shift)
        if not plan.holds_rate:
            self.run(plan, criterion)
            self._review_length(plan, guess)
            return
        if self._pretrains_on_measure():
            criterion = self.criterion(self._member_totals(), "mixed", ROUND_LENGTH)
        rows = np.concatenate(self.batches.test)
        constant = np.tile(self.targets.prior_logits(totals), (len(rows), 1))
        scored = self.data.comm.concatenate(
            constant, self.batches.y[rows], self.batches.weight[rows]
        )
        self.run(
            plan,
            criterion,
            schedule=(held := HeldSchedule(plan, guess, self.targets.quality(*scored))),
        )
        if held.was_capped:
            warn_of_cap(self.log[-1]["steps"])

    def _pretrains_on_measure(self) -> bool:
        """Tell whether the measure's costs can speed up a slow start on a rare class."""
        is_plain = not (self.objective.class_weight or self.config.goal or self.earlier)
        family = self.config.objective().family
        return bool(
            is_plain
            and self.plan.measure
            and self.objective.mixed_stage == "pretrain"
            and family != "score only"
            and self.data.target.n_outputs == 1
        )

    def _review_length(self, plan: StagePlan, guess: float) -> None:
        """Warn if the user's settings have ended training while it still gained."""
        params, losses = self.params, [row["valid_loss"] for row in self.log if "valid_loss" in row]
        is_automatic = params.lr == "auto" == params.pretrain_epochs and params.optimizer is None
        is_automatic &= params.module is None or is_pretrained(self.module)
        # Many labels' training ends early by design, before their rare ones are learnt by heart.
        if len(losses) == plan.epochs and not (is_automatic or self.data.target.is_matrix):
            earlier = [r.get("valid_loss", np.inf) for r in self.earlier if r["stage"] == plan.name]
            if losses[-1] <= min(losses + earlier):  # Otherwise it only recovers from overfitting.
                warn_if_improving(
                    losses, guess, plan.lr, usual_rate(params, self.data, self.module)
                )

    def train_from_scratch(self, plan: StagePlan) -> None:
        """Train all layers on the measure alone."""
        self.run(plan, self.criterion(self._member_totals()))

    def fine_tune(self, plan: StagePlan) -> bool:
        """Train a network on the measure after log loss; tell whether the result was kept."""
        before, saved = self._tuned_rule(), (self._state_before(plan), self.logits)
        # Sigmoid rewards only see rows near 0, so the best boundary goes there. Class weights in
        # pre-training are the user's own way of moving it.
        unbounded = (
            fit_rule(replace(self.config, goal=None), before[1]) if self.config.goal else before[0]
        )
        shift: Any = unbounded.offset() * (self.objective.class_weight is None)
        is_automatic = plan.may_be_undone and self.params.module is not None
        criterion = self.criterion(
            self._member_totals(),
            "mixed" if is_automatic and self.objective.mixed_stage == "measure" else "sigmoid",
        )
        self.module.offset += (moved := torch.as_tensor(shift).to(self.module.offset))
        head = {*map(id, self.module.split(plan.head).parameters)}
        frozen = [p for p in self.module.parameters() if id(p) not in head and not p.requires_grad]
        self.run(plan, criterion)
        if any(weight.requires_grad for weight in frozen):
            raise ValueError(
                "A callback such as Unfreezer released the body in the measure stage, which trains "
                "only the head. Set freeze_body=False, or unfreeze within pretrain_epochs."
            )
        if not self.targets.is_calibrated:
            self.module.offset -= moved
            self.logits, shift = None, 0.0
        if not (plan.may_be_undone and is_clearly_worse(self._tuned_rule(), before)):
            self.start = replace(self.start, shift=self.start.shift + shift)
            return True
        self.module.load_state_dict(saved[0], strict=False)
        self.logits = saved[1]
        # The callbacks' files hold the stage that was undone.
        for _, callback in self.nets[0].callbacks_:
            if isinstance(callback, Checkpoint):
                callback.save_model(self._holding_result(self.nets[0]))
        return False

    def finish(self) -> NetworkPredictor:
        """Show the fitted weights to the callbacks that last through a fit, and return them."""
        self.callbacks.end(self._holding_result(self.nets[-1]))
        return self.predictor()

    def held_out(self, *, for_ensemble: bool = False) -> OutOfFoldScores:
        """Return the held-out rows' scores; with cv=False, the training rows'."""
        batches, targets, module = self.batches, self.targets, self.module.eval()
        rows = np.concatenate(parts := batches.test or batches.train)
        if self.logits is None:
            self.logits = batches.outputs(module.block_logits, parts).cpu().numpy()
        if not for_ensemble or len(batches.test) < MIN_MEMBERS or self.data.validation:
            return self.data.scored(targets.scores(self.logits), rows)
        others = OtherMembers.of(batches.member_outputs(module.member_logits, rows), owners(parts))
        scores, of_members = targets.for_ensemble(self.logits, others, batches.y[rows])
        return self.data.scored(scores, rows, of_members)

    def final_scores(self) -> OutOfFoldScores:
        """Return the scores for the rule; of rows with times, also those with hidden times."""

        def scored(hidden: float) -> OutOfFoldScores:
            view = copy.copy(self)
            view.batches, view.logits = replace(self.batches, hidden=hidden), None
            return view.held_out(for_ensemble=True)

        if not self.batches.hidden:
            return self.held_out(for_ensemble=True)
        if (
            (times := self.data.splits.times) is None
            or self.data.validation
            or not self.batches.test
        ):
            return scored(0)
        # A matrix of labels has no forecast, so later rows set the thresholds.
        if self.data.target.is_matrix:
            return scored(1)
        return scored(0).with_later(scored(1), times[np.concatenate(self.batches.test)])

    def criterion(
        self,
        class_totals: np.ndarray | None,
        surrogate: str = "sigmoid",
        round_length: int | None = None,
    ) -> nn.Module:
        """Return the measure stage's loss; `class_totals` is None in a stream."""
        assert self.objective.criterion is not None
        measure, of_subgroups = self._trained_measure(), {}
        if (goal := self.config.goal) and (found := self.data.subgroups):
            measure = WorstSubgroup(measure) if goal.for_worst else measure
            totals = found.totals(
                self.batches.y, self.batches.weight, len(self.data.target.classes)
            )
            of_subgroups = {"constraints": goal.constraints, "subgroup_totals": totals}
        criterion = self.objective.criterion(
            measure,
            **of_subgroups,
            surrogate=surrogate,
            class_totals=class_totals,
            n_members=self.module.n_members,
            **{self.targets.size_name: len(self.data.target.classes)},
        )
        if isinstance(criterion, MeasureCriterion):
            criterion.distributed = self.params.distributed
        if isinstance(criterion, DAMECriterion):
            criterion.round_length = round_length
        return criterion

    def run(
        self,
        plan: StagePlan,
        criterion: nn.Module,
        average: Ensemble | None = None,
        old: Stream | None = None,
        schedule: Schedule | None = None,
    ) -> StageNet:
        """Run a stage through skorch, going on from the `old` state of a stream."""
        batches, forward = self._inputs(plan)
        if average is None and plan.averages_weights:
            average = copy_module(self.module).eval()
        stage = Stage(
            plan,
            schedule or Schedule(plan),
            batches,
            self.targets,
            self.config.objective(),
            forward,
            self.rng,
            self.callbacks,
            self.listener.begin_epoch,
            self._after_epoch,
            None if average is None else WeightAverage(average, self.module),
            old.steps if old else 0,
            None if batches.subgroups is None else self._judge_subgroups,
        )
        epoch, is_new = self.log[-1]["epoch"] if self.log else 0, not (self.log or self.earlier)
        callbacks = self.callbacks.for_stage(stage, self.module, epoch, resumes=is_new)
        state = old.optimizer if old else None
        net = StageNet(
            self.module,
            criterion=criterion,
            optimizer=partial(make_optimizer, self.params, self.module, self.plan, plan, state),
            lr=plan.lr,
            max_epochs=plan.epochs,
            batch_size=plan.batch_size,
            callbacks=callbacks,
            device=str(batches.rows.device),
            classes=np.arange(len(self.data.target.classes)),
            train_split=None,
            verbose=self.params.verbose or any(isinstance(each, PrintLog) for each in callbacks),
        )
        net.begin(stage, History(self.log))
        self.callbacks.has_begun = True
        if old and state and len(old.schedulers) == len(schedulers_of(net)) > 0:
            for scheduler, saved in zip(schedulers_of(net), old.schedulers, strict=True):
                scheduler.load_state_dict(as_tensors(saved))
            groups = zip(net.optimizer_.param_groups, state["param_groups"], strict=True)
            for group, saved in groups:
                group["lr"] = saved["lr"]
        with self.listener.stage(plan.name, plan.epochs, stage.measure.name), self._dropout():
            net.run()
        self.log, self.logits = [*net.history], net.held_out_logits
        self.module = stage.average.result() if stage.average else self.module
        self.nets.append(net)
        return net

    def _inputs(self, plan: StagePlan) -> tuple[Batches, Callable[[Tensor], Tensor]]:
        """Return a stage's batches and its forward pass. A frozen body runs with dropout off."""
        batches, module = self.batches, self.module
        if self.config.goal and self.data.subgroups and plan.name == "measure":
            batches = replace(batches, subgroups=self.data.subgroups.codes)
        body, head, _ = module.split(plan.head)
        if body is None:
            return batches, module.compiled(self.params.compiler) if self.params.compiler else head

        def frozen_body(x: Tensor) -> Tensor:
            was_training = module.training
            with torch.no_grad():
                module.eval()
                features = body(x)
            module.train(was_training)
            return features

        # A Dataset's items may differ in each epoch.
        if isinstance(batches.rows.source, DatasetRows):
            return batches, lambda x: head(frozen_body(x))
        n_rows = min(plan.epochs * (plan.steps_per_epoch or np.inf) * plan.batch_size, CACHED_ROWS)
        if len(batches) <= n_rows:
            return batches.through(frozen_body, *batches.shuffled(self.rng)), head
        drawn = batches.sampled(int(n_rows), batches.chance, self.rng)
        return batches.through(frozen_body, *drawn), head

    def _judge_subgroups(self, criterion: MeasureCriterion, logits: np.ndarray) -> float:
        """Show the duals the held-out rates, since training rows flatter; and rate the epoch."""
        held_out = self.data.scored(logits.astype(float), np.concatenate(self.batches.test))
        assert held_out.subgroups is not None
        decided = held_out.y, self.targets.proba(logits).argmax(1), held_out.weight
        assert criterion.subgroups is not None
        criterion.subgroups.correct(held_out.subgroups.confusion(*decided, len(held_out.totals())))
        return subgroups.quality(self.config, held_out)

    def _after_epoch(self, net: StageNet) -> bool:
        def snapshot() -> tuple[NetworkPredictor, OutOfFoldScores]:
            now, average = copy.copy(self), net.stage.average
            now.module = copy_module(average.module if average else self.module)
            now.logits = net.held_out_logits
            held_out = now.held_out(for_ensemble=True)
            return now.predictor(), held_out

        self.stopped = any(
            self.data.comm.gather(self.listener.end_epoch(net.history[-1], snapshot))
        )
        return self.stopped

    def predictor(self) -> NetworkPredictor:
        """Return the network as it now is, with its history."""
        network = network_like(self.start.network, self.module)
        # Callbacks' own flags stay, since in a stream they read their best scores from them.
        history = [
            {k: v for k, v in row.items() if not BOOKKEEPING.fullmatch(k)} for row in self.log
        ]
        for key in ("epoch", "steps") if self.earlier else ():
            history = [row | {key: row[key] + self.earlier[-1][key]} for row in history]
        return replace(self.start, network=network, history=self.earlier + history, plan=self.plan)

    def _dropout(self) -> AbstractContextManager[None]:
        if not self.plan.dropout:
            return nullcontext()
        return self.module.dropping(*self.plan.dropout, int(self.rng.integers(2**31)))

    def _holding_result(self, net: StageNet) -> StageNet:
        net.module_.load_state_dict(self.module.state_dict())
        return net

    def _state_before(self, plan: StagePlan) -> dict[str, Any]:
        """Copy what a stage may change and be undone; a frozen body may be large."""
        trained = {*map(id, self.module.split(plan.head).parameters)}
        named = () if self.callbacks.given else self.module.named_parameters()
        fixed = {name for name, weight in named if id(weight) not in trained}
        state = self.module.state_dict() if plan.may_be_undone else {}
        return copy.deepcopy({name: value for name, value in state.items() if name not in fixed})

    def _trained_measure(self) -> Measure:
        """Return the measure or, for an operating point, the costs that its threshold implies."""
        measure = self.config.objective()
        if not (isinstance(measure, OperatingPoint) and self.config.search):
            return measure
        held_out = self.held_out()
        # A stream's chunk may lack a class.
        if held_out.y.ndim == 1 and not held_out.has_two_classes:
            return ExpectedCost([[0, 0.5], [0.5, 0]])
        rule: Any = fit_rule(self.config, held_out)
        threshold = float(np.clip(np.mean(rule.threshold), 1e-3, 1 - 1e-3))
        return ExpectedCost([[0, threshold], [1 - threshold, 0]])

    def _tuned_rule(self) -> tuple[Rule, OutOfFoldScores]:
        return fit_rule(self.config, held_out := self.held_out()), held_out

    def _member_totals(self) -> np.ndarray:
        y, weight = self.batches.y, self.batches.weight
        totals = [self.targets.totals(y[rows], weight[rows]) for rows in self.batches.train]
        return self.data.comm.sum(np.array(totals))


def schedulers_of(net: StageNet) -> list[torch.optim.lr_scheduler.LRScheduler]:
    """Return the torch schedulers of a net's LRScheduler callbacks."""
    return [each.lr_scheduler_ for _, each in net.callbacks_ if isinstance(each, LRScheduler)]

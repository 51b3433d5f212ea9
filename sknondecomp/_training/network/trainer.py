"""The trainer of a network: its stages, in order."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from skorch.callbacks import LoadInitState

from sknondecomp._checks.chance import warn_if_chance
from sknondecomp._checks.directions import rows_to_check, warn_of_directions
from sknondecomp._data import FitData, Folds, OutOfFoldScores
from sknondecomp._decision import RuleConfig
from sknondecomp._predictors.network import NetworkPredictor, encode
from sknondecomp._predictors.reservoir import Reservoir
from sknondecomp._training import Trainer
from sknondecomp._training.network import defaults, modules, preparation
from sknondecomp._training.network.batches import Batches, Rows
from sknondecomp._training.network.build import new_network
from sknondecomp._training.network.checks import check_collation, warn_if_trained
from sknondecomp._training.network.listener import Listener
from sknondecomp._training.network.params import Objective
from sknondecomp._training.network.prefixes import named_callbacks
from sknondecomp._training.network.preparation import Prepared
from sknondecomp._training.network.skorch_net import Settings
from sknondecomp._training.network.stages import Training
from sknondecomp._training.network.streaming import train_on_chunk
from sknondecomp._training.network.targets import targets_for
from sknondecomp._utils.dataset import DatasetRows
from sknondecomp._utils.frames import Matrix, take_rows
from sknondecomp._utils.threads import one_blas_thread
from sknondecomp._utils.torch import autocast_set_aside, copy_module, cpu_by_default, seeded_torch
from sknondecomp._utils.validation import as_plain_batch
from sknondecomp._utils.warnings import warn
from sknondecomp.exceptions import DataWarning
from sknondecomp.tables import TableEncoder
from sknondecomp.tables._drift import following
from sknondecomp.tables._encoder import encoding_of
from sknondecomp.tables._time_range import HIDDEN_FRACTION

# What a fitted network was built on, so that training it further cannot change it.
DESIGN = (
    "module",
    "module_params",
    "hidden_layer_sizes",
    "preprocess",
    "column_kinds",
    "monotonic_cst",
    "pos_label",
)
STREAM_DESIGN = *DESIGN, "optimizer"

MIN_FIRST_CHUNK = 10  # Fewer rows cannot show a column's scale.
STREAM_RECORDS = 100  # The history keeps so many records, so that it does not grow with the stream.


@dataclass(frozen=True)
class NetworkTrainer(Trainer):
    """Trains a new network, or a copy of `start`."""

    params: Settings
    objective: Objective
    config: RuleConfig
    start: NetworkPredictor | None = None
    listener: Listener = field(default_factory=Listener)

    @property
    def tunes_on_training_rows(self) -> bool:
        return False  # The published method tunes nothing.

    def fit(self, data: FitData) -> tuple[NetworkPredictor, OutOfFoldScores]:
        """Train a member on each fold."""
        callbacks = named_callbacks(self.params.callbacks)
        if data.splits.backtests and any(isinstance(each, LoadInitState) for _, each in callbacks):
            raise ValueError(
                "LoadInitState would give a backtest the weights of a network that has seen its "
                "test rows. Remove it, or fit without time= and forward splits."
            )
        self._require_same_design(DESIGN)
        with self._torch_state(data, data.seed + data.comm.rank):
            prepared = preparation.prepare(self.params, data, self.start)
            if self.params.monotonic_cst is not None and data.target.positive is not None:
                rows = rows_to_check(data)
                warn_of_directions(
                    "monotonic_cst",
                    self.params.monotonic_cst,
                    take_rows(data.X, rows),
                    data.y[rows],
                    data.target.ordered.tolist()[1],
                    data.group_codes()[rows],
                    self.params.column_kinds,
                )
            return self.fit_prepared(data, prepared)

    def fit_prepared(
        self, data: FitData, prepared: Prepared
    ) -> tuple[NetworkPredictor, OutOfFoldScores]:
        """Run the stages on rows that have been read and split."""
        rng = np.random.default_rng([data.seed, len(self.start.history) if self.start else 0])
        training = self._training(data, prepared, data.comm.own_generator(rng), is_stream=False)
        plan, stage_kept = training.plan, False

        if isinstance(self.params.module, torch.nn.Module) and not (self.start or data.validation):
            warn_if_trained(training.module, training.batches, training.targets)
        if plan.pretrain:
            training.pretrain(plan.pretrain)
        if plan.measure and not (plan.pretrain or self.start):
            training.train_from_scratch(plan.measure)
            stage_kept = True
        elif plan.measure and not training.stopped:
            stage_kept = training.fine_tune(plan.measure)

        held_out, predictor = training.final_scores(), training.finish()
        if self.params.module is not None and training.batches.test:
            warn_if_chance(
                *training.targets.one_against_rest(held_out.of_members().scores, held_out.y)
            )
        # A warm start needs the folds of all rows.
        is_whole = data.comm.size == 1 and data.validation is None
        return replace(
            predictor,
            stage_kept=stage_kept,
            folds=prepared.folds.packed(len(data.weight)) if is_whole else None,
            rows_digest=preparation.digest(data, *prepared[:2]) if is_whole else "",
            stream=None,
            reservoir=None,
        ), held_out

    def update(self, data: FitData) -> tuple[NetworkPredictor, OutOfFoldScores | None]:
        """Train for one pass over a chunk or, where a class is very rare, refit on a sample."""
        start, n_rows = self.start, len(data.weight)
        self._require_same_design(STREAM_DESIGN if start and start.stream else DESIGN)
        encoder, source = preparation.read(self.params, data, start, None)
        if start is None and encoder is not None and n_rows < MIN_FIRST_CHUNK:
            warn(
                f"The first chunk fixes the scaling and the categories, and has only "
                f"{n_rows} row(s). Start the stream with a larger one.",
                DataWarning,
            )
        if start is not None and encoder is not None:
            encoder = following(encoder, data.X, source)
        reservoir = self._reservoir(data, source)
        if reservoir is not None and reservoir.is_due:
            return self._refit(data, encoder, reservoir)
        if start is not None and reservoir is not None and reservoir.fitted_at:
            return replace(start, reservoir=reservoir), None
        n_members = modules.module_of(start.network).n_members if start else 1
        prepared = Prepared(encoder, source, Folds([np.flatnonzero(data.weight)] * n_members, []))
        rng = np.random.default_rng([data.seed, start.history[-1]["epoch"] if start else 0])
        with self._torch_state(data, int(rng.integers(2**31))):
            training = self._training(data, prepared, rng, is_stream=True)
            stream = train_on_chunk(training, defaults.stages(self.params, self.objective)[0] != 0)
            predictor = training.finish()
        history = predictor.history[-STREAM_RECORDS:]
        return replace(predictor, history=history, stream=stream, reservoir=reservoir), None

    def _training(
        self, data: FitData, prepared: Prepared, rng: np.random.Generator, *, is_stream: bool
    ) -> Training:
        """Build or copy the module, put it beside its batches, and plan its training."""
        params = self.params
        comm = data.comm
        targets = targets_for(data.target, self.objective.class_weight)
        unit = comm.sum(data.weight.sum()) / comm.sum(np.count_nonzero(data.weight))
        totals = comm.sum(targets.totals(data.y, data.weight / unit))
        on_log_loss, on_measure = (n != 0 for n in defaults.stages(params, self.objective))
        design = {name: getattr(params, name) for name in STREAM_DESIGN}
        encoder, source, (train, _) = prepared
        check_collation(params, source)
        if self.start is None:
            shape = defaults.architecture(params, data, len(train))
            offset = targets.prior_logits(totals) if on_log_loss else 0.0
            screened = None if is_stream else train
            network = new_network(params, shape, data, encoder, source, screened, offset)
            start = NetworkPredictor(encoder, network, design, stage_kept=on_measure)
        else:
            start = replace(self.start, design=design, encoder=encoder)

        def encoded(rows: Matrix) -> Any:
            if encoder is not None and params.module is None:
                return encode(encoder, rows)  # The built-in network takes them sparse too.
            integers = getattr(start.network, "takes_integers", False)
            return as_plain_batch(encode(encoder, rows), integers)

        data, (_, source, folds) = preparation.with_validation_rows(data, prepared)
        hiding = encoding_of(encoder).layout.hiding if encoder and not is_stream else None
        if hiding is not None:
            source = np.concatenate([source, hiding.hide(source)])
        rows = Rows(source, encoded, modules.find_device(params.device))
        chance = targets.sampling_chance(data.y, totals)
        batches = Batches(
            rows,
            data.y,
            data.weight / (1 if is_stream else unit),
            *folds,
            chance,
            comm,
            hidden=HIDDEN_FRACTION if hiding else 0,
        )
        module = modules.module_of(start.network)
        module = (copy_module(module) if self.start else module).to(rows.device)
        comm.average(module.state_dict().values(), fraction=comm.rank == 0)
        if is_stream:
            steps_done = start.stream.steps if start.stream else 0
            plan = defaults.resolve_stream(params, data, module, steps_done)
            if self.objective.head and not start.stream:
                # This refuses a wrong name.
                module.find_head(self.objective.head, batches.example())
        else:
            plan = defaults.resolve(
                params, self.objective, data, module, batches, is_trained=bool(self.start)
            )
        plan = replace(plan, module_output=module.ending if params.module is not None else None)
        parts = plan, data, targets, batches, start, module, rng, self.listener
        return Training(params, self.objective, self.config, *parts)

    def _reservoir(self, data: FitData, source: Matrix) -> Reservoir | None:
        """Return the sample of a stream that needs one, with this chunk in it."""
        old = self.start.reservoir if self.start else None
        if data.target.is_matrix or (self.start is not None and old is None):
            return None
        chunk = Reservoir.of(source, data.y, data.weight, len(data.target.classes))
        whole = old.joined(chunk) if old else chunk
        rng = np.random.default_rng([data.seed, int(whole.counts.sum())])
        return whole.thinned(rng) if whole.is_needed else None

    def _refit(
        self, data: FitData, encoder: TableEncoder | None, sample: Reservoir
    ) -> tuple[NetworkPredictor, OutOfFoldScores]:
        cv: Any = self.params.cv  # Only a number of folds can apply to a sample.
        is_count = isinstance(cv, Integral) and cv is not False
        cv = min(cv, np.sort(np.bincount(sample.y))[-2]) if is_count else "auto"
        data = replace(data, X=sample.rows, y=sample.y, weight=sample.weight).split_by(cv)
        prepared = Prepared(encoder, sample.rows, preparation.new_folds(self.params, data))
        with self._torch_state(data, data.seed):
            predictor, held_out = replace(self, start=None).fit_prepared(data, prepared)
        return replace(predictor, reservoir=replace(sample, fitted_at=sample.n_rare)), held_out

    def _require_same_design(self, names: tuple[str, ...]) -> None:
        for name, was in self.start.design.items() if self.start else ():
            now = getattr(self.params, name)
            if name in names and was is not now and repr(was) != repr(now):
                raise ValueError(
                    f"{name} has changed, so the fitted network cannot be trained further. Set "
                    "it back, or call fit with warm_start=False."
                )

    @contextmanager
    def _torch_state(self, data: FitData, seed: int) -> Iterator[None]:
        device = modules.find_device(self.params.device)
        # The built-in network has a generator of its own, but a Dataset may draw from torch's.
        draws = self.params.module is not None or isinstance(data.X, DatasetRows)
        with (
            torch.enable_grad(),
            cpu_by_default(),
            autocast_set_aside(device),
            one_blas_thread(),
            seeded_torch(seed, device) if draws else nullcontext(),
        ):
            yield

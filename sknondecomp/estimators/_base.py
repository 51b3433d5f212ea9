"""The base of the network estimators: `fit`, `partial_fit` and the logits."""

import copy
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self

import joblib
import numpy as np
import torch
from scipy.special import logit
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from sknondecomp._held_out import HeldOut, summarise
from sknondecomp._labels import check_stream_classes, count_confusion
from sknondecomp._validation import all_or_nothing, draw_seed, forget_fit, refuse_texts
from sknondecomp.estimators import _modules as modules
from sknondecomp.estimators import _schedule as schedules
from sknondecomp.estimators._decision import DecidingClassifier
from sknondecomp.estimators._folds import Folds, make_folds, pack, unpack
from sknondecomp.estimators._parameters import DESIGN, STREAM_DESIGN, NetworkParameters
from sknondecomp.estimators._progress import CallbackSupportMixin, Progress, with_callbacks
from sknondecomp.estimators._streaming import train_on_chunk
from sknondecomp.estimators._training import Training
from sknondecomp.nn import TabularNetwork
from sknondecomp.nn._batches import BLOCK_CELLS, BLOCK_ROWS, Data, Rows, to_tensor
from sknondecomp.nn._ensemble import Ensemble, Split
from sknondecomp.tables import TableEncoder
from sknondecomp.tables._encoder import check_table


class NetworkClassifier(NetworkParameters, CallbackSupportMixin, DecidingClassifier):
    """Validates, encodes, splits, pre-trains, trains for the measure and sets the rule.

    A subclass supplies `_get_measure` and `_make_criterion`.
    """

    _tunes_rule = True
    _learns_from_whole_batches = False  # if so, batches are large and drawn evenly
    module_: Ensemble
    encoder_: TableEncoder | None
    history_: list[dict[str, Any]]
    _stream: Any  # what `partial_fit` carries from chunk to chunk
    _folds: Any  # as bits, for a warm start

    def _make_criterion(self, class_totals: np.ndarray | None, n_members: int) -> nn.Module:
        """Return the measure stage's loss; `class_totals` is None in a stream."""
        raise NotImplementedError

    def _epochs(self) -> tuple[Any, Any]:
        """Return the epochs on log loss and on the measure."""
        return self.pretrain_epochs, self.max_epochs

    def _class_weight(self, totals: np.ndarray) -> np.ndarray | None:
        """Return the weight of each class code in log loss."""
        return None

    def _trained_part(self, module: Ensemble, example: Tensor) -> Split:
        """Return what the measure stage trains after pre-training."""
        return Split(None, module._blocks, list(module.parameters()))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = tags.input_tags.string = self._preprocesses()
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train the model. If this fails or is interrupted, the estimator is as it was.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            For the built-in network, a raw table: numbers, text, dates and gaps.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights, for training, calibration and the threshold.
        groups : array-like of shape (n_samples,), default=None
            Rows of one group stay in one fold.

        Returns
        -------
        self
        """
        self._fit(X, y, sample_weight, groups)
        return self

    @all_or_nothing
    @with_callbacks
    def _fit(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> HeldOut:
        """Fit, and return the held-out scores, for a plug-in rule to reuse."""
        self._check_parameters()
        fresh = not (self.warm_start and self.__sklearn_is_fitted__())
        if fresh:
            forget_fit(self)
        self._require_same_design(fresh, DESIGN)
        progress = Progress(self, X, y, sample_weight)
        source = self._read_rows(X, reset=fresh)
        target, weight = self._read_target(source, y, sample_weight, reset=fresh)
        self._measure, self._rows_seen = self._get_measure(), len(weight)
        weight = weight / weight[weight > 0].mean()
        self._seed, self._stream = draw_seed(self.random_state), None
        rng = np.random.default_rng([self._seed, len(getattr(self, "history_", ()))])
        folds = self._split(X, source, target, weight, groups, rng, fresh)
        with self._training_context(self._seed):
            module = (
                self._new_module(source, target, weight, len(folds[0]))
                if fresh
                else copy.deepcopy(self.module_)
            )
            training = self._start(module, source, target, weight, folds, rng, progress)
            self.measure_stage_kept_ = self._train(training, fresh)
            held_out = self._conclude(training, warn=True)
        progress.end()
        return held_out

    @all_or_nothing
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Score a chunk, train on it for one pass, and retune the rule on those scores.

        The first chunk fixes the encoding of the columns. A refused chunk leaves the
        model as it was.

        Parameters
        ----------
        X : array-like, frame or sparse matrix of shape (n_samples, n_features)
            New rows.
        y : array-like of shape (n_samples,)
            Their labels, which may all be of one class.
        classes : array-like, default=None
            All the labels of the stream; needed on the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.

        Returns
        -------
        self
        """
        self._check_parameters()
        first = check_stream_classes(getattr(self, "classes_", None), y, classes)
        self._require_same_design(first, DESIGN if first or not self._stream else STREAM_DESIGN)
        source = self._read_rows(X, reset=first, stream=True)
        target, weight = self._read_target(source, y, sample_weight, reset=first, classes=classes)
        if first:
            self._seed, self._stream = draw_seed(self.random_state), None
            self._folds, self._rows_digest, self._rows_seen = None, "", 0
            self.measure_stage_kept_ = self._epochs()[1] != 0
            if self.encoder_ is not None and len(weight) < 10:
                warnings.warn(
                    f"The first chunk fixes the scaling and the categories, and has only "
                    f"{len(weight)} row(s). Start the stream with a larger one.",
                    stacklevel=3,
                )
        self._measure, self._rows_seen = self._get_measure(), self._rows_seen + len(weight)
        rng = np.random.default_rng([self._seed, 0 if first else self.history_[-1]["epoch"]])
        with self._training_context(int(rng.integers(2**31))):
            if first:
                self.module_ = self._new_module(source, target, weight, 1)
                self._set_plain_rule()
            # An untrained network's scores say nothing about a trained one's.
            scores = None if first or not self._tunes_rule else self._each_member(source)
            folds: Folds = [np.flatnonzero(weight)] * self.module_.n_members, []
            progress = Progress(self, X, y, sample_weight, fit=False)
            training = self._start(
                copy.deepcopy(self.module_), source, target, weight, folds, rng, progress
            )
            self._stream = train_on_chunk(training, self._stream)
        self.module_, self.history_ = (training.module.cpu().eval(), training.history[-100:])
        if scores is not None:
            # As in `fit`, a row's held-out score is that of one member.
            rows = np.arange(len(scores))
            scored = (
                scores[rows, rows % scores.shape[1]],
                target,
                weight / self._stream["mean weight"],
            )
            self._carry_on(scored, self._rows_seen)
        return self

    # Input

    def _preprocesses(self) -> bool:
        return self.module is None if isinstance(self.preprocess, str) else bool(self.preprocess)

    def _read_rows(self, X: Any, *, reset: bool, stream: bool = False) -> Any:
        """Validate X, and return a matrix that `_encode` takes rows of."""
        if reset:
            self._is_built_in, self._takes_integers = self.module is None, False
        encoded = self._preprocesses() if reset else self.encoder_ is not None
        refuse_texts(X)
        table = check_table(X) if encoded else modules.check_plain_input(X)
        if self._is_built_in and len(table.shape) != 2:
            raise ValueError(f"The built-in network takes a 2-D table; got shape {table.shape}.")
        validate_data(
            self, X if hasattr(X, "columns") else table, reset=reset, skip_check_array=True
        )
        if reset:
            self.encoder_ = (
                TableEncoder(table, codes=self._is_built_in, keep_constant=stream)
                if encoded
                else None
            )
        return table if self.encoder_ is None else self.encoder_._read(table)

    def _encode(self, rows: Any) -> Any:
        if self.encoder_ is not None:
            rows = self.encoder_._encode(rows)
            if self._is_built_in:
                return rows
        return modules.as_plain_batch(rows, self._takes_integers)

    def _split(
        self,
        X: Any,
        source: Any,
        target: Any,
        weight: np.ndarray,
        groups: Any,
        rng: np.random.Generator,
        fresh: bool,
    ) -> Folds:
        """Make the folds, or keep those of the fit that a warm start goes on from."""
        n_rows = len(weight)
        sample = np.arange(0, n_rows, 1 + n_rows // 256)
        digest = joblib.hash(
            (n_rows, source[sample], target[sample], np.packbits(weight > 0)), coerce_mmap=True
        )
        if not fresh and digest == self._rows_digest:
            return unpack(self._folds)
        n_members = schedules.auto_folds(self._n_outputs(), self._is_built_in)
        folds = make_folds(
            self.cv, X, target, weight, groups, np.random.default_rng(self._seed), n_members
        )
        if not fresh:
            warnings.warn(
                "warm_start=True, but the rows have changed. A row that was trained on may "
                "now be held out, which flatters the threshold. For new data use partial_fit.",
                stacklevel=2,
            )
            members = np.arange(self.module_.n_members) % len(folds[0])
            folds = ([folds[0][m] for m in members], [folds[1][m] for m in members if folds[1]])
        self._folds, self._rows_digest = pack(folds, n_rows), digest
        return folds

    # Training

    def _n_outputs(self) -> int:
        n_classes = len(self.classes_)
        return n_classes if n_classes > 2 or self._is_multilabel else 1

    def _training_context(self, seed: int) -> ExitStack:
        device = modules.find_device(self.device)
        context = ExitStack()
        context.enter_context(torch.enable_grad())
        if not self._is_built_in:
            context.enter_context(modules.seeded_torch(seed, device))
        return context

    def _new_module(self, source: Any, target: Any, weight: np.ndarray, n_members: int) -> Ensemble:
        encoder, n_outputs = self.encoder_, self._n_outputs()
        n_features = source.shape[1] if encoder is None else encoder.n_outputs
        if not self._is_built_in:
            ensemble = modules.build_ensemble(
                self.module, self.module_params or {}, source, n_features, n_outputs, n_members
            )
            self._takes_integers = encoder is None and modules.takes_integers(ensemble, source)
            modules.try_on_rows(ensemble, to_tensor(self._encode(source[:2])))
            return ensemble
        layers = self._layers()
        network = TabularNetwork(
            n_features,
            n_outputs,
            n_members,
            schedules.auto_layers(n_outputs, n_members) if layers is None else layers,
            n_continuous=encoder.n_continuous if encoder else 0,
            n_levels=encoder.n_levels if encoder else [],
            sparse=encoder.is_sparse if encoder else False,
            generator=torch.Generator().manual_seed(self._seed),
        )
        if self._epochs()[0] != 0:  # log loss starts at the base rates
            network.offset += torch.from_numpy(self._prior_logits(target, weight / weight.mean()))
        return network

    def _prior_logits(self, target: Any, weight: np.ndarray) -> np.ndarray:
        if self._is_multilabel:
            return logit((weight @ target + 0.5) / (weight.sum() + 1))
        totals = np.bincount(target, weight, len(self.classes_)) + 0.5
        factors = self._class_weight(totals)
        logs = np.log(totals if factors is None else totals * factors + 1e-3)
        return np.diff(logs) if len(logs) == 2 else logs - logs.mean()

    def _start(
        self,
        module: Ensemble,
        source: Any,
        target: Any,
        weight: np.ndarray,
        folds: Folds,
        rng: np.random.Generator,
        progress: Progress,
    ) -> Training:
        rows = Rows(source, self._encode, modules.find_device(self.device))
        return Training(
            self, module.to(rows.device), Data(rows, target, weight, *folds), rng, progress
        )

    def _train(self, training: Training, fresh: bool) -> bool:
        """Run the stages; tell whether the result is that of the measure stage."""
        pretrain_epochs, max_epochs = self._epochs()
        data, factors = training.data, None
        if pretrain_epochs != 0:
            if not self._is_multilabel:
                factors = self._class_weight(np.bincount(data.y, data.weight, len(self.classes_)))
            training.pretrain(pretrain_epochs, factors)
        if max_epochs == 0 or training.progress.stopped:
            return False
        if pretrain_epochs != 0 or not fresh:
            return training.fine_tune(shift=factors is None and self._tunes_rule)
        training.train_cold()
        return True

    def _try_rule(self, held_out: HeldOut) -> tuple[float, np.ndarray]:
        """Return the measure under a tuned rule, and the offset that makes logits follow it."""
        if not self._tunes_rule:
            logits, y, weight = held_out
            return self._held_out_value(
                count_confusion(y, logits[:, 0] >= 0, 2, weight), len(y)
            ), np.zeros(1)
        trial = copy.copy(self)
        value = self._held_out_value(trial._tune_rule(held_out), len(held_out[1]))
        slope, intercept = trial._calibration
        if len(self.classes_) == 2:
            return value, (intercept - logit(np.clip(trial.threshold_, 1e-9, 1 - 1e-9))) / slope
        return value, (intercept + np.log(trial.decision_weights_)) / slope

    def _held_out_value(self, confusion: np.ndarray, n_rows: int) -> float:
        return float(self._bound_measure().value(confusion, n_rows))

    def _conclude(self, training: Training, *, warn: bool) -> HeldOut:
        """Set the fitted attributes, and return the held-out scores."""
        held_out = training.held_out()
        self.module_, self.history_ = training.module.cpu().eval(), training.history
        self._set_plain_rule()
        if self._tunes_rule and training.data.test:
            confusion = self._tune_rule(held_out)
            self._recent = summarise(held_out)
            if warn:
                self._warn_if_useless(confusion)
        return held_out

    # Prediction

    def _logits(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._apply(self.module_, self._read_rows(X, reset=False))

    def _member_logits(self, X: Any) -> np.ndarray:
        """Return (rows, members, outputs) logits."""
        check_is_fitted(self)
        return self._each_member(self._read_rows(X, reset=False))

    def _each_member(self, source: Any) -> np.ndarray:
        return self._apply(lambda x: self.module_._each(x).transpose(0, 1), source)

    def _apply(self, function: Callable[[Tensor], Tensor], source: Any) -> np.ndarray:
        """Score a block of rows at a time.

        The built-in network works in float64, so that a row's score does not depend on
        its neighbours.
        """
        dtype = np.float64 if self._is_built_in else np.float32
        stays_sparse = getattr(self.module_, "sparse", False)
        block = (
            4 * BLOCK_ROWS
            if stays_sparse
            else int(np.clip(BLOCK_CELLS // np.prod(source.shape[1:]), 1, 4 * BLOCK_ROWS))
        )
        step = BLOCK_ROWS // (self.module_.n_members if self._is_built_in else 2)
        logits = np.empty(0)
        with torch.no_grad():
            for start in range(0, source.shape[0], block):
                rows = self._encode(source[start : start + block])
                for i in range(0, rows.shape[0], step):
                    part = function(to_tensor(rows[i : i + step], dtype)).numpy()
                    if not logits.size:  # keeping the parts would fragment the heap
                        logits = np.empty((source.shape[0], *part.shape[1:]))
                    logits[start + i :][: len(part)] = part
        if not np.isfinite(logits).all():
            raise ValueError(
                "The module returned NaN or infinity. Check the scale of X against that in fit."
            )
        return logits

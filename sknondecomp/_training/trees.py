"""What the trainers of trees share: the encoding, each fold's rows and the held-out scores."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sknondecomp._data import FitData, Folds, OutOfFoldScores
from sknondecomp._predictors.forest import Forest
from sknondecomp._predictors.trees import TreePredictor, Trees
from sknondecomp._training import Trainer
from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.validation import typical_weights
from sknondecomp.tables._cross_fit import CrossFitTargets, with_rates
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._monotone import Directions
from sknondecomp.tables._time_range import HIDDEN_FRACTION

Side = tuple[Matrix, np.ndarray, np.ndarray]  # One side of a fold has rows, codes and weights.


@dataclass(frozen=True)
class TreeTrainer(Trainer):
    """The trainer of trees on a raw table. Its logits need calibrating."""

    n_jobs: int | None = None
    column_kinds: Any = None
    monotonic_cst: Any = None

    def fit(self, data: FitData) -> tuple[TreePredictor, OutOfFoldScores]:
        """Grow each fold's trees, on that fold's own target rates."""
        cross_fit = CrossFitTargets.of(data, folds := data.folds(0))
        directions = Directions.of(self.monotonic_cst, self.column_kinds, data.X, data.target)
        encoding, matrix = Encoding.fit(
            data.X,
            cross_fit,
            codes=True,
            column_kinds=directions.column_kinds,
            for_rates=True,
            hides_times=True,
        )
        encoded, n_levels = encoding.scaler(matrix), getattr(encoding.scaler, "n_levels", [])
        hiding, rng = encoding.layout.hiding, np.random.default_rng(data.seed)
        # Weights that scale a whole class are left to the calibration.
        units = np.nan_to_num(typical_weights(data.weight, data.y), nan=1)
        judge = data.validation or data
        if data.validation is not None:
            folds = Folds(folds.train, [np.flatnonzero(judge.weight)])
            judged = encoding.scaler(encoding.read(check_table(judge.X)))
        else:
            judged = encoded
        rates = []

        def sides_of(train: np.ndarray, test: np.ndarray) -> list[Side]:
            shown = encoded
            if hiding:
                shown = encoding.scaler(
                    hiding.hide(matrix, rng.random(len(matrix)) < HIDDEN_FRACTION)
                )
            # A fold learns its own rates. Shared ones would let the trees decode held-out labels.
            tables, rows = replace(cross_fit, folds=Folds([train], [])).rated(shown, n_levels)
            sides = (
                (rows[train], data, train),
                (with_rates((judged if data.validation else shown)[test], tables), judge, test),
            )
            rates.append(tables)
            return [(X, part.y[at], part.weight[at] / units[part.y[at]]) for X, part, at in sides]

        # Only one fold is in memory at a time.
        each_fold = map(sides_of, folds.train, folds.scored)
        members = self._members(data, directions.of_outputs(encoding), each_fold, bool(folds.test))
        predictor = TreePredictor(encoding, rates, members)
        held_out = _held_out(predictor, judge, judged, folds)
        if (
            hiding
            and (times := data.splits.times) is not None
            and folds.test
            and not data.validation
        ):
            later = _held_out(predictor, data, encoding.scaler(hiding.hide(matrix)), folds)
            held_out = held_out.with_later(later, times[np.concatenate(folds.test)])
        return predictor, held_out

    def _members(
        self, data: FitData, signs: np.ndarray | None, folds: Iterable[list[Side]], is_judged: bool
    ) -> list[Trees | Forest]:
        """Grow a member on each fold, within the monotonic constraints `signs`."""
        raise NotImplementedError


def _held_out(model: TreePredictor, data: FitData, rows: Matrix, folds: Folds) -> OutOfFoldScores:
    """Score encoded rows, each by the member that held it out."""
    parts = zip(model.members, model.rates, folds.scored, strict=True)
    scores = np.concatenate([trees(with_rates(rows[at], tables)) for trees, tables, at in parts])
    at = np.concatenate(folds.scored)
    return data.scored(scores, at).for_ensemble(
        lambda: model.encoded_member_logits(rows[at]), folds.test
    )

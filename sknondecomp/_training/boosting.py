"""Regularised LightGBM boosters, one for each fold, that stop together."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.parallel import Parallel, delayed

from sknondecomp._data import FitData, Folds, OutOfFoldScores
from sknondecomp._predictors.trees import LEAVES, TreePredictor, Trees
from sknondecomp._training import Trainer
from sknondecomp._utils.frames import Matrix
from sknondecomp._utils.validation import typical_weights
from sknondecomp.tables._cross_fit import CrossFitTargets, with_rates
from sknondecomp.tables._encoding import Encoding, check_table
from sknondecomp.tables._monotone import Directions
from sknondecomp.tables._time_range import HIDDEN_FRACTION

SETTINGS = {
    "num_leaves": LEAVES,
    "feature_fraction": 0.5,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 3,
    "min_data_in_leaf": 10,
    "max_delta_step": 5,  # or a very rare class's first leaves overshoot
    "use_missing": False,  # The encoding has flagged it.
    # More threads would change the sums, and can crash beside torch on macOS.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
RATE, RATE_FOR_CLASSES = 0.08, 0.15
MAX_ROUNDS, MAX_TREES, UNJUDGED_ROUNDS = 600, 4000, 100
STRIDE, PATIENCE = 5, 20  # rounds


def require_lightgbm() -> Any:
    """Import LightGBM, or name the extra that has it."""
    try:
        import lightgbm
    except ImportError as error:
        raise ImportError(
            "BlendClassifier's default members need LightGBM. Install the extra `boost`, as in "
            'pip install "sknondecomp[boost]", or pass your own estimators.'
        ) from error
    return lightgbm


@dataclass(frozen=True)
class BoostingTrainer(Trainer):
    """The trainer of boosted trees on a raw table. Its logits need calibrating."""

    n_jobs: int | None = None
    column_kinds: Any = None
    monotonic_cst: Any = None

    def fit(self, data: FitData) -> tuple[TreePredictor, OutOfFoldScores]:
        """Grow each fold's trees, for as long as the held-out log loss of all of them falls."""
        cross_fit = CrossFitTargets.of(data, folds := data.folds(0))
        directions = Directions.of(self.monotonic_cst, self.column_kinds, data.X, data.target)
        encoding, matrix, times = Encoding.fit(
            data.X,
            cross_fit,
            codes=True,
            column_kinds=directions.column_kinds,
            for_rates=True,
            hides_times=True,
        )
        encoded, n_levels = encoding.scaler(matrix), getattr(encoding.scaler, "n_levels", [])
        hiding, rng = encoding.layout.learnt_range, np.random.default_rng(data.seed)
        # Weights that scale a whole class are left to the calibration.
        units = np.nan_to_num(typical_weights(data.weight, data.y), nan=1)
        judge = data.validation or data
        if data.validation is not None:
            folds = Folds(folds.train, [np.flatnonzero(judge.weight)])
            judged = encoding.scaler(encoding.read(check_table(judge.X)))
        else:
            judged = encoded
        rates, boosters = [], []
        for train, test in zip(folds.train, folds.scored, strict=True):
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
            parts = [(X, part.y[at], part.weight[at] / units[part.y[at]]) for X, part, at in sides]
            rates.append(tables)
            boosters.append(_start(data, directions.of_outputs(encoding), *parts))
        n_outputs = data.target.n_outputs
        most = min(MAX_ROUNDS if folds.test else UNJUDGED_ROUNDS, MAX_TREES // n_outputs)
        rounds = self._grow(boosters, max(most, PATIENCE))
        dumps = (booster.dump_model(rounds)["tree_info"] for booster in boosters)
        members = [Trees.of([t["tree_structure"] for t in dump], n_outputs) for dump in dumps]
        predictor = TreePredictor(encoding, rates, members)
        held_out = _held_out(predictor, judge, judged, folds)
        if hiding and times is not None and folds.test and not data.validation:
            later = _held_out(predictor, data, encoding.scaler(hiding.hide(matrix)), folds)
            held_out = held_out.with_later(later, times[np.concatenate(folds.test)])
        return predictor, held_out

    def _grow(self, boosters: list[Any], most: int) -> int:
        """Return the best number of rounds."""

        def stride(booster: Any) -> float:
            for _ in range(STRIDE):
                booster.update()
            return booster.eval_valid()[0][2]

        losses: list[float] = []
        with Parallel(self.n_jobs, require="sharedmem") as parallel:
            for rounds in range(STRIDE, most + 1, STRIDE):
                losses.append(sum(parallel(delayed(stride)(booster) for booster in boosters)))
                if rounds - (best := STRIDE * (1 + int(np.argmin(losses)))) >= PATIENCE:
                    break
        return best


def _held_out(model: TreePredictor, data: FitData, rows: Matrix, folds: Folds) -> OutOfFoldScores:
    """Score encoded rows, each by the member that held it out."""
    parts = zip(model.members, model.rates, folds.scored, strict=True)
    scores = np.concatenate([trees(with_rates(rows[at], tables)) for trees, tables, at in parts])
    at = np.concatenate(folds.scored)
    return data.scored(scores, at).for_ensemble(
        lambda: model.encoded_member_logits(rows[at]), folds.test
    )


def _start(
    data: FitData, signs: np.ndarray | None, train: tuple[Any, ...], test: tuple[Any, ...]
) -> Any:
    """Return a booster with no trees yet; each side is its rows, codes and weights."""
    lightgbm, n_outputs = require_lightgbm(), data.target.n_outputs
    settings = SETTINGS | {
        "objective": "binary" if n_outputs == 1 else "multiclass",
        "num_class": n_outputs,
        "learning_rate": RATE if n_outputs == 1 else RATE_FOR_CLASSES,
        "seed": data.seed,
    }
    if signs is not None:  # A coded column has one rate for two classes, so the columns match.
        settings["monotone_constraints"] = signs.astype(int).tolist()

    def dataset(rows: Matrix, y: np.ndarray, weight: np.ndarray, *, like: Any = None) -> Any:
        rows = sparse.csr_matrix(rows) if sparse.issparse(rows) else rows
        return lightgbm.Dataset(rows, y, like, weight, params=settings)

    booster = lightgbm.Booster(settings, trained := dataset(*train))
    return booster.add_valid(dataset(*test, like=trained), "held out")

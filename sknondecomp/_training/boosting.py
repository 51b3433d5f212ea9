"""Regularised LightGBM boosters, one for each fold, that stop together."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse

from sknondecomp._data import FitData
from sknondecomp._predictors.forest import Forest
from sknondecomp._predictors.trees import Trees
from sknondecomp._training.trees import Side, TreeTrainer
from sknondecomp._utils.frames import Matrix

SETTINGS: dict[str, Any] = {
    "num_leaves": 16,
    "feature_fraction": 0.5,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 3,
    "min_data_in_leaf": 10,
    "max_delta_step": 5,  # A very rare class's first leaves would otherwise overshoot.
    "use_missing": False,  # The encoding has flagged it.
    # More threads would change the sums, and can crash beside torch on macOS.
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
RANDOMISED = {"extra_trees": True, "num_leaves": 32}
RATE, RATE_FOR_CLASSES = 0.08, 0.15
MAX_ROUNDS, MAX_TREES, UNJUDGED_ROUNDS = 600, 4000, 100
STRIDE, PATIENCE = 5, 20  # Both count boosting rounds.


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
class BoostingTrainer(TreeTrainer):
    """Grows boosted trees for as long as the held-out log loss of all folds falls."""

    is_randomised: bool = False  # Randomised trees are larger, and draw their thresholds.

    def _members(
        self, data: FitData, signs: np.ndarray | None, folds: Iterable[list[Side]], is_judged: bool
    ) -> list[Trees | Forest]:
        settings = SETTINGS | (RANDOMISED if self.is_randomised else {})
        boosters = [_start(settings, data, signs, *sides) for sides in folds]
        n_outputs = data.target.n_outputs
        most = min(MAX_ROUNDS if is_judged else UNJUDGED_ROUNDS, MAX_TREES // n_outputs)
        rounds = self._grow(boosters, max(most, PATIENCE))
        dumps = (booster.dump_model(rounds)["tree_info"] for booster in boosters)
        roots = ([tree["tree_structure"] for tree in dump] for dump in dumps)
        return [Trees.of(each, n_outputs, settings["num_leaves"]) for each in roots]

    def _grow(self, boosters: list[Any], most: int) -> int:
        """Return the best number of rounds."""

        def stride(booster: Any) -> float:
            for _ in range(STRIDE):
                booster.update()
            return booster.eval_valid()[0][2]

        losses: list[float] = []
        with ThreadPoolExecutor(effective_n_jobs(self.n_jobs), initializer=_silence) as pool:
            for rounds in range(STRIDE, most + 1, STRIDE):
                losses.append(sum(pool.map(stride, boosters)))
                if rounds - (best := STRIDE * (1 + int(np.argmin(losses)))) >= PATIENCE:
                    break
        return best


def _silence() -> None:
    """Quieten this thread. LightGBM takes a thread's verbosity from its last parameters."""
    require_lightgbm().Dataset(np.eye(2), params={"verbose": -1}).construct()


def _start(
    settings: dict[str, Any], data: FitData, signs: np.ndarray | None, train: Side, test: Side
) -> Any:
    """Return a booster with no trees yet."""
    lightgbm, n_outputs = require_lightgbm(), data.target.n_outputs
    settings = settings | {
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

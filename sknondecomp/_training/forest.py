"""Extremely randomised trees (Geurts et al. 2006), one forest for each fold."""

from collections.abc import Iterable

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier

from sknondecomp._data import FitData
from sknondecomp._predictors.forest import Forest
from sknondecomp._predictors.trees import Trees
from sknondecomp._training.trees import Side, TreeTrainer

TREES, LEAF_ROWS = 50, 3
MAX_DEPTH = 64  # Many rare flags would make a tree one long, slow chain.
# A tree's leaves times the classes stay below this, which bounds a stored model's size.
MAX_CELLS = 20_000
FLOOR = 0.05  # This fraction of a class's prevalence is added to its probability.


class ForestTrainer(TreeTrainer):
    """Grows deep trees, whose errors differ most from those of networks and boosters."""

    def _members(
        self, data: FitData, signs: np.ndarray | None, folds: Iterable[list[Side]], is_judged: bool
    ) -> list[Trees | Forest]:
        counts = np.bincount(data.y[data.weight > 0], minlength=len(data.target.classes)) + 1
        forest = ExtraTreesClassifier(
            TREES,
            max_depth=MAX_DEPTH,
            min_samples_leaf=max(LEAF_ROWS, int(counts.sum() * len(counts) // MAX_CELLS)),
            monotonic_cst=None if signs is None else signs.astype(int),
            n_jobs=self.n_jobs,
            random_state=data.seed,
        )
        return [Forest.of(forest.fit(*train), FLOOR * counts / counts.sum()) for train, _ in folds]

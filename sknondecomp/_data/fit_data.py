"""The rows of one call of `fit` or `partial_fit`."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from sknondecomp._data.folds import (
    HELD_OUT_FRACTION,
    MANY_ROWS,
    MAX_HELD_OUT,
    Folds,
    block_splits,
    check_groups,
    make_folds,
    shard_folds,
)
from sknondecomp._data.out_of_fold import OutOfFoldScores
from sknondecomp._data.splits import Splits
from sknondecomp._data.subgroups import Subgroups
from sknondecomp._data.target import Codes, Target
from sknondecomp._distributed import SINGLE_PROCESS, Communicator
from sknondecomp._utils.frames import cut, take_rows


@dataclass(frozen=True, eq=False)
class FitData:
    """Rows with their codes and weights, and how to split them. Trainers can share one."""

    X: Any  # X stays as the user gave it.
    target: Target
    y: Codes
    weight: np.ndarray
    weight_unit: float  # A given weight of this size counts as 1 in `weight`.
    is_weighted: bool  # This says whether the user gave weights.
    seed: int
    splits: Splits = field(default_factory=Splits)
    groups: Any = None
    # These are passed to a wrapped model's `fit`.
    params: dict[str, Any] = field(default_factory=dict)
    validation: "FitData | None" = None  # The user's own held-out rows take the place of folds.
    comm: Communicator = SINGLE_PROCESS  # Each process has one shard of the rows.
    # Once some rows are left out, these are the others' positions in the user's X.
    positions: np.ndarray | None = None
    subgroups: Subgroups | None = None
    column_kinds: dict[Any, str] | None = None

    def kind_of(self, name: Any, position: int) -> str | None:
        """Return the kind that the user has given a column, if any."""
        kinds = self.column_kinds if isinstance(self.column_kinds, dict) else {}
        return kinds.get(name, kinds.get(position))

    def split_by(self, cv: Any, **changes: Any) -> Self:
        """Return the same rows with other folds."""
        return replace(self, splits=replace(self.splits, cv=cv, **changes))

    def subset(self, rows: np.ndarray) -> Self:
        """Keep the rows at these positions, in everything that has a value for each."""
        groups = check_groups(self.groups, len(self.weight))
        groups = groups if groups is None else groups[rows]
        params = cut(self.params, rows, len(self.weight))
        own = {"X": take_rows(self.X, rows), "y": self.y[rows], "weight": self.weight[rows]}
        own["positions"] = rows if self.positions is None else self.positions[rows]
        own["subgroups"] = self.subgroups and self.subgroups.take(rows)
        return replace(self, **own, splits=self.splits.subset(rows), groups=groups, params=params)

    def folds(self, auto: int | float) -> Folds:
        """Split the rows; `auto` is the learner's choice for cv="auto"."""
        rng = np.random.default_rng(self.seed)
        cv = self.splits.cv if self.validation is None else False
        if self.comm.size > 1:
            groups = None if self.groups is None else self.group_codes()
            return shard_folds(self.comm, cv, auto, self.y, self.weight, groups, self.seed)
        if self.splits.in_blocks and self.splits.is_automatic:
            cv = block_splits(self.group_codes(), self.weight > 0, auto if cv == "auto" else cv)
        return make_folds(cv, self.X, self.y, self.weight, self.groups, rng, auto)

    def folds_unless_large(self, n_folds: int) -> int | float:
        """Return a number of folds or, where one held-out part is plenty, its fraction."""
        n_rows = self.comm.sum(np.count_nonzero(self.weight))
        return n_folds if n_rows < MANY_ROWS else min(HELD_OUT_FRACTION, MAX_HELD_OUT / n_rows)

    def scored(
        self,
        scores: np.ndarray | sparse.csr_array,
        rows: np.ndarray | slice = slice(None),
        member_scores: np.ndarray | None = None,
    ) -> OutOfFoldScores:
        """Join scores to the codes and weights of their rows, and to other processes' scores."""
        own = scores, self.y[rows], self.weight[rows], self.group_codes()[rows]
        scores, y, weight, groups = self.comm.concatenate(*own)
        members = None if member_scores is None else self.comm.concatenate(member_scores)[0]
        found = OutOfFoldScores(scores, y, weight, groups=groups, member_scores=members)
        if self.comm.size == 1:
            positions = np.arange(len(self.weight)) if self.positions is None else self.positions
            subgroups = self.subgroups and self.subgroups.take(rows)
            return replace(found, rows=positions[rows], subgroups=subgroups)
        if y.ndim == 1 and len(np.unique(y)) < 2:
            raise ValueError("The held-out rows have only one class. Add rows, or set cv=False.")
        return replace(found, groups=np.unique(groups, return_inverse=True)[1])

    def group_codes(self) -> np.ndarray:
        """Return a number for each row's group; without groups, each row is its own."""
        return self.comm.group_codes(check_groups(self.groups, len(self.weight)), len(self.weight))
